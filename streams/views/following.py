"""Fills the views from Kafka, and keeps them current."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import ConsumerRecord
from aiokafka.errors import KafkaError

from secondpass.schemas.state import Table
from secondpass.streams.background import in_background
from secondpass.streams.kafka.cluster import Cluster, NoGate
from secondpass.streams.kafka.keys import read_opened
from secondpass.streams.kafka.reading import Progress, Reader, read
from secondpass.streams.views.cases import Cases

log = logging.getLogger(__name__)
_SILENCE = 10
"""Seconds without an answer from Kafka, after which a view may be out of date."""
_RETRY = 5


async def snapshot(cluster: Cluster, *tables: Table, progress: Progress | None = None) -> Cases:
    """The state as committed now. Naming the tables that you need saves time and memory."""
    async with read_opened(cluster, "state") as reader:
        return await _load(reader, tables, progress)


@asynccontextmanager
async def watch(cluster: Cluster, *tables: Table, progress: Progress | None = None) -> AsyncIterator[Cases]:
    """A view that has caught up, and keeps following until the block ends."""
    async with read_opened(cluster, "state") as reader:
        cases = await _load(reader, tables, progress)
        async with in_background(_follow(reader, cases)):
            yield cases


async def follow_if_allowed(
    cluster: Cluster, name: str, follow: Callable[[Reader], Coroutine[Any, Any, None]], loss: str
) -> None:
    """For a topic that a console can do without: it may not exist yet, or the ACLs may predate it."""
    warned = False
    while True:
        try:
            async with read(cluster, name) as reader:
                await follow(reader)
        except (NoGate, KafkaError) as error:
            if not warned:
                log.warning("%s cannot be read, so %s: %s", cluster.topics[name], loss, error)
            warned = True
        await asyncio.sleep(_RETRY)


def _take(cases: Cases, records: list[ConsumerRecord]) -> None:
    cases.absorb(records[0].partition, ((record.key, record.value) for record in records))


async def _load(reader: Reader, tables: tuple[Table, ...], progress: Progress | None) -> Cases:
    cases = Cases(tables or tuple(Table))
    cases.partitions = len(reader.ends)
    async for records in reader.to_end(progress):
        _take(cases, records)
    return cases


async def _follow(reader: Reader, cases: Cases) -> None:
    async def check_in() -> None:
        """A quiet topic and a lost broker look alike to a reader, so ask."""
        while True:
            try:
                async with asyncio.timeout(_SILENCE):
                    await reader.consumer.end_offsets(list(reader.ends))
                    await reader.take_in_new_partitions()
                cases.in_touch, cases.partitions = True, len(reader.ends)
            except (KafkaError, TimeoutError):
                cases.in_touch = False
            await asyncio.sleep(2)

    try:
        async with in_background(check_in()):
            async for records in reader.follow(retry=True):
                _take(cases, records)
    except Exception:
        log.exception("The gate's state could not be read, so the view has stopped")
        cases.in_touch = False
