"""A survivor's way to a verdict: waiting its turn, asking the critic, counting opinions and rounds."""

import hashlib
from dataclasses import replace
from typing import Any

from secondpass.agents.engine.events import Step
from secondpass.agents.engine.outcomes import Screening, end, escalate, stopped_by
from secondpass.agents.review import judgement
from secondpass.agents.review.evidence import evidence, fingerprint
from secondpass.agents.review.judgement import Ruling, escalation
from secondpass.agents.rules.rulebook import CompiledAction
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.audit import Asked
from secondpass.schemas.base import Millis, to_millis
from secondpass.schemas.policy import Revise, format_duration
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.review import ModelTier, Opinion, Review
from secondpass.schemas.state import Case, Rounds
from secondpass.schemas.verdict import CRITIC_FAILURES, Finding, Reason

_JUDGED = (Reason.CRITIC_REJECTED, Reason.LOW_CONFIDENCE, Reason.REVISIONS_EXHAUSTED)


def proceed(state: State, step: Step, case: Case, proposal: Proposal, screening: Screening | None = None) -> None:
    """Screens the case and takes it as far as it can go now: to a verdict, to the critic, or to wait."""
    screening = screening or _screen(state, case, proposal)
    screening.hold(state, case)
    if screening.stops:
        return _conclude(state, step, case, proposal, stopped_by(screening.stops))
    action = state.rulebook.actions[proposal.action]
    if ruling := _barred(state, action, case, proposal):
        return _conclude(state, step, case, proposal, ruling)
    if action.spec.critic == "none":
        return _conclude(state, step, case, proposal, judgement.unreviewed(action, proposal), screening)
    view = evidence(action, proposal)
    case.fingerprint = fingerprint(proposal, view)
    if earlier := state.stopped_as(case.fingerprint):
        detail = f"The critic stopped the same action, on the same evidence, as {earlier!r}."
        return _conclude(state, step, case, proposal, escalation(Reason.RESUBMITTED, detail))
    if awaited := _awaited(state, case):
        return _wait(state, step, case, proposal, awaited)
    if _fast_tracked(state, action, proposal):
        return _conclude(state, step, case, proposal, Ruling("execute", Reason.FAST_TRACK), screening, tier="fast")
    return _ask(state, step, case, proposal, action, view)


def apply_opinion(state: State, step: Step, opinion: Opinion) -> None:
    if opinion.cost and state.rulebook.policy.budget:
        state.spend(state.rulebook.policy.budget, opinion.cost)  # Spent, whether or not it counts.
    if opinion.status in ("answered", "truncated"):
        state.meta.last_answer_at = state.now
    case = state.cases.get(opinion.subject, opinion.id)
    if case is None or case.deadline is None or case.policy != state.rulebook.policy.digest:
        step.note = "Ignored: no review is waiting for this opinion."
    elif (asked := next((asked for asked in case.asked if asked.token == opinion.token), None)) is None:
        step.note = "Ignored: the token is not that of the pending review."
    elif any(counted.token == opinion.token for counted in case.opinions):
        step.note = "Ignored: this vote has been counted."
    elif state.now >= asked.deadline:
        step.note = "Ignored: it came after the deadline."
    elif opinion.deferred and opinion.status in ("timeout", "error") and _worth_asking_again(state, case, asked):
        _ask_again(state, step, case, asked)
    else:
        case.opinions.append(opinion)
        _count(state, step, case, overdue=False)
        if step.verdict is None and len(wire.dumps(case.opinions)) > state.settings.max_bytes:
            # The votes so far wait in one state record, which must fit its topic.
            lost = {"status": "truncated", "answer": None, "model": None, "error": "The votes are too long to keep."}
            case.opinions[-1] = opinion.model_copy(update=lost)


def on_timer(state: State, step: Step, case: Case) -> None:
    """A deadline has passed, a waiting case's turn has come, or the policy has changed under a review."""
    if case.phase == "reviewing" and case.policy == state.rulebook.policy.digest:
        return _count(state, step, case, overdue=True)
    proposal = state.cases.proposal(case)
    screening = _screen(state, case, proposal)
    if state.now > _patience(state, case) + state.settings.timeout:  # The gate was down; a fast track must not run now.
        claim = f"It waited at the gate for more than {format_duration(state.rulebook.policy.max_age)}."
        screening.stops.append((Reason.STALE, Finding(id="stale", kind="gate", claim=claim)))
    return proceed(state, step, case, proposal, screening)


