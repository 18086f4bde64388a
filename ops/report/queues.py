"""What became of escalations: how long they stood in each queue, and whether people thought them needed."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from secondpass.ops.audit import meaning
from secondpass.ops.report.figures import FalseEscalations, QueueFigures, ratio
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.base import clip
from secondpass.schemas.resolution import Alarm
from secondpass.schemas.verdict import Reason, Verdict

_NOTES = 3


@dataclass
class _Queue:
    counts: Counter[str] = field(default_factory=Counter)
    waits: Counter[float] = field(default_factory=Counter)
    """Seconds to a person's decision, to three digits, which keeps this small."""

    def quantile(self, share: float) -> float | None:
        rank = math.ceil(share * self.waits.total())
        for seconds, count in sorted(self.waits.items()):
            if (rank := rank - count) <= 0:
                return seconds
        return None


@dataclass(slots=True)
class _Stay:
    first: Verdict
    """The escalation itself."""
    entered: Verdict
    breached: bool = False


class Escalations:
    def __init__(self) -> None:
        self._open: dict[meaning.Identity, _Stay] = {}
        self._queues: defaultdict[str, _Queue] = defaultdict(_Queue)
        self._causes: dict[tuple[str, str], FalseEscalations] = {}
        self._endings = Counter[str]()

    def open(self, verdict: Verdict) -> None:
        self._enter(_Stay(verdict, verdict))

    def follow(self, record: AuditRecord) -> None:
        if (stay := self._open.get(meaning.identity(record))) is None:
            return
        queue = self._queues[stay.entered.queue or ""]
        late = stay.entered.due_at is not None and record.at >= stay.entered.due_at
        verdict = meaning.new_verdict(record)
        if not stay.breached and (isinstance(record.notice, Alarm) or (verdict and late)):
            stay.breached = True
            queue.counts["breached"] += 1
        if verdict is None:
            return
        del self._open[meaning.identity(record)]
        if record.event == "resolution" or (record.event == "opinion" and not stay.breached):
            queue.waits[float(f"{(record.at - stay.entered.decided_at).total_seconds():.3g}")] += 1
            queue.counts["in_time"] += not stay.breached
        if verdict.final:
            self._end(stay.first, verdict, record)
        else:
            self._enter(_Stay(stay.first, verdict))

    def _enter(self, stay: _Stay) -> None:
        self._open[stay.entered.subject, stay.entered.id] = stay
        self._queues[stay.entered.queue or ""].counts["cases"] += 1

    def _end(self, first: Verdict, last: Verdict, record: AuditRecord) -> None:
        if last.reason != Reason.HUMAN:
            self._endings["executed on a second review" if last.outcome == "execute" else last.reason.value] += 1
        elif last.outcome == "execute":
            self._endings["approved" if last.arguments is None else "corrected"] += 1
        else:
            self._endings["rejected"] += 1
        if resolution := meaning.applied_resolution(record):
            key = first.reason.value, ", ".join(sorted({found.id for found in first.findings if found.blocking}))
            cause = self._causes.setdefault(key, FalseEscalations(*key))
            cause.decided += 1
            if not meaning.escalation_was_right(resolution, last):
                cause.false += 1
                if resolution.note and (note := clip(resolution.note, 200)) not in cause.notes:
                    cause.notes = [note, *cause.notes][:_NOTES]

    def endings(self) -> dict[str, int]:
        return dict((self._endings + Counter(open=len(self._open))).most_common())

    def causes(self) -> list[FalseEscalations]:
        return sorted(self._causes.values(), key=lambda cause: (-cause.false, cause.reason, cause.findings))

    def queues(self) -> list[QueueFigures]:
        still_open = Counter(stay.entered.queue for stay in self._open.values())
        figures = []
        for name, queue in sorted(self._queues.items()):
            cases, in_time, breached = (queue.counts[key] for key in ("cases", "in_time", "breached"))
            rate, waits = ratio(in_time, in_time + breached), (queue.quantile(0.5), queue.quantile(0.95))
            figures.append(QueueFigures(name, cases, in_time, breached, still_open[name], rate, *waits))
        return figures
