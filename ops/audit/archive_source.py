"""The trail as an archive has it, from its first record or from a checkpoint, and then as Kafka goes on with it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from secondpass.ops.audit.checkpoint import RECORDS, STATE, Run, rows_in, runs_in
from secondpass.ops.audit.manifest import Closing, Opening
from secondpass.ops.audit.source import Archived, Entry, FileSource, Source, TopicSource, open_topic
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import sealed
from secondpass.schemas.audit import Configuration
from secondpass.schemas.key_tree import KeyTree
from secondpass.streams.kafka.keys import require_keys


class ArchiveSource(Source):
    def __init__(self, place: Archived, start: Run | None, runs: list[Run], topic: TopicSource | None) -> None:
        self.name, self.start = str(place.folder or place.checkpoint), start
        self._place, self._runs, self._topic = place, runs, topic
        self._first, self._last = start or runs[0], (runs[-1] if runs else start or runs[0]).checkpoint
        self._count = 0
        self._keys: KeyTree | None = None
        self.cut = start is not None or runs[0].checkpoint.number > 1
        last = self._last
        opening = topic.opening if topic else Opening(topic=last.topic, at=last.at, partitions=len(last.partitions))
        heads = [head for run in runs for head in run.checkpoint.heads]
        self.opening = opening.model_copy(update={"heads": heads + opening.heads})

    async def batches(self, description: str) -> AsyncIterator[list[Entry]]:
        self._count = 0
        for run in self._runs:
            with run.checked(RECORDS).open("rb") as file:
                async for batch in FileSource(self.name, file).batches(f"{description} {run.folder.name}"):
                    for entry in batch:
                        entry.file = f"{run.folder.name}/{RECORDS}"
                        if self._place.unseal and entry.raw.startswith(sealed.MARK):
                            entry.raw = sealed.open_record(await self._key_tree(), entry.raw)
                    self._count += len(batch)
                    yield batch
        if self._topic:
            async for batch in self._topic.batches(description):
                self._count += len(batch)
                yield batch

    async def closing(self) -> Closing:
        heads = (await self._topic.closing()).heads if self._topic else self._last.heads
        return Closing(records=self._count, heads=heads)

    async def setups(self) -> dict[int, Configuration]:
        return {mark.head.partition: mark.configuration for mark in self._first.checkpoint.partitions}

    async def states(self) -> dict[int, dict[bytes, bytes]]:
        found: dict[int, dict[bytes, bytes]] = {}
        erasable = {number for number, setup in (await self.setups()).items() if setup.settings.erasable}
        for partition, key, value in rows_in(self.start.checked(STATE)) if self.start else ():
            if opened := sealed.open_state(await self._key_tree(), key, value) if partition in erasable else value:
                found.setdefault(partition, {})[key] = opened
        return found

    def caveats(self) -> list[str]:
        last = self._last
        ends = f"The archive ends with checkpoint {last.number}, of {last.at:%Y-%m-%d %H:%M} UTC."
        return super().caveats() + ([] if self._topic else [ends])

    async def _key_tree(self) -> KeyTree:
        if self._place.cluster is None:
            raise Failure(f"{self.name} is sealed, and its keys are in Kafka. Use --archive in place of --from.")
        self._keys = self._keys or await require_keys(self._place.cluster)
        return self._keys


@asynccontextmanager
async def open_archive(place: Archived, *, with_ends: bool) -> AsyncIterator[Source]:
    start = Run.read(place.checkpoint, place.public_key) if place.checkpoint else None
    runs = runs_in(place.folder, place.public_key, after=start) if place.folder else []
    every = [start, *runs] if start else runs
    for run in every:
        run.require_topic(every[0].checkpoint.topic)
        if place.public_key and (run.folder / STATE).exists():  # An old state may be removed, but not changed.
            run.checked(STATE)
    if place.cluster:
        async with open_topic(place.cluster, every[-1], with_ends=with_ends, unseal=place.unseal) as topic:
            yield ArchiveSource(place, start, runs, topic)
    else:
        yield ArchiveSource(place, start, runs, None)
