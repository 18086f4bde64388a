"""What the API says about queues and cases, as far as one reviewer may see them."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from secondpass.agents.engine.resolutions import is_unjudged, queues_of
from secondpass.ops.console.access import Reviewer
from secondpass.ops.console.fields import as_json, lay_out
from secondpass.schemas.base import Millis, clip, to_time
from secondpass.schemas.verdict import DISMISS_ONLY, REVIEWABLE_AGAIN, Reason, Verdict
from secondpass.streams.views.case_index import Selection
from secondpass.streams.views.cases import Cases, OpenCase
from secondpass.streams.views.recent_actions import Past

_UNJUDGED = REVIEWABLE_AGAIN - {Reason.UNKNOWN_ACTION}


def overview(cases: Cases, known: Iterable[str], reviewer: Reviewer, now: Millis) -> dict[str, Any]:
    queues: dict[str, dict[str, Any]] = {}
    tallies = {lane: tally for lane, tally in cases.index.tallies(now).items() if reviewer.works(lane.queue)}
    for name in sorted({*filter(reviewer.works, known), *(lane.queue for lane in tallies)}):
        own = {lane.reason: tally for lane, tally in tallies.items() if lane.queue == name}
        reasons = Counter({reason: tally.open for reason, tally in own.items()})
        queues[name] = {
            "name": name,
            "open": reasons.total(),
            "overdue": sum(tally.overdue for tally in own.values()),
            "next_due_at": to_time(min(tally.next_due for tally in own.values())) if own else None,
            "reasons": dict(reasons),
        }
    pauses = [
        pause.on_wire() | {"at": to_time(pause.at), "partial": partitions < cases.partitions}
        for pause, partitions in cases.pauses()
    ]
    return {
        "now": to_time(now),
        "in_touch": cases.in_touch,
        "queues": list(queues.values()),
        "unjudged_reasons": sorted(_UNJUDGED),
        "flagged": cases.flagged_count if "incidents" in reviewer.powers else None,
        "pauses": pauses,
    }


def row(one: OpenCase, now: Millis) -> dict[str, Any]:
    case, verdict = one.case, one.verdict
    return _headline(verdict, one.proposal) | {
        "queue": verdict.queue,
        "due_at": to_time(one.rank[0]),
        "claimed_by": case.claimed_by if now < case.claimed_until else None,
        "approvals": case.approvals,
    }


def detail(cases: Cases, one: OpenCase, reviewer: Reviewer, now: Millis) -> dict[str, Any]:
    case, verdict, proposal = one.case, one.verdict, one.proposal
    history = cases.history.of(case.subject, now)
    rounds = cases.rounds(case.subject, case.action or "", now)
    earlier = {*(rounds.ids if rounds and verdict.round else ()), (proposal or {}).get("revises")}
    others = islice(cases.select(Selection(subject=case.subject, queues=reviewer.queues)), 11)
    return row(one, now) | {
        "verdict": verdict,
        "unjudged": verdict.reason in _UNJUDGED,
        "proposal": proposal,
        "original_arguments": case.original_arguments,
        "raw": case.raw,
        "screen": lay_out(proposal, verdict.findings, case.original_arguments) if proposal else None,
        "cannot_edit": (barred := _cannot_edit(verdict, reviewer)),
        "cannot_approve": barred or _cannot_approve(one, reviewer),
        "can_review": is_unjudged(case, verdict),
        "rounds": [past(item) for item in reversed(history) if item.id in earlier],
        "recent": [past(item) for item in history if item.id not in earlier],
        "also_open": [row(other, now) for other in others if other.case.id != case.id],
    }


def flagged(verdict: Verdict) -> dict[str, Any]:
    return _headline(verdict, verdict.proposal) | {
        "verdict": verdict.model_copy(update={"proposal": None}),
        "screen": lay_out(verdict.proposal, verdict.findings) if verdict.proposal else None,
    }


def flagged_row(verdict: Verdict) -> dict[str, Any]:
    return _headline(verdict, verdict.proposal) | {"decided_at": verdict.decided_at}


def past(item: Past) -> dict[str, Any]:
    ended, rest = item.ended, item.ended.rest
    return {
        "id": item.id,
        "action": ended.action,
        "outcome": ended.outcome,
        "reason": ended.reason,
        "meaning": Reason(ended.reason).meaning,
        "decided_at": to_time(ended.decided_at),
        "arguments": clip(as_json(rest["arguments"]), 300) if "arguments" in rest else item.arguments,
        "by": rest.get("by", []),
        "findings": rest.get("findings", []),
        "question": rest.get("question"),
        "result": rest.get("result", {}).get("status"),
    }


def _headline(verdict: Verdict, proposal: dict[str, Any] | None) -> dict[str, Any]:
    arguments = islice(proposal["arguments"].items(), 6) if proposal else ()
    summary = " · ".join(f"{name} {value if isinstance(value, str) else as_json(value)}" for name, value in arguments)
    names = {name: getattr(verdict, name) for name in ("subject", "id", "action", "agent", "digest", "revision")}
    return names | {"reason": verdict.reason, "meaning": verdict.reason.meaning, "summary": clip(summary, 160)}


# These two only explain a disabled button. The gate decides.
def _cannot_edit(verdict: Verdict, reviewer: Reviewer) -> str | None:
    if verdict.reason in DISMISS_ONLY:
        return "It can only be dismissed."
    if missing := sorted(queue for queue in queues_of(verdict) if not reviewer.works(queue)):
        return f"Approving also needs rights on: {', '.join(missing)}."
    return None


def _cannot_approve(one: OpenCase, reviewer: Reviewer) -> str | None:
    if any(name.casefold() == reviewer.name.casefold() for name in one.case.approvals):
        return "You have approved it. The second approver must be someone else."
    if never := [finding.id for finding in one.verdict.findings if finding.overridable is False]:
        return f"Nobody may approve past {', '.join(dict.fromkeys(never))}."
    return None
