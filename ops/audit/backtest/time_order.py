"""Merges the partitions of a trail by time, through temporary files, so that memory does not grow with the trail."""

import heapq
import pickle
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from datetime import datetime
from tempfile import TemporaryFile
from typing import IO

from secondpass.ops.audit.source import Entry, Source
from secondpass.ops.terminal.output import progress


async def in_time_order(trail: Source, description: str) -> AsyncIterator[list[Entry]]:
    """Each partition keeps its own order. What is not an audit record comes first."""
    with ExitStack() as stack:
        files: dict[int, IO[bytes]] = {}
        total = 0
        async for batch in trail.batches("Sorting"):
            for entry in batch:
                if record := entry.record:
                    if record.partition not in files:
                        files[record.partition] = stack.enter_context(TemporaryFile())
                    pickle.dump((record.at, entry.raw, entry.position, entry.partition), files[record.partition])
                    total += 1
            yield [entry for entry in batch if not entry.record]
        with progress(description, total) as advance:
            for _, entry in heapq.merge(*map(_stored, files.values()), key=lambda pair: pair[0]):
                yield [entry]
                advance()


def _stored(file: IO[bytes]) -> Iterator[tuple[datetime, Entry]]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        at, *fields = pickle.load(file)
        yield at, Entry(*fields)
