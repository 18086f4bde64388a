"""The only two ways for a case to get a verdict: it escalates, or it ends."""

from collections.abc import Sequence
from typing import Any

import orjson

from secondpass.agents.engine.events import Step
from secondpass.agents.review.judgement import Ruling
from secondpass.agents.rules import checks
from secondpass.agents.rules.checks import Claim, Stop
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.base import clip, to_millis, to_time
from secondpass.schemas.proposal import Proposal, idempotency_key
from secondpass.schemas.state import Case, Table, identity
from secondpass.schemas.verdict import Finding, Reason, Verdict

_FLAGGED_KEPT = 7 * 86_400_000
_ENVELOPE, _TERSE = 1024, 30
_PRECEDENCE = {reason: rank for rank, reason in enumerate(Reason)}


class Screening:
    """What types, rules, limits, sources, plan gates and the brake say of a proposal right now."""

    def __init__(self, state: State, case: Case, proposal: Proposal, body: bytes) -> None:
        inspection = _inspect(state, case, proposal, body)
        queue = home_queue(state, case)
        self.claims = inspection.claims
        self.breached = state.limits.breaches(case.number, self.claims, state.settings, queue, state.now)
        self.stops = [*inspection.stops, *self.breached.values()]
        for pause in state.meta.pauses:
            if pause.action in (None, proposal.action) and pause.agent in (None, proposal.agent):
                claim = f"Paused by {pause.by}" + (f": {pause.note[:300]}" if pause.note else ".")
                self.stops.append((Reason.PAUSED, Finding(id="paused", kind="gate", claim=claim)))
                break

    def hold(self, state: State, case: Case) -> None:
        state.limits.hold(case.number, self.claims, self.breached, state.now)


def _inspect(state: State, case: Case, proposal: Proposal, body: bytes) -> checks.Inspection:
    """A survivor is screened again when its approval comes. Its rules need not run twice if they cannot differ."""
    asked = state.rulebook.policy.digest, body
    if (known := state.cases.inspections.get(case.number)) and known[0] == asked:
        return known[1]
    inspection = state.precomputed_checks.get(asked) or checks.inspect(state.rulebook, proposal, body, state.now)
    if inspection.timeless and not inspection.stops and case.phase != "escalated":
        state.cases.inspections[case.number] = asked, inspection
    return inspection


def stopped_by(stops: Sequence[Stop]) -> Ruling:
    """Reports every stop, under the reason that comes first in the list of reasons."""
    ordered = sorted(stops, key=lambda stop: _PRECEDENCE[stop[0]])
    return Ruling("escalate", ordered[0][0], [finding for _, finding in ordered])


def home_queue(state: State, case: Case) -> str:
    action = state.rulebook.actions.get(case.action or "")
    return action.queue if action else state.rulebook.policy.default_queue


def escalate(state: State, step: Step, case: Case, ruling: Ruling, proposal: Proposal | None, **fields: Any) -> None:
    """Hands the case to people: for the first time, or again with something new to see."""
    policy, now = state.rulebook.policy, state.now
    asked = ruling.queues or [finding.queue for finding in ruling.findings if finding.queue]
    names = [name for name in asked if name in policy.queues] or [home_queue(state, case)]
    queue = min(names, key=lambda name: policy.queues[name].sla)
    if case.expires_at is None:
        case.escalated_at, case.expires_at = now, now + policy.queues[queue].expires_after
        if proposal and proposal.expires_at:
            case.expires_at = min(case.expires_at, max(now, to_millis(proposal.expires_at)))
    case.changed_at, case.approvals, case.claimed_by = now, [], None
    enqueue(state, step, case, queue, _fields(state, case, ruling, proposal) | fields)


