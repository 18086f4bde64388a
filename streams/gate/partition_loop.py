"""One unbroken spell of owning a partition: inputs go to the core, and what it decides is committed.

Readers and timers change the core in memory and fill the next batch while the last one commits. Nothing is visible
before its commit, and any failure ends the tenure, taking with it all that was not committed.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from aiokafka import ConsumerRecord

from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.core import Core
from secondpass.agents.engine.events import Event, Step
from secondpass.schemas.audit import Gap, Origin
from secondpass.schemas.base import Millis
from secondpass.schemas.review import Brief, Opinion, Review
from secondpass.streams.critic.in_process import Inbox, InProcessCritic
from secondpass.streams.gate.admission import Admission
from secondpass.streams.gate.clock import Clock
from secondpass.streams.gate.inputs import events_in, first_few
from secondpass.streams.gate.outbox import Outbox
from secondpass.streams.kafka.batch_publisher import BatchPublisher
from secondpass.streams.kafka.fetcher import PartitionFetcher
from secondpass.streams.kafka.topics import partition_of
from secondpass.streams.kafka.transactions import Writer
from secondpass.streams.observer import Observer

_SLICE = 64
"""Records or timers handled before other tasks get a turn."""
_MAY_WAIT = ("proposed", "rerouted")
"""Under overload, the inputs that bring more work. The others end it."""
_LINGER = 0.1
"""How long a batch with nothing for anyone to read may wait. A quick opinion then shares its proposal's transaction."""


@dataclass(frozen=True)
class WorkerContext:
    """What the partitions of one worker have in common."""

    admission: Admission
    reviews: BatchPublisher[Brief]
    observer: Observer
    commits: asyncio.Semaphore
    shadow: bool
    critic: InProcessCritic | None = None


