"""What types, look-ups, rules, limits and pauses say of a case right now."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from secondpass.agents.engine import limits, lookups, questions, shared_limits
from secondpass.agents.engine.events import Step
from secondpass.agents.review.judgement import Ruling
from secondpass.agents.rules import checks
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.questions import LookedUp
from secondpass.schemas.resolution import Resolution
from secondpass.schemas.state import Case, Unfinished
from secondpass.schemas.verdict import Finding, Reason

_PRECEDENCE = {reason: rank for rank, reason in enumerate(Reason)}
_MAX_SHOWN_BYTES = 16 * 1024


class Screening:
    """Making one changes nothing. Its proposal has the facts of the case's inquiry, if that looked any up."""

    def __init__(self, state: State, case: Case, proposal: Proposal, body: bytes, *, host_facts: bool = True) -> None:
        self.queue, self.host_facts = home_queue(state, case), host_facts
        self.looked_up: list[LookedUp] | None = None
        if (inquiry := case.inquiry) and inquiry.lookups:
            proposal, body = lookups.with_facts(body, lookups.merged(inquiry, proposal))
            self.looked_up = [inquiry.lookups[name] for name in state.rulebook.actions[proposal.action].lookups]
        self.proposal, self.body = proposal, body
        inspection = _inspect(state, case, proposal, body) if host_facts else _inspect(state, case, *self.as_checked())
        self.shown, self.claims = inspection.shown, inspection.claims
        self.shared: list[checks.Claim] = []
        if state.has_shared_limits:
            self.shared = [claim for claim in self.claims if claim.limit.scope == "all"]
            self.claims = [claim for claim in self.claims if claim.limit.scope != "all"]
        self.breached = limits.breaches(state, case.number, self.claims, self.queue)
        self.findings = [*inspection.findings, *self.breached.values()]
        if state.settings.erasable:
            self.findings += limits.uncounted(state, case.subject, self.claims, self.queue)
        if self.looked_up:
            self.findings += lookups.failures(self.looked_up, self.queue)
        if state.meta.pauses:
            self.findings += list(pauses(state, case))[: 1 if state.first_version else None]

    def as_checked(self) -> tuple[Proposal, bytes]:
        """The proposal as the rules saw it, and as it executes: without the host's facts, if an edit outdated them."""
        if self.host_facts:
            return self.proposal, self.body
        own = {each.name for each in self.looked_up or ()}
        return lookups.with_facts(
            self.body, {name: value for name, value in self.proposal.facts.items() if name in own}
        )

    @property
    def stops(self) -> list[Finding]:
        """A sign-off does not stop the case on its way to the critic."""
        return self.findings and [finding for finding in self.findings if finding.then != "sign_off"]

    def adopt(self, state: State, step: Step, case: Case, *, executes: bool = False) -> None:
        """Makes its proposal, facts and places the case's own, and ends the inquiry.

        One that `executes` past a limit keeps its other places, or they could be taken before it has spent them.
        """
        if self.looked_up is not None:
            if case.verdict:
                lookups.note_changes(case, state.cases.proposal(case).facts, self.proposal.facts)
            case.lookups, case.facts_policy = self.looked_up, state.rulebook.policy.digest
        if self.body is not state.cases.body(case):
            state.cases.amend(case, self.proposal, self.body)
        if self.shown or case.shown:
            case.shown = bounded_values(state, self.shown)
        if self.findings or case.sign_offs:
            case.sign_offs = [finding for finding in self.findings if finding.then == "sign_off"]
        limits.hold(state, case.number, self.claims, self.breached)
        if case.places:  # An action that did not fit holds no place against other subjects.
            fitted = not any(finding.kind == "limit" for finding in self.findings)
            shared_limits.keep_only(state, step, case, self.shared if fitted or executes else ())
        questions.close(state, case)


def screen(
    state: State,
    step: Step,
    case: Case,
    proposal: Proposal,
    body: bytes,
    found: Sequence[Finding],
    *,
    look_up: bool,
    may_pass: Callable[[Screening], bool],
    resolution: Resolution | None = None,
    host_facts: bool = True,
) -> Screening | None:
    """Look-ups, then the checks, then the shared limits if it `may_pass`. None while the case waits for an answer."""
    if not look_up or lookups.gather(state, step, case, state.rulebook.actions[proposal.action], proposal):
        screening = Screening(state, case, proposal, body, host_facts=host_facts)
        screening.findings += found
        if not (screening.shared and may_pass(screening)):
            return screening
        reserve = not (resolution and resolution.decision == "preview")
        claims, queue = screening.shared, screening.queue
        excess = shared_limits.gather(state, step, case, screening.proposal, claims, queue, reserve=reserve)
        if excess is not None:
            screening.findings += excess
            return screening
    if resolution:
        questions.inquiry(state, case).resolution = resolution
    elif case.phase == "escalated":  # It was sent back for review, and leaves its queue meanwhile.
        case.phase = "waiting"
    state.cases.save(case)
    return None


def stopped_by(findings: Sequence[Finding]) -> Ruling:
    """Reports every finding, under the reason that comes first in the list of reasons."""
    if len(findings) == 1 and findings[0].then is None:
        return Ruling("escalate", findings[0].code or Reason.RULE, findings)
    ordered = sorted(findings, key=lambda finding: (finding.then != "deny", _PRECEDENCE[finding.code or Reason.RULE]))
    consequences = {finding.then for finding in ordered}
    if "deny" in consequences:
        return Ruling("reject", Reason.RULE, ordered)
    if "revise" in consequences and consequences <= {"revise", "sign_off"}:
        return Ruling("revise", Reason.RULE, [finding for finding in ordered if finding.then == "revise"])
    return Ruling("escalate", ordered[0].code or Reason.RULE, ordered)


def pauses(state: State, case: Case | Unfinished) -> Iterator[Finding]:
    for pause in state.meta.pauses:
        if all(getattr(pause, name) in (None, getattr(case, name)) for name in ("action", "agent", "subject")):
            claim = f"Paused by {pause.by}" + (f": {pause.note[:300]}" if pause.note else ".")
            yield Finding(id="paused", kind="gate", code=Reason.PAUSED, claim=claim, figures=str(pause.at))


def home_queue(state: State, case: Case) -> str:
    action = state.rulebook.actions.get(case.action or "")
    return action.queue if action else state.rulebook.policy.default_queue


def bounded_values(state: State, shown: dict[str, Any]) -> dict[str, Any]:
    """They are kept in the case's record, which must fit its topic."""
    most = min(_MAX_SHOWN_BYTES, state.settings.max_bytes // (8 * max(1, len(shown))))
    return {name: value if len(wire.dumps(value)) <= most else "[too large to show]" for name, value in shown.items()}


def _inspect(state: State, case: Case, proposal: Proposal, body: bytes) -> checks.Inspection:
    """A case is screened again when each answer comes. Its rules need not run twice if they cannot differ."""
    policy, action, history = state.rulebook.policy, state.rulebook.actions.get(proposal.action), None
    if policy.history and action and action.reads_history:
        history = state.history.whole(case, policy.history, state.now)
    asked = policy.digest, body, history and wire.digest(history)
    if (known := state.cases.inspections.get(case.number)) and known[0] == asked:
        return known[1]
    if (inspection := state.precomputed_checks.get(asked[:2])) is None:
        inspection = checks.inspect(state.rulebook, proposal, state.now, history)
    if action and not action.reads_now and not inspection.findings and case.phase != "escalated":
        state.cases.inspections[case.number] = asked, inspection
    return inspection
