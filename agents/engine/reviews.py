"""Asks the critic about a case, and collects its votes."""

import hashlib
from typing import Any

import orjson

from secondpass.agents.engine import questions, waiting
from secondpass.agents.engine.events import Step
from secondpass.agents.review.evidence import Evidence, evidence
from secondpass.agents.review.judgement import Ruling, escalation
from secondpass.agents.rules.rulebook import CompiledAction
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.audit import Asked
from secondpass.schemas.base import Millis
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.review import ModelTier, Opinion, Review
from secondpass.schemas.state import Case
from secondpass.schemas.verdict import Reason

HISTORY_SHOWN = 10
"""How many of the subject's latest actions the critic sees."""


def view(state: State, case: Case, action: CompiledAction, proposal: Proposal) -> Evidence:
    """The evidence for a new review."""
    if spec := state.rulebook.policy.history:
        shown: list[dict[str, Any]] = orjson.loads(
            wire.dumps(state.history.latest(case, spec, state.now, HISTORY_SHOWN))
        )
        while len(wire.dumps(shown)) > state.settings.max_bytes // 8:  # It is kept in the case's record.
            del shown[0]
        case.history = shown
    return evidence(action, proposal, case.history, case.shown)


def ask(
    state: State, step: Step, case: Case, proposal: Proposal, action: CompiledAction, shown: Evidence
) -> Ruling | None:
    """Sends one review for each vote, or says why it cannot."""
    text, timeout = wire.dumps(shown), _timeout(state, proposal)
    if action.max_context and len(text) > action.max_context:
        detail = f"The evidence has {len(text):,} bytes; the policy allows {action.max_context:,}."
        return escalation(Reason.CONTEXT_TOO_LARGE, detail)
    # A review carries the evidence as a string, in which each quote and backslash is escaped once more.
    spare = state.settings.max_enclosed - action.brief_bytes - len(text)
    if spare < len(text) and spare < text.count(b'"') + text.count(b"\\"):
        detail = f"The evidence has {len(text):,} bytes, and does not fit in a record for the critic."
        return escalation(Reason.CONTEXT_TOO_LARGE, detail)
    if _over_budget(state):
        return escalation(Reason.BUDGET)
    # Time spent behind the subject's other reviews is given back only while the critic is answering. Otherwise a
    # dead one would cost a whole timeout for each of them.
    answering = state.now - state.meta.last_answer_at < timeout
    start = state.now if answering else max(case.arrived_at, case.changed_at, case.ready_at)
    deadline = case.deadline or questions.bounded(case, proposal, start + timeout)
    if deadline <= state.now:
        return escalation(Reason.CRITIC_TIMEOUT, "The deadline passed before the critic could be asked.")
    case.phase, case.policy, case.attempt = "reviewing", state.rulebook.policy.digest, case.attempt + 1
    case.deadline = case.wake_at = deadline
    seen = hashlib.sha256(action.brief_digest.encode() + text).hexdigest()[:32]
    tier: ModelTier = "premium" if proposal.stakes == "high" else "standard"
    question = [state.settings.prefix, case.subject, case.id, seen, case.policy, tier, case.attempt]
    case.opinions = []
    case.asked = [
        Asked(token=wire.digest([*question, vote])[:32], seen=seen, vote=vote, tier=tier, deadline=deadline)
        for vote in range(action.spec.votes)
    ]
    _send(state, step, case, proposal, case.asked, text.decode())
    return None


def note_cost(state: State, step: Step, opinion: Opinion) -> None:
    """A late opinion was paid for too. A copy of one was not."""
    if opinion.cost and (budget := state.rulebook.policy.budget) and not state.is_repeat(opinion, budget.window):
        state.spend(budget, opinion.cost)
        if step.effects:
            step.effects.cost = opinion.cost
    if opinion.status in ("answered", "truncated"):
        state.meta.last_answer_at = state.now


def may_ask_again(state: State, case: Case, asked: Asked, opinion: Opinion) -> bool:
    """Only if the review merely queued. And not once another vote has timed out, since the case cannot then execute."""
    if not (opinion.deferred and opinion.status in ("timeout", "error")):
        return False
    in_time = all(state.now < other.deadline for other in _unanswered(case))
    return in_time and _deferrable(state, case, state.cases.proposal(case), asked)


def ask_again(state: State, step: Step, case: Case, proposal: Proposal, asked: Asked) -> Ruling | None:
    """Gives one vote a new token and deadline. The model never answered it, so it is not being asked twice."""
    if _over_budget(state):
        return escalation(Reason.BUDGET)
    deadline = questions.bounded(case, proposal, state.now + _timeout(state, proposal))
    again = asked.model_copy(update={"token": wire.digest(asked.token)[:32], "deadline": deadline})
    case.asked[asked.vote] = again
    case.deadline = case.wake_at = max(each.deadline for each in case.asked)
    step.note = "Asked again: it had only queued for a busy model."
    _send(state, step, case, proposal, [again], _same_evidence(state, case, proposal))
    return None


def keep_vote(state: State, step: Step, case: Case, votes: int) -> None:
    """The votes so far wait in one state record, which must fit its topic."""
    if len(wire.dumps(case.opinions)) > state.settings.max_bytes:
        lost = {"status": "truncated", "answer": None, "model": None, "error": "The votes are too long to keep."}
        case.opinions[-1] = case.opinions[-1].model_copy(update=lost)
    step.note = step.note or f"Counted {len(case.opinions)} of {votes} votes."
    state.cases.save(case)


def outstanding(state: State, case: Case) -> list[Review]:
    """The reviews of a restored case that have no opinion yet, exactly as they first went out."""
    text = _same_evidence(state, case, proposal := state.cases.proposal(case))
    return [_review(state, case, proposal, asked, text) for asked in _unanswered(case)]


def _send(state: State, step: Step, case: Case, proposal: Proposal, asked: list[Asked], text: str) -> None:
    step.brief, step.asked = state.rulebook.actions[proposal.action].brief, list(asked)
    step.reviews = [_review(state, case, proposal, each, text) for each in asked]
    state.cases.save(case)


def _timeout(state: State, proposal: Proposal) -> Millis:
    return (proposal.stakes == "high" and state.settings.premium_timeout) or state.settings.timeout


def _over_budget(state: State) -> bool:
    budget = state.rulebook.policy.budget
    return budget is not None and state.spent(budget) * state.settings.partitions >= budget.max_cost


def _unanswered(case: Case) -> list[Asked]:
    counted = {opinion.token for opinion in case.opinions}
    return [asked for asked in case.asked if asked.kind is None and asked.token not in counted]


def _deferrable(state: State, case: Case, proposal: Proposal, asked: Asked) -> bool:
    return asked.deadline < questions.bounded(case, proposal, waiting.patience(state, case))


def _same_evidence(state: State, case: Case, proposal: Proposal) -> str:
    return wire.dumps(evidence(state.rulebook.actions[proposal.action], proposal, case.history, case.shown)).decode()


def _review(state: State, case: Case, proposal: Proposal, asked: Asked, text: str) -> Review:
    return Review(
        token=asked.token,
        seen=asked.seen,
        vote=asked.vote,
        tier=asked.tier,
        deadline=asked.deadline,
        subject=case.subject,
        id=case.id,
        evidence=text,
        traceparent=case.traceparent,
        deferrable=_deferrable(state, case, proposal, asked),
    )
