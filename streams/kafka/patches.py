"""aiokafka's consumer, producer and admin client, corrected, and what we need of their private parts."""

import asyncio
import math
from collections import OrderedDict
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.consumer.fetcher import READ_COMMITTED, FetchResult, PartitionRecords
from aiokafka.errors import KafkaError, ProducerClosed
from aiokafka.protocol.admin import ApiVersionRequest
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.structs import OffsetAndMetadata

from secondpass.streams.kafka.connections import Connections
from secondpass.streams.kafka.headers import AnyHeaders
from secondpass.streams.kafka.logs import our_client


class _Records(PartitionRecords):  # type: ignore[misc]
    def _contains_abort_marker(self, batch: Any) -> bool:
        # Compaction can leave a control batch empty, which would crash every read_committed reader that meets it.
        try:
            return bool(super()._contains_abort_marker(batch))
        except KafkaError:
            return False


class _Fetched(OrderedDict[Any, Any]):
    """A consumer's buffer, which is the one place where its records can be reached before they are read."""

    def __setitem__(self, partition: Any, fetched: Any) -> None:
        if isinstance(fetched, FetchResult):
            fetched._partition_records.__class__ = _Records
        super().__setitem__(partition, fetched)


class PatchedConsumer(AIOKafkaConsumer):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        Connections.adopt(self._client)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_fetcher" and value is not None:  # `start` makes it, and may fetch before it returns.
            value._records = _Fetched()
        super().__setattr__(name, value)

    async def start(self) -> None:
        with our_client():
            await super().start()


class PatchedProducer(AIOKafkaProducer):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        Connections.adopt(self.client)
        if self._txn_manager is not None:
            # A batch that expires for want of a leader uses up its sequence numbers, and the broker refuses all later.
            self._message_accumulator._batch_ttl = math.inf

    async def start(self) -> None:
        with our_client():
            await super().start()


class PatchedAdmin(AIOKafkaAdminClient):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        Connections.adopt(self._client)

    async def send(self, request: Any) -> Any:
        """Sends any request to any broker."""
        return await self._send_request(request)

    @property
    def broker_count(self) -> int:
        """aiokafka's `describe_cluster` would fetch every topic of the cluster as well."""
        return len(self._client.cluster.brokers())

    async def api_keys(self) -> set[int]:
        """The kinds of request that the broker offers."""
        return {key for key, *_ in (await self.send(ApiVersionRequest())).api_versions}


def client_of(client: Any) -> Connections:
    """The connections of a consumer, a producer or an admin client."""
    connections: Connections = getattr(client, "client", None) or client._client
    return connections


async def committed_offsets(consumer: Any, partitions: list[Any]) -> dict[Any, OffsetAndMetadata]:
    """With their metadata, which aiokafka's `committed` leaves out."""
    return dict(await consumer._coordinator.fetch_committed_offsets(partitions))


def transactional_identity(producer: Any) -> tuple[str, int, int]:
    """A started producer's transactional id, producer id and epoch."""
    manager = producer._txn_manager
    return manager.transactional_id, manager.producer_id, manager.producer_epoch


def committed_records(source: Any, fetched: bytes | None, aborted: Any, offset: int) -> tuple[list[Any], int]:
    """Those from `offset` on, read as a read_committed consumer would, and the offset to fetch next."""

    def read(batches: Any) -> tuple[list[Any], int]:
        records = _Records(source, batches(fetched or b""), aborted, offset, None, None, True, READ_COMMITTED)
        return list(records), records.next_fetch_offset

    try:
        return read(MemoryRecords)
    except UnicodeDecodeError:
        return read(AnyHeaders)


def ignore_abandoned_futures(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An event loop's exception handler. A failed producer leaves its error in many futures that nobody can await."""
    if not ("future" in context and isinstance(context.get("exception"), KafkaError)):
        loop.default_exception_handler(context)


async def abandon(client: Any, stopping: asyncio.Future[Any]) -> None:
    """Ends a client whose `stop` hangs or fails. aiokafka has no way to give up on what it is retrying."""
    stopping.cancel()
    parts = [getattr(client, name, None) for name in ("_sender", "_message_accumulator", "_fetcher", "_coordinator")]
    for task in asyncio.all_tasks():
        frame = getattr(task.get_coro(), "cr_frame", None)
        if frame is not None and any(part is not None and frame.f_locals.get("self") is part for part in parts):
            task.cancel()
    if unsent := getattr(client, "_message_accumulator", None):
        unsent._pending_batches.update(*unsent._batches.values())
        for batch in unsent._pending_batches:
            batch.failure(ProducerClosed())  # Or those who wait for it would wait for ever.
            batch._drain_waiter.exception()
        unsent._batches.clear()
    # Never awaited directly: it waits on futures that we have just cancelled, and that would cancel our caller.
    closing = asyncio.ensure_future(client_of(client).close())
    closing.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([closing], timeout=1)
    closing.cancel()
