"""The commands of `secondpass queue` that look back at approved actions."""

from typing import Annotated

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson
from secondpass.ops.commands.queue_options import Id, Subject
from secondpass.ops.commands.reviewer_options import By, Note, Timeout, read_state, report_receipt, resolve, run
from secondpass.ops.commands.trail_options import IndexDir, Since, Until
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import print_json, progress, remark, say
from secondpass.schemas.base import to_time, wall_clock

SpotCheck = Annotated[
    bool, typer.Option("--spot-check", help="You came to it through `queue flagged`, so the mark feeds the estimate.")
]


@with_options(cluster=cluster_options)
def flagged(cluster: Cluster, as_json: AsJson = False) -> None:
    """Print the actions that executed with a flag and that nobody has looked at.

    Those with a doubt come first. The random sample follows, without what the critic said.

    Example: secondpass queue flagged
    """
    from secondpass.ops.cases.printing import print_spot_check, print_verdict
    from secondpass.ops.cases.spot_checks import blind
    from secondpass.schemas.state import Table

    verdicts = read_state(cluster, Table.FLAGGED).flagged(wall_clock())
    for verdict in verdicts:
        standing = f"executed {verdict.decided_at:%Y-%m-%d %H:%M} UTC"
        if as_json:
            print_json(blind(verdict) | {"proposal": verdict.proposal} if verdict.sampled else verdict)
        elif verdict.sampled:
            print_spot_check(verdict, standing)
        else:
            print_verdict(verdict, verdict.proposal, standing)
    if not as_json:
        remark(f"{len(verdicts):,} flagged.")


@with_options(cluster=cluster_options)
def unfinished(cluster: Cluster, as_json: AsJson = False) -> None:
    """Print the approved actions that their caller has not collected, or has not reported on.

    Example: secondpass queue unfinished
    """
    from secondpass.ops.cases.printing import print_unfinished, unfinished_record
    from secondpass.schemas.state import Table

    actions = read_state(cluster, Table.UNFINISHED).unfinished(wall_clock())
    for action in actions:
        if as_json:
            print_json(unfinished_record(action))
        else:
            print_unfinished(action)
    if not as_json:
        remark(f"{len(actions):,} unfinished.")


@with_options(cluster=cluster_options)
def clear(
    cluster: Cluster,
    subject: Subject,
    id: Id,
    by: By,
    note: Note = None,
    timeout: Timeout = 30,
    as_json: AsJson = False,
    spot_check: SpotCheck = False,
) -> None:
    """Take an action off the flagged or the unfinished list.

    Example: secondpass queue clear --subject customer-77 --id r-1041 --by ana
    """
    mark = {"subject": subject, "id": id, "spot_check": spot_check or None}
    report_receipt(resolve(cluster, timeout, "clear", by, note, **mark), as_json)


@with_options(cluster=cluster_options)
def incident(
    cluster: Cluster,
    subject: Subject,
    id: Id,
    by: By,
    note: Note = None,
    force: Annotated[bool, typer.Option("--force", help="Mark it although the gate has forgotten it.")] = False,
    timeout: Timeout = 30,
    as_json: AsJson = False,
    spot_check: SpotCheck = False,
) -> None:
    """Record that an executed action should not have been. It undoes nothing.

    Example: secondpass queue incident --subject customer-77 --id r-1041 --by ana --note "Paid twice"
    """
    mark = {"subject": subject, "id": id, "force": force, "spot_check": spot_check or None}
    report_receipt(resolve(cluster, timeout, "incident", by, note, **mark), as_json)


@with_options(cluster=cluster_options)
def draw(
    cluster: Cluster,
    size: Annotated[int, typer.Argument(min=1, max=10_000, help="How many to draw.")],
    by: By,
    since: Since = None,
    until: Until = None,
    action: Annotated[str | None, typer.Option(help="Only executions of this action.")] = None,
    note: Note = None,
    timeout: Timeout = 30,
    index_dir: IndexDir = None,
) -> None:
    """Put past automatic executions, drawn at random, on the flagged list for a spot check.

    Example: secondpass queue draw 500 --since 7d --by ana
    """
    from secondpass.ops.audit.follower import updated
    from secondpass.ops.cases.spot_checks import choose, resolution_for
    from secondpass.schemas.resolution import Draw, request_id
    from secondpass.streams.client.reviewer import ReviewerClient
    from secondpass.streams.views.trail_ends import read_gate_metas

    async def send() -> None:
        now = to_time(wall_clock())  # The period ends before the index is read, so nothing joins it after the draw.
        order = Draw(id=request_id(), since=since or to_time(0), until=min(until or now, now), action=action, size=size)
        async with updated(cluster, index_dir) as trail, ReviewerClient(cluster, timeout) as client:
            chosen, among = choose(trail.index, order, now)
            if not chosen:
                raise Failure("There is nothing to draw: that period has no automatic execution outside the sample.")
            metas = (await read_gate_metas(cluster)).values()
            most = min((meta.settings.max_bytes for meta in metas if meta.settings), default=0)
            with progress("Drawing", len(chosen)) as advance:
                resolutions = []
                for one in chosen:
                    resolutions.append(await resolution_for(trail, one, most, draw=order, by=by, note=note))
                    advance()
            drawn = sum([receipt.status == "applied" async for receipt in client.resolve_all(resolutions)])
        say(f"Drew {drawn:,} of {among:,} automatic executions. `secondpass queue flagged` lists them.")
        if drawn < len(chosen):
            remark(f"Left out because they have since been erased, or their ids used again: {len(chosen) - drawn:,}.")

    run(send())
