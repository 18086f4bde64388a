"""Tells finished actions from new ones once the group's offsets are gone, as Kafka drops them after an idle week."""

import logging
import math
from contextlib import suppress
from typing import Literal

import orjson
from aiokafka.errors import TopicAuthorizationFailedError

from secondpass.schemas.base import Millis
from secondpass.schemas.parked import Parking
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.reading import read

log = logging.getLogger(__name__)

_CLOCK_SKEW = 3_600_000


class Recovery:
    """What one partition's checkpoint and results show. `.results` is exact but expires; the checkpoint stays."""

    def __init__(self, checkpoint: Parking | None) -> None:
        self._checkpoint = checkpoint
        self._reported_at: dict[tuple[str, str], Millis] = {}
        self._complete_from: float = math.inf
        """The time since which no result is missing."""

    async def load(self, cluster: Cluster, partition: int) -> None:
        async with read(cluster, "results", [partition]) as reader:
            if not any(reader.starts.values()):
                self._complete_from = 0
            try:
                async for records in reader.to_end():
                    for record in records:
                        self._complete_from = min(self._complete_from, record.timestamp)
                        self._add(record.value, record.timestamp)
            except TopicAuthorizationFailedError:
                log.warning("We may not read %s. Grant it with `secondpass acls`.", cluster.topics["results"])
                self._complete_from = math.inf

    @property
    def first_start(self) -> bool:
        """Whether it is certain that nothing was ever finished here."""
        return not (self._checkpoint or self._reported_at or self._complete_from)

    def status(self, action: Parking, timestamp: Millis) -> Literal["finished", "unfinished", "unknown"]:
        checkpoint = self._checkpoint
        if checkpoint and action.offset < checkpoint.offset:
            return "finished"
        # An id can be used again once the gate has forgotten it, so a much older result is another action's.
        if self._reported_at.get((action.subject, action.id), -math.inf) >= timestamp - _CLOCK_SKEW:
            return "finished"
        if timestamp >= self._complete_from or (checkpoint and timestamp > (checkpoint.started_until or 0)):
            return "unfinished"
        return "unknown"

    def _add(self, value: bytes | None, timestamp: Millis) -> None:
        with suppress(ValueError, TypeError, KeyError):  # The gate reports a record that is no result.
            result = orjson.loads(value or b"")
            if result["status"] in ("succeeded", "failed"):
                self._reported_at[result["subject"], result["id"]] = timestamp
