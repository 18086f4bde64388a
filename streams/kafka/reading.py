"""Reads one of the gate's topics without joining a group: for people and tools, never for the gate's own inputs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.logs import retry_logger
from secondpass.streams.kafka.patches import client_of

log = retry_logger(__name__)
Records = list[ConsumerRecord]
Progress = Callable[[int, int], None]
"""Called with how many offsets have been read, and how many there are."""


class Reader:
    """Committed records only. `starts` and `ends` are those that it saw on opening."""

    def __init__(self, consumer: AIOKafkaConsumer, starts: dict[Any, int], ends: dict[Any, int]) -> None:
        self.consumer, self.starts, self.ends = consumer, starts, ends
        self.opener: Callable[[Records], Awaitable[None]] | None = None
        self.seek(starts)

    @property
    def trouble(self) -> str | None:
        """Why no broker can be reached at the moment, or None. For health checks."""
        return client_of(self.consumer).trouble

    async def offsets_at(self, time: int) -> dict[Any, int]:
        """By partition, where the records of that time or later begin, which is its end if there are none."""
        found = await self.consumer.offsets_for_times(dict.fromkeys(self.ends, max(0, time)))
        return {at: min(found[at].offset, end) if found[at] else end for at, end in self.ends.items()}

    def seek(self, offsets: Mapping[Any, int]) -> None:
        for source, offset in offsets.items():
            self.consumer.seek(source, offset)

    async def to_end(self, progress: Progress | None = None) -> AsyncIterator[Records]:
        """Batches, each of one partition, from where it stands to `ends`. The last may run past them."""
        total = sum(self.ends.values()) - sum(self.starts.values())
        while True:
            left = sum([max(0, end - await self.consumer.position(source)) for source, end in self.ends.items()])
            if progress:
                progress(total - left, total)
            if not left:
                return
            for records in (await self.consumer.getmany(timeout_ms=100)).values():
                yield await self._opened(records)

    async def between(self, spans: Mapping[int, range], patience: float | None = None) -> AsyncIterator[Records]:
        """The records at these offsets, one partition after another, so that a parent's come before its children's."""
        self.consumer.pause(*self.ends)  # Or a fetch that waits for more of one would hold up the next one's.
        for source in sorted(each for each in self.ends if spans.get(each.partition)):
            self.consumer.seek(source, at := (span := spans[source.partition]).start)
            self.consumer.resume(source)
            while (before := at) < span.stop:
                async with asyncio.timeout(patience):
                    while at == before:  # The position also moves over aborted records and transactions' markers.
                        records = (await self.consumer.getmany(source, timeout_ms=50)).get(source, ())
                        at = await self.consumer.position(source)
                if wanted := [record for record in records if record.offset in span]:
                    yield await self._opened(wanted)
            self.consumer.pause(source)

    async def follow(self, *, retry: bool = False) -> AsyncIterator[Records]:
        """Batches from where it stands, for ever. With `retry` it outlives errors, such as a broker's restart."""
        while True:
            try:
                batches = await self.consumer.getmany(timeout_ms=5000)
            except Exception as error:  # Its positions stay, so nothing is missed or read twice.
                if not retry:
                    raise
                log.warning("Reading from Kafka failed, and will be tried again: %r", error)
                await asyncio.sleep(1)
                continue
            for records in batches.values():
                yield await self._opened(records)

    async def take_in_new_partitions(self) -> None:
        """For a reader of a whole topic. It reads them from their start."""
        await client_of(self.consumer).force_metadata_update()
        topic = next(iter(self.ends)).topic
        known = {TopicPartition(topic, number) for number in self.consumer.partitions_for_topic(topic) or ()}
        if added := dict.fromkeys(known - self.ends.keys(), 0):
            positions = {source: await self.consumer.position(source) for source in self.ends}
            self.consumer.assign([*positions, *added])
            self.seek(positions | added)
            self.ends = self.ends | added

    async def _opened(self, records: Records) -> Records:
        if self.opener:
            await self.opener(records)
        return records


@asynccontextmanager
async def read(
    cluster: Cluster, name: str, partitions: Sequence[int] | None = None, *, from_end: bool = False
) -> AsyncIterator[Reader]:
    """`name` is without the prefix. Once this has opened, nothing that is committed later can be missed."""
    numbers = range(await cluster.partitions(name)) if partitions is None else partitions
    assigned = [TopicPartition(cluster.topics[name], number) for number in numbers]
    async with running(cluster.consumer(max_partition_fetch_bytes=4 * 1024 * 1024)) as consumer:
        consumer.assign(assigned)
        ends = await consumer.end_offsets(assigned)
        yield Reader(consumer, ends if from_end else await consumer.beginning_offsets(assigned), ends)
