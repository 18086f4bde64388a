"""What the core remembers for a set time: ended cases, history, rounds and costs."""

from collections import OrderedDict
from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Any

import orjson

from secondpass.agents.store.changelog import Changelog
from secondpass.schemas import wire
from secondpass.schemas.base import Millis
from secondpass.schemas.state import Table

_GROUPED = {ord(Table.HISTORY), ord(Table.UNFINISHED)}
_BUCKET = 4000


class ExpiringStore:
    """JSON values that are forgotten at a set time. They stay bytes until asked for, which keeps millions small."""

    def __init__(self, changelog: Changelog, stored: dict[bytes, bytes] | None = None) -> None:
        """Keeps `stored` as its own."""
        self._changelog = changelog
        self._values = stored or {}
        self._buckets: dict[int, list[bytes]] = {}
        self._order: list[int] = []
        self._groups: dict[bytes, OrderedDict[bytes, Millis]] = {}
        """A plain dict would walk past every deleted key to find its first."""
        for key, value in self._values.items():
            self._file(key, forget_at := _forget_at(value))
            if key[0] in _GROUPED:
                self._groups.setdefault(_group_of(key), OrderedDict())[key] = forget_at
        self._unsorted = set(self._groups)

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: bytes, now: Millis) -> Any:
        """Depends on the time alone, never on whether a sweep has run, so that a replay sees the same."""
        if (stored := self._values.get(key)) is None:
            return None
        forget_at, value = orjson.loads(stored)
        return value if now < forget_at else None

    def size(self, prefix: bytes) -> int:
        return len(self._groups.get(prefix, ()))

    def group(self, prefix: bytes) -> dict[bytes, Millis]:
        """The keys of one subject's history, or of all unfinished actions, in order of when each is forgotten.

        Ties go by case number, so a restore gives the same order. It has keys that have expired, until a sweep.
        """
        if prefix in self._unsorted:
            self._unsorted.remove(prefix)
            self._groups[prefix] = OrderedDict(sorted(self._groups[prefix].items(), key=_rank))
        return self._groups.get(prefix, {})

    def put(self, key: bytes, value: object, forget_at: Millis) -> None:
        stored = b"[%d,%s]" % (forget_at, wire.dumps(value))
        self._changelog.put(key, stored)
        if key not in self._values:
            self._file(key, forget_at)
        self._values[key] = stored
        if key[0] in _GROUPED:
            group = self._groups.setdefault(prefix := _group_of(key), OrderedDict())
            moves = key in group or (group and _rank((key, forget_at)) < _rank(next(reversed(group.items()))))
            if moves and group.get(key) != forget_at:
                self._unsorted.add(prefix)
            group[key] = forget_at

    def delete(self, key: bytes) -> None:
        if key in self._values:
            self._remove(key)
            self._changelog.delete(key)

    def sweep(self, now: Millis) -> None:
        for key in self._due(now):
            if (stored := self._values.get(key)) is None:
                continue
            if (forget_at := _forget_at(stored)) > now:
                self._file(key, forget_at)
            else:
                self._remove(key)
                self._changelog.discard(key, self._values.__contains__)

    def _remove(self, key: bytes) -> None:
        del self._values[key]
        if key[0] in _GROUPED:
            del self._groups[group := _group_of(key)][key]
            if not self._groups[group]:
                del self._groups[group]
                self._unsorted.discard(group)

    def _due(self, now: Millis) -> Iterator[bytes]:
        while self._order and self._order[0] < now // _BUCKET:
            yield from self._buckets.pop(heappop(self._order))

    def _file(self, key: bytes, forget_at: Millis) -> None:
        bucket = forget_at // _BUCKET
        if bucket not in self._buckets:
            self._buckets[bucket] = []
            heappush(self._order, bucket)
        self._buckets[bucket].append(key)


def _rank(entry: tuple[bytes, Millis]) -> tuple[Millis, int, bytes]:
    return entry[1], len(entry[0]), entry[0]


def _group_of(key: bytes) -> bytes:
    return key[: key.rindex(b",")] if key[0] == ord(Table.HISTORY) else key[:2]


def _forget_at(stored: bytes) -> Millis:
    return int(stored[1 : stored.index(b",")])