def enqueue(state: State, step: Step, case: Case, queue: str, fields: dict[str, Any]) -> None:
    """Puts the case in a queue, whose SLA starts now."""
    assert case.expires_at is not None
    case.phase, case.deadline, case.asked, case.opinions = "escalated", None, [], []
    case.due_at, case.breached = state.now + state.rulebook.policy.queues[queue].sla, False
    case.wake_at = min(case.due_at, case.expires_at)
    times = {"due_at": to_time(case.due_at), "expires_at": to_time(case.expires_at)}
    verdict = Verdict.model_validate(fields | _stamp(state, case) | times | {"queue": queue})
    case.verdict = step.verdict = _fitted(state, verdict)
    step.outlet, step.enclosure = f"escalate.{queue}", _enclosure(state, case)
    state.cases.save(case)


def end(
    state: State,
    step: Step,
    case: Case,
    ruling: Ruling,
    proposal: Proposal | None = None,
    *,
    claims: Sequence[Claim] = (),
    request: str | None = None,
    **fields: Any,
) -> None:
    """Gives the case its final outcome. To execute, pass the claims of a screening made in this same step."""
    fields = _fields(state, case, ruling, proposal) | _stamp(state, case) | fields
    if ruling.outcome == "execute":
        assert case.action is not None
        fields["executed_by"] = state.rulebook.actions[case.action].spec.executed_by
    step.verdict = verdict = _fitted(state, Verdict(**fields, queue=None))
    if verdict.outcome == "execute":
        assert case.action is not None
        state.limits.spend(case.number, claims, state.now)
        state.meta.last_executed[case.action] = state.now
        step.enclosure = _enclosure(state, case)
        step.outlet = "execute" if verdict.executed_by == "executor" else None
        if verdict.flagged:
            key = Table.FLAGGED.key(identity(case.subject, case.id))
            state.memory.put(key, verdict.on_wire() | step.enclosure, state.now + _FLAGGED_KEPT)
    else:
        state.limits.release(case.number)
    state.cases.close(case)
    state.remember(verdict, case.number, request)


def _fitted(state: State, verdict: Verdict) -> Verdict:
    """A verdict that its topic refuses would stop the partition for good, so its words give way. Its findings stay."""
    settings = state.settings
    # The largest record is the audit's of a resolution: the input, the verdict, and a receipt that repeats it.
    if settings.room is None or settings.max_bytes + 2 * len(wire.written(verdict)) + _ENVELOPE <= settings.room:
        return verdict
    terse = {
        "findings": [cut_short(finding) for finding in verdict.findings],
        "detail": f"{clip(verdict.detail or '', 4 * _TERSE)} The text was cut to fit the gate's topics.".lstrip(),
        "sources": None,
        "question": verdict.question and clip(verdict.question, 4 * _TERSE),
        "candidates": verdict.candidates and [clip(text, _TERSE) for text in verdict.candidates],
    }
    return verdict.model_copy(update=terse)


def cut_short(finding: Finding) -> Finding:
    return finding.model_copy(
        update={name: clip(getattr(finding, name), _TERSE) for name in ("location", "claim", "fix")}
    )


def _stamp(state: State, case: Case) -> dict[str, Any]:
    revision = case.verdict.revision + 1 if case.verdict else 1
    return {"policy": state.rulebook.policy.digest, "decided_at": to_time(state.now), "revision": revision}


def _fields(state: State, case: Case, ruling: Ruling, proposal: Proposal | None) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "id": case.id,
        "subject": case.subject,
        "action": case.action,
        "outcome": ruling.outcome,
        "reason": ruling.reason,
        "flagged": ruling.flagged,
        "findings": ruling.findings,
        "confidence": ruling.confidence,
        "idempotency_key": idempotency_key(state.settings.prefix, case.subject, case.id),
        "digest": case.digest,
        "detail": ruling.detail,
        "agent": case.agent,
        "content": case.content,
        "proposed_id": case.proposed_id,
        "band": ruling.band,
        "question": ruling.question,
        "candidates": ruling.candidates,
        "traceparent": case.traceparent,
    }
    if proposal and proposal.sources:
        fields["sources"] = [f"{source.id}@{source.version}"[:300] for source in proposal.sources[:20]]
    if case.original_arguments is not None:
        fields["arguments"] = (proposal or state.cases.proposal(case)).arguments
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
