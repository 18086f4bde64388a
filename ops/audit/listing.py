"""Changed decisions, in words."""

from collections import Counter
from collections.abc import Iterator, Sequence

from secondpass.ops.audit.backtest import Change
from secondpass.ops.audit.records import Assessment

HEADINGS: dict[Assessment, str] = {
    "incident": "Later marked as incidents",
    "wrong": "People said that the gate was wrong",
    "right": "People said that the gate was right",
    "nothing": "Nobody said",
}


def _move(change: Change) -> str:
    after = "unknown: no answer was recorded" if change.unanswered else change.after or "no new verdict"
    return f"{'later, ' * (change.revision > 1)}{change.before or 'no new verdict'} -> {after}"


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
