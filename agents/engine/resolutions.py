"""Escalated cases: what people decide about them, and what happens when nobody does."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import orjson

from secondpass.agents.engine import reviews
from secondpass.agents.engine.events import Event, Step
from secondpass.agents.engine.intake import standing
from secondpass.agents.engine.outcomes import Screening, cut_short, end, enqueue, escalate, home_queue, stopped_by
from secondpass.agents.review.judgement import Ruling
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.base import to_time
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.resolution import Alarm, Brake, Receipt, Refusal, Resolution
from secondpass.schemas.state import Case, Pause, Table, identity
from secondpass.schemas.verdict import DISMISS_ONLY, REVIEWABLE_AGAIN, Finding, Reason, Verdict

CLAIM_LASTS = 15 * 60_000
_NOT_SCREENED = frozenset(
    {
        Reason.CRITIC_REJECTED,
        Reason.LOW_CONFIDENCE,
        Reason.REVISIONS_EXHAUSTED,
        Reason.RESUBMITTED,
        Reason.UNKNOWN_PARENT,
    }
)
"""Judgements that screening the case again would not repeat."""
_Answer = tuple[str, str]
"""A receipt's status and detail."""


class _Refused(Exception):
    """Raised before anything has changed."""

    def __init__(self, refusal: Refusal, detail: str) -> None:
        self.refusal, self.detail = refusal, detail


def resolve(state: State, step: Step, event: Event, resolution: Resolution) -> None:
    refusal = None
    try:
        status, detail = _resolve(state, step, event, resolution)
    except _Refused as refused:
        status, detail, refusal = "refused", refused.detail, refused.refusal
    verdict = step.verdict or standing(state, resolution.subject, resolution.id)
    _receipt(state, step, resolution.request_id, status=status, detail=detail, refusal=refusal, verdict=verdict)


def brake(state: State, step: Step, order: Brake) -> None:
    before = state.meta.pauses
    pauses = [pause for pause in before if (pause.action, pause.agent) != (order.action, order.agent)]
    if order.brake == "pause":
        # All pauses share one state record. There is always room to pause everything.
        if (order.action or order.agent) and len(wire.dumps(pauses)) > state.settings.max_bytes:
            detail = "There are too many pauses to keep another. Resume some, or pause everything."
            return _receipt(state, step, order.request_id, status="refused", refusal="invalid", detail=detail)
        pauses.append(Pause(action=order.action, agent=order.agent, by=order.by, note=order.note, at=state.now))
        detail = "Paused."
    else:
        detail = "Resumed." if len(pauses) < len(before) else "There was no such pause."
        detail += f" Other pauses still in force: {len(pauses)}." if pauses else ""
    state.meta.pauses = pauses
    return _receipt(state, step, order.request_id, status="applied", detail=detail)


def on_timer(state: State, step: Step, case: Case) -> None:
    """The case has expired, or has breached its queue's SLA."""
    assert case.verdict and case.verdict.queue and case.expires_at is not None
    queue = case.verdict.queue
    if state.now >= case.expires_at:
        return end(state, step, case, Ruling("expired", Reason.EXPIRED, case.verdict.findings))
    spec = state.rulebook.policy.queues.get(queue)
    target = spec.on_breach if spec else home_queue(state, case)
    if target:
        enqueue(state, step, case, target, dict(case.verdict))
    else:
        case.breached, case.wake_at = True, case.expires_at
        state.cases.save(case)
    step.notice = Alarm(event="sla_breach", queue=queue, moved_to=target, at=to_time(state.now), verdict=case.verdict)
    return None


def queues_of(verdict: Verdict) -> set[str]:
    """The queues on which a person needs rights to approve."""
    return {queue for queue in (verdict.queue, *(finding.queue for finding in verdict.findings)) if queue}


def _receipt(state: State, step: Step, request_id: str, **fields: Any) -> None:
    step.notice = Receipt(request_id=request_id, partition=state.settings.partition, at=to_time(state.now), **fields)


