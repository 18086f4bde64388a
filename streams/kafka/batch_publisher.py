"""Sends reviews and opinions outside any transaction. Losing one costs a timeout, never a verdict."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

import orjson
from aiokafka import AIOKafkaProducer

from secondpass.schemas import wire
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.logs import retry_logger

log = retry_logger(__name__)

Group = TypeVar("Group", bound=Hashable)
_PACK_BYTES = 256 * 1024
_MAX_PAUSE = 0.05
_MAX_WAITING_BYTES = 256 * 1024 * 1024


class BatchPublisher(Generic[Group]):
    """Packs all that is posted for one partition and group, while the last records were on their way, into one."""

    def __init__(self, producer: AIOKafkaProducer, topic: str, wrap: Callable[[Group, list[Any]], object]) -> None:
        self._producer, self._topic, self._wrap = producer, topic, wrap
        self._waiting: dict[tuple[int | None, Group], list[bytes]] = defaultdict(list)
        self._size = 0
        self._posted = asyncio.Event()

    def post(self, partition: int | None, group: Group, message: object) -> None:
        """Never blocks, and promises nothing. With no partition, it goes to any."""
        if self._size < _MAX_WAITING_BYTES:
            self._waiting[partition, group].append(item := wire.dumps(message))
            self._size += len(item)
            self._posted.set()

    async def run(self) -> None:
        while await self._posted.wait():
            self._posted.clear()
            # Readers pay by the record. Waiting for the broker makes packs grow with the load, and costs nothing idle.
            if sends := await self.flush():
                await asyncio.wait(sends, timeout=_MAX_PAUSE)

    async def flush(self) -> list[asyncio.Future[Any]]:
        sends = []
        waiting, self._waiting, self._size = self._waiting, defaultdict(list), 0
        for (partition, group), items in waiting.items():
            for pack in _packs(items):
                try:
                    value = wire.dumps(self._wrap(group, pack))
                    sends.append(await self._producer.send(self._topic, value, partition=partition))
                    sends[-1].add_done_callback(self._sent)
                except Exception as error:
                    log.warning("could not write %s: %r", self._topic, error)
        return sends

    def _sent(self, future: asyncio.Future[Any]) -> None:
        if not future.cancelled() and (error := future.exception()):
            log.warning("could not write %s: %r", self._topic, error)


def _packs(items: list[bytes]) -> Iterator[list[orjson.Fragment]]:
    pack: list[orjson.Fragment] = []
    size = 0
    for item in items:
        if pack and size + len(item) > _PACK_BYTES:
            yield pack
            pack, size = [], 0
        pack.append(orjson.Fragment(item))
        size += len(item)
    yield pack


@asynccontextmanager
async def batch_publisher(
    cluster: Cluster, name: str, wrap: Callable[[Group, list[Any]], object]
) -> AsyncIterator[BatchPublisher[Group]]:
    # Not idempotent: repeats are harmless here, and such a producer can fail for good after a lost batch.
    producer = cluster.producer(
        enable_idempotence=False, acks=1, max_batch_size=2 * _PACK_BYTES, request_timeout_ms=10_000
    )
    async with running(producer):
        await producer.partitions_for(cluster.topics[name])
        sender = BatchPublisher(producer, cluster.topics[name], wrap)
        task = asyncio.create_task(sender.run())
        try:
            yield sender
            await sender.flush()
        finally:
            task.cancel()
