"""The index of the stored records: a group is a limit's window, a subject's history, or all unfinished actions."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, cast

import orjson
from sortedcontainers import SortedList

from secondpass.agents.rules.cel_functions import EXACT
from secondpass.schemas.base import Millis
from secondpass.schemas.state import Table

Entry = tuple[Millis, int, bytes, Decimal, bool]
"""Until when it counts, its key's length (so ties go by case number), its key, its amount, and if it is reserved."""
Listing = tuple[str, Entry]
"""An entry with the name of its group."""
StoredPlace = tuple[str, Decimal, Millis | None, bool]

FOREVER: Millis = 2**62
NOT_EXPIRING = {ord(Table.CASE), ord(Table.BODY), ord(Table.META)}
"""The tables that are not in the expiring store."""
UNFINISHED = "unfinished"
ZERO = Decimal()
_PLACES, _HISTORY, _UNFINISHED = ord(Table.PLACES), ord(Table.HISTORY), ord(Table.UNFINISHED)
_LONG = 1000
"""Entries, beyond which it costs too much to take the first from a plain list."""


def describe(key: bytes, stored: bytes) -> tuple[Millis, Sequence[Listing]]:
    """When a record is to be forgotten, and where it is listed."""
    if (table := key[0]) == _PLACES:
        return describe_places(key, places_in(stored))
    forget_at = int(stored[1 : stored.index(b",")])
    if table not in (_HISTORY, _UNFINISHED):
        return forget_at, ()
    group = history_group(key) if table == _HISTORY else UNFINISHED
    return forget_at, [(group, (forget_at, len(key), key, ZERO, False))]


def describe_places(key: bytes, places: Iterable[StoredPlace]) -> tuple[Millis, Sequence[Listing]]:
    forget_at, length, listings = 0, len(key), []
    for window, amount, until, reserved in places:
        if until is None:
            until = FOREVER
        if until > forget_at:
            forget_at = until
        listings.append((window, (until, length, key, amount, reserved)))
    return forget_at, listings


def places_in(stored: bytes) -> list[StoredPlace]:
    return [(window, Decimal(amount), until, reserved) for window, amount, until, reserved in orjson.loads(stored)]


def history_group(key: bytes) -> str:
    return key[: key.rindex(b",")].decode()


@dataclass(slots=True)
class Totals:
    """Of a group's entries that last beyond `after`."""

    after: Millis
    count: int = 0
    total: Decimal = ZERO
    reserved_count: int = 0
    reserved_total: Decimal = ZERO

    def add(self, entry: Entry, sign: int) -> None:
        _, _, _, amount, reserved = entry
        self.count += sign
        self.reserved_count += sign * reserved
        if amount:
            amount = amount if sign > 0 else amount.copy_negate()
            self.total = EXACT.add(self.total, amount)
            if reserved:
                self.reserved_total = EXACT.add(self.reserved_total, amount)


class Groups(dict[str, Any]):
    """By name, entries in order. Most groups have one, so a plain list serves until a group is long."""

    def add(self, listings: Iterable[Listing]) -> None:
        for name, entry in listings:
            if (group := self.get(name)) is None:
                self[name] = [entry]
            elif type(group) is not list:
                group.add(entry)
            elif len(group) < _LONG:
                insort(group, entry)
            else:
                self[name] = SortedList([*group, entry])

    def remove(self, listings: Iterable[Listing]) -> None:
        for name, entry in listings:
            if len(group := self[name]) == 1:
                del self[name]
            elif type(group) is list:
                del group[bisect_left(group, entry)]
            else:
                group.remove(entry)

    def entries(self, name: str, after: Millis, reverse: bool) -> Iterator[Entry]:
        group, first = self.get(name, []), (after + 1,)
        if type(group) is not list:
            return cast("Iterator[Entry]", group.irange(first, reverse=reverse))
        indexes = range(bisect_left(group, first), len(group))
        return map(group.__getitem__, reversed(indexes) if reverse else indexes)
