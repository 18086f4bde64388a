"""What agents and executors send: proposals, repeats, conflicts, withdrawals, results, and unreadable records."""

import base64

from secondpass.agents.engine import callers, limits, pipeline, shared_limits, unfinished
from secondpass.agents.engine.events import Event, Step
from secondpass.agents.engine.outcomes import end, escalate
from secondpass.agents.review.judgement import Ruling, escalation
from secondpass.agents.store.state import State, recall
from secondpass.schemas import wire
from secondpass.schemas.audit import Gap, Unreadable
from secondpass.schemas.base import to_millis, to_time
from secondpass.schemas.policy import format_duration
from secondpass.schemas.proposal import Proposal, Withdrawal
from secondpass.schemas.resolution import Alarm
from secondpass.schemas.state import Case
from secondpass.schemas.verdict import Finding, Reason, Result, Verdict

_GAPS = {
    None: "deleted records before the gate read them.",
    "recreated": "was deleted and made again, and what the gate had not read is lost.",
    "truncated": "was cut back, and what followed is lost.",
}


def propose(state: State, step: Step, event: Event, proposal: Proposal) -> None:
    case = _case(state, event, proposal.subject, proposal.id, proposal.action, proposal.digest, proposal.content)
    callers.note_first(case, proposal)
    if _is_new(state, step, event, case, proposal):
        _open(state, step, case, proposal, event.judged)
        pipeline.proceed(state, step, case, _staleness(state, event, proposal))


def open_unchecked(state: State, step: Step, event: Event, proposal: Proposal) -> Case:
    """For a proposal on which the core failed before it had a case."""
    case = _case(state, event, proposal.subject, proposal.id, proposal.action, proposal.digest, None)
    callers.note_first(case, proposal)
    _open(state, step, case, proposal, event.judged)
    return case


