"""Fetches one partition of each of the gate's input topics.

Each has a connection of its own, so proposals can wait while opinions go on, and no quiet topic's long poll holds up
a busy one. The requests are sent from here for the same reason as a transaction's.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED
from aiokafka.errors import (
    KafkaError,
    LeaderNotAvailableError,
    OffsetOutOfRangeError,
    ReplicaNotAvailableError,
    UnknownError,
    for_code,
)
from aiokafka.protocol.fetch import FetchRequest

from secondpass.schemas.audit import Gap
from secondpass.streams.kafka import patches
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.leaders import leader_of, look_again

log = logging.getLogger(__name__)

_LONG_POLL_MS, _MAX_BYTES = 5000, 1 << 20
_PATIENCE = 30.0
"""Seconds of failure after which the partition is given up, so that the log, the metrics and readiness all show it."""
_CHANGING_LEADER = (ReplicaNotAvailableError, UnknownError)
"""aiokafka has no names for the newer codes, such as OFFSET_NOT_AVAILABLE."""


class PartitionFetcher:
    def __init__(self, consumer: AIOKafkaConsumer, source: TopicPartition, position: int) -> None:
        self._consumer, self._client, self._source = consumer, patches.client_of(consumer), source
        self.topic: str = source.topic
        self.position = position
        """Past transaction markers too: an offset left before one looks like lost input once retention passes it."""

    async def poll(self) -> list[ConsumerRecord] | Gap:
        """The next committed records, or none after a while. Outlasts a change of leader."""
        give_up_at = time.monotonic() + _PATIENCE
        while True:
            try:
                return await self._fetch()
            except OffsetOutOfRangeError:
                expected = self.position
                self.position = (await self._consumer.beginning_offsets([self._source]))[self._source]
                return Gap(topic=self.topic, expected=expected, resumed=self.position)
            except KafkaError as error:
                if not (error.retriable or isinstance(error, _CHANGING_LEADER)) or time.monotonic() > give_up_at:
                    raise
                log.debug("will fetch %s again: %r", self.topic, error)
                await look_again(self._client)

    async def _fetch(self) -> list[ConsumerRecord]:
        if (leader := leader_of(self._client, self._source)) is None:
            raise LeaderNotAvailableError(self.topic)
        wanted = [(self.topic, [(self._source.partition, self.position, _MAX_BYTES)])]
        request = FetchRequest(_LONG_POLL_MS, 1, _MAX_BYTES, READ_COMMITTED, wanted)
        response = await self._client.send(leader, request, group=self.topic)
        if code := getattr(response, "error_code", 0):
            raise for_code(code)(self.topic)
        [(_, [(_, code, *fields)])] = response.topics
        if code:
            raise for_code(code)(self.topic)
        if response.API_VERSION >= 11:
            *_, aborted, _preferred_replica, batches = fields
        else:
            *_, aborted, batches = fields
        records, self.position = patches.committed_records(self._source, batches, aborted, self.position)
        return records


@asynccontextmanager
async def open_fetchers(
    cluster: Cluster, names: Sequence[str], partition: int, offsets: dict[str, int]
) -> AsyncIterator[dict[str, PartitionFetcher]]:
    """Start at `offsets`, which come from the state topic. A coordinator's error could pass for "no offset"."""
    sources = {name: TopicPartition(cluster.topics[name], partition) for name in names}
    async with running(cluster.consumer(request_timeout_ms=2 * _LONG_POLL_MS), patience=0.5) as consumer:
        async with asyncio.timeout(30):
            await patches.client_of(consumer).set_topics([source.topic for source in sources.values()])
            for source in sources.values():
                if cluster.topics.shadow and source.topic not in offsets:  # A shadow watches from now on.
                    offsets[source.topic] = (await consumer.end_offsets([source]))[source]
        yield {
            name: PartitionFetcher(consumer, source, offsets.get(source.topic, 0)) for name, source in sources.items()
        }
