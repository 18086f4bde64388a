"""Actions that their caller runs. The gate names one runner for each, however many processes ask."""

from typing import Any

from secondpass.agents.engine import late_collection, screening, unfinished
from secondpass.agents.engine.events import Step
from secondpass.agents.store.state import State
from secondpass.schemas.base import clip
from secondpass.schemas.proposal import Collection, Proposal
from secondpass.schemas.questions import LookupAnswer
from secondpass.schemas.state import Case, Ended, StoredUnfinished
from secondpass.schemas.verdict import SENDER, Finding, Reason, Verdict

_UNCHECKED = "It was approved, but may not run until its facts can be looked up again. Ask again under the same id."
_OUTDATED = "It was approved, but a rule or limit stops it on today's facts. To go on, withdraw it and propose it anew."


def note_first(case: Case, proposal: Proposal) -> None:
    case.agent, case.caller = proposal.agent, proposal.caller
    if proposal.caller:
        case.runner = None if proposal.peek else proposal.caller


def answer(state: State, step: Step, caller: str | None, *, runs: bool) -> None:
    """Answers someone who asks again about the step's identity, and makes them the runner if they can be."""
    assert step.subject is not None and step.id is not None
    if (case := state.cases.get(step.subject, step.id)) and case.runner != SENDER:
        if caller is None:  # It may act without being named, so nobody else may be.
            case.runner = SENDER
        elif runs and case.phase != "escalated":  # The latest to ask is the likeliest to be alive.
            case.runner = caller
        state.cases.save(case)
    step.verdict = verdict = state.standing(step.subject, step.id)
    step.note = "A repeat." if verdict else "A repeat of a proposal under review, whose verdict answers both."
    if verdict and caller:
        reply = _collect(state, step, verdict, caller if runs else None)
        step.verdict = None if reply is None else verdict.model_copy(update=reply | {"caller": caller})
    elif verdict and verdict.caller:  # It would pass for a reply to the call that opened the case.
        step.verdict = verdict.model_copy(update={"caller": None})


def on_collection(state: State, step: Step, collection: Collection) -> None:
    subject, id, caller = collection.subject, collection.id, collection.caller
    case, verdict = state.cases.get(subject, id), state.standing(subject, id)
    if (known := case or verdict) is None or collection.agent not in (None, known.agent):
        step.note = "Ignored: this agent has no such action."
    elif collection.collect:
        if case and case.runner == SENDER:  # Its sender knows its approval by the traceparent, and now never will.
            case.caller, case.runner, case.traceparent = caller, None, None
        answer(state, step, caller, runs=True)
    elif (action := unfinished.get(state, subject, id)) and action.case and action.case.caller == caller:
        action.case.caller, action.case.inquiry, action.case.asked = None, None, []  # It has stopped waiting for facts.
        unfinished.save(state, action)
    elif known.runner != caller or (verdict and verdict.result):
        step.note = "Ignored: this caller is not the runner, or the action has a result."
    elif case:
        case.runner = None
        state.cases.save(case)
    elif verdict and action:
        _name_runner(state, step, verdict, action, None)
        step.verdict = state.standing(subject, id)


def on_lookup(state: State, step: Step, found: LookupAnswer) -> None:
    """An answer that no open case waits for may be for a late collection."""
    action = unfinished.get(state, found.subject, found.id)
    if action and action.case and late_collection.accept(state, action.case, found):
        unfinished.save(state, action)
        answer(state, step, action.case.caller, runs=True)
        step.note = "For a caller that collects the approval."


def asks_for_the_same(proposal: Proposal, known: Case | Ended) -> bool:
    """Whether this is a caller coming back for the same action, perhaps with other evidence."""
    if isinstance(known, Case):
        digest, agent = known.original_digest or known.digest, known.agent
    else:
        digest, agent = known.rest.get("original_digest", known.digest), known.rest.get("agent")
    return proposal.caller is not None and (digest, agent) == (proposal.digest, proposal.agent)


def _collect(state: State, step: Step, verdict: Verdict, caller: str | None) -> dict[str, Any] | None:
    """What a caller's reply adds to the standing verdict. None while the reply waits for look-ups."""
    if verdict.executed_by != "caller" or verdict.runner:
        return {}
    action = unfinished.get(state, verdict.subject, verdict.id)
    if action is None or verdict.result:  # Version 1 approved it, or a person has cleared it. Nobody else may run it.
        return {"runner": SENDER}
    found: list[Finding] | None = []
    if caller and action.case and late_collection.is_taken(state, action.case, caller):
        caller = None
    elif caller and action.case:
        found = late_collection.check(state, step, action, verdict, caller)
        unfinished.save(state, action)
        if found is None:
            return None
    if action.expires_at is not None and state.now >= action.expires_at:
        return {"reason": Reason.EXPIRED, "detail": "It was approved, but has expired since."}
    if pause := next(screening.pauses(state, action), None):
        return {"reason": Reason.PAUSED, "detail": f"It was approved, but may not run yet. {pause.claim}"}
    if found:
        failed = found[0].code == Reason.LOOKUP_FAILED
        reason, detail = (Reason.LOOKUP_FAILED, _UNCHECKED) if failed else (Reason.STALE, _OUTDATED)
        return {"reason": reason, "detail": clip(" ".join([detail, *(f"{each.id}: {each.claim}" for each in found)]))}
    if caller:
        _name_runner(state, step, verdict, action, caller)
    return {"runner": caller}


def _name_runner(state: State, step: Step, verdict: Verdict, action: StoredUnfinished, runner: str | None) -> None:
    ended = state.ended(verdict.subject, verdict.id)
    assert ended is not None
    notes = {name: value for name, value in ended.rest.items() if name != "runner"}
    state.remember(verdict.model_copy(update={"runner": runner}), ended.number, notes)
    unfinished.note_collected(state, step, action, state.now if runner else None)
