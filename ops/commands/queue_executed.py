"""The commands of `secondpass queue` that look back at approved actions."""

from typing import Annotated

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson
from secondpass.ops.commands.queue_options import Id, Subject
from secondpass.ops.commands.reviewer_options import By, Note, Timeout, read_state, report_receipt, resolve
from secondpass.ops.terminal.output import print_json, remark
from secondpass.schemas.base import wall_clock


@with_options(cluster=cluster_options)
def flagged(cluster: Cluster, as_json: AsJson = False) -> None:
    """Print the actions that executed with a flag and that nobody has looked at, oldest first.

    Example: secondpass queue flagged
    """
    from secondpass.ops.cases.printing import print_verdict
    from secondpass.schemas.state import Table

    verdicts = read_state(cluster, Table.FLAGGED).flagged(wall_clock())
    for verdict in verdicts:
        if as_json:
            print_json(verdict)
        else:
            print_verdict(verdict, verdict.proposal, f"executed {verdict.decided_at:%Y-%m-%d %H:%M} UTC")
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
) -> None:
    """Take an action off the flagged or the unfinished list.

    Example: secondpass queue clear --subject customer-77 --id r-1041 --by ana
    """
    report_receipt(resolve(cluster, timeout, "clear", by, note, subject=subject, id=id), as_json)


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
) -> None:
    """Record that an executed action should not have been. It undoes nothing.

    Example: secondpass queue incident --subject customer-77 --id r-1041 --by ana --note "Paid twice"
    """
    report_receipt(resolve(cluster, timeout, "incident", by, note, subject=subject, id=id, force=force), as_json)
