"""A client's way to the gate and back."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol

import orjson
from aiokafka import ConsumerRecord

from secondpass.schemas import wire
from secondpass.schemas.proposal import Proposal, Withdrawal
from secondpass.schemas.verdict import Result
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.reading import Reader, read
from secondpass.streams.kafka.topics import Topics, partition_of

log = logging.getLogger(__name__)

Outgoing = Proposal | Withdrawal | Result
Hear = Callable[[dict[str, Any]], None]
"""Takes each verdict as plain JSON: most are other agents', and not worth validating."""


class Transport(Protocol):
    def open(self, hear: Hear) -> AbstractAsyncContextManager[None]:
        """Once this is entered, every later verdict reaches `hear`: once, in order, and on the event loop."""

    async def send(self, message: Outgoing, traceparent: str | None = None) -> str:
        """Returns the record's position once it is stored. Its answer may be heard before that."""


def live_cluster(gate: str | Cluster, prefix: str | None = None) -> Cluster:
    """The gate that a client or an executor was told to believe."""
    if isinstance(gate, str):
        gate = Cluster(gate, Topics() if prefix is None else Topics(prefix))
    elif prefix is not None:
        raise TypeError("prefix goes with brokers' addresses; a Cluster has its own")
    if gate.topics.shadow:
        raise ValueError("a shadow gate's verdicts are never leave to act; use the live prefix")
    return gate


class KafkaTransport:
    """One producer and one consumer, which joins no group. `history` is how many seconds of `.feedback` to replay."""

    def __init__(self, cluster: Cluster, history: float = 0) -> None:
        self._cluster, self._history = live_cluster(cluster), history

    @asynccontextmanager
    async def open(self, hear: Hear) -> AsyncIterator[None]:
        async with (
            read(self._cluster, "feedback", from_end=not self._history) as reader,
            running(self._cluster.producer()) as self._producer,
        ):
            self._partitions = len(reader.ends)
            if self._history:
                await self._replay(reader, hear)
            following = asyncio.create_task(_follow(reader, hear))
            try:
                yield
            finally:
                following.cancel()

    async def send(self, message: Outgoing, traceparent: str | None = None) -> str:
        storing = await self._producer.send(
            self._cluster.topics["results" if isinstance(message, Result) else "proposed"],
            wire.dumps(message),
            key=message.subject.encode(),
            partition=partition_of(message.subject, self._partitions),
            headers=[("traceparent", traceparent.encode())] if traceparent else None,
        )
        stored = await asyncio.shield(storing)  # A timeout must not cancel what the producer means to complete.
        return f"@{stored.topic}:{stored.partition}:{stored.offset}"

    async def _replay(self, reader: Reader, hear: Hear) -> None:
        since = max(0, int((time.time() - self._history) * 1000))
        for partition, found in (await reader.consumer.offsets_for_times(dict.fromkeys(reader.ends, since))).items():
            end = reader.ends[partition]
            reader.consumer.seek(partition, min(found.offset, end) if found else end)
        async for records in reader.to_end():
            _pass_on(records, hear)


async def _follow(reader: Reader, hear: Hear) -> None:
    while True:
        try:
            async for records in reader.follow():
                _pass_on(records, hear)
        except Exception as error:  # The consumer keeps its positions, so nothing is missed or heard twice.
            log.error("Cannot read verdicts, and will try again: %r", error)
            await asyncio.sleep(1)


def _pass_on(records: list[ConsumerRecord], hear: Hear) -> None:
    for record in records:
        try:
            hear(orjson.loads(record.value))
        except (ValueError, TypeError, KeyError):
            log.warning("Ignored %s:%d:%d, which is not a verdict.", record.topic, record.partition, record.offset)
