"""Exact sliding windows, at a cost that does not grow with what is in them.

A holder is a case of this partition or, in a shared limit that this partition owns, of any. Holders are named by case
number, since a place can outlive the memory of its case's id.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import orjson

from secondpass.agents.rules.cel_functions import EXACT
from secondpass.agents.store.expiring import ExpiringStore
from secondpass.agents.store.groups import ZERO, StoredPlace, describe_places, places_in
from secondpass.schemas.base import Millis

Holder = bytes
"""Its key in the state."""
_MOST_WATCHED = 1000


class Place(NamedTuple):
    window: str
    amount: Decimal
    until: Millis | None
    """None while its case is open."""
    reserved: bool
    """False for an attempt that did not fit. It counts against later cases, and not against those before it."""


class Usage(NamedTuple):
    actions: int
    total: Decimal


UNUSED = Usage(0, ZERO)


class Limits:
    def __init__(self, memory: ExpiringStore) -> None:
        self._memory = memory
        self.shared: dict[str, str] = {}
        """By window, the keys of the shared limits that were last asked about. For metrics."""

    def usage(self, window: str, holder: Holder, now: Millis, shortened_by: Millis, *, attempts: bool) -> Usage:
        """What the holder's place in this window would be added to. `attempts` counts those that did not fit.

        A shortened window keeps its older places, so that it can be lengthened again, and leaves them out here.
        """
        if not self._memory.may_have(window):
            return UNUSED
        if not (sums := self._memory.totals(window, after := now + max(shortened_by, 0))).count:
            return UNUSED
        for own, amount, _, reserved in self._places(holder, after):
            if own == window:
                less = amount if reserved else ZERO
                return Usage(sums.reserved_count - reserved, EXACT.subtract(sums.reserved_total, less))
        return Usage(sums.count, sums.total) if attempts else Usage(sums.reserved_count, sums.reserved_total)

    def note_shared(self, window: str, key: str) -> None:
        self.shared[window] = self.shared.pop(window, "") or key
        if len(self.shared) > _MOST_WATCHED:
            del self.shared[next(iter(self.shared))]

    def windows(self, holder: Holder, now: Millis) -> set[str]:
        return {place[0] for place in self._places(holder, now)}

    def hold(self, holder: Holder, places: Sequence[StoredPlace]) -> None:
        """These replace whatever it held."""
        if not places:
            return self._memory.delete(holder)
        written = orjson.dumps([(window, str(amount), until, reserved) for window, amount, until, reserved in places])
        # Copied, since orjson's bytes hold on to a buffer several times their size.
        return self._memory.write(holder, bytes(memoryview(written)), *describe_places(holder, places))

    def add(self, holder: Holder, place: Place) -> None:
        """It replaces only what the holder had in that window."""
        self.hold(holder, [*(held for held in self._places(holder, -1) if held[0] != place.window), place])

    def release(self, holder: Holder) -> None:
        self._memory.delete(holder)

    def _places(self, holder: Holder, after: Millis) -> list[StoredPlace]:
        stored = holder and self._memory.read(holder)
        return [place for place in places_in(stored) if place[2] is None or place[2] > after] if stored else []
