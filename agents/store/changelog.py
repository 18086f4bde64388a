"""The core's changes on their way to the state topic."""

from secondpass.schemas import wire


class Changelog:
    """Notes which keys changed. A key that comes and goes within one batch is never written."""

    def __init__(self) -> None:
        self._changes: dict[bytes, object] = {}
        self._fresh: set[bytes] = set()

    def __bool__(self) -> bool:
        return bool(self._changes)

    def put(self, key: bytes, value: object, *, fresh: bool = False) -> None:
        """`value` is bytes, or is called or serialised when the batch is taken. `fresh` says that the key is new."""
        if fresh and key not in self._changes:
            self._fresh.add(key)
        self._changes[key] = value

    def delete(self, key: bytes) -> None:
        if key in self._fresh:
            self._fresh.remove(key)
            del self._changes[key]
        else:
            self._changes[key] = None

    def forget(self) -> None:
        """For a core whose state is not stored."""
        self._changes.clear()
        self._fresh.clear()

    def take(self) -> list[tuple[bytes, bytes | None]]:
        changes, self._changes, self._fresh = self._changes, {}, set()
        return [
            (key, value if value is None or type(value) is bytes else value() if callable(value) else wire.dumps(value))
            for key, value in changes.items()
        ]
