"""A rate with a 95% interval that stays honest when rows come in correlated groups."""

from collections import Counter
from collections.abc import Hashable, Iterable
from math import sqrt

from secondpass.schemas.base import Message

_Z = 1.959964


class Rate(Message):
    count: int
    of: int
    groups: int
    rate: float | None
    """None where there was nothing to count."""
    low: float
    high: float

    def __str__(self) -> str:
        if self.rate is None:
            return "no rows"
        return f"{self.rate:.1%} ({self.count}/{self.of}; {self.low:.1%} to {self.high:.1%})"


def by_group(observations: Iterable[tuple[Hashable, bool]]) -> tuple[Counter[Hashable], Counter[Hashable]]:
    """Each group's size, and how often it happened there."""
    pairs = list(observations)
    return Counter(group for group, _ in pairs), Counter(group for group, happened in pairs if happened)


def rate(observations: Iterable[tuple[Hashable, bool]]) -> Rate:
    """From (group, whether it happened) pairs: Wilson's interval, at the effective sample size."""
    sizes, hits = by_group(observations)
    count, total = hits.total(), sizes.total()
    if not total:
        return Rate(count=0, of=0, groups=0, rate=None, low=0, high=1)
    share = count / total
    size = _effective_size(sizes, hits, share)
    centre = share + _Z**2 / (2 * size)
    margin = _Z * sqrt(share * (1 - share) / size + _Z**2 / (4 * size**2))
    low, high = (round((centre + sign * margin) / (1 + _Z**2 / size), 6) for sign in (-1, 1))
    return Rate(count=count, of=total, groups=len(sizes), rate=share, low=abs(low), high=high)


def _effective_size(sizes: Counter[Hashable], hits: Counter[Hashable], share: float) -> float:
    """How many independent rows would say as much (Kish's design effect)."""
    total, groups = sizes.total(), len(sizes)
    # What the rows are worth if each group is all right or all wrong.
    least = total**2 / sum(size**2 for size in sizes.values())
    if share in (0, 1) or groups < 3:
        return least  # Nothing shows how the rows are correlated, so assume the worst.
    scatter = sum((hits[group] - share * size) ** 2 for group, size in sizes.items())
    variance = scatter / total**2 * groups / (groups - 1)
    size = min(total, share * (1 - share) / variance) if variance else total
    # A variance from few groups is itself unsure, so shrink by (z/t)^2, as Korn and Graubard do.
    student = _Z + 2.3723 / (groups - 1) + 2.8225 / (groups - 1) ** 2 + 2.5558 / (groups - 1) ** 3
    return max(least, size * (_Z / student) ** 2)
