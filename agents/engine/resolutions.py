"""Escalated cases: what people decide about them, and what happens when nobody does."""

from collections.abc import Callable

from secondpass.agents.engine import approvals, erasure, flagged, pauses, pipeline, questions, screening, seen
from secondpass.agents.engine.approvals import Answer, require_rights
from secondpass.agents.engine.events import Event, Step
from secondpass.agents.engine.outcomes import end, enqueue, fitted_findings
from secondpass.agents.review.judgement import Ruling
from secondpass.agents.store.state import State
from secondpass.schemas.base import to_time
from secondpass.schemas.resolution import Alarm, Brake, Refused, Resolution
from secondpass.schemas.state import Case
from secondpass.schemas.verdict import REVIEWABLE_AGAIN, Reason, Verdict

CLAIM_LASTS = 15 * 60_000


def resolve(state: State, step: Step, event: Event, resolution: Resolution) -> None:
    _reply(state, step, resolution, lambda: _resolve(state, step, event, resolution))


def resume(state: State, step: Step, case: Case, resolution: Resolution) -> None:
    """An answer or the deadline has come, for the inquiry that this resolution waits for."""
    _reply(state, step, resolution, lambda: _consider(state, step, case, resolution))


def brake(state: State, step: Step, order: Brake) -> None:
    _reply(state, step, order, lambda: _applied(pauses.apply(state, step, order)))


def on_timer(state: State, step: Step, case: Case) -> None:
    """The case has expired, or has breached its queue's SLA."""
    assert case.verdict and case.verdict.queue and case.expires_at is not None
    queue = case.verdict.queue
    if state.now >= case.expires_at:
        return end(state, step, case, Ruling("expired", Reason.EXPIRED, case.verdict.findings))
    spec = state.rulebook.policy.queues.get(queue)
    target = spec.on_breach if spec else screening.home_queue(state, case)
    if target:
        enqueue(state, step, case, target, case.verdict.on_wire())
    else:
        case.breached, case.wake_at = True, case.expires_at
        state.cases.save(case)
    step.notice = Alarm(event="sla_breach", queue=queue, moved_to=target, at=to_time(state.now), verdict=case.verdict)
    return None


def is_unjudged(case: Case, verdict: Verdict) -> bool:
    """Whether it may be sent back for review."""
    # An edit or a first approval has put the case in people's hands, and a stale one needs a person's eyes.
    in_hand = case.original_arguments is not None or case.approvals
    return verdict.reason in REVIEWABLE_AGAIN and not (seen.lasting(verdict) or in_hand)


def _applied(detail: str) -> Answer:
    return {"status": "applied", "detail": detail}


def _reply(state: State, step: Step, request: Resolution | Brake, act: Callable[[], Answer | None]) -> None:
    try:
        answer = act()
    except Refused as refused:
        answer = {"status": "refused", "refusal": refused.refusal, "detail": refused.detail}
    if answer is None:
        step.note = step.note or "Its receipt follows once the gate has its answers."
        return
    if isinstance(request, Resolution):
        if request.decision != "draw" and "verdict" not in answer:
            answer["verdict"] = step.verdict or state.standing(request.subject, request.id)
        if answer.get("findings"):
            answer["findings"] = fitted_findings(state, answer["findings"])
    step.notice = questions.receipt(state, request, **answer)


def _resolve(state: State, step: Step, event: Event, resolution: Resolution) -> Answer | None:
    if resolution.decision in ("incident", "clear"):
        return flagged.mark(state, step, resolution)
    if resolution.decision == "draw":
        if resolution.verdict and erasure.was_erased(state, resolution.verdict):  # It brings the whole proposal.
            step.erased = True
            raise Refused("changed", "Its subject has been erased.")
        return flagged.add_drawn(state, resolution)
    case = state.cases.get(resolution.subject, resolution.id)
    if case is None:
        return _already_ended(state, resolution)
    if case.inquiry and case.inquiry.resolution == resolution:
        return None  # A copy. One receipt answers both.
    verdict = _require_open_to(state, event, case, resolution)
    if resolution.decision in ("claim", "release"):
        case.claimed_by = resolution.by if resolution.decision == "claim" else None
        case.claimed_until = state.now + CLAIM_LASTS
        state.cases.save(case)
        return _applied("Claimed." if case.claimed_by else "Released.")
    if resolution.decision == "approve":
        _require_a_fresh_look(event, resolution, case, verdict)
    elif resolution.decision == "review":
        _require_unjudged(state, case, verdict)
    _displace_waiting(state, step, case, resolution)
    if resolution.decision == "reject":
        ruling = Ruling("reject", Reason.HUMAN, verdict.findings, detail=resolution.note)
        end(state, step, case, ruling, request=resolution.request_id, by=[resolution.by])
        return _applied("Rejected.")
    if resolution.decision == "review":
        case.changed_at, case.claimed_by, case.facts_policy = state.now, None, ""
        _note_effect(case, resolution)
        pipeline.proceed(state, step, case)
        return _applied("Sent back for review.")
    return _consider(state, step, case, resolution)


