"""The only two ways for a case to get a verdict: it escalates, or it ends."""

from collections.abc import Sequence
from typing import Any

import orjson

from secondpass.agents.engine import flagged, limits, questions, shared_limits, unfinished
from secondpass.agents.engine.configuration import HISTORY
from secondpass.agents.engine.events import Step
from secondpass.agents.engine.screening import Screening, home_queue
from secondpass.agents.review.judgement import Ruling
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.base import clip, to_millis, to_time
from secondpass.schemas.proposal import Proposal, idempotency_key
from secondpass.schemas.state import Case
from secondpass.schemas.verdict import SENDER, Finding, Reason, Verdict

_ENVELOPE, _TERSE = 1024, 30


def escalate(state: State, step: Step, case: Case, ruling: Ruling, proposal: Proposal | None, **fields: Any) -> None:
    """Hands the case to people: for the first time, or again with something new to see."""
    queues, now = state.rulebook.policy.queues, state.now
    asked: Sequence[str | None] = ruling.queues or [finding.queue for finding in ruling.findings]
    names = [name for name in asked if name and name in queues] or [home_queue(state, case)]
    queue = names[0] if len(names) == 1 else min(names, key=lambda name: queues[name].sla)
    if case.expires_at is None:
        case.escalated_at, case.expires_at = now, now + queues[queue].expires_after
        if proposal and proposal.expires_at:
            case.expires_at = min(case.expires_at, max(now, to_millis(proposal.expires_at)))
    case.changed_at, case.approvals, case.notes, case.claimed_by = now, [], {}, None
    enqueue(state, step, case, queue, _fields(state, case, ruling, proposal, fields))


def enqueue(state: State, step: Step, case: Case, queue: str, fields: dict[str, Any]) -> None:
    """Puts the case in a queue, with a verdict of these `fields`. The SLA starts now, unless it was there already."""
    assert case.expires_at is not None
    if case.inquiry:
        questions.abandon(state, step, case, "The case has changed since it was looked at. Look again.")
    case.phase, case.deadline, case.asked, case.opinions, case.history = "escalated", None, [], [], []
    case.line, case.in_line, case.sign_offs = None, False, []
    if case.runner != SENDER:  # A person may take hours, and the caller may be gone. It goes to the first to ask again.
        case.runner = None
    if case.due_at is None or case.verdict is None or case.verdict.queue != queue or state.first_version:
        case.due_at, case.breached = state.now + state.rulebook.policy.queues[queue].sla, False
    case.wake_at = case.expires_at if case.breached else min(case.due_at, case.expires_at)
    fields["queue"], fields["due_at"], fields["expires_at"] = queue, to_time(case.due_at), to_time(case.expires_at)
    if state.first_version:
        fields["findings"] = [finding.model_copy(update={"figures": None}) for finding in fields["findings"]]
    case.verdict = step.verdict = _verdict(state, case, fields)
    step.outlet, step.enclosure = f"escalate.{queue}", _enclosure(state, case)
    state.cases.save(case)


def end(
    state: State,
    step: Step,
    case: Case,
    ruling: Ruling,
    proposal: Proposal | None = None,
    *,
    screening: Screening | None = None,
    request: str | None = None,
    **fields: Any,
) -> None:
    """Gives the case its final outcome. To execute, pass a screening that was made and adopted in this same step."""
    fields = _fields(state, case, ruling, proposal, fields)
    if executes := ruling.outcome == "execute":
        assert case.action is not None and screening is not None
        spec = state.rulebook.actions[case.action].spec
        fields["executed_by"] = spec.executed_by
        if (rate := state.rulebook.policy.sample_of(spec)) and ruling.reason != Reason.HUMAN:
            fields["sample"] = sample = flagged.sample(state, case, rate, doubted=ruling.flagged)
            fields["flagged"] = bool(ruling.flagged or sample.chosen)
        if fields["executed_by"] == "caller" and case.runner and not state.first_version:
            fields["runner"] = case.runner
    verdict = _verdict(state, case, fields)
    if case.inquiry:
        questions.abandon(state, step, case, f"It has already ended as {verdict.outcome}.")
    notes: dict[str, Any] = {"request": request}
    if executes and screening:
        _execute(state, step, case, verdict, screening)
        notes |= {"places": [claim.window for claim in screening.shared]}
        if verdict.flagged:
            notes["sample"] = verdict.sample
    else:
        state.limits.release(limits.holder(case.number))
        shared_limits.release(state, step, case.subject, case.id, case.number, case.places)
    if history := state.rulebook.policy.history:
        state.history.close(case, verdict.outcome, state.now, state.meta.kept_for[HISTORY], history.max_actions)
    if (verdict.by or case.caller or verdict.runner) and not state.first_version:
        # What a caller who comes back must be told, and be known by.
        notes |= {
            "detail": verdict.by and verdict.detail,
            "agent": (case.caller or verdict.executed_by == "caller") and case.agent,
        }
    state.remember(verdict, case.number, {name: value for name, value in notes.items() if value})
    state.cases.close(case)
    state.meta.last_ended = state.now
    step.verdict, step.number = verdict, case.number


