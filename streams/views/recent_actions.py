"""What each subject's latest actions came to. The gate remembers millions; a view keeps a bounded few."""

import logging
from collections import OrderedDict
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
from aiokafka.errors import KafkaError

from secondpass.schemas.base import Millis, clip
from secondpass.schemas.state import Ended, identity
from secondpass.streams.kafka.cluster import Cluster, NoGate
from secondpass.streams.kafka.reading import keep_following, read

log = logging.getLogger(__name__)
_MOST = 200_000


class Past(NamedTuple):
    id: str
    ended: Ended
    arguments: str | None
    """The start of their JSON. The gate's memory drops them at the end, so they are known only if they were seen."""


class History:
    """Forgets first the subjects that have been quiet for longest."""

    def __init__(self, each: int = 20, most: int = _MOST) -> None:
        self._each, self._most, self._size = each, most, 0
        self._subjects: OrderedDict[str, dict[str, bytes]] = OrderedDict()
        self._arguments: OrderedDict[bytes, str] = OrderedDict()

    def put(self, name: bytes, stored: bytes | None) -> None:
        subject, id = orjson.loads(name)
        rows = self._subjects.setdefault(subject, {})
        self._size -= len(rows)
        if stored is None:
            rows.pop(id, None)
            self._arguments.pop(name, None)
        else:
            rows[id] = stored
            self._subjects.move_to_end(subject)
        if len(rows) > self._each:
            del rows[next(iter(rows))]
        self._size += len(rows)
        if not rows:
            del self._subjects[subject]
        while self._size > self._most:
            self._size -= len(self._subjects.popitem(last=False)[1])

    def note_arguments(self, name: bytes, arguments: dict[str, Any]) -> None:
        self._arguments[name] = clip(orjson.dumps(arguments).decode(), 300)
        if len(self._arguments) > self._most:
            self._arguments.popitem(last=False)

    def of(self, subject: str, now: Millis) -> list[Past]:
        """Newest first."""
        found = []
        for id, stored in self._subjects.get(subject, {}).items():
            forget_at, row = orjson.loads(stored)
            if now < forget_at:
                found.append(Past(id, Ended(*row), self._arguments.get(identity(subject, id))))
        return sorted(found, key=lambda past: (past.ended.decided_at, past.ended.number), reverse=True)


async def follow_executions(cluster: Cluster, history: History) -> None:
    """Fills in arguments from the tail of `.execute`, until cancelled. Without access to it, history does without."""
    try:
        async with read(cluster, "execute") as reader:
            for partition, end in reader.ends.items():
                reader.consumer.seek(partition, max(reader.starts[partition], end - _MOST // len(reader.ends)))
            async for records in keep_following(reader):
                for record in records:
                    with suppress(ValueError, LookupError, TypeError):
                        verdict = orjson.loads(record.value)
                        name = identity(verdict["subject"], verdict["id"])
                        history.note_arguments(name, verdict["proposal"]["arguments"])
    except (NoGate, KafkaError) as error:
        log.warning("Recent actions will be shown without their arguments: %s", error)
