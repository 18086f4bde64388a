"""The core's changes on their way to the state topic, and its memory of things that expire."""

from collections import deque
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from typing import Any

import orjson

from secondpass.schemas import wire
from secondpass.schemas.base import Millis

_BUCKET = 4000
_SWEEP = 2000
"""Deletions in one batch, so that waking after a long stop does not make one huge transaction."""


class Changelog:
    """Notes which keys changed. A key that comes and goes within one batch is never written."""

    def __init__(self) -> None:
        self._changes: dict[bytes, object] = {}
        self._fresh: set[bytes] = set()
        self._garbage: deque[tuple[bytes, Callable[[bytes], bool]]] = deque()

    def __bool__(self) -> bool:
        return bool(self._changes or self._garbage)

    def put(self, key: bytes, value: object, *, fresh: bool = False) -> None:
        """`value` is bytes, or is serialised when the batch is taken. `fresh` promises that the key is not stored."""
        if fresh and key not in self._changes:
            self._fresh.add(key)
        self._changes[key] = value

    def delete(self, key: bytes) -> None:
        if key in self._fresh:
            self._fresh.remove(key)
            del self._changes[key]
        else:
            self._changes[key] = None

    def discard(self, key: bytes, in_use: Callable[[bytes], bool]) -> None:
        """Deletes a key whose value has expired: some time soon, and unless it is in use again by then."""
        self._garbage.append((key, in_use))

    def forget(self) -> None:
        """For a core whose state is not stored."""
        self._changes.clear()
        self._fresh.clear()
        self._garbage.clear()

    def take(self) -> list[tuple[bytes, bytes | None]]:
        for _ in range(min(len(self._garbage), _SWEEP)):
            key, in_use = self._garbage.popleft()
            if not in_use(key):
                self.delete(key)
        changes, self._changes, self._fresh = self._changes, {}, set()
        return [(k, v if v is None or isinstance(v, bytes) else wire.dumps(v)) for k, v in changes.items()]


class ExpiringStore:
    """JSON values that are forgotten at a set time. They stay bytes until asked for, which keeps millions small."""

    def __init__(self, changelog: Changelog, stored: dict[bytes, bytes] | None = None) -> None:
        """Keeps `stored` as its own."""
        self._changelog = changelog
        self._values = stored or {}
        self._buckets: dict[int, list[bytes]] = {}
        self._order: list[int] = []
        for key, value in self._values.items():
            self._file(key, _forget_at(value))

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: bytes, now: Millis) -> Any:
        """Depends on the time alone, never on whether a sweep has run, so that a replay sees the same."""
        if (stored := self._values.get(key)) is None:
            return None
        forget_at, value = orjson.loads(stored)
        return value if now < forget_at else None

    def put(self, key: bytes, value: object, forget_at: Millis) -> None:
        stored = b"[%d,%s]" % (forget_at, wire.dumps(value))
        self._changelog.put(key, stored)
        if key not in self._values:
            self._file(key, forget_at)
        self._values[key] = stored

    def delete(self, key: bytes) -> None:
        if self._values.pop(key, None) is not None:
            self._changelog.delete(key)

    def sweep(self, now: Millis) -> None:
        for key in self._due(now):
            if (stored := self._values.get(key)) is None:
                continue
            if (forget_at := _forget_at(stored)) > now:
                self._file(key, forget_at)
            else:
                del self._values[key]
                self._changelog.discard(key, self._values.__contains__)

    def _due(self, now: Millis) -> Iterator[bytes]:
        while self._order and self._order[0] < now // _BUCKET:
            yield from self._buckets.pop(heappop(self._order))

    def _file(self, key: bytes, forget_at: Millis) -> None:
        bucket = forget_at // _BUCKET
        if bucket not in self._buckets:
            self._buckets[bucket] = []
            heappush(self._order, bucket)
        self._buckets[bucket].append(key)


def _forget_at(stored: bytes) -> Millis:
    return int(stored[1 : stored.index(b",")])
