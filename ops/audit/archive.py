"""Copies the new part of the trail and the gate's state to files, and deletes old records that are safely there.

The state is read from `.state`, so no replay has to succeed. A run appears whole, by one rename, or not at all.
"""

import os
import shutil
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from aiokafka.admin import RecordsToDelete

from secondpass.ops.audit import checkpoint as files
from secondpass.ops.audit.checkpoint import CHECKPOINT, RECORDS, STATE, BadArchive, Checkpoint, Mark, Run
from secondpass.ops.audit.export import one_line
from secondpass.ops.audit.manifest import Closing, Opening, TrailEnd
from secondpass.ops.audit.source import FileSource, open_topic
from secondpass.ops.audit.verify import verify
from secondpass.schemas import wire
from secondpass.schemas.base import to_millis
from secondpass.schemas.state import GATE_KEY, GATE_META, LOG_KEY, LogMeta
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.reading import Reader, read

_QUICK = 3.0
"""A read of `.state` that takes fewer seconds than this has not been overtaken by compaction."""


async def archive(cluster: Cluster, folder: Path, key: bytes | None) -> tuple[Run, int]:
    """The latest run, and how many records it has added. With none to add, that is the run before."""
    partitions = await cluster.partitions("audit")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    last = Run.read(found[-1], files.public_key_of(key)) if (found := files.numbered(folder)) else None
    number = last.checkpoint.number + 1 if last else 1
    with TemporaryDirectory(prefix=f"partial-{number}-", dir=folder) as temporary:
        (draft := Path(temporary, "run")).mkdir(0o700)
        with _durably(draft / STATE) as out:
            for partition in range(partitions):
                await _copy_state(cluster, partition, out)
        metas = [row for row in files.rows_in(draft / STATE) if row[1] in (LOG_KEY, GATE_KEY)]
        heads = [TrailEnd.of(at, LogMeta.model_validate_json(value)) for at, name, value in metas if name == LOG_KEY]
        settings = (GATE_META.validate_json(value).settings for _, name, value in metas if name == GATE_KEY)
        grown = await cluster.partitions("audit") != partitions
        if grown or any(each and each.partitions < partitions for each in settings):
            raise BadArchive("the gate is moving to more partitions; archive once its workers run again")
        opening = Opening(topic=cluster.topics["audit"], at=datetime.now(UTC), partitions=partitions, heads=heads)
        with _durably(draft / RECORDS) as out:
            marks = await _copy_records(cluster, opening, last, out)
        with (draft / RECORDS).open("rb") as file:
            result = await verify(FileSource(RECORDS, file, start=last), key)
        if not result.whole:
            faults = "; ".join(map(str, result.faults[:5]))
            raise BadArchive(f"the trail does not verify, so it is not archived: {faults}")
        if last and not result.records:
            return last, 0
        checkpoint = Checkpoint(
            number=number,
            topic=opening.topic,
            at=opening.at,
            public_key=files.public_key_of(key),
            sha256={name: files.sha256_of(draft / name) for name in (RECORDS, STATE)},
            partitions=marks,
        )
        with _durably(draft / CHECKPOINT) as out:
            out.write(checkpoint.signed_with(key))
        _sync(draft)
        done = draft.rename(folder / f"{number:06}")  # It fails if a run beside this one was quicker.
    _sync(folder)
    _sync(folder.absolute().parent)
    for killed in folder.glob(f"partial-{number}-*"):
        shutil.rmtree(killed, ignore_errors=True)
    return Run.read(done, checkpoint.public_key), result.records


async def delete_archived(cluster: Cluster, folder: Path, key: bytes | None, before: datetime) -> None:
    """Call it after `archive`, which shows that the folder is this trail's. Each chain's last archived record stays."""
    runs = files.runs_in(folder, files.public_key_of(key))
    async with read(cluster, "audit") as reader:
        kept = await reader.offsets_at(to_millis(before))
    cuts, needed = {}, set[int]()
    every = [(index, mark) for index, run in enumerate(runs) for mark in run.checkpoint.partitions]
    for at, start in reader.starts.items():
        if not (marks := [(index, mark) for index, mark in every if mark.head.partition == at.partition]):
            continue  # `grow` has added it since.
        first, last = marks[0][1], marks[-1][1]
        if (cut := min(last.offset, kept[at])) > start:
            if first.after > start:
                raise BadArchive(f"{folder} has lost its oldest runs, so Kafka has the only copy of their records.")
            cuts[at] = RecordsToDelete(cut)
            needed |= {index for index, mark in marks if mark.offset >= start and mark.after + 1 < cut}
    for index in sorted(needed):  # They may have been written months ago, and are about to be the only copy.
        runs[index].checked(RECORDS)
    async with running(cluster.admin()) as admin:
        await admin.delete_records(cuts)


async def _copy_state(cluster: Cluster, partition: int, out: IO[bytes]) -> None:
    """Each key's value at the end of one transaction. The nameless database is a temporary file, to bound memory."""
    with closing(sqlite3.connect("")) as latest:
        latest.execute("CREATE TABLE state (key PRIMARY KEY, value)")
        async with read(cluster, "state", [partition]) as reader:
            while True:
                began, [end] = time.monotonic(), reader.ends.values()
                async for records in reader.to_end():
                    rows = ((each.key, each.value) for each in records if each.key and each.offset < end)
                    latest.executemany("REPLACE INTO state VALUES (?, ?)", rows)
                if time.monotonic() - began < _QUICK:
                    break
                # Compaction may have dropped a value in favour of one past that end, so read those too.
                reader = Reader(reader.consumer, reader.ends, await reader.consumer.end_offsets(list(reader.ends)))
        for name, value in latest.execute("SELECT * FROM state WHERE value IS NOT NULL"):
            out.write(files.row_line(partition, name, value))


async def _copy_records(cluster: Cluster, opening: Opening, last: Run | None, out: IO[bytes]) -> list[Mark]:
    """As an export, from the last run's heads to those in `opening`. Its marks count only once it has verified."""
    before = last.checkpoint.partitions if last else []
    marks = {mark.head.partition: replace(mark, after=mark.offset) for mark in before}
    wanted = {end.partition: end for end in opening.heads if not (last and end in last.checkpoint.heads)}
    count = 0
    out.write(wire.dumps(opening) + b"\n")
    async with open_topic(cluster, last, with_ends=True, unseal=False) as trail:
        async for batch in trail.batches("Archiving"):
            for entry in batch:
                if (head := wanted.get(entry.partition or 0)) is None:
                    continue
                out.write(one_line(entry.raw) + b"\n")
                count += 1
                mark = marks.setdefault(head.partition, Mark(head, offset=-1, after=-1, setup={}))
                mark.head, mark.offset = head, entry.position
                if b'"event":"policy"' in entry.raw and entry.record and entry.record.event == "policy":
                    mark.setup = entry.record.input or {}
                if entry.raw.endswith(b'"%s"}' % head.hash.encode()):
                    del wanted[head.partition]
    out.write(wire.dumps(Closing(records=count, heads=opening.heads)) + b"\n")
    return [marks[partition] for partition in sorted(marks)]


@contextmanager
def _durably(path: Path) -> Iterator[IO[bytes]]:
    with path.open("xb") as out:
        yield out
        out.flush()
        os.fsync(out.fileno())


def _sync(folder: Path) -> None:
    if sys.platform != "win32":  # It cannot open a folder.
        os.fsync(descriptor := os.open(folder, os.O_RDONLY))
        os.close(descriptor)
