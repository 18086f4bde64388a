"""A person's approval, or their preview of one. The case is screened again, on fresh facts and any edit."""

from dataclasses import replace
from typing import Any

from secondpass.agents.engine import edits, limits, seen, shared_limits
from secondpass.agents.engine.events import Step
from secondpass.agents.engine.outcomes import end, enqueue, escalate
from secondpass.agents.engine.screening import Screening, bounded_values, home_queue, screen, stopped_by
from secondpass.agents.review.judgement import Ruling
from secondpass.agents.rules import checks
from secondpass.agents.store.state import State
from secondpass.schemas.base import clip
from secondpass.schemas.resolution import Refused, Resolution
from secondpass.schemas.state import Case
from secondpass.schemas.verdict import DISMISS_ONLY, Finding, Reason, Verdict

Answer = dict[str, Any]
"""A receipt's status, detail and so on."""


def queues_of(verdict: Verdict) -> set[str]:
    """The queues on which a person needs rights to approve."""
    return {queue for queue in (verdict.queue, *(finding.queue for finding in verdict.findings)) if queue}


def require_rights(resolution: Resolution, queues: set[str]) -> None:
    if resolution.rights is not None and (missing := queues - set(resolution.rights)):
        raise Refused("forbidden", f"{resolution.by} has no rights on: {', '.join(sorted(missing))}.")


def consider(state: State, step: Step, case: Case, resolution: Resolution) -> Answer | None:
    """None while it waits for look-ups or shared limits. It is called again with each answer. Raises Refused."""
    verdict = case.verdict
    assert verdict is not None
    if verdict.reason in DISMISS_ONLY:
        raise Refused("not_approvable", f"{verdict.reason.meaning} It can only be rejected.")
    if resolution.decision == "approve":
        require_rights(resolution, queues_of(verdict))
    if (screening := _screen(state, step, case, verdict, resolution)) is None:
        return None
    if len(screening.body) > state.settings.max_bytes:
        raise Refused("invalid", f"With its facts it is over the topics' room of {state.settings.max_bytes:,} bytes.")
    if resolution.decision == "preview":
        return _preview(state, case, screening)
    if unseen := _unseen(state, case, verdict, resolution, screening):
        return _escalate_again(state, step, case, verdict, screening, unseen)
    return _approve(state, step, case, verdict, resolution, screening)


def give_up(state: State, step: Step, case: Case, held: dict[str, str | None]) -> None:
    """An approval has come to nothing. If it reserved places for its own arguments, the case gives all of them back.

    `held` is what the case had when this step began.
    """
    asked = case.inquiry and (case.inquiry.places or any(each.kind == "place" for each in case.asked))
    if asked or case.places != held:
        shared_limits.keep_only(state, step, case, ())


def _preview(state: State, case: Case, screening: Screening) -> Answer:
    before, now = state.cases.proposal(case).facts, screening.proposal.facts
    names = [each.name for each in screening.looked_up or () if before.get(each.name) != now.get(each.name)]
    return {
        "status": "previewed",
        "detail": "Nothing has changed.",
        "findings": screening.findings,
        "shown": bounded_values(state, screening.shown),
        "facts": bounded_values(state, {name: now.get(name) for name in names}),
    }


def _screen(state: State, step: Step, case: Case, verdict: Verdict, resolution: Resolution) -> Screening | None:
    proposal, body = edits.edited(state, case, resolution.arguments)
    action, look_up, outdated = state.rulebook.actions.get(proposal.action), False, None
    if action and not (state.first_version or checks.type_findings(state.rulebook, proposal)):
        original = state.cases.proposal(case).arguments if case.original_arguments is None else case.original_arguments
        look_up, outdated = bool(action.lookups), edits.outdated_facts(action, original, proposal)

    def may_pass(screening: Screening) -> bool:
        return resolution.decision == "preview" or not _unseen(state, case, verdict, resolution, screening)

    found, edit = [outdated] if outdated else [], (proposal, body)
    return screen(
        state, step, case, *edit, found, look_up=look_up, may_pass=may_pass, resolution=resolution, host_facts=not found
    )


