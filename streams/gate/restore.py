"""Reads a partition's state back, after its former writer has been fenced."""

import asyncio
import ctypes
import sys
from typing import TYPE_CHECKING
from uuid import uuid4

from aiokafka.errors import KafkaError

from secondpass.agents.engine.core import Incompatible, require_same_partitions
from secondpass.agents.store.state import GATE_KEY
from secondpass.schemas import wire
from secondpass.schemas.state import GATE_META, Table
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.reading import Reader, read
from secondpass.streams.kafka.transactions import Batch, Writer
from secondpass.streams.views.trail_ends import read_latest

if TYPE_CHECKING:
    from secondpass.streams.gate.partition_disk import PartitionDisk

LOG_KEY = Table.META.key(b"log")
BARRIER_KEY = Table.META.key(b"barrier")
_STALLED = 30
_AT_ONCE = 1000
"""Records written to disk before other tasks get a turn."""


def new_barrier() -> bytes:
    return wire.dumps({"token": uuid4().hex})


async def restore(
    cluster: Cluster, partition: int, writer: Writer, disk: "PartitionDisk | None" = None
) -> dict[bytes, bytes]:
    """The latest committed value of every key. With `disk`, what expires is left there, and only the rest is returned.

    An end offset would not do: a commit returns before its markers are written, so the end that a reader sees may lie
    before the former writer's last transaction. Our own barrier is certain to come after it.
    """
    barrier, batch = new_barrier(), Batch()
    batch.add("state", partition, BARRIER_KEY, barrier)
    offset = await writer.commit(batch)
    stored: dict[bytes, bytes] = {}
    async with asyncio.timeout(_STALLED) as patience, read(cluster, "state", [partition]) as reader:
        if disk and not await _resume(reader, disk.checkpoint):
            disk.start_afresh()
        async for records in reader.follow():
            # What follows may already be a rival's, who has fenced us in turn.
            changes = [(record.key, record.value) for record in records if record.offset <= offset]
            if disk:
                for start in range(0, len(changes), _AT_ONCE):
                    disk.store.save(changes[start : start + _AT_ONCE], None)
                    await asyncio.sleep(0)
            else:
                for key, value in changes:
                    if value is None:
                        stored.pop(key, None)
                    else:
                        stored[key] = value
            if (BARRIER_KEY, barrier) in changes[-1:]:
                break
            patience.reschedule(asyncio.get_running_loop().time() + _STALLED)
    if disk:
        disk.store.save([], (offset, barrier))
        stored = disk.store.not_expiring()
    if LOG_KEY not in stored:
        await _require_no_history(cluster, partition)
        await _require_not_added(cluster)
    return stored


async def _resume(reader: Reader, checkpoint: tuple[int, bytes] | None) -> bool:
    """Leaves the reader just past the checkpoint if that very barrier is still at its offset, or else at the start.

    No other log has it, nor has this one if it was cut back. And a later barrier precedes every deletion that the disk
    lacks, so compaction, which goes in order, removes this one before it removes any of those.
    """
    [(source, first)] = reader.starts.items()
    if checkpoint and first <= checkpoint[0] < reader.ends[source]:
        reader.consumer.seek(source, checkpoint[0])
        record = await reader.consumer.getone()
        if (record.offset, record.value) == checkpoint:
            return True
        reader.consumer.seek(source, first)
    return False


def give_back_memory() -> None:
    """glibc would keep a restore's buffers for good, since what is still in use lies between them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


async def _require_no_history(cluster: Cluster, partition: int) -> None:
    async with asyncio.timeout(_STALLED), read(cluster, "audit", [partition]) as reader:
        async for _ in reader.to_end():
            if partition in await read_latest(cluster, LOG_KEY):
                raise KafkaError("another worker has taken the partition over since our barrier")
            raise Incompatible(
                f"Partition {partition} has an audit trail but {cluster.topics['state']} is empty, so the gate would "
                "decide old proposals again. Restore that topic, or start a gate under a new --prefix."
            )


async def _require_not_added(cluster: Cluster) -> None:
    """A partition that was added has no state to say so, and would decide afresh for subjects that others remember."""
    async with asyncio.timeout(_STALLED), read(cluster, "state") as reader:
        async for records in reader.to_end():
            if stored := next((record.value for record in records if record.key == GATE_KEY), None):
                return require_same_partitions(GATE_META.validate_json(stored), len(reader.ends))
    return None
