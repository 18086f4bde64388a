"""Audit records, streamed from the topic, an export or an archive.

    async with open_trail(cluster_or_path) as trail:
        async for record in trail.records("Reading"):
            ...

A partition's records come in order, and those from before a split come before its children's. Each pass over one source
sees the same records.
"""

import asyncio
import codecs
import shutil
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, TypeVar

import orjson
from pydantic import ValidationError

from secondpass.ops.audit.manifest import MARK, Closing, Opening, TrailEnd
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import progress
from secondpass.schemas.audit import AuditRecord, Configuration
from secondpass.schemas.base import Millis

if TYPE_CHECKING:
    from secondpass.ops.audit.checkpoint import Run
    from secondpass.streams.kafka.cluster import Cluster
    from secondpass.streams.kafka.reading import Reader, Records

Result = TypeVar("Result")
_SETTLING = (0.1, 0.4, 1.5)
"""Seconds to wait, in turn, for a commit that shows on one topic to show on the other."""


class Archived(NamedTuple):
    """An archive's folder, a checkpoint to start after, or both. With `cluster`, the trail goes on in Kafka."""

    folder: Path | None
    cluster: "Cluster | None"
    checkpoint: Path | None = None
    public_key: str | None = None
    """Whose signature the checkpoints must have."""


class Entry:
    """What stands in one place of the trail, whether or not it is an audit record."""

    file = ""

    def __init__(self, raw: bytes, position: int, partition: int | None = None) -> None:
        self.raw, self.position, self.partition = raw, position, partition

    @classmethod
    def all_of(cls, records: "Records") -> list["Entry"]:
        return [cls(record.value or b"", record.offset, record.partition) for record in records]

    @property
    def where(self) -> str:
        return f"{self.file} line {self.position}".lstrip() if self.partition is None else f"offset {self.position}"

    @cached_property
    def record(self) -> AuditRecord | None:
        try:
            # Not model_validate_json, which lets in numbers that could not be written out again.
            record = AuditRecord.model_validate(orjson.loads(self.raw))
        except ValueError:
            return None
        return record if record.at.tzinfo else None


class Source(ABC):
    name: str
    opening: Opening | None = None
    """None for a file of bare records."""
    unreadable = 0
    """How many entries the last `records` passed over."""
    start: "Run | None" = None
    """Its records follow this checkpoint."""
    cut = False
    """It is known not to begin with record 1."""

    @abstractmethod
    def batches(self, description: str) -> AsyncIterator[list[Entry]]:
        """One pass over everything, with a progress bar."""

    @abstractmethod
    async def closing(self) -> Closing | None:
        """After a pass. None for a file that has no closing line."""

    async def setups(self) -> dict[int, Configuration]:
        """Where it is `cut`, what stands in for each partition's first `policy` record."""
        return {}

    async def states(self) -> dict[int, dict[bytes, bytes]]:
        """By partition, what `.state` held at `start`."""
        return {}

    async def records(self, description: str, containing: bytes = b"") -> AsyncIterator[AuditRecord]:
        """`containing` spares the parsing of records that cannot be of interest. Erased ones are left out."""
        self.unreadable = 0
        async for batch in self.batches(description):
            for entry in batch:
                if containing in entry.raw:
                    if entry.record is None:
                        self.unreadable += 1
                    elif not entry.record.sealed:
                        yield entry.record

    def caveats(self) -> list[str]:
        """After a pass, why figures drawn from it may not be the whole truth."""
        altered = [f"This export is {self.opening.alteration}."] if self.opening and self.opening.alteration else []
        return altered + cut_caveats(self.cut and not self.start) + unreadable_caveats(self.unreadable)


def cut_caveats(cut: bool, since: datetime | None = None) -> list[str]:
    what = f"Records from before {since:%Y-%m-%d %H:%M} UTC" if since else "The oldest records"
    return [f"{what} have been deleted, and are left out. An archive may have them."] if cut else []


def unreadable_caveats(count: int) -> list[str]:
    return [f"Entries that are not audit records, and were passed over: {count:,}."] if count else []


class FileSource(Source):
    def __init__(self, name: str, file: IO[bytes], start: "Run | None" = None) -> None:
        self.name, self._file, self.start = name, file, start
        self._closing: Closing | None = None
        self._size = file.seek(0, 2)
        self._rewind()
        first = next(filter(None, map(bytes.strip, file)), b"")
        if first.startswith(MARK):
            try:
                self.opening = Opening.model_validate_json(first)
            except ValidationError:
                raise Failure(f"{name}: the export's opening line is damaged or missing.") from None
        elif first and not (first.startswith(b"{") and b'"seq"' in first):
            raise Failure(f"{name} is not an audit export: JSON Lines in UTF-8, as `secondpass audit export` writes.")

    def _rewind(self) -> None:
        self._file.seek(0)
        if self._file.read(3) != codecs.BOM_UTF8:
            self._file.seek(0)

    async def batches(self, description: str) -> AsyncIterator[list[Entry]]:
        self._rewind()
        self._closing, number, opened = None, 0, self.opening is None
        with progress(description, self._size) as advance:
            while lines := self._file.readlines(1 << 18):
                batch = []
                for raw in map(bytes.strip, lines):
                    number += 1
                    if raw and not opened:
                        opened = True
                    elif raw and not self._closes(raw):
                        batch.append(Entry(raw, number))
                yield batch
                advance(sum(map(len, lines)))

    def _closes(self, raw: bytes) -> bool:
        if raw.startswith(MARK) and self._closing is None:
            try:
                self._closing = Closing.model_validate_json(raw)
            except ValidationError:
                return False
            return True
        return False

    async def closing(self) -> Closing | None:
        return self._closing