def _unseen(state: State, case: Case, verdict: Verdict, resolution: Resolution, screening: Screening) -> list[Finding]:
    """Raises Refused where the person has seen what nobody may override."""
    edited = screening.proposal.digest != case.digest
    unseen = []
    for finding in screening.findings:
        known = finding.key in (resolution.seen or ()) or _on_the_case(state, case, verdict, screening, finding)
        if finding.then == "deny" and not edited:
            known = False  # The facts have changed, and the case ends.
        elif finding.overridable is False and (known or finding.kind == "type" or finding.then == "deny"):
            detail = f"Nobody may approve past {finding.id}: {finding.claim}"
            raise Refused("invalid" if finding.kind == "type" else "not_approvable", detail)
        if not known:
            unseen.append(finding)
    return unseen


def _on_the_case(state: State, case: Case, verdict: Verdict, screening: Screening, finding: Finding) -> bool:
    edited = screening.proposal.digest != case.digest
    if not state.first_version:
        return seen.is_among(finding, verdict.findings, same_inputs=not (edited or screening.looked_up))
    # Version 1 took an edit's findings for seen, unless it moved to another window of a limit.
    held = state.limits.windows(limits.holder(case.number), state.now)
    moved = edited and any(found is finding and window not in held for window, found in screening.breached.items())
    return not moved and seen.is_among(finding, verdict.findings, same_inputs=True)


def _adopt(state: State, step: Step, case: Case, screening: Screening, *, executes: bool = False) -> None:
    if screening.proposal.digest != case.digest:
        if case.original_arguments is None:
            case.original_arguments = state.cases.proposal(case).arguments
            case.original_digest = None if state.first_version else case.digest
        case.digest, case.approvals, case.notes = screening.proposal.digest, [], {}
    screening.adopt(state, step, case, executes=executes)


def _escalate_again(
    state: State, step: Step, case: Case, verdict: Verdict, screening: Screening, unseen: list[Finding]
) -> Answer:
    _adopt(state, step, case, screening)
    ruling, names = stopped_by(screening.findings), ", ".join(finding.id for finding in unseen)
    if ruling.outcome == "reject":
        end(state, step, case, ruling, screening.proposal)
        raise Refused("not_approvable", f"The facts have changed, and a rule has rejected it ({names}).")
    findings = [*(ruling.findings if ruling.outcome == "escalate" else screening.findings), *seen.lasting(verdict)]
    queues = [finding.queue for finding in unseen if finding.queue]
    escalate(
        state, step, case, replace(ruling, outcome="escalate", findings=findings, queues=queues), screening.proposal
    )
    return {"status": "escalated", "detail": f"Not executed: there are new findings ({names})."}


def _approve(
    state: State, step: Step, case: Case, verdict: Verdict, resolution: Resolution, screening: Screening
) -> Answer:
    # Those that only this person's preview showed. They join the case, where a second approver will see them.
    added = [found for found in screening.findings if not _on_the_case(state, case, verdict, screening, found)]
    require_rights(resolution, {finding.queue for finding in added if finding.queue})
    changed = bool(added) or screening.proposal.digest != case.digest
    if not changed and resolution.by.strip().casefold() in (name.strip().casefold() for name in case.approvals):
        raise Refused("forbidden", f"{resolution.by} has approved already; the second approver must be someone else.")
    if changed:
        case.approvals, case.notes = [], {}
    specs, home = state.rulebook.policy.queues, home_queue(state, case)
    # The policy may have renamed a queue, or given a rule to another, since the case was escalated.
    names = queues_of(verdict) | {finding.queue for finding in screening.findings if finding.queue}
    executes = len(case.approvals) + 1 >= max((specs.get(name) or specs[home]).approvers for name in names)
    _adopt(state, step, case, screening, executes=executes)
    case.approvals.append(resolution.by)
    # What is being overridden: not what an edit has mended.
    findings = verdict.findings if state.first_version else [*screening.findings, *seen.lasting(verdict)]
    if executes:
        ruling = Ruling("execute", Reason.HUMAN, findings, detail=resolution.note)
        fields: dict[str, Any] = {"request": resolution.request_id, "by": case.approvals}
        end(state, step, case, ruling, screening.proposal, screening=screening, **fields)
        return {"status": "applied", "detail": "Approved."}
    case.claimed_by = None
    if resolution.note:
        case.notes[resolution.by] = clip(resolution.note, state.settings.max_bytes // 16)
    if changed:
        case.changed_at = state.now
        queue = verdict.queue if verdict.queue and verdict.queue in specs else home
        enqueue(state, step, case, queue, verdict.on_wire() | {"findings": findings})
    return {"status": "needs_approver", "detail": "Approved once. This queue needs a second approver."}