def reject_unreadable(state: State, step: Step, event: Event, record: Unreadable) -> None:
    if record.channel != "proposed":
        step.note = f"Ignored: {record.error}"
        return
    if record.content and record.subject and record.id:
        case = _case(state, event, record.subject, record.id, record.action, record.sha256, record.content)
        reason = Reason.TOO_LARGE
    else:
        case = _nameless_case(state, event, record.subject, record.action, record.sha256)
        case.proposed_id, reason = record.id, Reason.MALFORMED
    text = base64.b64decode(record.base64[:4000]).decode(errors="replace") if record.base64 else record.text
    step.erased = bool(record.subject and record.id and (old := state.ended(record.subject, record.id)) and old.erased)
    case.raw = None if step.erased else text and text[: min(2000, state.settings.max_bytes // 8)]
    if _is_new(state, step, event, case, None):
        _open(state, step, case, None, None)
        escalate(state, step, case, escalation(reason, None if step.erased else record.error), None)


def report_gap(state: State, step: Step, event: Event, gap: Gap) -> None:
    """Nobody can answer proposals that nobody read, so the loss itself becomes a case."""
    case = _nameless_case(state, event, None, None, wire.digest(gap))
    _open(state, step, case, None, None)
    detail = (
        f"{gap.topic} {_GAPS[gap.cause]} The gate had read to offset {gap.expected}, and went on from {gap.resumed}."
    )
    escalate(state, step, case, escalation(Reason.INPUT_LOST, detail), None)
    assert step.verdict and step.verdict.queue
    step.notice = Alarm(event="input_lost", queue=step.verdict.queue, at=to_time(state.now), verdict=step.verdict)


def withdraw(state: State, step: Step, event: Event, withdrawal: Withdrawal) -> None:
    case = state.cases.get(withdrawal.subject, withdrawal.id)
    if case is None:
        if verdict := state.standing(withdrawal.subject, withdrawal.id):
            return _withdraw_ended(state, step, withdrawal, verdict)
        # It may have overtaken its proposal, which must then find the identity closed.
        case = _case(state, event, withdrawal.subject, withdrawal.id, None, "", None)
        case.agent = withdrawal.agent
        _open(state, step, case, None, None)
    elif withdrawal.agent not in (None, case.agent):
        step.note = "Ignored: the proposal is another agent's."
        return None
    return end(state, step, case, Ruling("reject", Reason.WITHDRAWN))


def _withdraw_ended(state: State, step: Step, withdrawal: Withdrawal, verdict: Verdict) -> None:
    """An approval that no caller has collected can still be called off. It is recorded as having failed."""
    step.verdict, step.note = verdict, "Too late to withdraw."
    uncollected = not (verdict.runner or verdict.result) and unfinished.get(state, verdict.subject, verdict.id)
    if uncollected and withdrawal.agent in (None, verdict.agent):
        step.note = detail = "Withdrawn before it was run."
        result = Result(id=verdict.id, subject=verdict.subject, digest=verdict.digest, status="failed", detail=detail)
        record_result(state, step, result)


def record_result(state: State, step: Step, result: Result) -> None:
    ended = state.ended(result.subject, result.id)
    if ended is None or ended.outcome != "execute" or ended.erased or ended.digest != result.digest:
        step.note = "Ignored: no remembered execution has this identity and digest."
    elif ended.rest.get("result", {}).get("status", "unknown") != "unknown":
        step.note = "Ignored: this execution already has a definite result."
    else:
        step.verdict = recall(state.settings.prefix, result.subject, result.id, ended, repeat=True, result=result)
        state.remember(step.verdict, ended.number, ended.rest)
        state.history.set_result(result.subject, ended.number, result.status, state.now)
        if result.status == "unknown":
            unfinished.stop_offering(state, step, result.subject, result.id)
        else:
            unfinished.finish(state, step, result.subject, result.id)
        if result.status == "failed":
            state.limits.release(limits.holder(ended.number))
            shared_limits.release(state, step, result.subject, result.id, ended.number, ended.rest.get("places", ()))


def _case(
    state: State, event: Event, subject: str, id: str, action: str | None, digest: str, content: str | None
) -> Case:
    return Case(
        subject=subject,
        id=id,
        action=action,
        digest=digest,
        content=content,
        number=state.meta.cases + 1,
        arrived_at=state.now,
        traceparent=event.origin.traceparent if event.origin else None,
    )


def _nameless_case(state: State, event: Event, subject: str | None, action: str | None, digest: str) -> Case:
    """Its subject is the one that it was routed by, or no resolution would reach it."""
    position, routed_by = _position(state, event, subject), None if state.first_version else event.subject
    return _case(state, event, subject or routed_by or position, position, action, digest, None)


def _open(state: State, step: Step, case: Case, proposal: Proposal | None, body: bytes | None) -> None:
    state.meta.cases = case.number
    step.subject, step.id = case.subject, case.id
    state.cases.open(case, proposal, body)


def _position(state: State, event: Event, subject: str | None) -> str:
    """An id that nothing has. A position can come twice: offsets start again when a topic is made anew."""
    if event.origin:
        key = subject or event.origin.position, event.origin.position
        if not (state.cases.get(*key) or state.ended(*key)):
            return event.origin.position
    return f"@case:{state.settings.partition}:{state.meta.cases + 1}"


def _is_new(state: State, step: Step, event: Event, case: Case, proposal: Proposal | None) -> bool:
    """Otherwise answers it, as a repeat or as a conflict."""
    known = state.cases.get(case.subject, case.id) or state.ended(case.subject, case.id)
    if known is None:
        return True
    if known.content in (case.content, None) or (proposal and callers.asks_for_the_same(proposal, known)):
        callers.answer(state, step, case.caller, runs=not (proposal and proposal.peek))
        return False
    case.proposed_id, case.id = case.id, _position(state, event, case.subject)
    _open(state, step, case, proposal, event.judged)
    detail = f"This subject already has a proposal {case.proposed_id!r}, with other content."
    escalate(state, step, case, escalation(Reason.CONFLICT, detail), proposal)
    return False


def _staleness(state: State, event: Event, proposal: Proposal) -> list[Finding]:
    policy, born = state.rulebook.policy, state.now
    if event.origin and event.origin.timestamp is not None:
        born = min(born, event.origin.timestamp)
    if proposal.proposed_at:
        born = min(born, to_millis(proposal.proposed_at))
    if state.now - born <= policy.max_age:
        return []
    claim = f"It was proposed more than {format_duration(policy.max_age)} ago."
    if state.now - born > policy.remember:
        claim += f" The gate remembers only {format_duration(policy.remember)}, so it may already have run."
    return [Finding(id="stale", kind="gate", code=Reason.STALE, claim=claim)]
