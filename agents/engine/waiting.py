"""Cases that wait their turn: behind the same subject's reviews, or in line for the critic or a service."""

from secondpass.agents.engine import questions
from secondpass.agents.engine.events import Step
from secondpass.agents.review.judgement import Ruling, escalation
from secondpass.agents.store.lines import CRITIC
from secondpass.agents.store.state import State
from secondpass.schemas.base import Millis
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.state import Case
from secondpass.schemas.verdict import Reason

MAX_LINE = 100_000
"""A worker stops reading proposals well before this, but it cannot stop reading what other partitions reroute."""


def patience(state: State, case: Case) -> Millis:
    """Until when a case may wait for its turn."""
    return max(case.arrived_at, case.changed_at) + state.rulebook.policy.max_age


def behind_own_subject(state: State, case: Case) -> str | None:
    """What it must wait for, in words."""
    reviewing = state.cases.of(case.subject, "reviewing")
    others = len(reviewing) - (case.number in reviewing)
    if not others:
        return None
    twins, rounds = _blockers(state, case.subject, case)
    if case.fingerprint in twins:
        return f"the verdict on its twin {twins[case.fingerprint]!r}"
    if case.action in rounds:
        return f"the verdict on {rounds[case.action]!r}, in the same round"
    return "its turn among the subject's reviews" if others >= state.settings.subject_reviews else None


def is_full(state: State, line: str) -> bool:
    if line == CRITIC:
        return state.meta.capacity is not None and state.cases.counts["reviewing"] >= state.meta.capacity
    return state.cases.lines.served[line] >= state.settings.lookup_slots


def wait(state: State, step: Step, case: Case, proposal: Proposal, awaited: str, *, in_line: bool) -> Ruling | None:
    """Makes the case wait, or says why it cannot."""
    waiting = state.cases.of(case.subject, "waiting")
    give_up_at = questions.bounded(case, proposal, patience(state, case))
    if state.now >= give_up_at:
        reason = Reason.LOOKUP_FAILED if in_line and awaited != CRITIC else Reason.CRITIC_TIMEOUT
        return escalation(reason, f"It waited for {awaited}.")
    crowded = len(waiting) >= state.settings.subject_backlog or state.cases.lines.waiting[awaited] >= MAX_LINE
    if crowded and case.number not in waiting:
        return escalation(Reason.OVERLOADED)
    case.phase, case.wake_at, case.deadline, case.asked, case.opinions = "waiting", give_up_at, None, [], []
    case.line, case.in_line = awaited if in_line else None, in_line
    step.note, step.waits = f"Waits for {awaited}.", True
    state.cases.save(case)
    return None


def wake_next(state: State, subject: str) -> None:
    """Gives the subject's first waiting case that can go on a timer of its own, and so a step of its own."""
    waiting = state.cases.of(subject, "waiting")
    if not waiting or len(state.cases.of(subject, "reviewing")) >= state.settings.subject_reviews:
        return
    twins, rounds = _blockers(state, subject, None)
    free = [
        number
        for number, case in waiting.items()
        if not (case.in_line or case.inquiry) and case.fingerprint not in twins and case.action not in rounds
    ]
    if free:
        _wake(state, waiting[min(free)])


def wake_lines(state: State) -> None:
    """Likewise the first case of each line that has a free turn. Its own step wakes the one behind it."""
    for case in state.cases.lines.first_of_each():
        if case.line and not is_full(state, case.line):
            _wake(state, case)


def _wake(state: State, case: Case) -> None:
    if (case.wake_at or 0) > state.now:
        case.wake_at = state.now
        state.cases.save(case)


def _blockers(state: State, subject: str, but: Case | None) -> tuple[dict[str, str], dict[str | None, str]]:
    """The ids under review: by fingerprint, and by action where a round is open."""
    others = [case for _, case in sorted(state.cases.of(subject, "reviewing").items()) if case is not but]
    latest = {case.action: case.id for case in others}
    rounds = {name: id for name, id in latest.items() if (found := state.rounds(subject, name or "")) and found.open}
    return {case.fingerprint: case.id for case in others}, rounds