def _resolve(state: State, step: Step, event: Event, resolution: Resolution) -> _Answer:
    if resolution.decision in ("incident", "clear"):
        return _look_back(state, resolution)
    case = state.cases.get(resolution.subject, resolution.id)
    if case is None:
        return _already_ended(state, resolution)
    if resolution.request_id in case.requests:
        raise _Refused("changed", "This resolution has already had its effect, and the case is still open.")
    if case.phase != "escalated" or case.verdict is None or case.expires_at is None:
        raise _Refused("busy", "It is with the critic, not in a queue.")
    if state.now >= case.expires_at:
        raise _Refused("ended", "It has expired.")
    _require_rights(state, resolution, [case.verdict.queue])
    if case.claimed_by not in (None, resolution.by) and state.now < case.claimed_until and not resolution.force:
        raise _Refused("claimed", f"{case.claimed_by} is working on it.")
    if resolution.digest not in (None, case.digest):
        raise _Refused("changed", "The digest is not that of the action as it now stands.")
    if resolution.decision == "approve":
        _require_a_fresh_look(event, resolution, case, case.verdict)
        answer = _approve(state, step, resolution, case, case.verdict)
    elif resolution.decision == "reject":
        ruling = Ruling("reject", Reason.HUMAN, case.verdict.findings, detail=resolution.note)
        end(state, step, case, ruling, request=resolution.request_id, by=[resolution.by])
        answer = "applied", "Rejected."
    elif resolution.decision == "review":
        answer = _review_again(state, step, case, case.verdict)
    else:
        case.claimed_by = resolution.by if resolution.decision == "claim" else None
        case.claimed_until = state.now + CLAIM_LASTS
        state.cases.save(case)
        return "applied", "Claimed." if case.claimed_by else "Released."
    if state.cases.get(case.subject, case.id) is case:
        case.requests = [*case.requests[-49:], resolution.request_id]
        state.cases.save(case)
    return answer


def _already_ended(state: State, resolution: Resolution) -> _Answer:
    ended = state.ended(resolution.subject, resolution.id)
    if ended is None:
        raise _Refused("unknown", "The gate has no such case.")
    if ended.rest.get("request") == resolution.request_id:
        return "applied", "This resolution had already taken effect."
    by = f", decided by {' and '.join(ended.rest['by'])}" if "by" in ended.rest else ""
    raise _Refused("ended", f"It has already ended as {ended.outcome}{by}.")


def _require_rights(state: State, resolution: Resolution, queues: Iterable[str | None]) -> None:
    if resolution.rights is not None and (missing := {queue for queue in queues if queue} - set(resolution.rights)):
        raise _Refused("forbidden", f"{resolution.by} has no rights on: {', '.join(sorted(missing))}.")


def _require_a_fresh_look(event: Event, resolution: Resolution, case: Case, verdict: Verdict) -> None:
    """The digest covers the arguments but not the findings, which can grow while the arguments stay."""
    if resolution.revision is not None:
        fresh = resolution.revision == verdict.revision
    else:
        sent = event.origin.timestamp if event.origin else None
        fresh = verdict.revision == 1 or (sent or 0) > case.changed_at
    if not fresh:
        raise _Refused("changed", "The case has changed since it was looked at. Look again.")


def _approve(state: State, step: Step, resolution: Resolution, case: Case, verdict: Verdict) -> _Answer:
    if verdict.reason in DISMISS_ONLY:
        raise _Refused("not_approvable", f"{verdict.reason.meaning} It can only be rejected.")
    _require_rights(state, resolution, queues_of(verdict))
    before = state.cases.proposal(case)
    proposal, body = _edited(state, case, before, resolution.arguments)
    screening = Screening(state, case, proposal, body)
    seen = {_mark(finding) for finding in verdict.findings}
    seen |= {_mark(finding) for _, finding in screening.stops if _mark(cut_short(finding)) in seen}  # On small topics.
    edited = proposal.digest != case.digest
    if edited:  # An edit can move it to another window of the same limit, such as another order's.
        held = state.limits.windows(case.number)
        seen -= {_mark(finding) for window, (_, finding) in screening.breached.items() if window not in held}
    unseen = [stop for stop in screening.stops if _mark(stop[1]) not in seen]
    for _, finding in screening.stops:
        if finding.overridable is False and (finding.kind == "type" or _mark(finding) in seen):
            refusal: Refusal = "invalid" if finding.kind == "type" else "not_approvable"
            raise _Refused(refusal, f"Nobody may approve past {finding.id}: {finding.claim}")

    if edited:
        if case.original_arguments is None:
            case.original_arguments = before.arguments
        case.digest, case.approvals = proposal.digest, []
        state.cases.amend(case, body)
    if unseen:
        screening.hold(state, case)
        ruling = stopped_by(screening.stops)
        findings = [*ruling.findings, *_lasting(verdict)]
        queues = [finding.queue for _, finding in unseen if finding.queue]
        escalate(state, step, case, replace(ruling, findings=findings, queues=queues), proposal)
        return "escalated", f"Not executed: there are new findings ({', '.join(stop[1].id for stop in unseen)})."

    if any(name.strip().casefold() == resolution.by.strip().casefold() for name in case.approvals):
        raise _Refused("forbidden", f"{resolution.by} has approved already; the second approver must be someone else.")
    case.approvals.append(resolution.by)
    specs = state.rulebook.policy.queues
    # The policy may have renamed a queue, or given a rule to another, since the case was escalated.
    names = queues_of(verdict) | {finding.queue for _, finding in screening.stops if finding.queue}
    if len(case.approvals) < max((specs.get(name) or specs[home_queue(state, case)]).approvers for name in names):
        case.claimed_by = None
        if edited:
            assert verdict.queue
            screening.hold(state, case)
            case.changed_at = state.now
            queue = verdict.queue if verdict.queue in specs else home_queue(state, case)
            enqueue(state, step, case, queue, dict(verdict) | {"digest": case.digest, "arguments": proposal.arguments})
        return "needs_approver", "Approved once. This queue needs a second approver."
    ruling = Ruling("execute", Reason.HUMAN, verdict.findings, detail=resolution.note)
    end(state, step, case, ruling, proposal, claims=screening.claims, request=resolution.request_id, by=case.approvals)
    return "applied", "Approved."


