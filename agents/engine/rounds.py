"""Rounds of revision. They are kept by subject and action, so no choice of `revises` starts the count again."""

from dataclasses import replace

from secondpass.agents.review.judgement import Ruling, escalation
from secondpass.agents.store.state import State
from secondpass.schemas.policy import Revise
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.state import Case, Rounds
from secondpass.schemas.verdict import Reason


def continued_by(state: State, proposal: Proposal) -> Rounds | None:
    rounds = state.rounds(proposal.subject, proposal.action)
    return rounds if rounds and (rounds.open or proposal.revises or _unsettled(state, proposal, rounds)) else None


def refuse_revision(state: State, proposal: Proposal) -> Ruling | None:
    if proposal.revises is None:
        return None
    if rounds := continued_by(state, proposal):
        if rounds.used > _most(state, proposal):
            return escalation(Reason.REVISIONS_EXHAUSTED, f"{rounds.ids[-1]!r} used the last round.")
    elif not (state.cases.get(proposal.subject, proposal.revises) or state.ended(proposal.subject, proposal.revises)):
        return escalation(Reason.UNKNOWN_PARENT, f"This subject has no proposal {proposal.revises!r}.")
    return None


def count(state: State, case: Case, proposal: Proposal, ruling: Ruling) -> tuple[Ruling, int | None]:
    """The ruling, escalated if no round is left for it, and the number of its round."""
    rounds = continued_by(state, proposal)
    if ruling.outcome in ("revise", "clarify"):
        if case.verdict:  # An escalation ends only as execute, reject or expired.
            return replace(ruling, outcome="escalate"), None
        used, ids = (rounds.used + 1, [*rounds.ids[-20:], case.id]) if rounds else (1, [case.id])
        allowed = used <= _most(state, proposal)
        state.set_rounds(case.subject, proposal.action, Rounds(used, allowed, ids))
        return ruling if allowed else replace(ruling, outcome="escalate", reason=Reason.REVISIONS_EXHAUSTED), used
    if rounds and rounds.open and ruling.outcome == "execute":
        state.set_rounds(case.subject, proposal.action, rounds._replace(open=False))
    return ruling, rounds.used + 1 if rounds else None


def _most(state: State, proposal: Proposal) -> int:
    return (state.rulebook.actions[proposal.action].spec.revise or Revise()).max_rounds


def _unsettled(state: State, proposal: Proposal, rounds: Rounds) -> bool:
    """Whether the last round went to a person who has not decided. Withdrawing it settles nothing."""
    last = proposal.subject, rounds.ids[-1]
    ended = state.ended(*last)
    return ended.reason == Reason.WITHDRAWN if ended else state.cases.get(*last) is not None
