"""Fetches one partition of each of the gate's input topics, and notices when its log is not the one that was read.

Each has a connection of its own, so proposals can wait while opinions go on, and no quiet topic's long poll holds up
a busy one. The requests are sent from here for the same reason as a transaction's.
"""

import asyncio
import logging
import struct
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED
from aiokafka.errors import (
    IncompatibleBrokerVersion,
    KafkaError,
    LeaderNotAvailableError,
    NotLeaderForPartitionError,
    OffsetOutOfRangeError,
    ReplicaNotAvailableError,
    UnknownError,
    for_code,
)
from aiokafka.protocol.fetch import FetchRequest

from secondpass.schemas.audit import Gap
from secondpass.streams.kafka import patches
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.leaders import leader_of, refresh_leaders
from secondpass.streams.kafka.protocol import DescribeTopics, EpochEnd

log = logging.getLogger(__name__)

LogIds = dict[str, tuple[str, int]]
"""By topic: its id, and the leader epoch of the last batch that was read. They say which log an offset is in."""

_LONG_POLL_MS, _MAX_BYTES = 5000, 1 << 20
_PATIENCE = 30.0
"""Seconds of failure after which the partition is given up, so that the log, the metrics and readiness all show it."""
_UNWATCHED = 1.0
"""Seconds between two fetches in which the log could have changed without our getting an error."""
_CHANGING_LEADER = (ReplicaNotAvailableError, UnknownError)
"""aiokafka has no names for the newer codes, such as OFFSET_NOT_AVAILABLE."""
_UNSUPPORTED = (IncompatibleBrokerVersion, NotImplementedError)
_BATCH_HEAD = struct.Struct(">qii")
_NO_EPOCH = -1


