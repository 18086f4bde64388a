"""An executor's work on its partitions, from one rebalance to the next: one lane for each subject."""

import asyncio
import logging
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

import orjson
from aiokafka import AIOKafkaProducer, ConsumerRecord

from secondpass.schemas import wire
from secondpass.schemas.parked import Parking
from secondpass.schemas.verdict import Result
from secondpass.streams.client.asynchronous import result_of
from secondpass.streams.executor.approved import NotApproved, read_approved
from secondpass.streams.executor.attempts import Attempts, Interrupted
from secondpass.streams.executor.parked_actions import ParkedActions, write
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.reading import keep_following, read

log = logging.getLogger(__name__)


class AssignmentRunner:
    """A record counts as finished only once its result, or its place in the lot, is stored in Kafka."""

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        partitions: list[int],
        producer: AIOKafkaProducer,
        attempts: Attempts,
        ignore: Collection[str],
    ) -> None:
        self._cluster, self._producer, self._attempts, self._ignore = cluster, producer, attempts, ignore
        self._lot = ParkedActions(name)
        self._queues: dict[str, deque[Parking]] = {}
        self._lanes: dict[str, asyncio.Task[None]] = {}
        self._unfinished: dict[int, set[int]] = {partition: set() for partition in partitions}
        self._next: dict[int, int] = {}
        self._group: asyncio.TaskGroup | None = None
        self._stopping = asyncio.Event()
        self.task = asyncio.create_task(self._run())
        """Ends only with an error."""

    def take(self, record: ConsumerRecord) -> None:
        self._next[record.partition] = record.offset + 1
        if action := self._label(record):
            self._unfinished[record.partition].add(record.offset)
            self._queues.setdefault(action.subject, deque()).append(action)
            self._wake(action.subject)

    def backlog(self, partition: int) -> int:
        return len(self._unfinished.get(partition, ()))

    def offsets(self) -> dict[int, int]:
        """What may be committed: in each partition, up to the oldest record that is not finished."""
        return {partition: min(self._unfinished[partition], default=after) for partition, after in self._next.items()}

    async def stop(self, grace: float) -> None:
        """Starts nothing more, and gives the attempts under way some time to finish."""
        self._stopping.set()
        if self._lanes:
            await asyncio.wait(self._lanes.values(), timeout=grace)
        self.task.cancel()
        await asyncio.wait([self.task])

    async def _run(self) -> None:
        async with read(self._cluster, "parked", list(self._unfinished)) as reader, asyncio.TaskGroup() as group:
            await self._lot.load(reader)
            self._group = group
            log.info("ready: partitions %s, %d subjects parked", sorted(self._unfinished), len(self._lot.held))
            for subject in [*self._lot.held, *self._queues]:
                self._wake(subject)
            async for records in keep_following(reader):
                for word in self._lot.words(records):
                    if word.event in ("retry", "skip"):  # The rest are our own, applied as we wrote them.
                        self._lot.apply(word)
                        self._wake(word.subject)

    def _wake(self, subject: str) -> None:
        if self._group and subject not in self._lanes and not self._stopping.is_set():
            self._lanes[subject] = self._group.create_task(self._lane(subject))

    async def _lane(self, subject: str) -> None:
        with suppress(Interrupted):
            while not self._stopping.is_set():
                if due := self._lot.due(subject):
                    await (self._note(due, "cleared") if due.event == "skip" else self._carry_out(due))
                elif queue := self._queues.get(subject):
                    action = queue.popleft()
                    await self._admit(action)
                    self._unfinished[action.partition].discard(action.offset)
                else:
                    break
        self._queues.pop(subject, None)
        del self._lanes[subject]

    async def _admit(self, action: Parking) -> None:
        if self._lot.has_passed(action):
            if result := self._lot.result(action):  # The last owner may have died before it could report.
                await self._report(action, result)
        elif action.subject in self._lot.held:
            await self._note(action, "behind", detail="An earlier action of this subject is parked.")
        else:
            await self._carry_out(action)

    async def _carry_out(self, action: Parking) -> None:
        try:
            approved = read_approved(action.record or "", self._cluster.topics.prefix)
        except NotApproved as error:  # No result: nothing shows that the gate knows of this action.
            return await self._note(action, "parked", detail=str(error))
        result = result_of(approved.verdict, *await self._attempts.carry_out(approved, self._stopping))
        if result.status == "failed":
            # Noted first: once the gate has heard that nothing happened, no redelivery may run it after all.
            await self._note(action, "cleared", result=result)
        await self._report(action, result)
        if result.status == "unknown":
            await self._note(action, "parked", detail=result.detail)
        elif action.offset in self._lot.held.get(action.subject, ()):
            await self._note(action, "cleared")
        return None

    async def _note(self, action: Parking, event: str, **fields: object) -> None:
        word = await write(self._producer, self._cluster, action, event, **fields)
        self._lot.apply(word)
        if event != "cleared":
            log.error("Parked %r of %r: %s", word.id, word.subject, word.detail)

    async def _report(self, action: Parking, result: Result) -> None:
        headers = [("traceparent", action.traceparent.encode())] if action.traceparent else None
        topic, key = self._cluster.topics["results"], result.subject.encode()
        await self._producer.send_and_wait(topic, wire.dumps(result), key, action.partition, headers=headers)

    def _label(self, record: ConsumerRecord) -> Parking | None:
        """Reads just enough to put a record in its lane, or to name it in the lot. None: it is another executor's."""
        claimed: dict[str, str] = {}
        with suppress(ValueError, AttributeError):
            claimed = {key: value for key, value in orjson.loads(record.value).items() if isinstance(value, str)}
        if claimed.get("action") in self._ignore:
            return None
        position = f"@{record.topic}:{record.partition}:{record.offset}"
        return Parking(
            event="behind",
            executor=self._lot.name,
            subject=claimed.get("subject", position),
            id=claimed.get("id", position),
            partition=record.partition,
            offset=record.offset,
            at=datetime.now(UTC),
            record=(record.value or b"").decode(errors="replace"),
            traceparent=claimed.get("traceparent"),
        )
