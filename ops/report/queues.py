"""What became of escalations: how long they stood in each queue, and whether people thought them needed."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from secondpass.ops.audit.records import escalation_was_right
from secondpass.ops.audit.summary import ActionSummary
from secondpass.ops.report.figures import FalseEscalations, QueueFigures, ratio
from secondpass.schemas.base import Millis, clip
from secondpass.schemas.verdict import Finding, Reason, Verdict

_NOTES = 3
_REASON_OF_KIND = {
    "type": Reason.INVALID_ARGUMENTS,
    "rule": Reason.RULE,
    "limit": Reason.LIMIT,
    "source": Reason.STALE_SOURCE,
    "plan": Reason.PLAN,
    "pattern": Reason.CRITIC_REJECTED,
}
_REASONS = {reason.value: reason for reason in Reason}


@dataclass
class _Queue:
    counts: Counter[str] = field(default_factory=Counter)
    waits: Counter[float] = field(default_factory=Counter)
    """Seconds to a decision, to three digits, which keeps this small."""

    def quantile(self, share: float) -> float | None:
        rank = math.ceil(share * self.waits.total())
        for seconds, count in sorted(self.waits.items()):
            if (rank := rank - count) <= 0:
                return seconds
        return None


def reason_of(finding: Finding, verdict: Verdict) -> Reason:
    """The critic's findings have no code, and nor do those of core version 1."""
    if finding.code:
        return finding.code
    if finding.kind == "gate":
        return _REASONS.get(finding.id, verdict.reason)
    if finding.kind == "rule" and verdict.reason == Reason.RULE_ERROR:
        return Reason.RULE_ERROR
    return _REASON_OF_KIND[finding.kind]


def _checks_behind(escalation: Verdict) -> set[tuple[str, str]]:
    """Each reason and finding that would have escalated it alone. A pause is an operator's order, and no check."""
    found = {
        (reason_of(finding, escalation).value, "" if finding.kind == "gate" else finding.id)
        for finding in escalation.findings
        if finding.blocking and (finding.then != "revise" or escalation.reason == Reason.REVISIONS_EXHAUSTED)
    }
    return (found or {(escalation.reason.value, "")}) - {(Reason.PAUSED.value, "")}


def was_needed(action: ActionSummary) -> bool | None:
    """Whether people found its escalation right. None if nobody decided, or only a pause or a sign-off brought it."""
    ending, escalation = action.verdict, action.escalation
    if not (ending and escalation) or ending.reason != Reason.HUMAN:
        return None
    if action.signed_off or not _checks_behind(escalation):
        return None
    return escalation_was_right(last.justified if (last := action.ending_decision) else None, ending)


class Escalations:
    def __init__(self, now: Millis) -> None:
        self.decided = self.false = 0
        self._now = now
        self._queues: defaultdict[str, _Queue] = defaultdict(_Queue)
        self._checks: dict[tuple[str, str], FalseEscalations] = {}
        self._endings = Counter[str]()

    def add(self, action: ActionSummary) -> None:
        assert action.verdict and action.escalation
        self._endings[_ending(action.verdict)] += 1
        for name, stay in action.stays.items():
            queue, is_open = self._queues[name], name == action.verdict.queue
            # A gate that is down raises no alarm, and the case is overdue all the same.
            breached = stay.breached or (is_open and self._now >= stay.due_at)
            queue.counts.update(cases=1, open=int(is_open), breached=int(breached))
            if stay.decided_at is not None:
                queue.counts["in_time"] += not breached
                queue.waits[float(f"{(stay.decided_at - stay.entered_at) / 1000:.3g}")] += 1
        if (needed := was_needed(action)) is None:
            return
        self.decided, self.false = self.decided + 1, self.false + (not needed)
        note = clip(last.note, 200) if (last := action.ending_decision) and last.note and not needed else None
        for key in _checks_behind(action.escalation):
            check = self._checks.setdefault(key, FalseEscalations(*key))
            check.decided, check.false = check.decided + 1, check.false + (not needed)
            if note and note not in check.notes:
                check.notes = [note, *check.notes][:_NOTES]

    def endings(self) -> dict[str, int]:
        return dict(self._endings.most_common())

    def false_by_check(self) -> list[FalseEscalations]:
        checks = (check for check in self._checks.values() if check.false)
        return sorted(checks, key=lambda check: (-check.false, check.reason, check.findings))

    def queues(self) -> list[QueueFigures]:
        figures = []
        for name, queue in sorted(self._queues.items()):
            cases, in_time, breached, still_open = (queue.counts[k] for k in ("cases", "in_time", "breached", "open"))
            rate, waits = ratio(in_time, in_time + breached), (queue.quantile(0.5), queue.quantile(0.95))
            figures.append(QueueFigures(name, cases, in_time, breached, still_open, rate, *waits))
        return figures


def _ending(last: Verdict) -> str:
    if not last.final:
        return "open"
    if last.reason == Reason.HUMAN:
        return "rejected" if last.outcome == "reject" else "approved" if last.arguments is None else "corrected"
    if last.outcome == "execute":
        return "executed on a second review"
    return "denied by a rule" if last.reason == Reason.RULE else last.reason.value
