"""What each subject's latest actions came to. The gate remembers millions; a view keeps a bounded few."""

from collections import OrderedDict
from typing import NamedTuple

import orjson

from secondpass.schemas.base import Millis, clip
from secondpass.schemas.state import Ended


class Past(NamedTuple):
    id: str
    ended: Ended
    arguments: str | None
    """The start of their JSON. The gate's memory drops them at the end, so they are known only if they were seen."""


class History:
    """Forgets first the subjects that have been quiet for longest."""

    def __init__(self, each: int = 20, most: int = 200_000) -> None:
        self._each, self._most, self._size = each, most, 0
        self._subjects: OrderedDict[str, dict[str, tuple[bytes, str | None]]] = OrderedDict()

    def put(self, name: bytes, stored: bytes | None, body: bytes | None) -> None:
        subject, id = orjson.loads(name)
        rows = self._subjects.setdefault(subject, {})
        self._size -= len(rows)
        if stored is None:
            rows.pop(id, None)
        else:
            known = rows[id][1] if id in rows else None
            rows[id] = stored, clip(orjson.dumps(orjson.loads(body)["arguments"]).decode(), 300) if body else known
            self._subjects.move_to_end(subject)
        if len(rows) > self._each:
            del rows[next(iter(rows))]
        self._size += len(rows)
        if not rows:
            del self._subjects[subject]
        while self._size > self._most:
            self._size -= len(self._subjects.popitem(last=False)[1])

    def of(self, subject: str, now: Millis) -> list[Past]:
        """Newest first."""
        found = []
        for id, (stored, arguments) in self._subjects.get(subject, {}).items():
            forget_at, row = orjson.loads(stored)
            if now < forget_at:
                found.append(Past(id, Ended(*row), arguments))
        return sorted(found, key=lambda past: (past.ended.decided_at, past.ended.number), reverse=True)
