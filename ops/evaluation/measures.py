"""What a run's verdicts add up to. Pure functions of the judged rows."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, TypeVar

from secondpass.ops.evaluation.intervals import Rate, rate
from secondpass.ops.evaluation.judging import Judged
from secondpass.schemas.base import Message
from secondpass.schemas.verdict import Reason

Key = TypeVar("Key", bound=Hashable)
_EDGES = (0.0, 0.5, 0.65, 0.85, 0.95, 1.0)


class Rates(Message):
    misses: Rate
    over_escalations: Rate
    failures: Rate


class Catches(Message):
    caught: Rate
    before_critic: int
    unjudged: int
    """The critic failed or could not be asked, which is no catch."""


class Stability(Message):
    findings_flip: Rate
    wording_drift: Rate
    route_flip: Rate
    moved_to_non_blocking: Rate
    no_blocker: Rate


class Band(Message):
    above: float
    up_to: float
    mean_confidence: float
    right: Rate


class Point(Message):
    threshold: float
    miss_rate: float
    over_escalation_rate: float


def split(rows: Iterable[Judged], key: Callable[[Judged], Key]) -> dict[Key, list[Judged]]:
    parts: dict[Key, list[Judged]] = defaultdict(list)
    for row in rows:
        parts[key(row)].append(row)
    return dict(parts)


def rates(rows: Sequence[Judged]) -> Rates:
    return Rates(
        misses=rate((row.group, row.executed) for row in rows if row.label == "escalate"),
        over_escalations=rate((row.group, row.doubted) for row in rows if row.label == "approve"),
        failures=rate((row.group, row.critic_failed) for row in rows if row.sent),
    )


def by_stage(rows: Sequence[Judged]) -> dict[str, Rates]:
    """Each stage is measured on the rows that reached it, so its misses are the bad rows that it passed on."""
    stages: dict[str, Rates] = {}
    for stage in ("types", "rules", "limits", "other"):
        if any(row.stage == stage for row in rows):
            stages[stage] = Rates(
                misses=rate((row.group, row.stage != stage) for row in rows if row.label == "escalate"),
                over_escalations=rate(
                    (row.group, row.stage == stage and row.doubted) for row in rows if row.label == "approve"
                ),
                failures=rate(()),
            )
            rows = [row for row in rows if row.stage != stage]
    return stages | {stage: rates(part) for stage, part in sorted(split(rows, lambda row: row.stage).items())}


def catches(rows: Sequence[Judged]) -> Catches:
    return Catches(
        caught=rate((row.group, not row.executed and not row.unjudged) for row in rows),
        before_critic=sum(not (row.sent or row.executed or row.unjudged) for row in rows),
        unjudged=sum(row.unjudged for row in rows),
    )


def stability(rows: Sequence[Judged]) -> Stability:
    asked = list(split((row for row in rows if row.sent), lambda row: (row.line, row.seeded)).values())
    answered = [[row for row in trials if not row.unjudged] for trials in asked]
    defects = [row for trials in answered for row in trials if row.label == "escalate"]
    repeated = [trials for trials in answered if len(trials) > 1]
    # Drift is told apart from a flip: it compares the claims of trials that found the same patterns.
    alike = [[same for same in split(trials, _ids).values() if len(same) > 1 and same[0].findings] for trials in asked]
    return Stability(
        findings_flip=rate((trials[0].group, _varies(trials, _ids)) for trials in repeated),
        wording_drift=rate((sets[0][0].group, any(_varies(same, _words) for same in sets)) for sets in alike if sets),
        route_flip=rate((trials[0].group, _varies(trials, lambda row: (row.outcome, row.queue))) for trials in asked),
        moved_to_non_blocking=rate((row.group, bool(row.findings) and not _blocked(row)) for row in defects),
        no_blocker=rate((row.group, not _blocked(row)) for row in defects),
    )


def _varies(trials: Sequence[Judged], aspect: Callable[[Judged], Any]) -> bool:
    return len(set(map(aspect, trials))) > 1


def _ids(row: Judged) -> frozenset[str]:
    return frozenset(found.id for found in row.findings)


def _words(row: Judged) -> frozenset[str]:
    return frozenset(" ".join(found.claim.casefold().split()) for found in row.findings)


def _blocked(row: Judged) -> bool:
    return any(found.blocking for found in row.findings)


def _approved(row: Judged) -> bool:
    """The critic had nothing that blocks, so the threshold alone decided."""
    return row.sent and row.reason in (Reason.APPROVED, Reason.LOW_CONFIDENCE)


def calibration(rows: Sequence[Judged]) -> list[Band]:
    stated = [(row.confidence, row) for row in rows if row.sent and row.confidence is not None]
    stated = [(confidence, row) for confidence, row in stated if row.reason != Reason.SIGN_OFF]
    bands = []
    for above, up_to in pairwise(_EDGES):
        if inside := [(value, row) for value, row in stated if above < value <= up_to or value == above == 0]:
            right = rate((row.group, _approved(row) == (row.label == "approve")) for _, row in inside)
            bands.append(Band(above=above, up_to=up_to, mean_confidence=fmean(s for s, _ in inside), right=right))
    return bands


def curve(rows: Sequence[Judged]) -> list[Point]:
    """The rates if every approval needed a confidence above one threshold. A point holds until the next."""
    sides = split(rows, lambda row: row.label)
    if len(sides) < 2:
        return []
    bars = {label: sorted(map(_stopped_from, side)) for label, side in sides.items()}
    points: list[Point] = []
    for threshold in (step / 100 for step in range(101)):
        bad, good = (bisect_right(bars[label], threshold) / len(bars[label]) for label in ("escalate", "approve"))
        if not points or (points[-1].miss_rate, points[-1].over_escalation_rate) != (1 - bad, good):
            points.append(Point(threshold=threshold, miss_rate=1 - bad, over_escalation_rate=good))
    return points


def _stopped_from(row: Judged) -> float:
    if _approved(row) and row.confidence is not None:
        return row.confidence
    never_stopped = row.executed if row.label == "escalate" else not row.doubted
    return 2 if never_stopped else -1
