"""Before an approval is handed to its caller, facts older than `fresh_for` are looked up again and the rules re-run.

The action has had its final verdict, so its case stays closed and has no timer. If a restart loses the answers, nobody
is named, and the next caller to ask begins again.
"""

from secondpass.agents.engine import limits, lookups, questions
from secondpass.agents.engine.events import Step
from secondpass.agents.rules import checks
from secondpass.agents.store.state import State
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.questions import LookupAnswer
from secondpass.schemas.state import Case, StoredUnfinished
from secondpass.schemas.verdict import Finding, Verdict

_OUTGROWN = "It would now count for more than the place that it was given, or under another key."


def is_taken(state: State, case: Case, caller: str) -> bool:
    """Whether another caller waits for facts. It keeps its place, or two could each put the other off."""
    return case.caller not in (None, caller) and not questions.overdue(state, case)


def check(state: State, step: Step, approved: StoredUnfinished, verdict: Verdict, caller: str) -> list[Finding] | None:
    """What holds the approval back. None while `caller` waits for look-ups."""
    case, action, policy = approved.case, state.rulebook.actions.get(approved.action), state.rulebook.policy
    if not case or (action and not (case.inquiry or lookups.are_stale(state, case, action))):
        return []
    if not case.inquiry or case.inquiry.policy != policy.digest or caller != case.caller:
        case.inquiry, case.asked, case.expires_at = None, [], state.now + state.settings.timeout
    proposal, inquiry, case.caller = Proposal.model_validate(approved.proposal), questions.inquiry(state, case), caller
    if action and action.lookups and not lookups.gather(state, step, case, action, proposal):
        return None
    case.inquiry, case.asked, case.caller = None, [], None
    fresh = proposal.model_copy(update={"facts": lookups.merged(inquiry, proposal)})
    history = state.history.whole(case, policy.history, state.now) if policy.history else None
    others = history and [past for past in history if past["id"] != case.id]
    looked_up, seen = list(inquiry.lookups.values()), {finding.key for finding in verdict.findings}
    before, after = (checks.inspect(state.rulebook, each, state.now, others) for each in (proposal, fresh))
    held = {claim.window: claim.amount for claim in before.claims}
    grown = [claim for claim in after.claims if claim.amount > held.get(claim.window, -1)]
    outgrown = [limits.finding(claim, _OUTGROWN, policy.default_queue) for claim in grown]
    for group in (lookups.failures(looked_up, policy.default_queue), [*after.findings, *outgrown]):
        if unseen := [finding for finding in group if finding.key not in seen]:
            return unseen
    case.lookups = looked_up
    return []


def accept(state: State, case: Case, answer: LookupAnswer) -> bool:
    """Whether it is waited for. One that is late or another policy's gives no fact, but stands in for the timer."""
    asked = next((asked for asked in case.asked if asked.token == answer.token), None)
    if asked and case.inquiry and case.inquiry.policy == state.rulebook.policy.digest and state.now < asked.deadline:
        case.asked.remove(asked)
        lookups.record(state, case, asked, answer)
    return asked is not None
