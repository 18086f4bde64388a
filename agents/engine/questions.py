"""The one way that the core asks the outside for anything: a review, a fact, or a place in a shared limit.

A question gets a token and a deadline, and is recorded on its case. The answer comes back as an input. It counts only
if it echoes the token, and only once. If none comes, the case's timer fires and the case goes on without it.
"""

from typing import Any, Literal

from secondpass.agents.engine.events import Step
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.audit import Asked
from secondpass.schemas.base import Millis, to_millis, to_time
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.questions import LookupAnswer, PlaceAnswer
from secondpass.schemas.resolution import Brake, Erasure, Receipt, Resolution
from secondpass.schemas.review import Opinion
from secondpass.schemas.state import Case, Inquiry


def accept(state: State, step: Step, answer: Opinion | LookupAnswer | PlaceAnswer) -> tuple[Case, Asked] | None:
    """The case and the question that this answers. Otherwise the step's note says why it is ignored."""
    case = state.cases.get(answer.subject, answer.id)
    asked = next((asked for asked in case.asked if asked.token == answer.token), None) if case else None
    if case is None or asked is None or asked.kind != _KINDS[type(answer)]:
        step.note = "Ignored: no question with this token is waiting for an answer."
    elif (case.inquiry.policy if asked.kind and case.inquiry else case.policy) != state.rulebook.policy.digest:
        step.note = "Ignored: the policy has changed since the question was asked."
    elif any(counted.token == answer.token for counted in case.opinions):
        step.note = "Ignored: this vote has been counted."
    elif state.now >= asked.deadline:
        step.note = "Ignored: it came after the deadline."
    else:
        if asked.kind:  # A review stays on the case beside its opinion, until the votes are counted.
            case.asked.remove(asked)
        return case, asked
    return None


_KINDS = {Opinion: None, LookupAnswer: "lookup", PlaceAnswer: "place"}


def bounded(case: Case, proposal: Proposal, time: Millis) -> Millis:
    """The agent's deadline binds the way to its first verdict only: what a person asks for has time of its own."""
    if case.expires_at is not None:
        return min(time, case.expires_at)
    return min([time, *(to_millis(bound) for bound in (proposal.deadline, proposal.expires_at) if bound)])


def inquiry(state: State, case: Case) -> Inquiry:
    """The case's inquiry, begun now if it has none."""
    if case.inquiry is None:
        case.inquiry = Inquiry(policy=state.rulebook.policy.digest)
    return case.inquiry


def overdue(state: State, case: Case) -> bool:
    return case.inquiry is not None and case.inquiry.deadline is not None and state.now >= case.inquiry.deadline


def is_asked(case: Case, kind: str, name: str) -> bool:
    return any((asked.kind, asked.name) == (kind, name) for asked in case.asked)


def ask(
    state: State, step: Step, case: Case, proposal: Proposal, kind: Literal["lookup", "place"], name: str
) -> Asked | None:
    """Records a question of the case's inquiry, all of whose questions share one deadline. None if that has passed."""
    current = inquiry(state, case)
    if current.deadline is None:
        current.deadline = bounded(case, proposal, state.now + state.settings.timeout)
        case.attempt += 1
    if overdue(state, case):
        return None
    about = [state.settings.prefix, case.subject, case.id, case.number, case.attempt, kind, name, state.now]
    asked = Asked(token=wire.digest(about)[:32], deadline=current.deadline, kind=kind, name=name)
    case.asked.append(asked)
    step.asked.append(asked)
    case.wake_at = current.deadline
    return asked


def restart(state: State, case: Case) -> None:
    """Forgets the inquiry's questions and answers, which were another policy's. What waits for it goes on waiting."""
    assert case.inquiry is not None
    kept = case.inquiry
    close(state, case)
    case.inquiry = Inquiry(policy=state.rulebook.policy.digest, findings=kept.findings, resolution=kept.resolution)


def close(state: State, case: Case) -> None:
    """Ends the inquiry, if there is one. Answers that are still on their way will be ignored."""
    if case.inquiry is None:
        return
    case.inquiry, case.line, case.in_line, case.ready_at = None, None, False, state.now
    case.asked = [asked for asked in case.asked if asked.kind is None]
    if case.phase == "escalated":
        assert case.due_at is not None and case.expires_at is not None
        case.wake_at = case.expires_at if case.breached else min(case.due_at, case.expires_at)


def abandon(state: State, step: Step, case: Case, why: str) -> None:
    """As `close`, and tells the person whose resolution was waiting for the inquiry."""
    if case.inquiry and (waiting := case.inquiry.resolution):
        step.overtaken = receipt(state, waiting, status="refused", refusal="changed", detail=why)
    close(state, case)


def receipt(state: State, request: Resolution | Brake | Erasure, **fields: Any) -> Receipt:
    return Receipt(request_id=request.request_id, partition=state.settings.partition, at=to_time(state.now), **fields)
