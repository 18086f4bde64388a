"""`secondpass pause` and `secondpass resume`."""

import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson, option
from secondpass.ops.commands.reviewer_options import Note, Timeout, read_state, run
from secondpass.ops.commands.trail_options import IndexDir
from secondpass.ops.terminal.output import print_json, remark, say

if TYPE_CHECKING:
    from secondpass.schemas.resolution import Brake, Receipt

Action = Annotated[str | None, typer.Option(help="Only this action.")]
Subject = Annotated[str | None, typer.Option(help="Only this subject.")]
Agent = Annotated[str | None, typer.Option(help="Only this agent.")]
# Optional here, unlike for a resolution: nobody should have to look up a flag to stop a runaway agent.
By = Annotated[str | None, option("by", "For the audit.", metavar="NAME", show_default="your login")]


@with_options(cluster=cluster_options)
def pause(
    cluster: Cluster,
    action: Action = None,
    agent: Agent = None,
    subject: Subject = None,
    by: By = None,
    note: Note = None,
    show: Annotated[bool, typer.Option("--list", help="Only print the pauses in force.")] = False,
    index_dir: IndexDir = None,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Escalate everything, or one action, agent or subject, until `resume`.

    It exits 0 once every partition has confirmed, and warns of a name that the audit trail has never seen.

    Example: secondpass pause --agent support-bot --note "Refunding the order total"
    """
    if show:
        return _print_pauses(cluster, as_json)
    order = _send(cluster, timeout, as_json, by, brake="pause", action=action, agent=agent, subject=subject, note=note)
    return _warn_of_unknown_names(cluster, order, index_dir)


@with_options(cluster=cluster_options)
def resume(
    cluster: Cluster,
    action: Action = None,
    agent: Agent = None,
    subject: Subject = None,
    by: By = None,
    note: Note = None,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Lift the pause that was set with the same --action, --agent and --subject.

    The cases that it stopped stay in their queues, until `queue review` sends them back.

    Example: secondpass resume --agent support-bot
    """
    _send(cluster, timeout, as_json, by, brake="resume", action=action, agent=agent, subject=subject, note=note)


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "operator"


def _send(cluster: Cluster, timeout: float, as_json: bool, by: str | None, **fields: Any) -> "Brake":
    from secondpass.ops.cases.pauses import scope
    from secondpass.schemas.resolution import Brake, request_id
    from secondpass.streams.client.reviewer import ReviewerClient

    async def ask() -> "tuple[Brake, list[Receipt]]":
        order = Brake(request_id=request_id(), by=by or login(), **fields)
        async with ReviewerClient(cluster, timeout) as client:
            return order, await client.brake(order)

    order, receipts = run(ask())
    if as_json:
        for receipt in receipts:
            print_json(receipt)
    else:
        details = " ".join(dict.fromkeys(receipt.detail for receipt in receipts))
        say(f"For {scope(order)}, on {len(receipts)} partitions: {details}")
    if refused := sum(receipt.status != "applied" for receipt in receipts):
        remark(f"Refused on {refused} of {len(receipts)} partitions.")
        raise typer.Exit(1)
    return order


def _warn_of_unknown_names(cluster: Cluster, order: "Brake", index_dir: Path | None) -> None:
    """After the pause, so that reading the audit trail never delays it."""
    from secondpass.ops.audit.follower import following
    from secondpass.ops.cases.pauses import warnings

    async def check() -> list[str]:
        async with following(cluster, index_dir) as trail:
            return await warnings(order, trail)

    for warning in run(check()) if order.action or order.agent or order.subject else ():
        remark(f"Warning: {warning}")


def _print_pauses(cluster: Cluster, as_json: bool) -> None:
    from secondpass.ops.cases.pauses import scope
    from secondpass.schemas.base import to_time
    from secondpass.schemas.state import Table

    cases = read_state(cluster, Table.META)
    for held, partitions in cases.pauses():
        if as_json:
            print_json(held.on_wire() | {"at": to_time(held.at), "partitions": partitions, "of": cases.partitions})
        else:
            where = f"on {partitions} of {cases.partitions} partitions"
            since = f"since {to_time(held.at):%Y-%m-%d %H:%M} UTC"
            say(f"{held.by} paused {scope(held)}, {where} {since}. {held.note or ''}".rstrip())
    if not cases.pauses():
        remark("Nothing is paused.")
