"""An executor's work on its partitions, from one rebalance to the next: what it takes, and what it commits."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.structs import OffsetAndMetadata

from secondpass.schemas.base import wall_clock
from secondpass.schemas.parked import Parking
from secondpass.streams.executor.attempts import Attempts
from secondpass.streams.executor.parked_actions import ParkedActions, write_note
from secondpass.streams.executor.progress import Progress
from secondpass.streams.executor.recovery import Recovery
from secondpass.streams.executor.subject_queues import SubjectQueues
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.keys import LatestKeys, read_opened
from secondpass.streams.kafka.logs import retry_logger
from secondpass.streams.kafka.patches import committed_offsets
from secondpass.streams.kafka.producer import Producer

log = retry_logger(__name__)

_MAX_BACKLOG = 2000
"""Unfinished records at which a partition is no longer read."""
_COMMIT_EVERY = 0.5
_CHECKPOINT_EVERY = 600
"""Seconds. `.parked` keeps every checkpoint, so they are rare; `.results` covers the time since the last."""
_MAY_HAVE_RUN = (
    "It may have been carried out: the group's offsets were lost, and the results of that time have expired."
)


class AssignmentRunner:
    """It pauses its partitions until it has worked out where each goes on."""

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        consumer: AIOKafkaConsumer,
        producer: Producer,
        attempts: Attempts,
        ignore: Collection[str],
    ) -> None:
        self._cluster, self._consumer, self._producer = cluster, consumer, producer
        self._attempts, self._ignore = attempts, ignore
        self._sources = {source.partition: source for source in consumer.assignment()}
        self._parked = ParkedActions(name)
        self._progress: dict[int, Progress] = {}
        self._recoveries: dict[int, Recovery] = {}
        self._queues: SubjectQueues | None = None
        self._taken: list[Parking] = []
        self._has_taken = asyncio.Event()
        self._committed: dict[TopicPartition, OffsetAndMetadata] = {}
        self._checkpoint_due = time.monotonic() + _CHECKPOINT_EVERY
        consumer.pause(*self._sources.values())
        self.task = asyncio.create_task(self._run())
        """Ends only with an error."""

    def take(self, record: ConsumerRecord) -> None:
        progress = self._progress[record.partition]
        if record.offset < progress.next:
            raise KafkaError(f"{record.topic} went back to offset {record.offset}, so it was cut back or made again")
        progress.next, progress.newest = record.offset + 1, max(progress.newest, record.timestamp)
        action = self._label(record)
        if action and record.offset < progress.lost_before:
            status = self._recoveries[record.partition].status(action, record.timestamp)
            if status != "unfinished":
                progress.inherited_before = progress.lost_before
                log.warning(
                    "The group's offsets for %s are gone. Finished actions are skipped, and those in doubt are parked.",
                    record.topic,
                )
                doubt = {"event": "parked", "detail": _MAY_HAVE_RUN}
                action = action.model_copy(update=doubt) if status == "unknown" else None
        if progress.next >= progress.lost_before:
            self._recoveries.pop(record.partition, None)
        if action:
            progress.unfinished.add(record.offset)
            self._taken.append(action)
            self._has_taken.set()

    def counts(self) -> tuple[int, int, int]:
        """Its unfinished actions, its parked ones and its partitions. Any thread may ask, so it walks copies."""
        unfinished = sum(len(progress.unfinished) for progress in list(self._progress.values()))
        return unfinished, sum(map(len, list(self._parked.held.values()))), len(self._sources)

    def pause_full_partitions(self) -> None:
        for partition, progress in self._progress.items() if self._queues else ():
            full = len(progress.unfinished) >= _MAX_BACKLOG
            (self._consumer.pause if full else self._consumer.resume)(self._sources[partition])

    async def stop(self, grace: float) -> None:
        """Gives the attempts under way `grace` seconds to finish, and half as long again to the last commit."""
        if self._queues:
            await self._queues.stop(grace)
        self.task.cancel()
        await asyncio.wait([self.task])
        if self._queues:
            with suppress(TimeoutError):
                async with asyncio.timeout(grace / 2):
                    await self._commit(final=True)
                    await self._checkpoint(final=True)

    async def _run(self) -> None:
        await self._find_positions()
        self._parked.keys = LatestKeys(self._cluster)
        async with read_opened(self._cluster, "parked", list(self._sources)) as reader, asyncio.TaskGroup() as tasks:
            await self._parked.load(reader, self._finished())
            for partition, progress in self._progress.items():
                if progress.next < progress.lost_before:
                    await self._recover(partition, progress)
                self._consumer.seek(self._sources[partition], progress.next)
            self._queues = queues = SubjectQueues(
                self._cluster.topics.prefix, self._producer, self._attempts, self._parked, self._progress, tasks
            )
            self.pause_full_partitions()
            log.info("ready: partitions %s, %d subjects parked", sorted(self._sources), len(self._parked.held))
            tasks.create_task(self._commit_and_start(queues))
            for subject in self._parked.held:
                queues.wake(subject)
            async for records in reader.follow(retry=True):
                for note in self._parked.notes(records):
                    if note.event in ("retry", "skip"):  # The rest are our own, applied as we wrote them.
                        self._parked.apply(note)
                        queues.wake(note.subject)

    async def _find_positions(self) -> None:
        sources = list(self._sources.values())
        self._parked.topic_id = await self._cluster.topic_id("execute")
        committed = await committed_offsets(self._consumer, sources)
        firsts, ends = await self._consumer.beginning_offsets(sources), await self._consumer.end_offsets(sources)
        for source in sources:
            self._progress[source.partition] = Progress.resume(committed.get(source), firsts[source], ends[source])
            # The one offset after a record is its transaction's marker.
            if source in committed and (at := committed[source].offset) + 1 < firsts[source]:
                log.error("%s:%d expired unread from offset %d to %d.", *source, at, firsts[source])

    async def _recover(self, partition: int, progress: Progress) -> None:
        if checkpoint := self._parked.checkpoints.get(partition):
            progress.inherited_before = progress.lost_before
        await (recovery := Recovery(checkpoint)).load(self._cluster, partition)
        if recovery.first_start:
            progress.lost_before = 0
        else:
            self._recoveries[partition] = recovery

    async def _commit_and_start(self, queues: SubjectQueues) -> None:
        """Nothing starts before Kafka knows that it may have. A process that has lost its partitions cannot commit."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_COMMIT_EVERY):
                    await self._has_taken.wait()
            self._has_taken.clear()
            count = len(self._taken)
            await self._checkpoint(final=False)
            if await self._commit(final=False):
                for action in self._taken[:count]:
                    queues.add(action)
                del self._taken[:count]
                self._parked.forget_before(self._finished())

    async def _commit(self, *, final: bool) -> bool:
        offsets = {self._sources[number]: each.to_commit(final=final) for number, each in self._progress.items()}
        if offsets != self._committed:
            try:
                await self._consumer.commit(offsets)
            except KafkaError as error:
                log.warning("Could not commit, so some actions may be handed over again: %r", error)
                return False
            self._committed = offsets
        return True

    async def _checkpoint(self, *, final: bool) -> None:
        if periodic := time.monotonic() > self._checkpoint_due:
            self._checkpoint_due = time.monotonic() + _CHECKPOINT_EVERY
        for partition, progress in self._progress.items():
            last = self._parked.checkpoints.get(partition)
            offset, until = (last.offset, last.started_until or 0) if last else (0, 0)
            if not progress.newest:
                continue
            if final and max(progress.inherited_before, progress.lost_before) <= progress.next:
                until = progress.newest
            elif progress.newest > until:
                until = max(progress.newest, wall_clock()) + _CHECKPOINT_EVERY * 1000
            elif not (final or periodic) or progress.finished_before <= offset:
                continue
            about = self._note_on(partition, max(offset, progress.finished_before), subject="", id="")
            self._parked.apply(await write_note(self._producer, about, "cleared", started_until=until))

    def _finished(self) -> dict[int, int]:
        return {partition: progress.finished_before for partition, progress in self._progress.items()}

    def _label(self, record: ConsumerRecord) -> Parking | None:
        """Reads just enough to queue a record, or to name it if it is parked. None: it is another executor's."""
        claimed: dict[str, str] = {}
        with suppress(ValueError, AttributeError):
            claimed = {key: value for key, value in orjson.loads(record.value).items() if isinstance(value, str)}
        if claimed.get("action") in self._ignore:
            return None
        position = f"@{record.topic}:{record.partition}:{record.offset}"
        return self._note_on(
            record.partition,
            record.offset,
            subject=claimed.get("subject", position),
            id=claimed.get("id", position),
            record=(record.value or b"").decode(errors="replace"),
            traceparent=claimed.get("traceparent"),
        )

    def _note_on(self, partition: int, offset: int, **fields: Any) -> Parking:
        ours: dict[str, Any] = {
            "executor": self._parked.name,
            "topic_id": self._parked.topic_id,
            "at": datetime.now(UTC),
        }
        return Parking(event="behind", partition=partition, offset=offset, **ours | fields)
