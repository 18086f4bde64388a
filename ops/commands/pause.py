"""`secondpass pause` and `secondpass resume`: the brake."""

import getpass
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson
from secondpass.ops.commands.reviewer_options import Note, Timeout, reading_state, run
from secondpass.ops.terminal.output import print_json, remark, say

if TYPE_CHECKING:
    from secondpass.schemas.resolution import Receipt

Action = Annotated[str | None, typer.Option(help="Only this action.")]
Agent = Annotated[str | None, typer.Option(help="Only this agent.")]
# Optional here, unlike for a resolution: nobody should have to look up a flag to stop a runaway agent.
By = Annotated[
    str | None, typer.Option(envvar="SECONDPASS_BY", metavar="NAME", help="For the audit.", show_default="your login")
]


@with_options(cluster=cluster_options)
def pause(
    cluster: Cluster,
    action: Action = None,
    agent: Agent = None,
    by: By = None,
    note: Note = None,
    show: Annotated[bool, typer.Option("--list", help="Only print the pauses in force.")] = False,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Escalate everything, or one action or agent, until `resume`. Exits 0 once every partition has confirmed."""
    if show:
        _print_pauses(cluster, as_json)
    else:
        _brake(cluster, "pause", action, agent, by, note, timeout, as_json)


@with_options(cluster=cluster_options)
def resume(
    cluster: Cluster,
    action: Action = None,
    agent: Agent = None,
    by: By = None,
    note: Note = None,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Lift the pause that was set with the same --action and --agent. `queue review` sends back what it stopped."""
    _brake(cluster, "resume", action, agent, by, note, timeout, as_json)


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "operator"


def _scope(action: str | None, agent: str | None) -> str:
    return (f"the action {action}" if action else "every action") + (f" of the agent {agent}" if agent else "")


def _brake(
    cluster: Cluster,
    brake: Literal["pause", "resume"],
    action: str | None,
    agent: str | None,
    by: str | None,
    note: str | None,
    timeout: float,
    as_json: bool,
) -> None:
    from secondpass.schemas.resolution import Brake, request_id
    from secondpass.streams.client.reviewer import ReviewerClient

    async def ask() -> "list[Receipt]":
        order = Brake(request_id=request_id(), brake=brake, action=action, agent=agent, by=by or login(), note=note)
        async with ReviewerClient(cluster, timeout) as desk:
            return await desk.brake(order)

    receipts = run(ask())
    if as_json:
        for receipt in receipts:
            print_json(receipt)
    else:
        details = " ".join(dict.fromkeys(receipt.detail for receipt in receipts))
        say(f"For {_scope(action, agent)}, on {len(receipts)} partitions: {details}")
    if refused := sum(receipt.status != "applied" for receipt in receipts):
        remark(f"Refused on {refused} of {len(receipts)} partitions.")
        raise typer.Exit(1)


def _print_pauses(cluster: Cluster, as_json: bool) -> None:
    from secondpass.schemas.base import to_time
    from secondpass.schemas.state import Table
    from secondpass.streams.views.cases import snapshot

    with reading_state() as report:
        cases = run(snapshot(cluster, Table.META, progress=report))
    for held, partitions in cases.pauses():
        if as_json:
            print_json(held.on_wire() | {"at": to_time(held.at), "partitions": partitions, "of": cases.partitions})
        else:
            where = f"on {partitions} of {cases.partitions} partitions"
            since = f"since {to_time(held.at):%Y-%m-%d %H:%M} UTC"
            say(f"{held.by} paused {_scope(held.action, held.agent)}, {where} {since}. {held.note or ''}".rstrip())
    if not cases.pauses():
        remark("Nothing is paused.")