def _require_open_to(state: State, event: Event, case: Case, resolution: Resolution) -> Verdict:
    if resolution.request_id in case.requests:
        raise Refused("changed", "This resolution has already had its effect, and the case is still open.")
    if event.origin and event.origin.superseded:
        _note_effect(case, resolution)  # Or a copy of it could take effect after all.
        state.cases.save(case)
        raise Refused("changed", f"{resolution.by} has sent a later decision on this case, which stands instead.")
    if case.phase != "escalated" or case.verdict is None or case.expires_at is None:
        raise Refused("busy", "It is with the critic, not in a queue.")
    if state.now >= case.expires_at:
        raise Refused("ended", "It has expired.")
    require_rights(resolution, {case.verdict.queue or ""})
    claimed = case.claimed_by not in (None, resolution.by) and state.now < case.claimed_until
    if claimed and not resolution.force and resolution.decision != "preview":
        raise Refused("claimed", f"{case.claimed_by} is working on it.")
    if resolution.digest not in (None, case.digest):
        raise Refused("changed", "The digest is not that of the action as it now stands.")
    return case.verdict


def _displace_waiting(state: State, step: Step, case: Case, resolution: Resolution) -> None:
    """A preview gives way to anything. An approval gives way to a rejection, or to the same person's later decision."""
    if not (case.inquiry and (waiting := case.inquiry.resolution)):
        return
    if waiting.decision == "approve":
        if not (resolution.decision == "reject" or (resolution.replaces_earlier and resolution.by == waiting.by)):
            raise Refused("busy", f"The gate is checking {waiting.by}'s approval. Try again in a moment.")
        _note_effect(case, waiting)
        approvals.give_up(state, step, case, case.places)
    questions.abandon(state, step, case, f"A later {resolution.decision} by {resolution.by} came first.")


def _consider(state: State, step: Step, case: Case, resolution: Resolution) -> Answer | None:
    held = dict(case.places)
    try:
        if (answer := approvals.consider(state, step, case, resolution)) is None:
            return None
        if resolution.decision == "approve":
            _note_effect(case, resolution)
    except Refused:
        if state.cases.get(case.subject, case.id) is case:
            if resolution.decision == "approve":
                approvals.give_up(state, step, case, held)
            _settle(state, case)
        raise
    if state.cases.get(case.subject, case.id) is case:
        _settle(state, case)
    return answer


def _settle(state: State, case: Case) -> None:
    questions.close(state, case)
    state.cases.save(case)


def _note_effect(case: Case, resolution: Resolution) -> None:
    case.requests = [*case.requests[-49:], resolution.request_id]


def _already_ended(state: State, resolution: Resolution) -> Answer:
    ended = state.ended(resolution.subject, resolution.id)
    if ended is None:
        raise Refused("unknown", "The gate has no such case.")
    if ended.rest.get("request") == resolution.request_id:
        return _applied("This resolution had already taken effect.")
    by = f", decided by {' and '.join(ended.rest['by'])}" if "by" in ended.rest else ""
    raise Refused("ended", f"It has already ended as {ended.outcome}{by}.")


def _require_a_fresh_look(event: Event, resolution: Resolution, case: Case, verdict: Verdict) -> None:
    """The digest covers the arguments but not the findings, which can grow while the arguments stay."""
    if resolution.revision is not None:
        fresh = resolution.revision == verdict.revision
    else:
        sent = event.origin.timestamp if event.origin else None
        fresh = verdict.revision == 1 or (sent or 0) > case.changed_at
    if not fresh:
        raise Refused("changed", "The case has changed since it was looked at. Look again.")


def _require_unjudged(state: State, case: Case, verdict: Verdict) -> None:
    if not is_unjudged(case, verdict):
        raise Refused("not_approvable", "Only a case that nobody has judged can be sent back for review.")
    if not state.first_version and (pause := next(screening.pauses(state, case), None)):
        raise Refused("busy", f"It would only be stopped again, so resume first. {pause.claim}")
