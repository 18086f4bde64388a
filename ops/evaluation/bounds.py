"""Tests that a miss rate is under a target, valid at any sample size (Learn then Test, arXiv 2110.01052)."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, e, exp, lgamma, log, log1p
from typing import Self

from secondpass.ops.evaluation.intervals import by_group

RISK = 0.05
"""How often a certificate may be wrong."""


@dataclass(frozen=True)
class Misses:
    """Groups are independent, and the rows within one need not be. So each group counts once."""

    groups: int
    loss: Fraction
    """The sum, over groups, of the share of the group's rows that were missed."""
    rows: int
    missed: int

    @classmethod
    def among(cls, observations: Iterable[tuple[Hashable, bool]]) -> Self:
        """From (group, whether it was missed) pairs."""
        sizes, missed = by_group(observations)
        loss = sum((Fraction(count, sizes[group]) for group, count in missed.items()), Fraction())
        return cls(len(sizes), loss, sizes.total(), missed.total())

    def p_value(self, target: float) -> float:
        """At most the chance of so few misses, if the true rate were the target or above."""
        if self.loss >= target * self.groups:
            return 1.0
        tail = _binomial_tail(ceil(self.loss), self.groups, target)
        if self.rows == self.groups:  # Each loss is 0 or 1, so the binomial is exact.
            return tail
        mean = float(self.loss / self.groups)
        divergence = (mean * log(mean / target) if mean else 0) + (1 - mean) * (log1p(-mean) - log1p(-target))
        return min(exp(-self.groups * divergence), e * tail)  # Hoeffding's bound, and Bentkus's.

    def certify(self, target: float) -> bool:
        # One large group that is missed throughout counts only once above, and must not pass for that.
        return self.missed < target * self.rows and self.p_value(target) <= RISK

    def needed(self, target: float) -> int:
        """How many more rows would certify the target, each in a group of its own and none missed."""

        def suffices(more: int) -> bool:
            return Misses(self.groups + more, self.loss, self.rows + more, self.missed).certify(target)

        most = 1
        while not suffices(most):
            most *= 2
        return bisect_left(range(most), True, key=suffices)


def _binomial_tail(most: int, trials: int, chance: float) -> float:
    """P(X <= most)."""
    ways = (lgamma(trials + 1) - lgamma(k + 1) - lgamma(trials - k + 1) for k in range(most + 1))
    return min(1.0, sum(exp(way + k * log(chance) + (trials - k) * log1p(-chance)) for k, way in enumerate(ways)))
