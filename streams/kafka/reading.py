"""Reads one of the gate's topics without joining a group: for people and tools, never for the gate's own inputs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.logs import retry_logger
from secondpass.streams.kafka.patches import client_of

log = retry_logger(__name__)


class Reader:
    """Committed records only. `done` of `total` offsets tells how far it is towards the ends that it saw on opening."""

    def __init__(self, consumer: AIOKafkaConsumer, starts: dict[Any, int], ends: dict[Any, int]) -> None:
        self.consumer, self.starts, self.ends = consumer, starts, ends
        self.total = sum(ends[partition] - start for partition, start in starts.items())
        self.done = 0
        self.opener: Callable[[list[ConsumerRecord]], Awaitable[None]] | None = None

    @property
    def trouble(self) -> str | None:
        """Why no broker can be reached at the moment, or None. For health checks."""
        return client_of(self.consumer).trouble

    async def offsets_at(self, time: int) -> dict[Any, int]:
        """By partition, where the records of that time or later begin, which is its end if there are none."""
        found = await self.consumer.offsets_for_times(dict.fromkeys(self.ends, max(0, time)))
        return {at: min(found[at].offset, end) if found[at] else end for at, end in self.ends.items()}

    async def to_end(self) -> AsyncIterator[list[ConsumerRecord]]:
        """Batches, each of one partition, until those ends are reached. The last may run past them."""
        while self.done < self.total:
            for records in (await self.consumer.getmany(timeout_ms=100)).values():
                if self.opener:
                    await self.opener(records)
                yield records
            positions = [(await self.consumer.position(partition), partition) for partition in self.starts]
            self.done = sum(min(at, self.ends[partition]) - self.starts[partition] for at, partition in positions)

    async def to_end_in_order(self) -> AsyncIterator[list[ConsumerRecord]]:
        """Likewise, but one partition after another."""
        self.consumer.resume(*self.starts)
        for partition in sorted(self.starts):
            while await self.consumer.position(partition) < self.ends[partition]:
                if records := (await self.consumer.getmany(partition, timeout_ms=100)).get(partition):
                    if self.opener:
                        await self.opener(records)
                    yield records
            self.consumer.pause(partition)  # Or a fetch that waits for more of it would hold up the next one's.

    async def take_in_new_partitions(self) -> None:
        """For a reader of a whole topic. It reads them from their start."""
        if added := dict.fromkeys(await new_partitions(self.consumer), 0):
            positions = {partition: await self.consumer.position(partition) for partition in self.ends}
            self.consumer.assign([*positions, *added])
            for partition, offset in (positions | added).items():
                self.consumer.seek(partition, offset)
            self.ends = self.ends | added

    async def follow(self) -> AsyncIterator[list[ConsumerRecord]]:
        """Batches from where the reader stands, for ever."""
        while True:
            for records in (await self.consumer.getmany(timeout_ms=5000)).values():
                if self.opener:
                    await self.opener(records)
                yield records


async def new_partitions(consumer: AIOKafkaConsumer) -> set[TopicPartition]:
    """Those of its one topic that it has not been assigned."""
    await client_of(consumer).force_metadata_update()
    [topic] = {partition.topic for partition in consumer.assignment()}
    known = {TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic) or ()}
    return known.difference(consumer.assignment())


async def keep_following(reader: Reader) -> AsyncIterator[list[ConsumerRecord]]:
    """Like `follow`, but outlives the errors that a broker's restart can raise."""
    while True:
        try:
            async for records in reader.follow():
                yield records
        except KafkaError as error:
            log.warning("Reading from Kafka failed, and will be tried again: %s", error)
            await asyncio.sleep(1)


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
        starts = ends if from_end else await consumer.beginning_offsets(assigned)
        for partition, offset in starts.items():
            consumer.seek(partition, offset)
        yield Reader(consumer, starts, ends)
