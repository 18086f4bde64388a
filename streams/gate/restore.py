"""Reads a partition's state back, after its former writer has been fenced."""

import asyncio
import ctypes
import sys
from collections.abc import AsyncIterator
from functools import partial
from uuid import uuid4

from aiokafka import ConsumerRecord
from aiokafka.errors import KafkaError

from secondpass.agents.engine.core import Incompatible
from secondpass.agents.store.disk import Change, DiskStore
from secondpass.schemas import wire
from secondpass.schemas.state import LOG_KEY, Table
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.reading import Reader, read
from secondpass.streams.kafka.transactions import Batch, Writer
from secondpass.streams.views.trail_ends import read_latest

_BARRIER_KEY = Table.META.key(b"barrier")
_STALLED = 30
_AT_ONCE, _AT_MOST = 2000, 10_000
"""Records written to disk before other tasks get a turn: from the first number on, as soon as a barrier comes."""


def new_barrier() -> tuple[bytes, bytes]:
    return _BARRIER_KEY, wire.dumps({"token": uuid4().hex})


async def restore(
    cluster: Cluster, partition: int, writer: Writer, disk: DiskStore | None = None
) -> dict[bytes, bytes]:
    """The latest committed value of every key. What expires is left on `disk`, which then follows `writer`'s commits.

    An end offset would not do: a commit returns before its markers are written, so the end that a reader sees may lie
    before the former writer's last transaction. Our own barrier is certain to come after it.
    """
    barrier, batch = new_barrier(), Batch()
    batch.add("state", partition, *barrier)
    end = await writer.commit(batch)
    stored: dict[bytes, bytes] = {}
    async with asyncio.timeout(_STALLED) as patience, read(cluster, "state", [partition]) as reader:
        if disk is None:
            async for records in _up_to(end, barrier, reader, patience):
                for record in records:
                    if record.value is None:
                        stored.pop(record.key, None)
                    else:
                        stored[record.key] = record.value
        else:
            if disk.header.checkpoint:
                await _resume(reader, disk, *disk.header.checkpoint)
            await _catch_up(disk, _up_to(end, barrier, reader, patience))
            stored, writer.on_commit = disk.not_expiring(), partial(_save, disk, partition)
    if LOG_KEY not in stored:
        await _require_no_history(cluster, partition)
    return stored


async def _up_to(
    end: int, barrier: Change, reader: Reader, patience: asyncio.Timeout
) -> AsyncIterator[list[ConsumerRecord]]:
    """What follows our barrier is a rival's, who has fenced us in turn."""
    async for fetched in reader.follow():
        yield (records := [record for record in fetched if record.offset <= end])
        if records and (records[-1].key, records[-1].value) == barrier:
            return
        if len(records) < len(fetched):
            raise KafkaError("our barrier is gone, so another worker has taken the partition over")
        patience.reschedule(asyncio.get_running_loop().time() + _STALLED)


async def _resume(reader: Reader, disk: DiskStore, offset: int, barrier: bytes) -> None:
    """Leaves the reader just past the disk's checkpoint, if that very barrier is still at its offset.

    No other log has it, nor has this one if it was cut back. And a later barrier precedes every deletion that the disk
    lacks, so compaction, which goes in order, removes this one before it removes any of those.
    """
    [(source, first)] = reader.starts.items()
    if first <= offset < reader.ends[source]:
        reader.consumer.seek(source, offset)
        if (await reader.consumer.getone()).value == barrier:
            return
    raise disk.fail(f"it is of another log than {source.topic}, or too old for it")


async def _catch_up(disk: DiskStore, fetched: AsyncIterator[list[ConsumerRecord]]) -> None:
    """A barrier is a checkpoint once all is saved up to the next, so a rebalance that ends this early loses little."""
    part: list[Change] = []
    checkpoint = disk.header.checkpoint
    async for records in fetched:
        for record in records:
            at_barrier = record.key == _BARRIER_KEY
            if len(part) >= (_AT_ONCE if at_barrier else _AT_MOST):
                disk.save(part, checkpoint if at_barrier else None)
                part = []
                await asyncio.sleep(0)
            part.append((record.key, record.value))
            if at_barrier:
                checkpoint = record.offset, record.value
    disk.save(part, checkpoint)


def _save(disk: DiskStore, partition: int, batch: Batch, offset: int) -> None:
    changes = [(key, value) for key, value, _ in batch.records["state", partition] if key]
    key, barrier = changes[0]
    assert key == _BARRIER_KEY and barrier
    disk.save(changes, (offset, barrier))


def give_back_memory() -> None:
    """glibc would keep a restore's buffers for good, since what is still in use lies between them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


async def _require_no_history(cluster: Cluster, partition: int) -> None:
    async with asyncio.timeout(_STALLED), read(cluster, "audit", [partition]) as reader:
        deleted = any(reader.starts.values())
        if deleted or await anext(reader.to_end(), None) is not None:
            if partition in await read_latest(cluster, LOG_KEY):
                raise KafkaError("another worker has taken the partition over since our barrier")
            raise Incompatible(
                f"Partition {partition} has an audit trail but {cluster.topics['state']} is empty, so the gate would "
                "decide old proposals again. Restore that topic, or start a gate under a new --prefix."
            )
