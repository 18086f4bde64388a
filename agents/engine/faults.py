"""What becomes of a record that meets a bug in the core: it escalates, and the partition goes on."""

from secondpass.agents.engine import intake, questions
from secondpass.agents.engine.events import Step
from secondpass.agents.engine.outcomes import escalate
from secondpass.agents.engine.seen import lasting
from secondpass.agents.review.judgement import Ruling
from secondpass.agents.store.state import State
from secondpass.schemas.base import clip
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.resolution import Brake, Resolution
from secondpass.schemas.verdict import DISMISS_ONLY, Finding, Reason

_BEFORE_NEXT_TIMER = 60_000


def contain(state: State, step: Step, error: Exception) -> None:
    """A case that has ended keeps its verdict. One that is open goes to a person, with any first approval forgotten."""
    event, detail = step.event, clip(f"The gate failed on this record: {error!r}", 300)
    message = event.message if event else None
    step.error, step.note = error, detail
    step.reviews, step.lookups, step.brief = [], [], None
    if isinstance(message, Resolution | Brake) and not (step.verdict and step.verdict.final):
        step.notice = questions.receipt(state, message, status="refused", refusal="invalid", detail=detail)
    if step.subject is None or step.id is None:
        return
    case = state.cases.get(step.subject, step.id)
    if case is None and event and isinstance(message, Proposal) and not state.ended(step.subject, step.id):
        case = intake.open_unchecked(state, step, event, message)
    if case is None:
        return
    questions.abandon(state, step, case, detail)
    findings = [Finding(id="checks", kind="gate", code=Reason.RULE_ERROR, claim=detail)]
    findings += lasting(case.verdict) if case.verdict else []
    reason = case.verdict.reason if case.verdict and case.verdict.reason in DISMISS_ONLY else Reason.RULE_ERROR
    escalate(
        state,
        step,
        case,
        Ruling("escalate", reason, findings, detail=detail),
        message if isinstance(message, Proposal) else None,
    )
    if event is None:  # A timer that fails every time must not fire for ever.
        case.wake_at = max(case.wake_at or 0, state.now + _BEFORE_NEXT_TIMER)
        state.cases.save(case)