def outstanding(state: State, case: Case) -> list[Review]:
    """The reviews of a restored case that have no opinion yet, exactly as they first went out."""
    text = _evidence_text(state, proposal := state.cases.proposal(case))
    return [_review(state, case, proposal, asked, text) for asked in _unanswered(case)]


def wake_next(state: State, subject: str) -> None:
    """Gives the subject's first waiting case that can go on a timer of its own, and so a step of its own."""
    waiting = state.cases.lane(subject, "waiting")
    if not waiting or len(state.cases.lane(subject, "reviewing")) >= state.settings.subject_reviews:
        return
    twins, rounds = _blockers(state, subject, None)
    free = [number for number, case in waiting.items() if case.fingerprint not in twins and case.action not in rounds]
    if free and ((case := waiting[min(free)]).wake_at or 0) > state.now:
        case.wake_at = state.now
        state.cases.save(case)


def _screen(state: State, case: Case, proposal: Proposal) -> Screening:
    return Screening(state, case, proposal, state.cases.body(case) or b"")


def _max_rounds(action: CompiledAction) -> int:
    return (action.spec.revise or Revise()).max_rounds


def _chain(state: State, proposal: Proposal) -> Rounds | None:
    """The rounds that this proposal continues. Kept by subject and action: no choice of parent resets them."""
    rounds = state.rounds(proposal.subject, proposal.action)
    return rounds if rounds and (rounds.open or proposal.revises or _unsettled(state, proposal, rounds)) else None


def _unsettled(state: State, proposal: Proposal, rounds: Rounds) -> bool:
    """Whether the last round went to a person who has not decided. Withdrawing it settles nothing."""
    last = proposal.subject, rounds.ids[-1]
    ended = state.ended(*last)
    return ended.reason == Reason.WITHDRAWN if ended else state.cases.get(*last) is not None


def _barred(state: State, action: CompiledAction, case: Case, proposal: Proposal) -> Ruling | None:
    if proposal.expires_at and state.now >= to_millis(proposal.expires_at):
        return escalation(Reason.STALE, "Its expires_at has passed.")
    if len(state.cases.body(case) or b"") > state.settings.max_bytes:
        return escalation(Reason.TOO_LARGE, f"The topics have room for {state.settings.max_bytes:,} bytes.")
    if proposal.revises is None:
        return None
    if rounds := _chain(state, proposal):
        if rounds.used > _max_rounds(action):
            return escalation(Reason.REVISIONS_EXHAUSTED, f"{rounds.ids[-1]!r} used the last round.")
    elif not (state.cases.get(case.subject, proposal.revises) or state.ended(case.subject, proposal.revises)):
        return escalation(Reason.UNKNOWN_PARENT, f"This subject has no proposal {proposal.revises!r}.")
    return None


def _fast_tracked(state: State, action: CompiledAction, proposal: Proposal) -> bool:
    # Neither an agent's own doubt nor an objection still standing is shaken off by declaring low stakes.
    declared = proposal.stakes == "fast" and action.spec.fast_track
    return declared and not judgement.doubts_itself(action, proposal, ["execute"]) and not _chain(state, proposal)


def _blockers(state: State, subject: str, but: Case | None) -> tuple[dict[str, str], dict[str | None, str]]:
    """The ids under review: by fingerprint, and by action where a round is open."""
    # In order of arrival, since a lane's own order does not survive a restore.
    others = [case for _, case in sorted(state.cases.lane(subject, "reviewing").items()) if case is not but]
    latest = {case.action: case.id for case in others}
    rounds = {name: id for name, id in latest.items() if (found := state.rounds(subject, name or "")) and found.open}
    return {case.fingerprint: case.id for case in others}, rounds


def _awaited(state: State, case: Case) -> str | None:
    reviewing = state.cases.lane(case.subject, "reviewing")
    others = len(reviewing) - (case.number in reviewing)
    if not others:
        return None
    twins, rounds = _blockers(state, case.subject, case)
    if case.fingerprint in twins:
        return f"the verdict on its twin {twins[case.fingerprint]!r}"
    if case.action in rounds:
        return f"the verdict on {rounds[case.action]!r}, in the same round"
    return "its turn among the subject's reviews" if others >= state.settings.subject_reviews else None


def _patience(state: State, case: Case) -> Millis:
    """Until when a case may wait for its turn."""
    return max(case.arrived_at, case.changed_at) + state.rulebook.policy.max_age


