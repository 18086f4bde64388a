"""Which policy a worker's partitions should run, and whether they could.

The latest change wins. A pushed policy stands, across restarts too, until some worker brings a changed file.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import orjson
from aiokafka.errors import KafkaError, UnknownTopicOrPartitionError

from secondpass.agents.engine import configuration
from secondpass.agents.engine.backfilling import EarlierActions
from secondpass.agents.engine.core import Core, Incompatible
from secondpass.agents.engine.events import Event
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.audit import Configuration, Pushed, Split
from secondpass.schemas.base import Millis, wall_clock
from secondpass.schemas.policy import Policy
from secondpass.schemas.policy_change import PolicyChange
from secondpass.schemas.policy_file import read_policy
from secondpass.schemas.state import GateMeta
from secondpass.streams.admin import provision
from secondpass.streams.gate.options import GateOptions
from secondpass.streams.kafka.keys import read_opened
from secondpass.streams.kafka.topics import partition_of
from secondpass.streams.observer import Observer
from secondpass.streams.views.trail_ends import read_gate_metas, read_trail_ends

log = logging.getLogger(__name__)

_FILE_POLL, _STALLED, _SCAN_KEPT = 1.0, 30, 600


@dataclass(frozen=True)
class Change:
    rulebook: Rulebook
    file_policy: str = ""
    request: PolicyChange | None = None
    next_offset: int = 0
    """On `.policies`, after the request."""


class Policies:
    def __init__(self, options: GateOptions, observer: Observer) -> None:
        self.options, self._observer = options, observer
        self.file, self.in_force = options.rulebook, options.rulebook.policy
        self._file_changed = asyncio.Condition()
        self._compiled: Rulebook | None = None
        self._scans: dict[tuple[str, int], tuple[EarlierActions, int]] = {}
        """By policy and partition: what a check has read of the audit, and the offset to go on from."""

    def compile(self, policy: Policy) -> Rulebook:
        if self._compiled is None or self._compiled.policy.digest != policy.digest:
            self._compiled = Rulebook(policy)
        return self._compiled

    def at_take_over(self, core: Core, last_file: str) -> Change:
        file = self.file.policy.digest
        pushed = core.pushed_policy if last_file == file else None
        return Change(self.compile(pushed) if pushed else self.file, file)

    async def next_file(self, last_file: str) -> Change:
        async with self._file_changed:
            await self._file_changed.wait_for(lambda: self.file.policy.digest != last_file)
        return Change(self.file, self.file.policy.digest)

    def note_in_force(self, rulebook: Rulebook) -> None:
        if (policy := rulebook.policy).digest != self.in_force.digest:
            self.in_force = policy
            source = "the policy file" if rulebook is self.file else "`policy push`, and stands until the file changes"
            log.info("the policy in force is %s (%s). It came from %s", policy.name, policy.digest, source)
            self._observer.policy_changed(policy)

    async def check_file(self, rulebook: Rulebook | None = None) -> None:
        rulebook = rulebook or self.file
        ends = await read_trail_ends(self.options.cluster)
        new_to = [partition for partition, end in ends.items() if end.file_policy != rulebook.policy.digest]
        self.options.require(rulebook)
        await self.check(rulebook, new_to, self.options.accept_empty_windows)

    async def check(
        self, rulebook: Rulebook, partitions: Collection[int], accept_empty_windows: bool, pushed: Pushed | None = None
    ) -> None:
        """Raises, with the remedy, unless these partitions could switch to the policy. It changes nothing."""
        options = self.options
        # Of them all: one that was added has no state to say so, and would decide afresh what others remember.
        for meta in (metas := await read_gate_metas(options.cluster)).values():
            configuration.require_same_partitions(meta, options.settings.partitions)
        erasable = options.erasable or any(meta.settings and meta.settings.erasable for meta in metas.values())
        await self._require_topics(rulebook, pushed, erasable=erasable)
        for partition in partitions:
            meta = metas.get(partition, GateMeta())
            if names := configuration.new_windows(meta, rulebook, wall_clock()):
                earlier = await self.earlier_actions(rulebook, partition, meta.splits, names)
                if (earlier.uncounted or earlier.deleted) and not accept_empty_windows:
                    cause = "The audit trail lacks some past actions, or what the policy reads of them"
                    configuration.require_full_windows(names.values(), cause)

    async def _require_topics(self, rulebook: Rulebook, pushed: Pushed | None, *, erasable: bool) -> None:
        """Raises Incompatible if a queue has no topic, or the largest record of the switch would not fit the audit."""
        policy, count = rulebook.policy, self.options.settings.partitions
        try:
            room = await provision.room(self.options.cluster, policy)
        except UnknownTopicOrPartitionError as error:
            raise Incompatible(f"A queue has no topic ({error}). `secondpass topics` makes them.") from None
        settings = self.options.settings_for(count, room, erasable=erasable)
        settings = settings.model_copy(update={"first_partitions": count, "sample_key": "0" * 32})
        change = Configuration(policy=policy, settings=settings, backfill=True, pushed=pushed)
        configuration.require_fit(Event.of(change), settings)

    async def earlier_actions(
        self, rulebook: Rulebook, partition: int, splits: list[Split], keys: Iterable[str], until_seq: int | None = None
    ) -> EarlierActions:
        """Reads the audit to its end, or to `until_seq`. It goes on from where a check stopped, to be short."""
        name, keys = (rulebook.policy.digest, partition), frozenset(keys)
        earlier, offset = self._scans.pop(name, (None, None))

        def is_ours(subject: str) -> bool:
            return not splits or partition_of(subject, splits[-1].partitions) == partition

        async def read_anew(read_from: Millis | None = None) -> tuple[EarlierActions, int]:
            earlier = EarlierActions(rulebook, keys, wall_clock())
            earlier.read_from = earlier.read_from if read_from is None else read_from
            for parent in sorted({split.parent for split in splits} - {partition}):
                await self._read_trail(earlier, parent, is_ours, None, None)
                earlier.seq = 0
            return earlier, await self._read_trail(earlier, partition, is_ours, None, until_seq)

        if earlier is None or earlier.keys != keys:
            earlier, offset = await read_anew()
        else:
            offset = await self._read_trail(earlier, partition, is_ours, offset, until_seq)
        while earlier.unread and earlier.skipped and earlier.read_from > 0:  # Four times as far back each time.
            earlier, offset = await read_anew(wall_clock() - 4 * (wall_clock() - earlier.read_from))
        if until_seq is None:
            self._scans[name] = earlier, offset
            asyncio.get_running_loop().call_later(_SCAN_KEPT, self._scans.pop, name, None)
        return earlier

    async def _read_trail(
        self,
        earlier: EarlierActions,
        partition: int,
        is_ours: Callable[[str], bool],
        offset: int | None,
        until_seq: int | None,
    ) -> int:
        """Returns the offset to go on from."""
        async with (
            asyncio.timeout(_STALLED) as patience,
            read_opened(self.options.cluster, "audit", [partition]) as reader,
        ):
            [source], began = reader.starts, offset or 0
            if offset is None:
                offset = (await reader.offsets_at(earlier.read_from))[source]
                earlier.skipped |= offset > reader.starts[source]
            reader.consumer.seek(source, offset)
            batches = reader.to_end() if until_seq is None else reader.follow()
            while earlier.seq < (until_seq or earlier.seq + 1) and (records := await anext(batches, None)):
                for record in records:
                    parsed = orjson.loads(record.value)
                    earlier.seq = parsed["seq"]
                    if "subject" not in parsed or is_ours(parsed["subject"]):
                        earlier.follow(parsed)
                offset = records[-1].offset + 1
                patience.reschedule(asyncio.get_running_loop().time() + _STALLED)
                await asyncio.sleep(0)
            # Afterwards, since a reader passes without a word over records that are deleted in front of it.
            since = (await reader.offsets_at(earlier.since))[source]
            start = (await reader.consumer.beginning_offsets([source]))[source]
        earlier.deleted |= start > began and start >= since
        return offset

    async def watch_file(self) -> None:
        """An edit that cannot be used is logged, and the policy in force stays."""
        if (path := self.options.policy_file) is None:
            return
        loaded = seen = None
        while True:
            await asyncio.sleep(_FILE_POLL)
            before, seen = seen, _version(path)
            if seen == before != loaded:  # It has stood still, so an editor is not halfway through writing it.
                loaded = seen
                try:
                    await self._load(path)
                except Exception as error:
                    log.error("%s has changed, and is not put in force: %s", path, error)
                    loaded = None if isinstance(error, KafkaError | TimeoutError) else loaded

    async def _load(self, path: Path) -> None:
        parsed = await asyncio.to_thread(
            read_policy, path
        )  # It is read once soon after every start, which can be slow.
        if parsed[0].digest == self.file.policy.digest:
            return
        rulebook = Rulebook(*parsed)
        for warning in rulebook.warnings:
            log.warning("%s", warning)
        if rulebook.has_certain_mistake:
            raise Incompatible("it has a mistake that would stop every such action")
        await provision.provision(self.options.cluster, rulebook.policy)
        await self.check_file(rulebook)
        async with self._file_changed:
            self.file = rulebook
            self._file_changed.notify_all()


def _version(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None
