"""Exact sliding windows, at a cost that does not grow with what is in them.

A holder is a case of this partition or, in a shared limit that this partition owns, of any. Holders are named by case
number, since a place can outlive the memory of its case's id.
"""

from dataclasses import dataclass
from decimal import Decimal
from heapq import heappop, heappush
from operator import attrgetter
from typing import NamedTuple

import orjson

from secondpass.agents.rules.cel_functions import EXACT
from secondpass.agents.store.changelog import Changelog
from secondpass.schemas.base import Millis

_ZERO = Decimal()
Holder = bytes
"""Its key in the state."""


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


@dataclass(slots=True)
class _Window:
    count: int = 0
    total: Decimal = _ZERO
    reserved_count: int = 0
    reserved_total: Decimal = _ZERO

    def add(self, place: Place, sign: int) -> None:
        self.count += sign
        self.reserved_count += sign * place.reserved
        if place.amount:
            amount = place.amount if sign > 0 else place.amount.copy_negate()
            self.total = EXACT.add(self.total, amount)
            if place.reserved:
                self.reserved_total = EXACT.add(self.reserved_total, amount)


_counted = attrgetter("window", "amount", "reserved")
UNUSED = Usage(0, _ZERO)


class Limits:
    def __init__(self, changelog: Changelog) -> None:
        self._changelog = changelog
        self._windows: dict[str, _Window] = {}
        self._places: dict[Holder, list[Place]] = {}
        self._expiry: list[tuple[Millis, Holder]] = []
        self._members: dict[str, dict[Holder, Place]] | None = None
        """By window. Kept only once some limit's window is shorter than it was."""
        self.shared: dict[str, str] = {}
        """By window, the key of each shared limit that has been asked about since the restore. For metrics."""

    def __len__(self) -> int:
        return len(self._places)

    def usage(self, window: str, holder: Holder, now: Millis, shortened_by: Millis, *, attempts: bool) -> Usage:
        """What the holder's place in this window would be added to. `attempts` counts those that did not fit."""
        if self._expiry and self._expiry[0][0] <= now:
            self.sweep(now)
        if window not in self._windows:
            return UNUSED
        sums = self._recount(window, now + shortened_by) if shortened_by else self._windows[window]
        for own in self._places.get(holder, ()):
            if own.window == window and (own.until is None or own.until > now + shortened_by):
                less = own.amount if own.reserved else _ZERO
                return Usage(sums.reserved_count - own.reserved, EXACT.subtract(sums.reserved_total, less))
        return Usage(sums.count, sums.total) if attempts else Usage(sums.reserved_count, sums.reserved_total)

    def note_shared(self, window: str, key: str) -> None:
        if window in self._windows:
            self.shared[window] = key

    def windows(self, holder: Holder) -> set[str]:
        return {place.window for place in self._places.get(holder, ())}

    def hold(self, holder: Holder, places: list[Place]) -> None:
        """These replace whatever it held."""
        if places == self._places.get(holder, []):
            return
        if places:
            self._changelog.put(holder, [(window, str(amount), until, held) for window, amount, until, held in places])
        else:
            self._changelog.delete(holder)
        self._set(holder, places)

    def add(self, holder: Holder, place: Place) -> None:
        """It replaces only what the holder had in that window."""
        self.hold(holder, [*(held for held in self._places.get(holder, ()) if held.window != place.window), place])

    def release(self, holder: Holder) -> None:
        self.hold(holder, [])

    def restore(self, holder: Holder, stored: bytes) -> None:
        self._set(holder, [Place(window, Decimal(amount), *rest) for window, amount, *rest in orjson.loads(stored)])

    def sweep(self, now: Millis) -> None:
        while self._expiry and self._expiry[0][0] <= now:
            _, holder = heappop(self._expiry)
            places = self._places.get(holder, [])
            live = [place for place in places if place.until is None or place.until > now]
            if len(live) < len(places):
                self._set(holder, live)  # The stored record may keep its expired places: they expire again on restore.
                if not live:
                    self._changelog.discard(holder, self._places.__contains__)

    def _recount(self, window: str, after: Millis) -> _Window:
        """Older places are kept so that the window can be lengthened again, and must be left out one by one."""
        if self._members is None:
            self._members = {}
            for holder, places in self._places.items():
                for place in places:
                    self._members.setdefault(place.window, {})[holder] = place
        sums = _Window()
        for place in self._members.get(window, {}).values():
            if place.until is None or place.until > after:
                sums.add(place, 1)
        return sums

    def _set(self, holder: Holder, places: list[Place]) -> None:
        before = self._places.pop(holder, None)
        # When a reserved place is spent, only its expiry changes.
        if not (before and self._members is None and [*map(_counted, before)] == [*map(_counted, places)]):
            for place in before or ():
                self._count(holder, place, -1)
            for place in places:
                self._count(holder, place, 1)
        if places:
            self._places[holder] = places
            if untils := [place.until for place in places if place.until is not None]:
                heappush(self._expiry, (min(untils), holder))

    def _count(self, holder: Holder, place: Place, sign: int) -> None:
        if (window := self._windows.get(place.window)) is None:
            window = self._windows[place.window] = _Window()
        window.add(place, sign)
        if not window.count:
            del self._windows[place.window]
            self.shared.pop(place.window, None)
        if self._members is None:
            return
        if not window.count:
            del self._members[place.window]
        elif sign > 0:
            self._members.setdefault(place.window, {})[holder] = place
        else:
            del self._members[place.window][holder]
