"""Runs one partition under one policy: inputs go to the core, and what it decides is committed.

Readers and timers change the core in memory and fill the next batch while the last one commits. Nothing is visible
before its commit, and any failure ends the loop, taking with it all that was not committed.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from aiokafka import ConsumerRecord

from secondpass.agents.engine.answering import LooksUp
from secondpass.agents.engine.core import Core
from secondpass.agents.engine.driver import Driver
from secondpass.agents.engine.events import Event, Step
from secondpass.schemas.audit import Capacity, Origin
from secondpass.schemas.base import Millis
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.review import Brief, Opinion, Review
from secondpass.streams.critic.in_process import InProcessCritic
from secondpass.streams.gate.admission import Admission
from secondpass.streams.gate.clock import Clock
from secondpass.streams.gate.inbox import Inbox
from secondpass.streams.gate.inputs import events_in, first_few, mark_superseded, poll, resolutions_among
from secondpass.streams.gate.outbox import Outbox
from secondpass.streams.kafka.batch_publisher import BatchPublisher
from secondpass.streams.kafka.fetcher import PartitionFetcher
from secondpass.streams.kafka.topics import partition_of
from secondpass.streams.kafka.transactions import Writer
from secondpass.streams.observer import Observer, WhenDurable

log = logging.getLogger(__name__)

_SLICE = 64
"""Records or timers handled before other tasks get a turn."""
_LINGER = 0.1
"""How long a batch with nothing for anyone to read may wait. A quick answer then shares its proposal's transaction."""
_IDLE_MS, _PACING_MS = 1000, 50
"""How often the loop looks at the clock, and at the critic's allowance while cases wait for it."""


@dataclass(frozen=True)
class WorkerContext:
    """What the partitions of one worker have in common."""

    admission: Admission
    reviews: BatchPublisher[Brief]
    observer: Observer
    commits: asyncio.Semaphore
    critic: InProcessCritic | None = None
    services: LooksUp | None = None


