"""Estimates how many automatic executions were wrong, from spot checks of a random sample and from nothing else.

Executions of one action that had the same sampling rate, and lay within the same draws, all had the same chance of
being checked. They form a stratum, in which each check stands for executions / checks of them.
"""

import math
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from secondpass.ops.audit.summary import ActionSummary
from secondpass.ops.report.figures import WrongExecutions
from secondpass.schemas.base import to_millis
from secondpass.schemas.resolution import Draw

_TAIL = 0.025


class Stratum(NamedTuple):
    executions: int
    checked: float
    wrong: float


class SpotChecks:
    """Add actions in the order of their times."""

    def __init__(self) -> None:
        self._times: dict[tuple[str, float, str], array[int]] = defaultdict(lambda: array("q"))
        """By action, rate and mark. Strata are cut at the end, when all the draws are known."""
        self._draws: dict[str, Draw] = {}

    def add(self, action: ActionSummary) -> None:
        if not ((verdict := action.verdict) and verdict.automatic):
            return
        self._draws |= {draw.id: draw for draw in action.draws}
        checked, rate = action.spot_checked, verdict.sample.rate if verdict.sample else 0
        marks = {"executions": True, "sampled": action.sampled_at, "checked": checked}
        for mark, holds in (marks | {"wrong": checked and action.incident}).items():
            if holds:
                self._times[verdict.action or "", rate, mark].append(to_millis(action.counted_at))

    def figures(self) -> WrongExecutions:
        groups = list(self._strata())
        total = sum(groups, Counter[str]())
        # Where nothing was checked, nothing is known. Those executions are left out, and counted as not covered.
        strata = [Stratum(each["executions"], each["checked"], each["wrong"]) for each in groups if each["checked"]]
        covered = sum(each.executions for each in strata)
        figures = WrongExecutions(total["executions"], covered, total["sampled"], total["checked"], total["wrong"])
        if strata:
            figures.estimate = sum(each.wrong * each.executions / each.checked for each in strata)
            low, high = interval(strata)
            figures.low, figures.high, figures.more_checks = math.floor(low), math.ceil(high), checks_to_halve(strata)
        return figures

    def _strata(self) -> Iterator[Counter[str]]:
        strata: defaultdict[object, Counter[str]] = defaultdict(Counter)
        for (action, rate, mark), times in self._times.items():
            draws = [draw for draw in self._draws.values() if draw.action in (None, action)]
            spans = [(to_millis(draw.since), to_millis(draw.until)) for draw in draws]
            for start, end in pairwise(sorted({0, 2**62, *(edge for span in spans for edge in span)})):
                within = frozenset(span for span in spans if span[0] <= start < span[1])
                strata[action, rate, within][mark] += bisect_left(times, end) - bisect_left(times, start)
        return iter(strata.values())


def interval(strata: Sequence[Stratum]) -> tuple[float, float]:
    """95%, by Fay and Feuer's gamma method for a weighted sum of rare counts, applied to the unchecked executions.

    The upper bound allows for one more wrong execution where a check weighs most, so finding none proves little.
    """
    found, unchecked = sum(each.wrong for each in strata), sum(each.executions - each.checked for each in strata)
    weights = [each.executions / each.checked - 1 for each in strata]
    mean = sum(each.wrong * weight for each, weight in zip(strata, weights, strict=True))
    variance = sum(each.wrong * weight * (weight + 1) for each, weight in zip(strata, weights, strict=True))
    most = max(weights)
    high = _gamma_quantile(1 - _TAIL, mean + most, variance + most * (most + 1))
    return found + _gamma_quantile(_TAIL, mean, variance), found + min(high, unchecked)


def checks_to_halve(strata: Sequence[Stratum]) -> int:
    """If they are spread as a draw spreads them, and find wrong executions as often as those so far."""
    unchecked = round(sum(each.executions - each.checked for each in strata))

    def width(more: int) -> float:
        checks = [(each, each.checked + (each.executions - each.checked) * more / unchecked) for each in strata]
        low, high = interval([Stratum(each.executions, n, each.wrong * n / each.checked) for each, n in checks])
        return high - low

    wanted = width(0) / 2 if unchecked else 0
    return bisect_left(range(unchecked), True, key=lambda more: width(more) <= wanted)


def _gamma_quantile(share: float, mean: float, variance: float) -> float:
    """By bisection on the series of the incomplete gamma function. SciPy would be a large dependency for one call."""
    if mean <= 0:
        return 0
    shape = mean**2 / variance
    low, high = 0.0, shape + 10 * math.sqrt(shape) + 10
    for _ in range(32):
        x = (low + high) / 2
        term = below = math.exp(shape * math.log(x) - x - math.lgamma(shape + 1))
        divisor = shape
        while term > below * 1e-10:
            divisor += 1
            below += (term := term * x / divisor)
        low, high = (x, high) if below < share else (low, x)
    return low * variance / mean
