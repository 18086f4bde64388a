"""The producer of clients, executors and the console, which outlasts an outage of any length."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from aiokafka import AIOKafkaProducer
from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    InvalidTopicError,
    KafkaError,
    MessageSizeTooLargeError,
    ProducerClosed,
    RecordListTooLargeError,
    TopicAuthorizationFailedError,
)
from aiokafka.structs import RecordMetadata

from secondpass.streams.kafka.cluster import Cluster, close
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
        self._background: set[asyncio.Task[RecordMetadata]] = set()

    async def __aenter__(self) -> Self:
        self._current = await self._start()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._background:
                await asyncio.wait(self._background, timeout=2)
        finally:
            if self._background:
                log.error("Closed with %d records that Kafka has not confirmed.", len(self._background))
            for task in filter(None, (self._replacing, *self._background)):
                task.cancel()
            producer, self._current, self._replacing = self._current, None, None
            if producer:
                await close(producer)

    @property
    def trouble(self) -> str | None:
        """Why records cannot be stored at the moment, or None. For health checks."""
        return client_of(self._current).trouble if self._current else self._failure or "not connected"

    async def send(
        self, name: str, value: bytes | None, key: bytes, partition: int, headers: Sequence[tuple[str, bytes]] = ()
    ) -> RecordMetadata:
        """Returns once the record is stored in the topic `name`, however long that takes. Raises one of `REFUSALS`.

        Cancel it to set a deadline; the record may then be stored all the same. Calls that overlap have no fixed order.
        """
        topic = self._cluster.topics[name]
        while True:
            while (producer := self._current) is None:
                if self._replacing is None:
                    raise ProducerClosed
                await asyncio.wait([self._replacing])
            queued = None
            try:
                queued = await producer.send(topic, value, key, partition, headers=list(headers))
                return await queued
            except KafkaError as error:
                # A batch that failed leaves a gap in the sequence numbers. A bare KafkaError is the sender's death.
                if queued is not None or type(error) is KafkaError:
                    self._replace(producer, error)
                if isinstance(error, REFUSALS):
                    raise
                log.warning("Cannot write %s yet, and will keep trying: %r", topic, error)
                await asyncio.sleep(_BACKOFF)

    def send_in_background(
        self, name: str, value: bytes | None, key: bytes, partition: int, headers: Sequence[tuple[str, bytes]] = ()
    ) -> asyncio.Task[RecordMetadata]:
        """Like `send`, but goes on until the producer is closed, whoever waits. A refusal is logged."""
        task = asyncio.create_task(self.send(name, value, key, partition, headers))
        self._background.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[RecordMetadata]) -> None:
        self._background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("Kafka refused a record: %r", error)

    def _replace(self, spent: AIOKafkaProducer, cause: KafkaError) -> None:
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