class PartitionFetcher:
    def __init__(self, consumer: AIOKafkaConsumer, source: TopicPartition, position: int, log_ids: LogIds) -> None:
        self._consumer, self._client, self._source = consumer, patches.client_of(consumer), source
        self.topic: str = source.topic
        self.position = position
        """Past transaction markers too: an offset left before one looks like lost input once retention passes it."""
        self._log_ids, self._topic_id, self._checked_until = log_ids, "", 0.0

    async def poll(self, *, wait: bool = True) -> list[ConsumerRecord] | Gap:
        """The next committed records, or none after a while. Outlasts a change of leader."""
        give_up_at = time.monotonic() + _PATIENCE
        while True:
            try:
                if time.monotonic() > self._checked_until and (gap := await self._check_log()):
                    return gap
                return await self._fetch(_LONG_POLL_MS if wait else 0)
            except KafkaError as error:
                self._checked_until = 0
                if not (error.retriable or isinstance(error, _CHANGING_LEADER)) or time.monotonic() > give_up_at:
                    raise
                log.debug("will fetch %s again: %r", self.topic, error)
                await refresh_leaders(self._client)

    async def _check_log(self, *, out_of_range: bool = False) -> Gap | None:
        """A log that was replaced or cut back may have grown past our offset since, so a fetch alone cannot tell."""
        with suppress(*_UNSUPPORTED):
            [topic] = DescribeTopics.read(await self._ask_leader(DescribeTopics([self.topic])))
            self._raise_for(topic.error)
            self._topic_id = topic.id
        known_id, epoch = self._log_ids.get(self.topic, ("", _NO_EPOCH))
        if known_id and self._topic_id and known_id != self._topic_id:
            return self._resume(await self._first_offset(), "recreated")
        if epoch != _NO_EPOCH:
            with suppress(*_UNSUPPORTED):
                response = await self._ask_leader(EpochEnd(self.topic, self._source.partition, epoch))
                [(_, [(code, _, _, end)])] = response.topics
                self._raise_for(code)
                if 0 <= end < self.position:
                    return await self._shortened(end)
                if end < 0 and out_of_range and known_id and self.position > await self._first_offset():
                    # It has never heard of a leader that we have read from, so it was deposed and does not know it yet.
                    raise NotLeaderForPartitionError(f"the broker that claims {self.topic} is behind epoch {epoch}")
        return None

    async def _fetch(self, wait_ms: int) -> list[ConsumerRecord] | Gap:
        wanted = [(self.topic, [(self._source.partition, self.position, _MAX_BYTES)])]
        response = await self._ask_leader(FetchRequest(wait_ms, 1, _MAX_BYTES, READ_COMMITTED, wanted))
        self._raise_for(getattr(response, "error_code", 0))
        [(_, [(_, code, *fields)])] = response.topics
        if code == OffsetOutOfRangeError.errno:
            return await self._check_log(out_of_range=True) or await self._out_of_range()
        self._raise_for(code)
        if response.API_VERSION >= 11:
            *_, aborted, _preferred_replica, batches = fields
        else:
            *_, aborted, batches = fields
        records, self.position = patches.committed_records(self._source, batches, aborted, self.position)
        _, epoch = self._log_ids.get(self.topic, ("", _NO_EPOCH))
        self._log_ids[self.topic] = self._topic_id, _last_epoch(batches or b"", epoch)
        self._checked_until = time.monotonic() + _UNWATCHED
        return records

    async def _out_of_range(self) -> Gap:
        if self.position < (first := await self._first_offset()):
            return self._resume(first, None)
        return await self._shortened((await self._consumer.end_offsets([self._source]))[self._source])

    async def _shortened(self, end: int) -> Gap:
        if self._log_ids.get(self.topic, ("",))[0]:
            return self._resume(min(end, self.position), "truncated")
        # Without an id the two cannot be told apart. To skip is worse than to read again, since repeats are known.
        return self._resume(await self._first_offset(), "recreated")

    def _resume(self, offset: int, cause: Literal["recreated", "truncated"] | None) -> Gap:
        expected, self.position = self.position, offset
        self._log_ids[self.topic] = self._topic_id, _NO_EPOCH
        return Gap(topic=self.topic, expected=expected, resumed=offset, cause=cause)

    async def _first_offset(self) -> int:
        first: int = (await self._consumer.beginning_offsets([self._source]))[self._source]
        return first

    async def _ask_leader(self, request: Any) -> Any:
        if (leader := leader_of(self._client, self._source)) is None:
            raise LeaderNotAvailableError(self.topic)
        return await self._client.send(leader, request, group=self.topic)

    def _raise_for(self, code: int) -> None:
        if code:
            raise for_code(code)(self.topic)


def _last_epoch(batches: bytes, epoch: int) -> int:
    """Of the last whole batch. aiokafka's reader does not show it."""
    at = 0
    while at + _BATCH_HEAD.size <= len(batches):
        _, length, its_epoch = _BATCH_HEAD.unpack_from(batches, at)
        if (at := at + 12 + length) <= len(batches):
            epoch = its_epoch
    return epoch


@asynccontextmanager
async def open_fetchers(
    cluster: Cluster, names: Sequence[str], partition: int, offsets: dict[str, int], log_ids: LogIds | None = None
) -> AsyncIterator[dict[str, PartitionFetcher]]:
    """Start at `offsets`, which come from the state topic. A coordinator's error could pass for "no offset".

    `log_ids` is kept up to date, to be stored with the offsets.
    """
    sources = {name: TopicPartition(cluster.topics[name], partition) for name in names}
    log_ids = {} if log_ids is None else log_ids
    async with running(cluster.consumer(request_timeout_ms=2 * _LONG_POLL_MS), patience=0.5) as consumer:
        async with asyncio.timeout(30):
            await patches.client_of(consumer).set_topics([source.topic for source in sources.values()])
            for source in sources.values():
                if cluster.topics.shadow and source.topic not in offsets:  # A shadow watches from now on.
                    offsets[source.topic] = (await consumer.end_offsets([source]))[source]
        yield {
            name: PartitionFetcher(consumer, source, offsets.get(source.topic, 0), log_ids)
            for name, source in sources.items()
        }
