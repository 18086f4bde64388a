"""Cases and previews as lines and as JSON. In full, since an approval stands for having seen all of it."""

from shlex import quote
from typing import Any

from secondpass.agents.review.conversation import turns
from secondpass.ops.cases.preview import Preview
from secondpass.ops.terminal.output import compact, say
from secondpass.schemas.base import Millis, to_time
from secondpass.schemas.policy import format_duration
from secondpass.schemas.resolution import Receipt
from secondpass.schemas.state import Unfinished
from secondpass.schemas.verdict import Finding, Verdict
from secondpass.streams.views.cases import OpenCase


def as_record(one: OpenCase, now: Millis) -> dict[str, Any]:
    """Its verdict, with what else the case holds."""
    case = one.case
    rest: dict[str, Any] = {"proposal": one.proposal, "original_arguments": case.original_arguments, "raw": case.raw}
    extras = {"approvals": case.approvals, "notes": case.notes, "shown": case.shown, "first_facts": case.first_facts}
    rest |= {name: value or None for name, value in extras.items()} | {"claimed_by": one.claimed_by(now)}
    return one.verdict.on_wire() | {name: value for name, value in rest.items() if value is not None}


def unfinished_record(action: Unfinished) -> dict[str, Any]:
    collected = None if action.collected_at is None else to_time(action.collected_at)
    return action.on_wire() | {"approved_at": to_time(action.approved_at), "collected_at": collected}


def print_open(one: OpenCase, now: Millis) -> None:
    case, span = one.case, format_duration(max(1, abs(one.due_at - now) // 60_000) * 60_000)
    standing = [str(one.verdict.queue), f"{span} left" if one.due_at > now else f"{span} overdue"]
    standing += [f"approved by {by}" for by in case.approvals]
    standing += [f"claimed by {by}"] if (by := one.claimed_by(now)) else []
    more = [f"{name} = {compact(value)}" for name, value in case.shown.items()]
    more += [f"facts.{name} has changed; it was {compact(value)}" for name, value in case.first_facts.items()]
    more += [f"{by} wrote: {note}" for by, note in case.notes.items()]
    print_verdict(one.verdict, one.proposal, ", ".join(standing), *more)


def print_verdict(verdict: Verdict, proposal: dict[str, Any] | None, standing: str, *more: str) -> None:
    arguments = proposal["arguments"] if proposal else verdict.arguments
    say(f"{verdict.action or '(no action)'} for {verdict.subject}  [{standing}]")
    if arguments is not None:
        say(f"  {compact(arguments)}")
    say(f"  {verdict.reason.meaning} {verdict.detail or ''}".rstrip())
    for line in (*(f"- {_finding(found)}" for found in verdict.findings), *more):
        say(f"  {line}")
    flags = _flags(verdict.subject, verdict.id)
    say(flags if verdict.final else f"{flags} --digest {verdict.digest}  (revision {verdict.revision})")
    print()


def print_spot_check(verdict: Verdict, standing: str) -> None:
    """With all the evidence, since no finding says where to look, and with nothing that the critic said."""
    say(f"{verdict.action} for {verdict.subject}  [spot check, {standing}]")
    proposal = verdict.proposal or {}
    say(f"  {compact(proposal.get('arguments'))}")
    for name in ("facts", "sources", "metadata"):
        if proposal.get(name):
            say(f"  {name}: {compact(proposal[name])}")
    for turn in turns(proposal.get("conversation") or []):
        say(f"  > {turn['role']}: {turn['text']}")
    say(f"{_flags(verdict.subject, verdict.id)} --spot-check")
    print()


def print_preview(preview: Preview, before: dict[str, Any], after: dict[str, Any], receipt: Receipt) -> None:
    for name in before | after:
        was, now = (compact(side[name]) if name in side else "not set" for side in (before, after))
        if was != now:
            say(f"{name}: {was} -> {now}")
    for name, value in (receipt.facts or {}).items():
        say(f"facts.{name} has changed to {compact(value)}")
    for name, value in (receipt.shown or {}).items():
        say(f"{name} = {compact(value)}")
    kinds = {"New": preview.new, "Stands": preview.standing, "Cleared": preview.cleared}
    for label, findings in (kinds | {"Not asked again": preview.not_rechecked}).items():
        for found in findings:
            say(f"{label}: {_finding(found)}")
    if preview.barred_by:
        say(f"Nobody may approve past {', '.join(found.id for found in preview.barred_by)}.")
    elif preview.new:
        say(f"To override, approve with --note WHY {' '.join(f'--seen {quote(key)}' for key in preview.seen)}")
    else:
        say("An approval would meet nothing new.")


def print_unfinished(action: Unfinished) -> None:
    standing = "not collected" if action.collected_at is None else "collected, with no result"
    since = to_time(action.collected_at or action.approved_at)
    say(f"{action.action} for {action.subject}  [{standing} since {since:%Y-%m-%d %H:%M} UTC]")
    say(_flags(action.subject, action.id))


def _finding(found: Finding) -> str:
    return f"{found.id}{f' at {found.location}' if found.location else ''}: {found.claim}"


def _flags(subject: str, id: str) -> str:
    return f"  --subject {quote(subject)} --id {quote(id)}"