def _wait(state: State, step: Step, case: Case, proposal: Proposal, awaited: str) -> None:
    waiting = state.cases.lane(case.subject, "waiting")
    give_up_at = _bounded(case, proposal, _patience(state, case))
    if state.now >= give_up_at:
        return _conclude(state, step, case, proposal, escalation(Reason.CRITIC_TIMEOUT, f"It waited for {awaited}."))
    if case.number not in waiting and len(waiting) >= state.settings.subject_backlog:
        return _conclude(state, step, case, proposal, escalation(Reason.OVERLOADED))
    case.phase, case.wake_at, case.deadline, case.asked, case.opinions = "waiting", give_up_at, None, [], []
    step.note = f"Waits for {awaited}."
    return state.cases.save(case)


def _bounded(case: Case, proposal: Proposal, time: Millis) -> Millis:
    """The agent's deadline binds its first review only: one that a person asks for has time of its own."""
    if case.expires_at is not None:
        return min(time, case.expires_at)
    return min([time, *(to_millis(bound) for bound in (proposal.deadline, proposal.expires_at) if bound)])


def _timeout(state: State, proposal: Proposal) -> Millis:
    return (proposal.stakes == "high" and state.settings.premium_timeout) or state.settings.timeout


def _ask(state: State, step: Step, case: Case, proposal: Proposal, action: CompiledAction, view: object) -> None:
    policy, text, timeout = state.rulebook.policy, wire.dumps(view), _timeout(state, proposal)
    if action.max_context and len(text) > action.max_context:
        detail = f"The evidence has {len(text):,} bytes; the policy allows {action.max_context:,}."
        return _conclude(state, step, case, proposal, escalation(Reason.CONTEXT_TOO_LARGE, detail))
    # A review carries the evidence as a string, in which each quote and backslash is escaped once more.
    spare = state.settings.max_enclosed - action.brief_bytes - len(text)
    if spare < len(text) and spare < text.count(b'"') + text.count(b"\\"):
        detail = f"The evidence has {len(text):,} bytes, and does not fit in a record for the critic."
        return _conclude(state, step, case, proposal, escalation(Reason.CONTEXT_TOO_LARGE, detail))
    if _over_budget(state):
        return _conclude(state, step, case, proposal, escalation(Reason.BUDGET))
    # Time spent waiting is given back only while the critic is answering. Otherwise a dead one would cost a
    # whole timeout for each turn in the line.
    answering = state.now - state.meta.last_answer_at < timeout
    start = state.now if answering else max(case.arrived_at, case.changed_at)
    deadline = case.deadline or _bounded(case, proposal, start + timeout)
    if deadline <= state.now:
        detail = "The deadline passed before the critic could be asked."
        return _conclude(state, step, case, proposal, escalation(Reason.CRITIC_TIMEOUT, detail))
    case.phase, case.policy, case.attempt = "reviewing", policy.digest, case.attempt + 1
    case.deadline = case.wake_at = deadline
    seen = hashlib.sha256(action.brief_digest.encode() + text).hexdigest()[:32]
    tier: ModelTier = "premium" if proposal.stakes == "high" else "standard"
    question = [state.settings.prefix, case.subject, case.id, seen, case.policy, tier, case.attempt]
    case.opinions = []
    case.asked = [
        Asked(token=wire.digest([*question, vote])[:32], seen=seen, vote=vote, tier=tier, deadline=deadline)
        for vote in range(action.spec.votes)
    ]
    step.brief = action.brief
    step.reviews = [_review(state, case, proposal, asked, text.decode()) for asked in case.asked]
    return state.cases.save(case)


def _over_budget(state: State) -> bool:
    budget = state.rulebook.policy.budget
    return budget is not None and state.spent(budget) * state.settings.partitions >= budget.max_cost


def _unanswered(case: Case) -> list[Asked]:
    counted = {opinion.token for opinion in case.opinions}
    return [asked for asked in case.asked if asked.token not in counted]


def _deferrable(state: State, case: Case, proposal: Proposal, asked: Asked) -> bool:
    return asked.deadline < _bounded(case, proposal, _patience(state, case))


def _worth_asking_again(state: State, case: Case, asked: Asked) -> bool:
    """Not once another vote has timed out, since the case can then end only as a timeout or a rejection."""
    in_time = all(state.now < other.deadline for other in _unanswered(case))
    return in_time and _deferrable(state, case, state.cases.proposal(case), asked)


