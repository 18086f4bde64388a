"""One partition's output: records gathered in a batch, and written in one transaction."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import zip_longest
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError
from aiokafka.structs import RecordMetadata

from secondpass.schemas.base import wall_clock
from secondpass.streams.cluster import Cluster, running

TIMEOUT = 10
"""Seconds. An open transaction stalls every read_committed reader, so the broker must give up on ours soon."""
Headers = Sequence[tuple[str, bytes]]


class Batch:
    """Records by topic (without its prefix) and partition."""

    def __init__(self) -> None:
        self.records: dict[tuple[str, int], list[tuple[bytes | None, bytes | None, Headers]]] = defaultdict(list)
        self.size = 0

    def add(self, name: str, partition: int, key: bytes | None, value: bytes | None, headers: Headers = ()) -> None:
        self.records[name, partition].append((key, value, headers))
        self.size += len(value or b"")


class Writer:
    def __init__(self, producer: AIOKafkaProducer, cluster: Cluster) -> None:
        self._producer, self._topics = producer, cluster.topics
        self._state_offset = -1

    async def commit(self, batch: Batch) -> None:
        """Returning means that all of it is committed. Raising means nothing at all: it may have been, so the batch
        must never be sent again, and this writer is spent. Only a new writer's view of the state tells."""
        producer = self._producer
        packed = [self._pack(name, partition, records) for (name, partition), records in batch.records.items()]
        sends: list[asyncio.Future[Any]] = []
        try:
            async with asyncio.timeout(TIMEOUT):
                await producer.begin_transaction()
                # A layer at a time, so that one request adds every partition to the transaction and one writes them.
                for layer in zip_longest(*packed):
                    for records, topic, partition in filter(None, layer):
                        sends.append(await producer.send_batch(records, topic, partition=partition))
                # aiokafka would commit although a send had failed.
                for send in sends:
                    self._require_same_state_topic(await send)
                await producer.commit_transaction()
        finally:
            for send in sends:
                if not send.cancel() and not send.cancelled():
                    send.exception()  # Marks it as seen: the first failure speaks for all.

    def _require_same_state_topic(self, written: RecordMetadata) -> None:
        """Offsets start again in a topic that was deleted and made anew, where our changes would pass for the whole."""
        if written.topic == self._topics["state"]:
            if written.offset <= self._state_offset:
                raise KafkaError(f"{written.topic} went back to offset {written.offset}, so it has lost records")
            self._state_offset = written.offset

    def _pack(self, name: str, partition: int, records: list[Any]) -> list[tuple[Any, str, int]]:
        builders, now = [self._producer.create_batch()], wall_clock()
        for key, value, headers in records:
            while builders[-1].append(timestamp=now, key=key, value=value, headers=list(headers)) is None:
                builders.append(self._producer.create_batch())
        return [(builder, self._topics[name], partition) for builder in builders]


@asynccontextmanager
async def fence(cluster: Cluster, partition: int, names: Sequence[str], room: int) -> AsyncIterator[Writer]:
    """Becomes the partition's only writer. An earlier one can no longer commit, and its transaction is settled."""
    producer = cluster.producer(
        transactional_id=cluster.topics.transactional_id(partition),
        transaction_timeout_ms=TIMEOUT * 1000,
        request_timeout_ms=TIMEOUT * 1000,
        retry_backoff_ms=5,
        max_batch_size=min(room * 9 // 10, 1 << 19),
    )
    async with running(producer, patience=0.5):
        # Known beforehand, or each first use of a topic would wait for metadata inside a transaction.
        await producer.client.set_topics([cluster.topics[name] for name in names])
        yield Writer(producer, cluster)
