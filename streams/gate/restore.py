"""Reads a partition's state back, after its former writer has been fenced."""

import asyncio
import ctypes
import sys
from uuid import uuid4

from aiokafka.errors import KafkaError

from secondpass.agents.engine.core import Incompatible, require_same_partitions
from secondpass.agents.store.state import GATE_KEY
from secondpass.schemas import wire
from secondpass.schemas.state import GATE_META, Table
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.reading import read
from secondpass.streams.kafka.transactions import Batch, Writer
from secondpass.streams.views.trail_ends import read_latest

LOG_KEY = Table.META.key(b"log")
_BARRIER_KEY = Table.META.key(b"barrier")
_STALLED = 30


async def restore(cluster: Cluster, partition: int, writer: Writer) -> dict[bytes, bytes]:
    """The latest committed value of every key.

    An end offset would not do: a commit returns before its markers are written, so the end that a reader sees may lie
    before the former writer's last transaction. Our own barrier is certain to come after it.
    """
    barrier, batch = wire.dumps({"token": uuid4().hex}), Batch()
    batch.add("state", partition, _BARRIER_KEY, barrier)
    await writer.commit(batch)
    stored: dict[bytes, bytes] = {}
    async with asyncio.timeout(_STALLED) as patience, read(cluster, "state", [partition]) as reader:
        async for records in reader.follow():
            for record in records:
                if record.value is None:
                    stored.pop(record.key, None)
                else:
                    stored[record.key] = record.value
            # Not the key's latest value, which may already be that of a rival who has fenced us in turn.
            if any(record.value == barrier for record in reversed(records)):
                break
            patience.reschedule(asyncio.get_running_loop().time() + _STALLED)
    if LOG_KEY not in stored:
        await _require_no_history(cluster, partition)
        await _require_not_added(cluster)
    return stored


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