def _ask_again(state: State, step: Step, case: Case, asked: Asked) -> None:
    """Gives one vote a new token and deadline. The model never answered it, so this is no second throw of the dice."""
    proposal = state.cases.proposal(case)
    if _over_budget(state):
        return _conclude(state, step, case, proposal, escalation(Reason.BUDGET))
    deadline = _bounded(case, proposal, state.now + _timeout(state, proposal))
    again = asked.model_copy(update={"token": wire.digest(asked.token)[:32], "deadline": deadline})
    case.asked[asked.vote] = again
    case.deadline = case.wake_at = max(each.deadline for each in case.asked)
    step.note = "Asked again: it had only queued for a busy model."
    step.brief = state.rulebook.actions[proposal.action].brief
    step.reviews = [_review(state, case, proposal, again, _evidence_text(state, proposal))]
    return state.cases.save(case)


def _evidence_text(state: State, proposal: Proposal) -> str:
    return wire.dumps(evidence(state.rulebook.actions[proposal.action], proposal)).decode()


def _review(state: State, case: Case, proposal: Proposal, asked: Asked, text: str) -> Review:
    return Review(
        **asked.on_wire(),
        subject=case.subject,
        id=case.id,
        evidence=text,
        traceparent=case.traceparent,
        deferrable=_deferrable(state, case, proposal, asked),
    )


def _count(state: State, step: Step, case: Case, *, overdue: bool) -> None:
    proposal = state.cases.proposal(case)
    action = state.rulebook.actions[proposal.action]
    ruling = judgement.judge(action, proposal, case.opinions, overdue=overdue)
    if ruling is None:
        step.note = f"Counted {len(case.opinions)} of {action.spec.votes} votes."
        return state.cases.save(case)
    if ruling.outcome == "execute" and ruling.reason in CRITIC_FAILURES and (proposal.deadline or case.verdict):
        # An agent could bring the failure about with a short deadline, and a person asked for a judgement.
        ruling = escalation(ruling.reason, ruling.detail)
    screening = None
    if ruling.outcome == "execute":  # The world has moved on during the review: a pause, an override, the time.
        screening = _screen(state, case, proposal)
        if screening.stops:
            screening.hold(state, case)
            ruling = stopped_by(screening.stops)
        else:
            ruling = _barred(state, action, case, proposal) or ruling
    costs = [opinion.cost for opinion in case.opinions if opinion.cost is not None]
    tier = case.opinions[0].tier if case.opinions else case.asked[0].tier
    return _conclude(state, step, case, proposal, ruling, screening, tier=tier, cost=sum(costs) if costs else None)


def _conclude(
    state: State,
    step: Step,
    case: Case,
    proposal: Proposal,
    ruling: Ruling,
    screening: Screening | None = None,
    **fields: Any,
) -> None:
    if case.phase == "reviewing" or ruling.outcome == "execute":
        ruling, fields["round"] = _count_round(state, case, proposal, ruling)
    if case.phase == "reviewing" and ruling.reason in _JUDGED:
        state.note_stopped(case.fingerprint, case.id)
    if ruling.outcome == "escalate":
        escalate(state, step, case, ruling, proposal, **fields)
    else:
        assert screening or ruling.outcome != "execute"
        end(state, step, case, ruling, proposal, claims=screening.claims if screening else (), **fields)
    if step.verdict and step.verdict.findings and step.verdict.revision == 1:
        state.finding_counts.note(step.verdict, state.now)


def _count_round(state: State, case: Case, proposal: Proposal, ruling: Ruling) -> tuple[Ruling, int | None]:
    rounds = _chain(state, proposal)
    if ruling.outcome in ("revise", "clarify"):
        if case.verdict:  # An escalation ends only as execute, reject or expired.
            return replace(ruling, outcome="escalate"), None
        used, ids = (rounds.used + 1, [*rounds.ids[-20:], case.id]) if rounds else (1, [case.id])
        allowed = used <= _max_rounds(state.rulebook.actions[proposal.action])
        state.set_rounds(case.subject, proposal.action, Rounds(used, allowed, ids))
        return ruling if allowed else replace(ruling, outcome="escalate", reason=Reason.REVISIONS_EXHAUSTED), used
    if rounds and rounds.open and ruling.outcome == "execute":
        state.set_rounds(case.subject, proposal.action, rounds._replace(open=False))
    return ruling, rounds.used + 1 if rounds else None
