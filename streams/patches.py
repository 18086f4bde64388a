"""Every patch to a library. Each has a test that fails once the library no longer needs it."""

import asyncio
from contextlib import suppress
from typing import Any

from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import KafkaError
from aiokafka.producer import sender

ORIGINAL_BACKOFF = sender.BACKOFF_OVERRIDE
original_contains_abort_marker = PartitionRecords._contains_abort_marker


def _contains_abort_marker(self: Any, batch: Any) -> bool:
    try:
        return bool(original_contains_abort_marker(self, batch))
    except KafkaError:
        return False


def apply() -> None:
    # A transaction that follows another finds it still completing, and would sleep 20 ms: four commits' worth.
    sender.BACKOFF_OVERRIDE = 0.001
    # Compaction can leave a control batch empty, which would crash every read_committed reader that meets it.
    PartitionRecords._contains_abort_marker = _contains_abort_marker


async def abandon(client: Any, stopping: asyncio.Future[Any]) -> None:
    """Ends a client whose `stop` hangs or fails. aiokafka has no way to give up on what it is retrying."""
    stopping.cancel()
    owners = [getattr(client, name, None) for name in ("_sender", "_fetcher", "_coordinator")]
    for task in asyncio.all_tasks():
        frame = getattr(task.get_coro(), "cr_frame", None)
        if frame is not None and any(owner is not None and frame.f_locals.get("self") is owner for owner in owners):
            task.cancel()
    with suppress(Exception):
        await asyncio.wait_for((getattr(client, "client", None) or client._client).close(), 1)
