"""A proposal's way to its verdict: types, look-ups, rules and limits, shared limits, the critic.

Each function takes the case as far as it can go now. Where it must wait for an answer or a turn, the case is saved, and
the answer or its timer brings it back here.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from secondpass.agents.engine import lookups, questions, reviews, rounds, waiting
from secondpass.agents.engine.events import Step
from secondpass.agents.engine.outcomes import end, escalate
from secondpass.agents.engine.screening import Screening, screen, stopped_by
from secondpass.agents.review import judgement
from secondpass.agents.review.evidence import fingerprint
from secondpass.agents.review.hiding import TooMuchToHide
from secondpass.agents.review.judgement import Ruling, escalation
from secondpass.agents.rules import checks
from secondpass.agents.rules.rulebook import CompiledAction
from secondpass.agents.store.lines import CRITIC
from secondpass.agents.store.state import State
from secondpass.schemas.base import to_millis
from secondpass.schemas.policy import format_duration
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.review import Opinion
from secondpass.schemas.state import Case
from secondpass.schemas.verdict import CRITIC_FAILURES, Finding, Reason

_JUDGED = (Reason.CRITIC_REJECTED, Reason.LOW_CONFIDENCE, Reason.REVISIONS_EXHAUSTED)


def proceed(state: State, step: Step, case: Case, found: Sequence[Finding] = ()) -> None:
    """`found` stops the case whatever the checks say."""
    if (screening := _screen(state, step, case, found)) is None:
        return None
    proposal, fields = screening.proposal, {}
    if screening.stops:
        return _conclude(state, step, case, proposal, stopped_by(screening.findings))
    action = state.rulebook.actions[proposal.action]
    ruling = _barred(state, case, proposal)
    if ruling is None and action.spec.critic == "none":
        ruling = judgement.unreviewed(action, proposal)
    elif ruling is None:
        ruling = _to_critic(state, step, case, proposal, action)
        fields = {"tier": "fast"} if ruling and ruling.reason == Reason.FAST_TRACK else {}
    if ruling and ruling.outcome == "execute" and not screening.looked_up and lookups.are_stale(state, case, action):
        case.facts_policy = ""  # It waited its turn for too long.
        return proceed(state, step, case)
    return _conclude(state, step, case, proposal, ruling, screening, **fields) if ruling else None


def apply_opinion(state: State, step: Step, opinion: Opinion) -> None:
    reviews.note_cost(state, step, opinion)
    if (accepted := questions.accept(state, step, opinion)) is None:
        return
    case, asked = accepted
    if reviews.may_ask_again(state, case, asked, opinion):
        proposal = state.cases.proposal(case)
        if ruling := reviews.ask_again(state, step, case, proposal, asked):
            _conclude(state, step, case, proposal, ruling)
    else:
        case.opinions.append(opinion)
        _count_votes(state, step, case, overdue=False)


def resume(state: State, step: Step, case: Case) -> None:
    """An answer or a deadline has come, or a waiting case's turn, or the policy has changed under a review."""
    if case.phase == "reviewing" and case.policy == state.rulebook.policy.digest:
        return _count_votes(state, step, case, overdue=case.inquiry is None or state.now >= (case.deadline or 0))
    case.policy = ""  # Its review is over, even if that policy comes back while the case waits for facts.
    if case.in_line:
        case.line, case.in_line, case.ready_at = None, False, state.now
    if state.now <= waiting.patience(state, case) + state.settings.timeout:
        return proceed(state, step, case)
    # The gate was down, and a fast track must not run now.
    claim = f"It waited at the gate for more than {format_duration(state.rulebook.policy.max_age)}."
    return proceed(state, step, case, [Finding(id="stale", kind="gate", code=Reason.STALE, claim=claim)])


def _screen(state: State, step: Step, case: Case, found: Sequence[Finding] = ()) -> Screening | None:
    """None while the case waits, or if it could not wait and has had its verdict."""
    proposal, action = state.cases.proposal(case), state.rulebook.actions.get(case.action or "")
    if case.inquiry:
        found = case.inquiry.findings or found
    lacks_facts = action and action.lookups and case.facts_policy != state.rulebook.policy.digest
    look_up = bool(lacks_facts and not checks.type_findings(state.rulebook, proposal))
    if action and look_up:
        questions.inquiry(state, case).findings = list(found)
        if not _has_its_turn(state, step, case, action, proposal):
            return None
    body = state.cases.body(case) or b""
    if screening := screen(state, step, case, proposal, body, found, look_up=look_up, may_pass=lambda it: not it.stops):
        screening.adopt(state, step, case)
    return screening


def _has_its_turn(state: State, step: Step, case: Case, action: CompiledAction, proposal: Proposal) -> bool:
    """At its services. If not, it waits in their line or has had its verdict."""
    if case.line is None and case.phase != "reviewing":
        line = " and ".join(sorted({lookup.service for lookup in action.lookups.values()}))
        if waiting.is_full(state, line):
            if ruling := waiting.wait(state, step, case, proposal, line, in_line=True):
                found = questions.inquiry(state, case).findings
                _conclude(state, step, case, proposal, replace(ruling, findings=found))
            return False
        case.line = line
    return True


