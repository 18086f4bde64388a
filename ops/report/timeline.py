"""Counts over time, in periods that widen as the span grows, so that memory does not."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from secondpass.schemas.base import Millis

_MOST = 60
# Seconds. Each divides the next, so that periods merge exactly.
_WIDTHS = (1, 5, 15, 60, 300, 900, 3600, 21_600, 86_400, 604_800)


class Timeline:
    def __init__(self) -> None:
        self.seconds = _WIDTHS[0]
        self._periods: defaultdict[int, Counter[Hashable]] = defaultdict(Counter)

    def at(self, time: Millis) -> Counter[Hashable]:
        """The counts of the period that holds this time."""
        if (index := time // 1000 // self.seconds) not in self._periods:
            while self._periods and max(index, *self._periods) - min(index, *self._periods) >= _MOST:
                self._widen()
                index = time // 1000 // self.seconds
        return self._periods[index]

    def periods(self) -> list[tuple[Millis, Counter[Hashable]]]:
        """In order, the empty ones too."""
        indexes = range(min(self._periods), max(self._periods) + 1) if self._periods else range(0)
        return [(index * self.seconds * 1000, self._periods.get(index) or Counter()) for index in indexes]

    def _widen(self) -> None:
        wider = next((width for width in _WIDTHS if width > self.seconds), self.seconds * 4)
        narrow, self._periods = self._periods, defaultdict(Counter)
        for index, counts in narrow.items():
            self._periods[index * self.seconds // wider].update(counts)
        self.seconds = wider
