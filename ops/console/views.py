"""What the API says about queues and cases, as far as one reviewer may see them."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

from secondpass.agents.engine.approvals import queues_of
from secondpass.agents.engine.resolutions import is_unjudged
from secondpass.ops.cases.pauses import scope
from secondpass.ops.cases.preview import Preview, approvals_needed
from secondpass.ops.cases.spot_checks import blind
from secondpass.ops.console.access import Reviewer
from secondpass.ops.console.backend import Backend
from secondpass.ops.console.screen import argument_rows, lay_out
from secondpass.ops.console.screen.records import Records
from secondpass.ops.console.screen.rows import Row, as_json, changes
from secondpass.schemas.base import Millis, clip, to_time
from secondpass.schemas.policy import Policy
from secondpass.schemas.resolution import Brake, Receipt, Resolution
from secondpass.schemas.verdict import DISMISS_ONLY, REVIEWABLE_AGAIN, Reason, Verdict
from secondpass.streams.views.case_index import Selection
from secondpass.streams.views.cases import Cases, OpenCase

Decisions = Mapping[tuple[str, str], Mapping[str, Resolution]]
"""As `Pending.decisions` gives them."""
_UNJUDGED = REVIEWABLE_AGAIN - {Reason.UNKNOWN_ACTION}


def overview(backend: Backend, reviewer: Reviewer, now: Millis) -> dict[str, Any]:
    cases, known, queues = backend.cases, backend.queues, []
    tallies = cases.index.tallies(now)
    for name in sorted(filter(reviewer.works, known)):
        own = {group.reason: tally for group, tally in tallies.items() if group.queue == name}
        reasons = Counter({reason: tally.open for reason, tally in own.items()})
        queues.append(
            {
                "name": name,
                "open": reasons.total(),
                "overdue": sum(tally.overdue for tally in own.values()),
                "next_due_at": to_time(min(tally.next_due for tally in own.values())) if own else None,
                "reasons": dict(reasons),
            }
        )
    pauses = [
        pause.on_wire() | {"at": to_time(pause.at), "scope": scope(pause), "partial": partitions < cases.partitions}
        for pause, partitions in cases.pauses()
    ]
    orders = [sent.request for sent in backend.pending.waiting() if isinstance(sent.request, Brake)]
    looks_back = "incidents" in reviewer.powers
    decided = ((cases.get(*case), by_person) for case, by_person in backend.pending.decisions().items())
    return {
        "now": to_time(now),
        "in_touch": cases.in_touch,
        "gate_is_down": backend.pending.gate_is_down(now),
        "pending": sum(
            len(by_person) for one, by_person in decided if reviewer.works(one.verdict.queue if one else None)
        ),
        "pending_pauses": list(dict.fromkeys(f"{order.brake} {scope(order)}" for order in orders)),
        "queues": queues,
        "unknown_queues": sorted((reviewer.queues or set()) - known),
        "unjudged_reasons": sorted(_UNJUDGED),
        "flagged": cases.flagged_count if looks_back else None,
        "unfinished": cases.unfinished_count if looks_back else None,
        "pauses": pauses,
    }


def row(one: OpenCase, pending: Decisions, now: Millis) -> dict[str, Any]:
    case, verdict = one.case, one.verdict
    waiting = pending.get((case.subject, case.id), {})
    return _headline(verdict, one.proposal) | {
        "queue": verdict.queue,
        "due_at": to_time(one.due_at),
        "claimed_by": one.claimed_by(now),
        "approvals": case.approvals,
        "pending": [{"by": by, "decision": resolution.decision} for by, resolution in waiting.items()],
    }


def detail(cases: Cases, one: OpenCase, pending: Decisions, reviewer: Reviewer, now: Millis) -> dict[str, Any]:
    case, verdict, proposal = one.case, one.verdict, one.proposal
    others = islice(cases.select(Selection(subject=case.subject, queues=reviewer.queues)), 11)
    facts = {name: value for name, value in ((proposal or {}).get("facts") or {}).items() if name in case.first_facts}
    return row(one, pending, now) | {
        "verdict": verdict,
        "unjudged": verdict.reason in _UNJUDGED,
        "proposal": proposal,
        "original_arguments": case.original_arguments,
        "raw": case.raw,
        "screen": lay_out(proposal, verdict.findings, case.original_arguments, cases.policy) if proposal else None,
        "notes": case.notes,
        "approvals_needed": approvals_needed(cases.policy, queues_of(verdict), len(case.approvals)),
        "lookups": case.lookups,
        "changed_facts": changes(case.first_facts, facts, "facts"),
        "shown": _values(case.shown),
        "cannot_edit": (barred := _cannot_edit(verdict, reviewer)),
        "cannot_approve": barred or _cannot_approve(one, reviewer),
        "can_review": is_unjudged(case, verdict),
        "also_open": [row(other, pending, now) for other in others if other.case.id != case.id],
    }


def earlier_rounds(cases: Cases, one: OpenCase, now: Millis) -> set[str | None]:
    """The ids of the proposals that this one revises."""
    rounds = cases.rounds(one.case.subject, one.case.action or "", now)
    return {*(rounds.ids if rounds and one.verdict.round else ()), (one.proposal or {}).get("revises")}


def preview(
    one: OpenCase, arguments: dict[str, Any] | None, found: Preview, receipt: Receipt, reviewer: Reviewer
) -> dict[str, Any]:
    proposal = one.proposal or {}
    before = proposal["arguments"]
    after = before if arguments is None else arguments
    facts, fresh = proposal.get("facts") or {}, receipt.facts or {}
    rows = argument_rows(proposal, after, before, Records(facts | fresh, after))
    return vars(found) | {
        "overrides": found.overrides,
        "barred_by": [finding.id for finding in found.barred_by],
        "cannot_approve": _lacks_rights(
            reviewer, queues_of(one.verdict) | {new.queue for new in found.new if new.queue}
        ),
        "changes": [row for row in rows.values() if row.get("edited")],
        "changed_facts": changes({name: facts.get(name) for name in fresh}, fresh, "facts"),
        "shown": _values(receipt.shown or {}),
    }


def flagged(verdict: Verdict, policy: Policy | None) -> dict[str, Any]:
    findings = [] if verdict.sampled else verdict.findings
    return flagged_row(verdict) | {
        "verdict": blind(verdict) if verdict.sampled else verdict.model_copy(update={"proposal": None}),
        "screen": lay_out(verdict.proposal, findings, None, policy) if verdict.proposal else None,
        "lookups": verdict.lookups or [],
    }


def flagged_row(verdict: Verdict) -> dict[str, Any]:
    withheld = {"reason": None, "meaning": None, "revision": None, "spot_check": True} if verdict.sampled else {}
    return _headline(verdict, verdict.proposal) | {"decided_at": verdict.decided_at} | withheld


def _values(shown: dict[str, Any]) -> list[Row]:
    return [{"label": name, "json": as_json(value)} for name, value in shown.items()]


def _headline(verdict: Verdict, proposal: dict[str, Any] | None) -> dict[str, Any]:
    arguments = islice(proposal["arguments"].items(), 6) if proposal else ()
    summary = " · ".join(f"{name} {value if isinstance(value, str) else as_json(value)}" for name, value in arguments)
    names = {name: getattr(verdict, name) for name in ("subject", "id", "action", "agent", "digest", "revision")}
    return names | {"reason": verdict.reason, "meaning": verdict.reason.meaning, "summary": clip(summary, 160)}


# These only explain a disabled button. The gate decides.
def _cannot_edit(verdict: Verdict, reviewer: Reviewer) -> str | None:
    if verdict.reason in DISMISS_ONLY:
        return "It can only be dismissed."
    return _lacks_rights(reviewer, queues_of(verdict))


def _lacks_rights(reviewer: Reviewer, queues: set[str]) -> str | None:
    missing = sorted(queue for queue in queues if not reviewer.works(queue))
    return f"Approving also needs rights on: {', '.join(missing)}." if missing else None


def _cannot_approve(one: OpenCase, reviewer: Reviewer) -> str | None:
    if any(name.casefold() == reviewer.name.casefold() for name in one.case.approvals):
        return "You have approved it. The second approver must be someone else."
    never = [finding.id for finding in one.verdict.findings if finding.overridable is False]
    # Facts that are looked up may have changed, which only a preview can tell.
    if never and not (one.case.lookups or one.verdict.reason == Reason.LOOKUP_FAILED):
        return f"Nobody may approve past {', '.join(dict.fromkeys(never))}."
    return None
