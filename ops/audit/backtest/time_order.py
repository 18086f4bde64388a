"""Merges the partitions of a trail by time, through temporary files, so that memory does not grow with the trail."""

import heapq
import pickle
from collections import Counter
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from secondpass.ops.audit.records import identity
from secondpass.ops.audit.source import Entry, Source
from secondpass.ops.terminal.output import progress
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.base import Millis, to_millis

_MOST_SKEW = 60_000
"""Between two workers' clocks. A message whose sending is not found by then was sent before the trail starts."""


class _Stored(NamedTuple):
    at: Millis
    partition: int
    receives: Hashable | None
    sends: list[Hashable]
    entry: tuple[bytes, int, int | None]


async def in_time_order(trail: Source, description: str) -> AsyncIterator[list[Entry]]:
    """Each partition keeps its own order, and no message between two arrives before it is sent."""
    with ExitStack() as stack:
        files: dict[int, IO[bytes]] = {}
        total = 0
        async for batch in trail.batches("Sorting"):
            for entry in batch:
                if record := entry.record:
                    if record.partition not in files:
                        files[record.partition] = stack.enter_context(TemporaryFile())
                    fields = entry.raw, entry.position, entry.partition
                    stored = _Stored(to_millis(record.at), record.partition, *_messages(record), fields)
                    pickle.dump(stored, files[record.partition])
                    total += 1
            yield [entry for entry in batch if not entry.record]
        with progress(description, total) as advance:
            for stored in _merged({partition: _read_back(file) for partition, file in files.items()}):
                yield [Entry(*stored.entry)]
                advance()


def _messages(record: AuditRecord) -> tuple[Hashable | None, list[Hashable]]:
    """What it receives from another partition, and what it sends to others."""
    given, action = record.input or {}, identity(record)
    sends: list[Hashable] = [("place_request", each.token) for each in record.asked or () if each.kind == "place"]
    sends += [(action, order) for order in record.sent or ()]
    if record.event not in ("place_request", "place") or record.sealed:
        return None, sends
    if token := given.get("token"):
        return (record.event, str(token)), [*sends, *[("place", str(token))] * (record.event == "place_request")]
    return (action, f"{given.get('order')} {given.get('window')}"), sends


def _read_back(file: IO[bytes]) -> Iterator[_Stored]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)


def _merged(partitions: dict[int, Iterator[_Stored]]) -> Iterator[_Stored]:
    firsts, under_way = sorted(next(records) for records in partitions.values()), Counter[Hashable]()
    while firsts:
        waiting = [heapq.heappop(firsts)]
        while waiting[-1].receives is not None and waiting[-1].receives not in under_way:
            if not firsts or firsts[0].at > waiting[0].at + _MOST_SKEW:
                waiting.append(waiting.pop(0))
                break
            waiting.append(heapq.heappop(firsts))
        yield (stored := waiting.pop())
        if under_way[stored.receives] > 1:
            under_way[stored.receives] -= 1
        else:
            under_way.pop(stored.receives, None)
        under_way.update(stored.sends)
        for each in filter(None, (*waiting, next(partitions[stored.partition], None))):
            heapq.heappush(firsts, each)
