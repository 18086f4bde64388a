"""The core's changes on their way to the state topic."""

from collections import deque
from collections.abc import Callable

from secondpass.schemas import wire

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