def _lasting(verdict: Verdict) -> list[Finding]:
    """What a fresh screening cannot find again, and the next person must still see: judgements, and age."""
    kept = [
        finding
        for finding in verdict.findings
        if finding.kind == "pattern" or (finding.kind == "gate" and finding.id not in ("paused", "checks"))
    ]
    if verdict.reason in _NOT_SCREENED and not any(finding.blocking for finding in kept):
        claim = " ".join(filter(None, (verdict.reason.meaning, verdict.detail)))
        kept.append(Finding(id=verdict.reason.value, kind="gate", claim=claim))
    return kept


def _mark(finding: Finding) -> tuple[str, ...]:
    """What makes two findings the same one. A rule that could not be evaluated was not seen to match."""
    if finding.kind == "plan":
        return finding.kind, finding.id, finding.claim
    return finding.kind, finding.id, str(finding.claim.startswith("Could not be evaluated"))


def _edited(state: State, case: Case, proposal: Proposal, arguments: dict[str, Any] | None) -> tuple[Proposal, bytes]:
    body, original = state.cases.body(case) or b"", case.original_arguments
    if arguments is not None:
        document = orjson.loads(body) | {"arguments": arguments}
        original = proposal.arguments if original is None else original
        proposal, body = Proposal.model_validate(document), wire.dumps(document)
    # After an edit the records carry both versions, and the audit has the new one three times over.
    size = len(body) if original is None else len(body) + len(wire.dumps([original, *[proposal.arguments] * 2]))
    if size > state.settings.max_bytes:
        raise _Refused("invalid", f"The topics have room for {state.settings.max_bytes:,} bytes.")
    return proposal, body


def is_unjudged(case: Case, verdict: Verdict) -> bool:
    """Whether it may be sent back for review."""
    # An edit or a first approval has put the case in people's hands, and a stale one needs a person's eyes.
    in_hand = case.original_arguments is not None or case.approvals
    return verdict.reason in REVIEWABLE_AGAIN and not (_lasting(verdict) or in_hand)


def _review_again(state: State, step: Step, case: Case, verdict: Verdict) -> _Answer:
    if not is_unjudged(case, verdict):
        raise _Refused("not_approvable", "Only a case that nobody has judged can be sent back for review.")
    case.changed_at, case.claimed_by = state.now, None
    reviews.proceed(state, step, case, state.cases.proposal(case))
    return "applied", "Sent back for review."


def _look_back(state: State, resolution: Resolution) -> _Answer:
    """The audit record is the mark. The state only drops the action from the list of flagged ones."""
    key = Table.FLAGGED.key(identity(resolution.subject, resolution.id))
    flagged = state.memory.get(key, state.now) is not None
    known = standing(state, resolution.subject, resolution.id)
    if resolution.decision == "clear" and not flagged:
        raise _Refused("unknown", "No flagged execution is waiting under this id.")
    if state.cases.get(resolution.subject, resolution.id) or (known and known.outcome != "execute"):
        raise _Refused("invalid", "It has not executed, so it cannot be an incident.")
    if not (known or flagged or resolution.force):
        raise _Refused("unknown", "The gate does not remember this action. If the id is right and it is old, force it.")
    state.memory.delete(key)
    return "applied", "Marked as an incident." if resolution.decision == "incident" else "Cleared."
