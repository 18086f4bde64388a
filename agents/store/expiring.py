"""What the core remembers for a set time: ended cases, places in limits, history, rounds and costs."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import islice, takewhile
from typing import Any

import orjson

from secondpass.agents.store.changelog import Changelog
from secondpass.agents.store.groups import FOREVER, Entry, Groups, Listing, Totals, describe
from secondpass.schemas import wire
from secondpass.schemas.base import Millis

_BUCKET = 4000
_SWEEP = 2000
"""Deletions in one sweep, so that waking after a long stop does not make one huge transaction."""
_WORTH_KEEPING = 16
"""Entries in a group, from which its totals are kept up to date instead of being added up each time."""


class ExpiringStore:
    """JSON values that are forgotten at a set time. They stay bytes until asked for, which keeps millions small.

    Nothing that is read depends on whether a sweep has run, so a replay sees the same.
    """

    failure: Exception | None = None
    """Once it is set, any answer may have been wrong, and nothing more may be committed."""

    def __init__(self) -> None:
        self.changelog = Changelog()
        self._values: dict[bytes, Any] = {}
        self._groups = Groups()
        self._totals: dict[str, Totals] = {}
        self._buckets: dict[int, list[bytes]] = {}
        self._order: list[int] = []

    def restore(self, stored: dict[bytes, bytes]) -> None:
        """Keeps `stored` as its own."""
        self._values = stored
        for key, value in stored.items():
            forget_at, listings = describe(key, value)
            self._groups.add(listings)
            self._file(key, forget_at)

    def get(self, key: bytes, now: Millis) -> Any:
        if (stored := self.read(key)) is None:
            return None
        forget_at, value = orjson.loads(stored)
        return value if now < forget_at else None

    def put(self, key: bytes, value: object, forget_at: Millis) -> None:
        stored = b"[%d,%s]" % (forget_at, wire.dumps(value))
        self.write(key, stored, *describe(key, stored))

    def delete(self, key: bytes) -> None:
        self.write(key, None, FOREVER, ())

    def read(self, key: bytes) -> bytes | None:
        """As it is on the state topic, even if it has expired."""
        return self._values.get(key)

    _before = read

    def write(self, key: bytes, stored: bytes | None, forget_at: Millis, listings: Sequence[Listing]) -> None:
        """The last two are what `describe` would say of it."""
        if (before := self._before(key)) == stored:
            return
        filed_for, unlisted = (FOREVER, ()) if before is None else describe(key, before)
        self.changelog.put(key, stored)
        self._replace(key, before, stored, unlisted)
        self._groups.add(listings)
        if self._totals:
            adjust(self._totals, unlisted, listings)
        if forget_at < filed_for:
            self._file(key, forget_at)

    def items(self, *prefixes: bytes) -> Iterator[tuple[bytes, bytes]]:
        """In no set order, and expired or not. In memory this walks every key, so ask for all at once."""
        return iter([(key, value) for key, value in self._values.items() if key.startswith(prefixes) and value])

    def entries(self, group: str, after: Millis = -1, *, reverse: bool = False) -> Iterator[Entry]:
        """Those that last beyond `after`, soonest to expire first. Change nothing while reading them."""
        return self._groups.entries(group, after, reverse)

    def may_have(self, group: str) -> bool:
        return group in self._groups

    def totals(self, group: str, after: Millis = -1) -> Totals:
        """Of the entries that last beyond `after`. A large group costs only what has expired since the last call."""
        totals = self._totals.pop(group, None) or Totals(FOREVER)
        (early, late), sign = sorted((after, totals.after)), 1 if after < totals.after else -1
        if early < late:
            for entry in takewhile(lambda entry: entry[0] <= late, self.entries(group, early)):
                totals.add(entry, sign)
        totals.after = after
        if totals.count >= _WORTH_KEEPING:
            self._totals[group] = totals
        return totals

    def sweep(self, now: Millis) -> None:
        for key in list(islice(self._due(now), _SWEEP)):
            self.delete(key)

    def _replace(self, key: bytes, before: bytes | None, stored: bytes | None, unlisted: Sequence[Listing]) -> None:
        if unlisted:
            self._groups.remove(unlisted)
        if stored is None:
            del self._values[key]
        else:
            self._values[key] = stored

    def _due(self, now: Millis) -> Iterator[bytes]:
        while self._order and self._order[0] < now // _BUCKET:
            if not (keys := self._buckets[self._order[0]]):
                del self._buckets[heappop(self._order)]
            elif (stored := self._values.get(key := keys.pop())) is not None:
                if (forget_at := describe(key, stored)[0]) <= now:
                    yield key
                else:
                    self._file(key, forget_at)

    def _file(self, key: bytes, forget_at: Millis) -> None:
        if forget_at == FOREVER:
            return
        if (keys := self._buckets.get(bucket := forget_at // _BUCKET)) is None:
            keys = self._buckets[bucket] = []
            heappush(self._order, bucket)
        keys.append(key)


def adjust(totals: dict[str, Totals], unlisted: Iterable[Listing], listed: Iterable[Listing]) -> None:
    """Keeps `totals` in step with a record that has changed, and drops those of a group that it leaves empty."""
    for sign, listings in ((1, listed), (-1, unlisted)):
        for group, entry in listings:
            if (kept := totals.get(group)) and entry[0] > kept.after:
                kept.add(entry, sign)
                if not kept.count:
                    del totals[group]
