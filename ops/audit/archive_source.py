"""The trail as an archive has it, from its first record or from a checkpoint, and then as Kafka goes on with it."""

from collections.abc import AsyncIterator
from typing import Self

from secondpass.ops.audit.checkpoint import RECORDS, STATE, Run, rows_in, runs_in
from secondpass.ops.audit.manifest import Closing, Opening
from secondpass.ops.audit.source import Archived, Entry, FileSource, Source, TopicSource
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import sealed
from secondpass.schemas.audit import Configuration
from secondpass.schemas.key_tree import KeyTree
from secondpass.streams.kafka.keys import require_keys


class ArchiveSource(Source):
    opening: Opening
    _topic: TopicSource | None = None
    _keys: KeyTree | None = None
    _count = 0

    def __init__(self, place: Archived, *, unseal: bool) -> None:
        self.name, self._cluster, self._unseal = str(place.folder or place.checkpoint), place.cluster, unseal
        self.start = Run.read(place.checkpoint, place.public_key) if place.checkpoint else None
        self._runs = runs_in(place.folder, place.public_key, after=self.start) if place.folder else []
        every = [self.start, *self._runs] if self.start else self._runs
        for run in every:
            if place.public_key and (run.folder / STATE).exists():  # An old state may be removed, but not changed.
                run.checked(STATE)
        self._first, self.last = every[0], every[-1]
        self.cut = self.start is not None or self._first.checkpoint.number > 1
        last, heads = self.last.checkpoint, [head for run in self._runs for head in run.checkpoint.heads]
        self.opening = Opening(topic=last.topic, at=last.at, partitions=len(last.partitions), heads=heads)

    def followed_by(self, topic: TopicSource) -> Self:
        heads = self.opening.heads + topic.opening.heads
        self._topic, self.opening = topic, topic.opening.model_copy(update={"heads": heads})
        return self

    async def batches(self, description: str) -> AsyncIterator[list[Entry]]:
        self._count = 0
        for run in self._runs:
            with run.checked(RECORDS).open("rb") as file:
                async for batch in FileSource(self.name, file).batches(f"{description} {run.folder.name}"):
                    for entry in batch:
                        entry.file = f"{run.folder.name}/{RECORDS}"
                        if self._unseal and entry.raw.startswith(sealed.MARK):
                            entry.raw = sealed.open_record(await self._key_tree(), entry.raw)
                    self._count += len(batch)
                    yield batch
        if self._topic:
            async for batch in self._topic.batches(description):
                yield batch

    async def closing(self) -> Closing:
        rest = await self._topic.closing() if self._topic else Closing(records=0, heads=self.last.checkpoint.heads)
        return Closing(records=self._count + rest.records, heads=rest.heads)

    async def setups(self) -> dict[int, Configuration]:
        marks = self._first.checkpoint.partitions
        return {mark.head.partition: Configuration.model_validate(mark.setup) for mark in marks}

    async def states(self) -> dict[int, dict[bytes, bytes]]:
        found: dict[int, dict[bytes, bytes]] = {}
        for partition, key, value in rows_in(self.start.checked(STATE)) if self.start else ():
            opened = sealed.open_state(await self._key_tree(), key, value) if sealed.is_sealed(key, value) else value
            if opened:
                found.setdefault(partition, {})[key] = opened
        return found

    def caveats(self) -> list[str]:
        last = self.last.checkpoint
        ends = f"The archive ends with checkpoint {last.number}, of {last.at:%Y-%m-%d %H:%M} UTC."
        return super().caveats() + ([] if self._topic else [ends])

    async def _key_tree(self) -> KeyTree:
        if self._cluster is None:
            raise Failure(f"{self.name} is sealed, and its keys are in Kafka. Use --archive in place of --from.")
        self._keys = self._keys or await require_keys(self._cluster)
        return self._keys