class TopicSource(Source):
    """The trail as it stood on opening. What a live gate commits afterwards is left for next time."""

    opening: Opening

    def __init__(self, cluster: "Cluster", reader: "Reader", ends: list[TrailEnd], start: "Run | None") -> None:
        self._cluster, self._reader, self._ends = cluster, reader, ends
        self._marks = {mark.head.partition: mark for mark in start.checkpoint.partitions} if start else {}
        self._starts = dict(reader.starts)
        for at, first in reader.starts.items():
            if mark := self._marks.get(at.partition):
                self._starts[at] = min(max(first, mark.offset + 1), reader.ends[at])
        self.cut = any(self._starts.values())
        self.name = cluster.topics["audit"]
        self.opening = Opening(topic=self.name, at=datetime.now(UTC), partitions=len(reader.starts), heads=ends)
        self._count = 0
        self._last: dict[int, Entry] = {}
        self._setups: dict[int, Configuration] | None = None

    async def skip_to(self, time: Millis) -> set[int]:
        """Leaves out the records before that time, and says which partitions have some."""
        self._starts = await self._reader.offsets_at(time)
        self.cut = any(self._starts.values())
        return {at.partition for at, first in self._reader.starts.items() if self._starts[at] > first}

    async def setups(self) -> dict[int, Configuration]:
        from secondpass.streams.client.policies import read_in_force

        if self._setups is None:
            self._setups = {
                number: Configuration(policy=each.policy, settings=each.meta.settings)
                for number, each in (await read_in_force(self._cluster)).items()
                if each.policy and each.meta.settings
            }
        return self._setups

    async def batches(self, description: str) -> AsyncIterator[list[Entry]]:
        self._count, self._last = 0, {}
        starts = self._starts
        with progress(description, sum(self._reader.ends.values()) - sum(starts.values())) as advance:
            for pause in (*_SETTLING, None):
                spans = {at.partition: range(starts[at], end) for at, end in self._reader.ends.items()}
                async for records in self._reader.between(spans):
                    batch = Entry.all_of(records)
                    self._count, self._last[records[0].partition] = self._count + len(batch), batch[-1]
                    yield batch
                    advance(len(batch))
                if pause is None or all(self._reached(end.partition) >= end.seq for end in self._ends):
                    return
                await asyncio.sleep(pause)
                starts = self._reader.ends
                self._reader.ends = await self._reader.consumer.end_offsets(list(starts))

    def _reached(self, partition: int) -> int:
        last, mark = self._last.get(partition), self._marks.get(partition)
        return last.record.seq if last and last.record else mark.head.seq if mark else 0

    async def closing(self) -> Closing:
        ends = self._ends
        for pause in (0, *_SETTLING):
            known = {end.partition: end.seq for end in ends}
            if all(self._reached(partition) <= known.get(partition, 0) for partition in self._last):
                break
            await asyncio.sleep(pause)
            ends = await _committed_ends(self._cluster)
        return Closing(records=self._count, heads=ends)


async def _committed_ends(cluster: "Cluster") -> list[TrailEnd]:
    from secondpass.streams.views.trail_ends import read_trail_ends

    found = await read_trail_ends(cluster)
    return [TrailEnd.of(number, meta) for number, meta in sorted(found.items())]


@contextmanager
def _seekable(path: Path) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        file: IO[bytes] = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        if not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        yield file


@asynccontextmanager
async def open_trail(
    place: "Cluster | Path | Archived", *, with_ends: bool = False, unseal: bool = True
) -> AsyncIterator[Source]:
    """A path is an export, or `-` for stdin. `with_ends` also reads `.state`, to learn where the topic's chains end."""
    if isinstance(place, Path):
        with _seekable(place) as file:
            yield FileSource(str(place), file)
    elif isinstance(place, Archived):
        from secondpass.ops.audit.archive_source import ArchiveSource

        archive = ArchiveSource(place, unseal=unseal)
        if place.cluster is None:
            yield archive
        else:
            async with open_topic(place.cluster, archive.last, with_ends=with_ends, unseal=unseal) as topic:
                yield archive.followed_by(topic)
    else:
        async with open_topic(place, with_ends=with_ends, unseal=unseal) as topic:
            yield topic


@asynccontextmanager
async def open_topic(
    cluster: "Cluster", start: "Run | None" = None, *, with_ends: bool = False, unseal: bool = True
) -> AsyncIterator[TopicSource]:
    from secondpass.streams.kafka.keys import read_opened
    from secondpass.streams.kafka.reading import read

    await cluster.partitions("audit")
    if start:
        start.require_topic(cluster.topics["audit"])
    # These first: whatever they name was committed before the audit's end is looked up.
    known = await _committed_ends(cluster) if with_ends else []
    async with (read_opened if unseal else read)(cluster, "audit") as reader:
        yield TopicSource(cluster, reader, known, start)


def on_trail(
    place: "Cluster | Path | Archived", work: Callable[[Source], Awaitable[Result]], *, with_ends: bool = False
) -> Result:
    """`open_trail`, for a command."""

    async def run() -> Result:
        async with open_trail(place, with_ends=with_ends) as trail:
            return await work(trail)

    return asyncio.run(run())
