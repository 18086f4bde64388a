"""The producer of clients, executors and the console, which outlasts an outage of any length."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    InvalidTopicError,
    KafkaError,
    MessageSizeTooLargeError,
    ProducerClosed,
    RecordListTooLargeError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
)
from aiokafka.structs import RecordMetadata

from secondpass.schemas.base import wall_clock
from secondpass.streams.kafka.cluster import MAX_MESSAGE_BYTES, Cluster, close
from secondpass.streams.kafka.logs import retry_logger
from secondpass.streams.kafka.patches import client_of

log = retry_logger(__name__)

REFUSALS = (
    MessageSizeTooLargeError,
    RecordListTooLargeError,
    InvalidTopicError,
    TopicAuthorizationFailedError,
    ClusterAuthorizationFailedError,
)
"""The broker's answers that another try would not change."""
_BACKOFF = 0.25
_REQUEST_TIMEOUT_MS = 15_000
Headers = Sequence[tuple[str, bytes]]
_Unsent = dict[asyncio.Future[RecordMetadata], dict[str, Any]]
"""One partition's records, oldest first, each under the future that its sender waits for."""


class Producer:
    """`async with Producer(cluster) as producer`. Entering raises KafkaError if no broker can be reached.

    aiokafka's idempotent producer fails for good once a broker has refused or forgotten one of its batches. This one
    then starts another, and sends again what was not confirmed. Only then can a record be stored twice.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._current: AIOKafkaProducer | None = None
        self._replacing: asyncio.Task[None] | None = None
        self._failure: str | None = None
        self._unsent: dict[TopicPartition, _Unsent] = {}
        self._senders: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._current = await self._start()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if any(self._unsent.values()):
                await asyncio.wait(self._senders, timeout=2)
        finally:
            for task in filter(None, (self._replacing, *self._senders)):
                task.cancel()
            if lost := [stored for unsent in self._unsent.values() for stored in unsent if not stored.done()]:
                log.error("Closed before Kafka had confirmed %d records.", len(lost))
                _fail(lost, ProducerClosed())
            producer, self._current, self._replacing, self._unsent = self._current, None, None, {}
            if producer:
                await close(producer)

    @property
    def trouble(self) -> str | None:
        """Why records cannot be stored at the moment, or None. For health checks."""
        return client_of(self._current).trouble if self._current else self._failure or "not connected"

    async def send(
        self, name: str, value: bytes | None, key: bytes, partition: int, headers: Headers = ()
    ) -> RecordMetadata:
        """Returns once the record is stored in the topic `name`, however long that takes. Raises one of `REFUSALS`.

        A partition's records are stored in the order of the calls. Cancelling drops a record that has not left yet;
        one that has may be stored all the same.
        """
        return await self._enqueue(name, value, key, partition, headers)

    def send_in_background(
        self, name: str, value: bytes | None, key: bytes, partition: int, headers: Headers = ()
    ) -> asyncio.Future[RecordMetadata]:
        """Like `send`, but goes on until the producer is closed, whether or not anybody waits."""
        stored = self._enqueue(name, value, key, partition, headers)
        stored.add_done_callback(lambda _: stored.cancelled() or stored.exception())  # Failures are logged here.
        return stored

    def _enqueue(
        self, name: str, value: bytes | None, key: bytes, partition: int, headers: Headers
    ) -> asyncio.Future[RecordMetadata]:
        stored: asyncio.Future[RecordMetadata] = asyncio.get_running_loop().create_future()
        if not (self._current or self._replacing):
            stored.set_exception(ProducerClosed())
        elif len(value or b"") > MAX_MESSAGE_BYTES:
            stored.set_exception(MessageSizeTooLargeError(f"the record is over {MAX_MESSAGE_BYTES} bytes"))
        else:
            target = TopicPartition(self._cluster.topics[name], partition)
            if (unsent := self._unsent.get(target)) is None:
                unsent = self._unsent[target] = {}
                self._senders.add(sender := asyncio.create_task(self._send_all(target, unsent)))
                sender.add_done_callback(self._senders.discard)
            unsent[stored] = {"key": key, "value": value, "headers": list(headers), "timestamp": wall_clock()}
            stored.add_done_callback(unsent.pop)
        return stored

    async def _send_all(self, target: TopicPartition, unsent: _Unsent) -> None:
        """One batch at a time, so that a batch that is sent again overtakes nothing."""
        while any(not stored.done() for stored in unsent):
            if (producer := self._current) is None:
                assert self._replacing
                await asyncio.wait([self._replacing])
                continue
            taken = []
            try:
                if target.partition not in await producer.partitions_for(target.topic):
                    await client_of(producer).force_metadata_update()  # The gate may have grown.
                    raise UnknownTopicOrPartitionError(f"it has no partition {target.partition}")
                batch = producer.create_batch()
                for stored, record in unsent.items():
                    if not stored.done():
                        if batch.append(**record) is None:
                            break
                        taken.append(stored)
                if taken:
                    first = await (await producer.send_batch(batch, target.topic, partition=target.partition))
                    for number, stored in enumerate(taken):
                        if not stored.done():
                            stored.set_result(first._replace(offset=first.offset + number))
            except Exception as error:
                if taken:  # A batch that failed leaves a gap in the sequence numbers.
                    self._replace(producer, error)
                if isinstance(error, REFUSALS):
                    log.error("Kafka refused a record for %s: %r", target.topic, error)
                    _fail(taken or list(unsent), error)
                else:
                    log.warning("Cannot write %s yet, and will keep trying: %r", target.topic, error)
                    await asyncio.sleep(_BACKOFF)
        del self._unsent[target]

    def _replace(self, spent: AIOKafkaProducer, cause: Exception) -> None:
        async def replace() -> None:
            await close(spent)  # First, so that nothing of the old producer is stored after what the new one sends.
            while self._current is None:
                with suppress(KafkaError):
                    self._current = await self._start()
                    return
                await asyncio.sleep(_BACKOFF)

        if spent is self._current:
            self._current, self._failure = None, repr(cause)
            self._replacing = asyncio.create_task(replace())

    async def _start(self) -> AIOKafkaProducer:
        producer = self._cluster.producer(request_timeout_ms=_REQUEST_TIMEOUT_MS)
        try:
            await producer.start()
        except BaseException:
            await close(producer)
            raise
        return producer


def _fail(waiting: list[asyncio.Future[RecordMetadata]], error: Exception) -> None:
    for stored in waiting:
        if not stored.done():
            stored.set_exception(error)
