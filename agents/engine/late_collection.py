"""Before an approval is handed to its caller, facts older than `fresh_for` are looked up again and the rules re-run.

The action has had its final verdict, so its case stays closed and has no timer. If a restart loses the answers, nobody
is named, and the next caller to ask begins again.
"""

from secondpass.agents.engine import lookups, questions
from secondpass.agents.engine.events import Step
from secondpass.agents.rules import checks
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.questions import LookupAnswer
from secondpass.schemas.state import Case, StoredUnfinished
from secondpass.schemas.verdict import Finding, Verdict


def check(state: State, step: Step, approved: StoredUnfinished, verdict: Verdict, caller: str) -> list[Finding] | None:
    """What holds the approval back. None while `caller` waits for look-ups, in place of whoever did before."""
    case, action, policy = approved.case, state.rulebook.actions.get(approved.action), state.rulebook.policy
    if not (case and action and (case.inquiry or lookups.are_stale(state, case, action))):
        return []
    proposal, abandoned = (
        Proposal.model_validate(approved.proposal),
        caller != case.caller and questions.overdue(state, case),
    )
    if not case.inquiry or case.inquiry.policy != policy.digest or abandoned:
        case.inquiry, case.asked, case.expires_at = None, [], state.now + state.settings.timeout
    inquiry, case.caller = questions.inquiry(state, case), caller
    if not lookups.gather(state, step, case, action, proposal):
        return None
    case.inquiry, case.asked, case.caller = None, [], None
    proposal, _ = lookups.with_facts(wire.dumps(approved.proposal), lookups.merged(inquiry, proposal))
    history = state.history.whole(case, policy.history, state.now) if policy.history else None
    others = history and [past for past in history if past["id"] != case.id]
    looked_up, seen = list(inquiry.lookups.values()), {finding.key for finding in verdict.findings}
    findings = checks.inspect(state.rulebook, proposal, state.now, others).findings
    found = lookups.failures(looked_up, action.queue) or [finding for finding in findings if finding.key not in seen]
    if not found:
        case.lookups = looked_up
    return found


def accept(state: State, case: Case, answer: LookupAnswer) -> bool:
    """Whether it is waited for. One that is late or another policy's gives no fact, but stands in for the timer."""
    asked = next((asked for asked in case.asked if asked.token == answer.token), None)
    if asked and case.inquiry and case.inquiry.policy == state.rulebook.policy.digest and state.now < asked.deadline:
        case.asked.remove(asked)
        lookups.record(state, case, asked, answer)
    return asked is not None