def _execute(state: State, step: Step, case: Case, verdict: Verdict, screening: Screening) -> None:
    if not screening.host_facts:
        state.cases.amend(case, *screening.as_checked())
    limits.spend(state, case.number, screening.claims)
    if screening.shared or case.places:
        shared_limits.spend(state, step, case, screening.shared)
    state.meta.last_executed[state.rulebook.actions[screening.proposal.action].name] = state.now
    step.enclosure = _enclosure(state, case)
    if verdict.executed_by == "executor":
        step.outlet = "execute"
    elif not state.first_version:
        unfinished.note_approved(state, step, case, verdict, screening)
    if verdict.flagged:
        flagged.add(state, verdict, step.enclosure)


def fitted_findings(state: State, findings: list[Finding]) -> list[Finding]:
    """For a receipt, whose audit record also holds the input and a verdict."""
    fits = (
        state.settings.room is None
        or len(wire.dumps(findings)) <= (state.settings.room - state.settings.max_bytes) // 4
    )
    return findings if fits else [cut_short(finding) for finding in findings]


def _verdict(state: State, case: Case, fields: dict[str, Any]) -> Verdict:
    """A verdict that its topic refuses would stop the partition for good, so its words give way. Its findings stay."""
    _stamp(state, case, fields)
    settings, verdict = state.settings, wire.own(Verdict, fields)
    # The largest record is the audit's of a resolution: the input, the verdict, and a receipt that repeats it.
    if settings.room is None or settings.max_bytes + 2 * len(wire.written(verdict)) + _ENVELOPE <= settings.room:
        return verdict
    terse = {
        "findings": [cut_short(finding) for finding in verdict.findings],
        "detail": f"{clip(verdict.detail or '', 4 * _TERSE)} The text was cut to fit the gate's topics.".lstrip(),
        "sources": None,
        "lookups": None,
        "question": verdict.question and clip(verdict.question, 4 * _TERSE),
        "candidates": verdict.candidates and [clip(text, _TERSE) for text in verdict.candidates],
    }
    return verdict.model_copy(update=terse)


def cut_short(finding: Finding) -> Finding:
    return finding.model_copy(
        update={name: clip(getattr(finding, name), _TERSE) for name in ("location", "claim", "fix")}
    )


def _stamp(state: State, case: Case, fields: dict[str, Any]) -> None:
    """What may differ between two verdicts on one case, whatever the ruling."""
    fields["policy"], fields["decided_at"], fields["digest"] = state.meta.policy, to_time(state.now), case.digest
    if case.verdict:
        fields["revision"] = case.verdict.revision + 1
        fields.pop("caller", None)
        fields.pop("lookups", None)
    elif case.caller:
        fields["caller"] = case.caller
    if case.lookups:
        fields["lookups"] = case.lookups
    if case.original_arguments is not None:
        fields["arguments"] = state.cases.proposal(case).arguments
        if case.original_digest:
            fields["original_digest"] = case.original_digest


def _fields(
    state: State, case: Case, ruling: Ruling, proposal: Proposal | None, more: dict[str, Any]
) -> dict[str, Any]:
    """A verdict as it is written. The policy, the time and the digest are filled in by `_stamp`."""
    fields: dict[str, Any] = {
        "schema_version": 1,
        "id": case.id,
        "subject": case.subject,
        "action": case.action,
        "outcome": ruling.outcome,
        "reason": ruling.reason,
        "queue": None,
        "flagged": ruling.flagged,
        "findings": list(ruling.findings),
        "confidence": ruling.confidence,
        "idempotency_key": idempotency_key(state.settings.prefix, case.subject, case.id),
        "revision": 1,
        "repeat": False,
    }
    for name, value in (
        ("detail", ruling.detail),
        ("agent", case.agent),
        ("content", case.content),
        ("proposed_id", case.proposed_id),
        ("band", ruling.band),
        ("question", ruling.question),
        ("candidates", ruling.candidates),
        ("traceparent", case.traceparent),
        *more.items(),
    ):
        if value is not None:
            fields[name] = value
    if proposal and proposal.sources:
        fields["sources"] = [f"{source.id}@{source.version}"[:300] for source in proposal.sources[:20]]
    return fields


def _enclosure(state: State, case: Case) -> dict[str, Any]:
    body = state.cases.body(case)
    # The topics may have shrunk since it came in. The audit and the state still have it.
    fits = body is not None and len(body) <= state.settings.max_bytes
    enclosure: dict[str, Any] = {"proposal": orjson.Fragment(body) if body and fits else None}
    if case.original_arguments is not None:
        enclosure["original_arguments"] = case.original_arguments
    if case.raw is not None:
        enclosure["raw"] = case.raw
    return enclosure