class PartitionLoop:
    """Its plain methods never await, so an input's effects and its offset always fall in the same batch."""

    def __init__(self, core: Core, outbox: Outbox, clock: Clock, context: WorkerContext) -> None:
        self.core, self._outbox, self._clock, self._context = core, outbox, clock, context
        self._partition, self._offsets = core.settings.partition, outbox.offsets
        self.committed_offsets = dict(self._offsets)
        self._steps: list[Step] = []
        self._kept: list[Step] = []
        self._notes: list[WhenDurable] = []
        self._driver = Driver(self._steps.append, core, stored=True)
        self._inbox = Inbox(context.critic, context.services, self._partition, core.settings.max_bytes)
        self._urgent, self._has_space, self._timers_moved = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._has_space.set()
        self._rerouted = asyncio.Lock()
        """Held while a fetch of `.rerouted` is applied. With only an equal share of the turns, the partition that
        counts a busy shared limit would fall ever further behind the requests of all the others."""
        self._linger: asyncio.TimerHandle | None = None
        self._armed_for = 0
        self._closing = False

    async def run(self, writer: Writer, fetchers: dict[str, PartitionFetcher], stop: asyncio.Event) -> None:
        """Returns after `stop`, with all that was applied committed. Open questions pass to the next worker."""
        async with self._inbox, asyncio.TaskGroup() as tasks:
            for brief, reviews in self.core.outstanding():
                self._send_reviews(brief, reviews)
            for request in self.core.outstanding_lookups():
                self._inbox.look_up(request, self._clock.lead)
            tasks.create_task(self._commit(writer))
            sources = [
                *(tasks.create_task(self._read(name, fetcher)) for name, fetcher in fetchers.items()),
                tasks.create_task(self._listen()),
                tasks.create_task(self._keep_time()),
            ]
            await stop.wait()
            for source in sources:
                source.cancel()
            self._closing = True
            self._urgent.set()

    def commit_soon(self) -> None:
        """For what was put in the outbox from outside."""
        self._filled(urgent=True)

    async def _read(self, name: str, fetcher: PartitionFetcher) -> None:
        while True:
            records, gap = await poll(fetcher)
            async with self._rerouted if name == "rerouted" else nullcontext():
                await self._take_all(name, records)
            if gap:
                origin = Origin(topic=gap.topic, partition=self._partition, offset=gap.expected)
                self._driver.catch_up(now := self._clock())
                self._route(Event.of(gap, origin), now)
                self._flush()
            if fetcher.position != self._offsets.get(fetcher.topic, 0):
                self._offsets[fetcher.topic] = fetcher.position
                self._filled(urgent=False)

    async def _take_all(self, name: str, records: list[ConsumerRecord]) -> None:
        resolutions = resolutions_among(records)
        parsed = mark_superseded(self._parse(resolutions, {}))
        marked = {record.offset: events for record, events in zip(resolutions, parsed, strict=True)}
        done = 0
        while done < len(records):
            if name == "proposed":  # The other inputs end work, or are awaited by other partitions.
                async with self._rerouted:
                    pass
                await self._context.admission.ready_for_more()
            await self._has_space.wait()
            few = first_few(records[done : done + _SLICE])
            done += self._take(few, self._parse(few, marked))
            if done < len(records):
                await asyncio.sleep(0)

    async def _listen(self) -> None:
        while await self._inbox.filled():
            await self._has_space.wait()
            while len(self._steps) < _SLICE and self._driver.catch_up(now := self._clock(), _SLICE):
                if (event := self._inbox.take()) is None:
                    break
                self._apply(event, now)
            self._flush()

    async def _keep_time(self) -> None:
        while True:
            await self._has_space.wait()
            caught_up = self._driver.catch_up(now := self._clock(), _SLICE)
            if caught_up and self.core.statistics.waiting_for_critic:
                self._pace(0, now)
            self._flush()
            self._driver.sweep(now)
            if self.core.has_changes:
                self._filled(urgent=False)
            self._armed_for = self._next_look(now) if caught_up else now
            self._timers_moved.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout((self._armed_for - now) / 1000):
                    await self._timers_moved.wait()

    def _next_look(self, now: Millis) -> Millis:
        latest = now + (_PACING_MS if self.core.statistics.waiting_for_critic else _IDLE_MS)
        return min(self.core.next_timer or latest, latest)

    def _parse(self, records: Sequence[ConsumerRecord], by_offset: dict[int, list[Event]]) -> list[list[Event]]:
        lead, max_bytes = self._clock.lead, self.core.settings.max_bytes
        return [by_offset.get(record.offset) or events_in(record, lead, max_bytes) for record in records]

    def _take(self, records: Sequence[ConsumerRecord], parsed: list[list[Event]]) -> int:
        """How many it took: all, unless many timers fell due. Each stage runs for all before the next begins."""
        own = [event for events in parsed for event in events if self._home(event) == self._partition]
        take = self._apply if len(own) == sum(map(len, parsed)) else self._route
        self.core.prepare(own)
        arriving, taken = sum(type(event.message) is Proposal for event in own), 0
        for record, events in zip(records, parsed, strict=True):
            if not self._driver.catch_up(now := self._clock(), _SLICE):
                break
            if arriving and not taken:
                self._pace(arriving, now)
            for event in events:
                take(event, now)
            self._offsets[record.topic] = record.offset + 1
            taken += 1
        self._flush()
        return taken

    def _home(self, event: Event) -> int:
        subject = event.subject
        return self._partition if subject is None else partition_of(subject, self.core.settings.partitions)

    def _route(self, event: Event, now: Millis) -> None:
        if (home := self._home(event)) == self._partition:
            self._apply(event, now)
        else:
            self._outbox.reroute(event, home)
            self._filled(urgent=True)

    def _apply(self, event: Event, now: Millis) -> None:
        if type(message := event.message) is Opinion and message.status in ("answered", "truncated"):
            self._context.admission.answered((message.latency_ms or 0) / 1000)
        self._driver.apply(event, now)

    def _pace(self, arriving: int, now: Millis) -> None:
        if capacity := self._context.admission.new_capacity(self.core.statistics, arriving):
            self._driver.submit(Event.of(Capacity(reviews=capacity)), now)
            self._driver.catch_up(now)  # Those who were waiting go before those who are arriving.

    def _flush(self) -> None:
        """Adds the steps that have been made to the next batch, and sends their questions."""
        if not (steps := self._steps):
            return
        self._outbox.add(steps)
        self._notes += self._context.observer.decided(self._partition, steps)
        if self._context.observer.keeps_steps:
            self._kept += steps
        self.core.pack()
        for step in steps:
            if step.brief:
                self._send_reviews(step.brief, step.reviews)
            for request in step.lookups:
                self._inbox.look_up(request, self._clock.lead)
            if step.error:
                log.error("the core failed on %r of %r", step.id, step.subject, exc_info=step.error)
        self._filled(urgent=any(step.verdict or step.notice or step.places or step.grant for step in steps))
        if self._next_look(steps[-1].at) < self._armed_for:
            self._timers_moved.set()
        steps.clear()

    def _send_reviews(self, brief: Brief, reviews: list[Review]) -> None:
        critic = self._context.critic
        for review in reviews:
            if lead := self._clock.lead:  # The critic has only the wall to go by.
                review = review.model_copy(update={"deadline": review.deadline - lead})
            if not (critic and critic.offer(self._partition, brief, review)):
                self._context.reviews.post(None, brief, review.on_wire() | {"partition": self._partition})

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
            async with self._context.commits:
                started = time.monotonic()
                if not self._outbox.full:  # What is decided while the transaction opens need not wait for the next.
                    await writer.begin(self._outbox.targets)
                last, offsets, answers = self._closing, dict(self._offsets), self._inbox.applied
                batch, notes, self._notes = self._outbox.cut(self.core.changes()), self._notes, []
                steps, self._kept = self._kept, []
                self._emptied()
                await writer.commit(batch)
            self.committed_offsets = offsets
            self._inbox.committed(answers)
            self._context.observer.committed(self._partition, steps, time.monotonic() - started)
            for note in notes:
                note()

    def _emptied(self) -> None:
        if self._linger:
            self._linger.cancel()
        self._linger = None
        self._urgent.clear()
        self._has_space.set()