def _barred(state: State, case: Case, proposal: Proposal) -> Ruling | None:
    if proposal.expires_at and state.now >= to_millis(proposal.expires_at):
        return escalation(Reason.STALE, "Its expires_at has passed.")
    if len(state.cases.body(case) or b"") > state.settings.max_bytes:
        return escalation(Reason.TOO_LARGE, f"The topics have room for {state.settings.max_bytes:,} bytes.")
    return rounds.refuse_revision(state, proposal)


def _to_critic(state: State, step: Step, case: Case, proposal: Proposal, action: CompiledAction) -> Ruling | None:
    """None if the case is now with the critic, or waiting for it."""
    try:
        shown = reviews.view(state, case, action, proposal)
    except TooMuchToHide as error:
        return escalation(Reason.CONTEXT_TOO_LARGE, str(error))
    case.fingerprint = fingerprint(proposal, shown)
    if earlier := state.stopped_as(case.fingerprint):
        return escalation(
            Reason.RESUBMITTED, f"The critic stopped the same action, on the same evidence, as {earlier!r}."
        )
    if awaited := waiting.behind_own_subject(state, case):
        return waiting.wait(state, step, case, proposal, awaited, in_line=False)
    # Neither an agent's own doubt nor an objection still standing is shaken off by declaring low stakes.
    declared = proposal.stakes == "fast" and action.spec.fast_track and not case.sign_offs
    if (
        declared
        and not judgement.doubts_itself(action, proposal, ["execute"])
        and not rounds.continued_by(state, proposal)
    ):
        return Ruling("execute", Reason.FAST_TRACK)
    if case.phase != "reviewing" and waiting.is_full(state, CRITIC):
        return waiting.wait(state, step, case, proposal, CRITIC, in_line=True)
    return reviews.ask(state, step, case, proposal, action, shown)


def _count_votes(state: State, step: Step, case: Case, *, overdue: bool) -> None:
    proposal = state.cases.proposal(case)
    action = state.rulebook.actions[proposal.action]
    ruling = judgement.judge(action, proposal, case.opinions, overdue=overdue)
    if ruling is None:
        return reviews.keep_vote(state, step, case, action.spec.votes)
    if ruling.outcome == "execute" and ruling.reason in CRITIC_FAILURES and (proposal.deadline or case.verdict):
        # An agent could bring the failure about with a short deadline, and a person asked for a judgement.
        ruling = escalation(ruling.reason, ruling.detail)
    screening = None
    if ruling.outcome == "execute":  # The world has moved on during the review: the facts, a pause, the time.
        if lookups.are_stale(state, case, action):
            case.facts_policy = ""
        if (screening := _screen(state, step, case)) is None:
            return reviews.keep_vote(state, step, case, action.spec.votes)
        proposal = screening.proposal
        ruling = stopped_by(screening.findings) if screening.stops else _barred(state, case, proposal) or ruling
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
    reviewed = case.phase == "reviewing"
    if reviewed and ruling.reason in _JUDGED:
        state.note_stopped(case.fingerprint, case.id)
    if case.sign_offs:
        ruling = _for_sign_off(case, ruling)
    if reviewed or ruling.outcome in ("execute", "revise"):
        ruling, fields["round"] = rounds.count(state, case, proposal, ruling)
    if ruling.outcome == "escalate":
        escalate(state, step, case, ruling, proposal, **fields)
    else:
        end(state, step, case, ruling, proposal, screening=screening, **fields)
    if step.verdict and step.verdict.findings and step.verdict.revision == 1:
        state.finding_counts.note(step.verdict, state.now)


def _for_sign_off(case: Case, ruling: Ruling) -> Ruling:
    """Whatever the critic made of it, a person decides. A stop by the checks keeps its own reason."""
    if ruling.reason == Reason.RULE or any(finding.then == "sign_off" for finding in ruling.findings):
        return ruling
    findings = [*case.sign_offs, *ruling.findings]
    if ruling.outcome == "execute" and ruling.reason not in CRITIC_FAILURES:
        ruling = replace(ruling, reason=Reason.SIGN_OFF)
    elif ruling.reason in CRITIC_FAILURES or ruling.reason in (Reason.CRITIC_REJECTED, Reason.LOW_CONFIDENCE):
        if not any(finding.blocking for finding in ruling.findings):  # Or the reviewer would take it for approved.
            findings.append(
                Finding(id=ruling.reason.value, kind="gate", code=ruling.reason, claim=ruling.reason.meaning)
            )
        ruling = replace(ruling, reason=Reason.SIGN_OFF)
    queues = [*ruling.queues, *(finding.queue for finding in findings if finding.queue)]
    return replace(ruling, outcome="escalate", findings=findings, flagged=False, queues=queues)
