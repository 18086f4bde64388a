"""Sends reviews and opinions outside any transaction. Losing one costs a timeout, never a verdict."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

import orjson
from aiokafka import AIOKafkaProducer

from secondpass.schemas import wire
from secondpass.schemas.base import Message
from secondpass.streams.cluster import Cluster, running

log = logging.getLogger(__name__)

Group = TypeVar("Group", bound=Hashable)
_PACK_BYTES = 256 * 1024
_MAX_WAITING_BYTES = 256 * 1024 * 1024


class Courier(Generic[Group]):
    """Packs all that is posted for one partition and group in one turn of the event loop into one record."""

    def __init__(self, producer: AIOKafkaProducer, topic: str, wrap: Callable[[int, Group, list[Any]], object]) -> None:
        self._producer, self._topic, self._wrap = producer, topic, wrap
        self._waiting: dict[tuple[int, Group], list[bytes]] = defaultdict(list)
        self._size = 0
        self._posted = asyncio.Event()

    def post(self, partition: int, group: Group, message: Message) -> None:
        """Never blocks, and promises nothing."""
        if self._size < _MAX_WAITING_BYTES:
            self._waiting[partition, group].append(item := wire.dumps(message))
            self._size += len(item)
            self._posted.set()

    async def run(self) -> None:
        while await self._posted.wait():
            self._posted.clear()
            await self.flush()

    async def flush(self) -> None:
        waiting, self._waiting, self._size = self._waiting, defaultdict(list), 0
        for (partition, group), items in waiting.items():
            for pack in _packs(items):
                try:
                    value = wire.dumps(self._wrap(partition, group, pack))
                    (await self._producer.send(self._topic, value, partition=partition)).add_done_callback(self._sent)
                except Exception as error:
                    log.warning("could not write %s: %r", self._topic, error)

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
async def courier(
    cluster: Cluster, name: str, wrap: Callable[[int, Group, list[Any]], object]
) -> AsyncIterator[Courier[Group]]:
    # Not idempotent: repeats are harmless here, and such a producer can fail for good after a lost batch.
    producer = cluster.producer(
        enable_idempotence=False, acks=1, max_batch_size=2 * _PACK_BYTES, request_timeout_ms=10_000
    )
    async with running(producer):
        await producer.partitions_for(cluster.topics[name])
        sender = Courier(producer, cluster.topics[name], wrap)
        task = asyncio.create_task(sender.run())
        try:
            yield sender
            await sender.flush()
        finally:
            task.cancel()
