"""`secondpass queue`: lists and resolves escalations from a terminal or a script."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson
from secondpass.ops.commands.reviewer_options import By, Note, Timeout, reading_state, run
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import print_json, progress, remark, say
from secondpass.schemas.base import wall_clock

if TYPE_CHECKING:
    from secondpass.schemas.resolution import Receipt
    from secondpass.schemas.verdict import Verdict
    from secondpass.streams.views.case_index import Selection
    from secondpass.streams.views.cases import Cases
else:
    Selection = Any  # Typer evaluates annotations, and `--help` should not wait for Kafka's client.

queue = typer.Typer(no_args_is_help=True, help="List and resolve escalations.")

Subject = Annotated[str, typer.Option("--subject", help="The case's subject.")]
Id = Annotated[str, typer.Option("--id", help="The case's id.")]
Digest = Annotated[str, typer.Option(help="The digest that you saw in `queue list`.")]
Justified = Annotated[
    bool | None,
    typer.Option(
        "--justified/--unjustified",
        help="Whether escalating was right. Unsaid, it was for a rejection or an edit, and not for a plain approval.",
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Act although someone else has claimed the case.")]


def _selection(
    queues: Annotated[list[str] | None, typer.Option("--queue", help="Only this queue. May be repeated.")] = None,
    reasons: Annotated[list[str] | None, typer.Option("--reason", help="Only this reason. May be repeated.")] = None,
    subject: Annotated[str | None, typer.Option(help="Only this subject.")] = None,
    action: Annotated[str | None, typer.Option(help="Only this action.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent.")] = None,
    search: Annotated[str, typer.Option(help="Whole words in the names, findings' ids or arguments.")] = "",
) -> Selection:
    from secondpass.schemas.verdict import Reason
    from secondpass.streams.views.case_index import Selection

    if unknown := set(reasons or ()) - set(Reason):
        raise typer.BadParameter(f"{min(unknown)!r} is not one of: {', '.join(Reason)}", param_hint="--reason")
    names = {"subject": subject, "action": action, "agent": agent}
    return Selection(queues=queues or None, reasons=reasons or None, search=search, **names)


@queue.command("list")
@with_options(cluster=cluster_options, selection=_selection)
def list_open(
    cluster: Cluster,
    selection: Selection,
    limit: Annotated[int | None, typer.Option(min=0, help="At most this many.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the open escalations, most urgent first."""
    from secondpass.schemas.policy import format_duration
    from secondpass.schemas.state import Table

    cases, now, shown = _snapshot(cluster, Table.CASE, Table.BODY), wall_clock(), 0
    for one in islice(cases.select(selection), limit):
        (due, _), case, verdict, proposal = one
        if not one.whole:
            remark(f"{case.id} of {case.subject} changed as it was read, and is left out. List again.")
            continue
        shown += 1
        claimed_by = case.claimed_by if now < case.claimed_until else None
        if as_json:
            rest: dict[str, Any] = {
                "proposal": proposal,
                "original_arguments": case.original_arguments,
                "raw": case.raw,
            }
            rest |= {"approvals": case.approvals or None, "claimed_by": claimed_by}
            print_json(verdict.on_wire() | {name: value for name, value in rest.items() if value is not None})
            continue
        span = format_duration(max(1, abs(due - now) // 60_000) * 60_000)
        notes = [f"{span} left" if due > now else f"{span} overdue", *(f"approved by {by}" for by in case.approvals)]
        notes += [f"claimed by {claimed_by}"] if claimed_by else []
        _describe(verdict, proposal, f"{verdict.queue}, {', '.join(notes)}")
    if not as_json:
        remark(f"{shown:,} shown of {len(cases.index):,} open.")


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
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Approve with these corrected arguments, given whole.")
    ] = None,
    justified: Justified = None,
    note: Note = None,
    force: Force = False,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Approve a case. Exits 0 only if the gate has committed `execute`."""
    from secondpass.ops.cases.edits import read_arguments
    from secondpass.schemas.wire import NotJson

    try:
        edit = None if arguments is None else read_arguments(arguments)
    except NotJson as error:
        raise Failure(f"--arguments: {error}") from None
    seen = {"subject": subject, "id": id, "digest": digest, "revision": revision}
    _resolve(cluster, timeout, as_json, "approve", by, note, arguments=edit, justified=justified, force=force, **seen)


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
    """Reject a case, or dismiss one that cannot be approved. Exits 0 only if it took effect."""
    seen = {"subject": subject, "id": id, "digest": digest}
    _resolve(cluster, timeout, as_json, "reject", by, note, justified=justified, force=force, **seen)


@queue.command()
@with_options(cluster=cluster_options, selection=_selection)
def review(
    cluster: Cluster,
    selection: Selection,
    by: By,
    id: Annotated[str | None, typer.Option("--id", help="Only this id.")] = None,
    note: Note = None,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Send every matching case that nobody has judged back for review, as after a model outage or a pause."""
    from secondpass.ops.cases.send_back import back_for_review
    from secondpass.schemas.state import Table
    from secondpass.streams.client.reviewer import ReviewerClient

    cases = _snapshot(cluster, Table.CASE, Table.BODY)

    async def send() -> tuple[int, int]:
        group = [one for one in back_for_review(cases, selection, by=by, note=note) if id in (None, one.id)]
        sent = 0
        async with ReviewerClient(cluster, timeout) as desk:
            with progress("Sending back", len(group)) as advance:
                async for receipt in desk.resolve_all(group):
                    advance()
                    sent += receipt.status == "applied"
                    if as_json:
                        print_json(receipt)
                    elif receipt.status != "applied":
                        remark(f"{receipt.verdict.id if receipt.verdict else 'A case'}: {receipt.detail}")
        return sent, len(group)

    sent, matched = run(send())
    remark(f"Sent {sent:,} of {matched:,} back for review." if matched else "No matching case is waiting unjudged.")
    if sent < matched or (id is not None and not matched):
        raise typer.Exit(1)


@queue.command()
@with_options(cluster=cluster_options)
def flagged(cluster: Cluster, as_json: AsJson = False) -> None:
    """Print the actions that executed with a flag and that nobody has looked at, oldest first."""
    from secondpass.schemas.state import Table

    verdicts = _snapshot(cluster, Table.FLAGGED).flagged(wall_clock())
    for verdict in verdicts:
        if as_json:
            print_json(verdict)
        else:
            _describe(verdict, verdict.proposal, f"executed {verdict.decided_at:%Y-%m-%d %H:%M} UTC")
    if not as_json:
        remark(f"{len(verdicts):,} flagged.")


@queue.command()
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
    """Take a flagged execution off the list: it was fine."""
    _resolve(cluster, timeout, as_json, "clear", by, note, subject=subject, id=id)


@queue.command()
@with_options(cluster=cluster_options)
def incident(
    cluster: Cluster,
    subject: Subject,
    id: Id,
    by: By,
    note: Note = None,
    force: Annotated[bool, typer.Option("--force", help="Mark it although the gate no longer remembers it.")] = False,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Record that an executed action should not have been. It undoes nothing."""
    _resolve(cluster, timeout, as_json, "incident", by, note, subject=subject, id=id, force=force)


def _snapshot(cluster: Cluster, *tables: Any) -> "Cases":
    from secondpass.streams.views.cases import snapshot

    with reading_state() as report:
        return run(snapshot(cluster, *tables, progress=report))


def _resolve(
    cluster: Cluster, timeout: float, as_json: bool, decision: Any, by: str, note: str | None, **fields: Any
) -> None:
    from secondpass.schemas.resolution import Resolution, request_id
    from secondpass.streams.client.reviewer import ReviewerClient

    async def ask() -> "Receipt":
        resolution = Resolution(request_id=request_id(), decision=decision, by=by, note=note, **fields)
        async with ReviewerClient(cluster, timeout) as desk:
            return await desk.resolve(resolution)

    receipt = run(ask())
    if as_json:
        print_json(receipt)
    if receipt.status == "applied":
        return None if as_json else say(receipt.detail)
    remark(f"Refused: {receipt.detail}" if receipt.refusal else receipt.detail)
    if not as_json and receipt.verdict and not receipt.verdict.final and receipt.refusal in (None, "changed"):
        _describe(receipt.verdict, None, f"now in {receipt.verdict.queue}")
    raise typer.Exit(1)


def _describe(verdict: "Verdict", proposal: dict[str, Any] | None, standing: str) -> None:
    """In full: an approval stands for having seen every argument and every finding."""
    from shlex import quote

    from secondpass.schemas import wire

    arguments = proposal["arguments"] if proposal else verdict.arguments
    say(f"{verdict.action or '(no action)'} for {verdict.subject}  [{standing}]")
    if arguments is not None:
        say(f"  {wire.dumps(arguments).decode()}")
    say(f"  {verdict.reason.meaning} {verdict.detail or ''}".rstrip())
    for finding in verdict.findings:
        say(f"  - {finding.id}{f' at {finding.location}' if finding.location else ''}: {finding.claim}")
    flags = f"  --subject {quote(verdict.subject)} --id {quote(verdict.id)}"
    say(flags if verdict.final else f"{flags} --digest {verdict.digest}  (revision {verdict.revision})")
    print()
