"""Decisions that differ between two policies, and their listing in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from secondpass.ops.audit.records import Assessment
from secondpass.schemas.verdict import Verdict

HEADINGS: dict[Assessment, str] = {
    "incident": "Later marked as incidents",
    "wrong": "People said that the gate was wrong",
    "right": "People said that the gate was right",
    "nothing": "Nobody said",
}


@dataclass(frozen=True, slots=True)
class Decision:
    """The part of a verdict that two policies can agree on."""

    outcome: str
    reason: str
    queue: str | None
    flagged: bool
    """Not by the random sample, which two policies or two gates never agree on."""
    findings: tuple[str, ...]

    @classmethod
    def of(cls, verdict: Verdict | None) -> "Decision | None":
        if verdict is None:
            return None
        findings = tuple(sorted(finding.id for finding in verdict.findings))
        return cls(verdict.outcome, verdict.reason.value, verdict.queue, verdict.doubted, findings)

    @property
    def route(self) -> str:
        return self.outcome + (f" to {self.queue}" if self.queue else "") + (", flagged" if self.flagged else "")

    def __str__(self) -> str:
        return f"{self.route} ({', '.join((self.reason, *self.findings))})"


@dataclass(slots=True)
class Change:
    partition: int
    seq: int
    subject: str
    id: str
    action: str | None
    revision: int
    """1 where the proposal's own verdict changes; more where only its escalation would have gone otherwise."""
    before: Decision | None
    after: Decision | None
    unanswered: bool = False
    """The new policy needs an answer that was never recorded, so `after` is unknown."""
    after_unanswered: bool = False
    """It follows an unanswered action of the same subject or shared limit, whose outcome may bear on it."""
    said: Assessment = "nothing"
    missing: list[str] = field(default_factory=list)
    """What was never recorded: `critic`, or facts such as `facts.vendor`."""

    @property
    def unknown(self) -> str | None:
        return f"unknown: no answer was recorded for {', '.join(self.missing)}" if self.unanswered else None

    @property
    def newly_stopped(self) -> bool:
        """It executed unseen, and would not have."""
        executed = [side is not None and side.outcome == "execute" for side in (self.before, self.after)]
        return self.revision == 1 and not self.unanswered and executed == [True, False]


def _move(change: Change) -> str:
    before = change.before or ("unknown" if change.unanswered else "no new verdict")
    after = change.unknown or change.after or "no new verdict"
    return f"{'later, ' * (change.revision > 1)}{before} -> {after}"


def list_changes(changes: Sequence[Change], examples: int) -> Iterator[str]:
    """By what people said, then by kind of change, the commonest first."""
    for said, heading in HEADINGS.items():
        kinds: dict[str, list[Change]] = {}
        for change in changes:
            if change.said == said:
                kinds.setdefault(f"{change.action or 'no action'}: {_move(change)}", []).append(change)
        if not kinds:
            continue
        counts = Counter({kind: len(alike) for kind, alike in kinds.items()})
        yield from ("", f"{heading}: {counts.total():,}")
        for kind, count in counts.most_common():
            yield f"  {count:>6,}  {kind}"
            for change in kinds[kind][:examples]:
                doubt = "  (follows an unanswered action)" if change.after_unanswered else ""
                yield f"            {change.subject} {change.id}{doubt}"
            if count > examples > 0:
                yield f"            and {count - examples:,} more"
