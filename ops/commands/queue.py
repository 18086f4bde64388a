"""`secondpass queue`: lists and resolves cases from a terminal or a script."""

from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson
from secondpass.ops.commands.queue_executed import clear, draw, flagged, incident, unfinished
from secondpass.ops.commands.queue_options import (
    Arguments,
    Digest,
    Force,
    Id,
    Justified,
    Selection,
    Subject,
    edited_arguments,
    selection_options,
)
from secondpass.ops.commands.reviewer_options import (
    By,
    Note,
    Timeout,
    read_state,
    reading_state,
    report_receipt,
    resolve,
    run,
)
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import print_json, progress, remark
from secondpass.schemas.base import wall_clock

if TYPE_CHECKING:
    from secondpass.ops.cases.send_back import SentBack
    from secondpass.schemas.resolution import Receipt

queue = typer.Typer(
    no_args_is_help=True, help="List and resolve cases.\n\nExample: secondpass queue list --queue finance"
)


@queue.command("list")
@with_options(cluster=cluster_options, selection=selection_options)
def list_open(
    cluster: Cluster,
    selection: Selection,
    limit: Annotated[int | None, typer.Option(min=0, help="At most this many.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the open cases, most urgent first.

    Example: secondpass queue list --queue finance
    """
    from secondpass.ops.cases.printing import as_record, print_open
    from secondpass.schemas.state import Table

    cases, now, shown = read_state(cluster, Table.CASE, Table.BODY), wall_clock(), 0
    for one in islice(cases.select(selection), limit):
        if not one.whole:
            remark(f"{one.case.id} of {one.case.subject} changed as it was read, and is left out. List again.")
            continue
        shown += 1
        if as_json:
            print_json(as_record(one, now))
        else:
            print_open(one, now)
    if not as_json:
        remark(f"{shown:,} shown of {len(cases.index):,} open.")


@queue.command()
@with_options(cluster=cluster_options)
def preview(
    cluster: Cluster,
    subject: Subject,
    id: Id,
    by: By,
    arguments: Arguments = None,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Print what the gate would make of an approval. It changes nothing.

    Example: secondpass queue preview --subject customer-77 --id r-1041 --by ana --arguments '{"amount": 98}'
    """
    from secondpass.ops.cases.preview import read_preview
    from secondpass.ops.cases.printing import print_preview
    from secondpass.schemas.state import Table

    edit, cases = edited_arguments(arguments), read_state(cluster, Table.CASE, Table.BODY, Table.META)
    one = cases.get(subject, id)
    digest = one.case.digest if one else None
    receipt = resolve(cluster, timeout, "preview", by, None, subject=subject, id=id, digest=digest, arguments=edit)
    if as_json or receipt.refusal or not (one and one.proposal):
        return report_receipt(receipt, as_json)
    before, found = one.proposal["arguments"], read_preview(one, edit, receipt, cases.policy)
    return print_preview(found, before, before if edit is None else edit, receipt)


@queue.command()
@with_options(cluster=cluster_options)
def approve(
    cluster: Cluster,
    subject: Subject,
    id: Id,
    digest: Digest,
    by: By,
    revision: Annotated[
        int | None, typer.Option(help="The revision that you saw. With it, findings added since then refuse you.")
    ] = None,
    arguments: Arguments = None,
    seen: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Override a new finding that `queue preview` printed.")
    ] = None,
    justified: Justified = None,
    note: Note = None,
    force: Force = False,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Approve a case. Exits 0 only if the gate has committed `execute`.

    Example: secondpass queue approve --subject customer-77 --id r-1041 --digest 9f2c --by ana
    """
    if seen and not (note or "").strip():
        raise Failure("--seen overrides a finding, so it needs a --note that says why.")
    case = {"subject": subject, "id": id, "digest": digest, "revision": revision, "seen": seen or None}
    more = {"arguments": edited_arguments(arguments), "justified": justified, "force": force}
    report_receipt(resolve(cluster, timeout, "approve", by, note, **case, **more), as_json)


@queue.command()
@with_options(cluster=cluster_options)
def reject(
    cluster: Cluster,
    subject: Subject,
    id: Id,
    digest: Digest,
    by: By,
    justified: Justified = None,
    note: Note = None,
    force: Force = False,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Reject a case, or dismiss one that cannot be approved. Exits 0 only if it took effect.

    Example: secondpass queue reject --subject customer-77 --id r-1041 --digest 9f2c --by ana --note "Not asked for."
    """
    case = {"subject": subject, "id": id, "digest": digest}
    report_receipt(resolve(cluster, timeout, "reject", by, note, justified=justified, force=force, **case), as_json)


@queue.command()
@with_options(cluster=cluster_options, selection=selection_options)
def review(
    cluster: Cluster,
    selection: Selection,
    by: By,
    id: Annotated[str | None, typer.Option("--id", help="Only this id.")] = None,
    note: Note = None,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Send the matching cases that nobody has judged back for review, and print what became of them.

    Example: secondpass queue review --reason critic_timeout --by ana
    """
    from contextlib import AsyncExitStack

    from secondpass.ops.cases.send_back import back_for_review, send_back
    from secondpass.schemas.state import Table
    from secondpass.streams.client.reviewer import ReviewerClient
    from secondpass.streams.views.following import watch

    async def send() -> "SentBack":
        async with AsyncExitStack() as stack:
            with reading_state() as report:
                cases = await stack.enter_async_context(
                    watch(cluster, Table.CASE, Table.BODY, Table.ENDED, progress=report)
                )
            client = await stack.enter_async_context(ReviewerClient(cluster, timeout))
            group = list(back_for_review(cases, replace(selection, id=id), by=by, note=note))
            advance = stack.enter_context(progress("Sending back", len(group)))

            def on_receipt(receipt: "Receipt") -> None:
                advance()
                if as_json:
                    print_json(receipt)

            return await send_back(cases, client, group, timeout, on_receipt)

    report = run(send())
    matched = report.sent + report.refused.total()
    remark(
        f"Sent {report.sent:,} of {matched:,} back for review." if matched else "No matching case is waiting unjudged."
    )
    for line in report.lines():
        remark(f"  {line}")
    if report.refused or report.outcomes["unjudged"] or (id is not None and not matched):
        raise typer.Exit(1)


for command in (flagged, draw, unfinished, clear, incident):
    queue.command()(command)