class PartitionLoop:
    """Its plain methods never await, so an input's effects and its offset always fall in the same batch."""

    def __init__(self, core: Core, trail: Trail, offsets: dict[str, int], clock: Clock, shared: WorkerContext) -> None:
        self.core, self._offsets, self._clock, self._shared = core, offsets, clock, shared
        self._partition = trail.partition
        self.committed_offsets = dict(offsets)
        self._inbox = Inbox(shared.critic, self._partition, core.state.settings.max_bytes)
        self._outbox = Outbox(trail, shadow=shared.shadow)
        self._urgent, self._has_space, self._timers_moved = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._has_space.set()
        self._linger: asyncio.TimerHandle | None = None
        self._armed_for = 0
        self._closing = False

    async def run(self, writer: Writer, feeds: dict[str, PartitionFetcher], stop: asyncio.Event) -> None:
        """Returns after `stop`, with all that was applied committed. Pending reviews pass to the next owner."""
        for brief, reviews in self.core.outstanding():
            self._ask(brief, reviews)
        async with self._inbox, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._commit(writer))
            sources = [
                *(tasks.create_task(self._read(feed, may_wait=name in _MAY_WAIT)) for name, feed in feeds.items()),
                tasks.create_task(self._listen()),
                tasks.create_task(self._keep_time()),
            ]
            await stop.wait()
            for source in sources:
                source.cancel()
            self._closing = True
            self._urgent.set()

    def record(self, step: Step) -> None:
        """Adds all that a step led to, to the next batch."""
        self._record([step])

    async def _read(self, feed: PartitionFetcher, *, may_wait: bool) -> None:
        while True:
            polled = await feed.poll()
            if isinstance(polled, Gap):
                origin = Origin(topic=polled.topic, partition=self._partition, offset=polled.expected)
                self.record(self.core.apply(Event.of(polled, origin), self._clock()))
                self._offsets[polled.topic] = polled.resumed
                continue
            done = 0
            while done < len(polled):
                await self._has_space.wait()
                count = min(_SLICE, await self._shared.admission.wait()) if may_wait else _SLICE
                done += self._take(first_few(polled[done : done + count]))
                if done < len(polled):
                    await asyncio.sleep(0)
            if feed.position != self._offsets.get(feed.topic, 0):
                self._offsets[feed.topic] = feed.position
                self._filled(urgent=False)

    async def _listen(self) -> None:
        while await self._inbox.filled():
            await self._has_space.wait()
            steps: list[Step] = []
            while len(steps) < _SLICE and self._fire_timers(now := self._clock(), steps):
                if (event := self._inbox.take()) is None:
                    break
                steps.append(self._apply(event, now))
            self._record(steps)

    async def _keep_time(self) -> None:
        while True:
            await self._has_space.wait()
            steps: list[Step] = []
            caught_up = self._fire_timers(now := self._clock(), steps)
            self._record(steps)
            self.core.sweep(now)
            if self.core.state.changelog:
                self._filled(urgent=False)
            self._armed_for = min(self.core.next_timer or now + 1000, now + 1000) if caught_up else now
            self._timers_moved.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout((self._armed_for - now) / 1000):
                    await self._timers_moved.wait()

    def _take(self, records: Sequence[ConsumerRecord]) -> int:
        """How many it took: all, unless many timers fell due. Each stage runs for all before the next begins."""
        settings, taken = self.core.state.settings, 0
        parsed = [events_in(record, self._clock.lead, settings.max_bytes) for record in records]
        self.core.prepare(event for events in parsed for event in events if self._home(event) == self._partition)
        steps: list[Step] = []
        for record, events in zip(records, parsed, strict=True):
            if not self._fire_timers(now := self._clock(), steps):
                break
            for event in events:
                if (home := self._home(event)) == self._partition:
                    steps.append(self._apply(event, now))
                else:
                    self._outbox.reroute(event, home)
                    self._filled(urgent=True)
            self._offsets[record.topic] = record.offset + 1
            taken += 1
        self._record(steps)
        return taken

    def _home(self, event: Event) -> int:
        subject = event.subject
        return self._partition if subject is None else partition_of(subject, self.core.state.settings.partitions)

    def _apply(self, event: Event, now: Millis) -> Step:
        if isinstance(message := event.message, Opinion) and message.status in ("answered", "truncated"):
            self._shared.admission.answered((message.latency_ms or 0) / 1000)
        return self.core.apply(event, now)

    def _fire_timers(self, now: Millis, steps: list[Step]) -> bool:
        """Whether none is left due. Inputs wait until then, so that they meet the cases as time has left them."""
        for _ in range(_SLICE):
            if (step := self.core.tick(now)) is None:
                return True
            steps.append(step)
        return False

    def _record(self, steps: list[Step]) -> None:
        if not steps:
            return
        self._outbox.add(steps)
        for step in steps:
            if step.brief:
                self._ask(step.brief, step.reviews)
        self._filled(urgent=any(step.verdict or step.notice for step in steps))
        self._shared.admission.freed()
        if (due := self.core.next_timer) is not None and due < self._armed_for:
            self._timers_moved.set()

    def _ask(self, brief: Brief, reviews: list[Review]) -> None:
        critic = self._shared.critic
        for review in reviews:
            if lead := self._clock.lead:  # The critic has only the wall to go by.
                review = review.model_copy(update={"deadline": review.deadline - lead})
            if not (critic and critic.offer(self._partition, brief, review)):
                self._shared.reviews.post(None, brief, review.on_wire() | {"partition": self._partition})

    def _filled(self, *, urgent: bool) -> None:
        if self._outbox.full:
            self._has_space.clear()
            urgent = True
        if urgent:
            self._urgent.set()
        elif self._linger is None:
            self._linger = asyncio.get_running_loop().call_later(_LINGER, self._urgent.set)

    async def _commit(self, writer: Writer) -> None:
        last = False
        while not last:
            await self._urgent.wait()
            # Under load, fewer and larger transactions finish sooner than every partition committing flat out.
            async with self._shared.commits:
                last, offsets, heard = self._closing, dict(self._offsets), self._inbox.applied
                batch, steps = self._outbox.cut(self.core.changes(), offsets)
                self._emptied()
                started = time.monotonic()
                await writer.commit(batch)
            self.committed_offsets = offsets
            self._inbox.committed(heard)
            self._shared.observer.committed(self._partition, steps, time.monotonic() - started)

    def _emptied(self) -> None:
        if self._linger:
            self._linger.cancel()
        self._linger = None
        self._urgent.clear()
        self._has_space.set()
