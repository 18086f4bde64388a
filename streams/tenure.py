"""One unbroken spell of owning a partition: inputs go to the core, and what it decides is committed.

Readers and timers change the core in memory and fill the next batch while the last one commits. Nothing is visible
before its commit, and any failure ends the tenure, taking with it all that was not committed.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from aiokafka import ConsumerRecord

from secondpass.agents.core import Core
from secondpass.agents.events import Event, Step
from secondpass.agents.trail import Trail
from secondpass.schemas import wire
from secondpass.schemas.audit import Gap, Origin
from secondpass.schemas.review import Brief, Opinion, Review
from secondpass.schemas.state import LogMeta
from secondpass.streams.admission import Admission
from secondpass.streams.clock import Clock
from secondpass.streams.courier import Courier
from secondpass.streams.inputs import Feed, events_in, rerouting_headers
from secondpass.streams.observer import Observer
from secondpass.streams.restore import LOG_KEY
from secondpass.streams.topics import partition_of
from secondpass.streams.transactions import Batch, Writer

_SLICE = 64
"""Records or timers handled before other tasks get a turn."""
_FULL_STEPS, _FULL_BYTES = 1000, 2 << 20
_LINGER = 0.1
"""How long a batch with nothing for anyone to read may wait. A quick opinion then shares its proposal's transaction."""


@dataclass(frozen=True)
class Shared:
    """What the partitions of one worker have in common."""

    admission: Admission
    reviews: Courier[Brief]
    observer: Observer
    commits: asyncio.Semaphore
    shadow: bool


class Tenure:
    def __init__(self, core: Core, trail: Trail, offsets: dict[str, int], clock: Clock, shared: Shared) -> None:
        self.core, self._trail, self._offsets, self._clock, self._shared = core, trail, offsets, clock, shared
        self._partition = trail.partition
        self.committed_offsets = dict(offsets)
        self._batch = Batch()
        self._steps: list[Step] = []
        self._urgent, self._has_space, self._timers_moved = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._has_space.set()
        self._linger: asyncio.TimerHandle | None = None
        self._armed_for = 0
        self._closing = False

    async def run(self, writer: Writer, proposals: Feed, answers: Feed, stop: asyncio.Event) -> None:
        """Returns after `stop`, with all that was applied committed. Pending reviews pass to the next owner."""
        for brief, reviews in self.core.outstanding():
            self._ask(brief, reviews)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._commit(writer))
            sources = [
                tasks.create_task(self._read(proposals, self._shared.admission.wait)),
                tasks.create_task(self._read(answers, None)),
                tasks.create_task(self._keep_time()),
            ]
            await stop.wait()
            for source in sources:
                source.cancel()
            self._closing = True
            self._urgent.set()

    def record(self, step: Step) -> None:
        """Adds all that a step led to, to the next batch."""
        batch, partition = self._batch, self._partition
        key = step.subject.encode() if step.subject is not None else None
        batch.add("audit", partition, key, self._trail.append(step))
        if step.verdict and not self._shared.shadow:
            headers = [("traceparent", step.verdict.traceparent.encode())] if step.verdict.traceparent else ()
            batch.add("feedback", partition, key, step.feedback_record(), headers)
            if step.outlet:
                batch.add(step.outlet, partition, key, step.outlet_record(), headers)
        if step.notice and not self._shared.shadow:
            batch.add("events", partition, key, wire.dumps(step.notice))
        if step.brief:
            self._ask(step.brief, step.reviews)
        self._steps.append(step)
        self._filled(urgent=bool(step.verdict or step.notice))

    async def _read(self, feed: Feed, admit: Callable[[], Awaitable[int]] | None) -> None:
        while True:
            polled = await feed.poll()
            if isinstance(polled, Gap):
                origin = Origin(topic=polled.topic, partition=self._partition, offset=polled.expected)
                self.record(self.core.apply(Event.of(polled, origin), self._clock()))
                self._offsets[polled.topic] = polled.resumed
                self._filled(urgent=True)
                continue
            done = 0
            while done < len(polled):
                if done:
                    await asyncio.sleep(0)
                await self._has_space.wait()
                count = min(_SLICE, await admit()) if admit else _SLICE
                for record in polled[done : done + count]:
                    if not self._fire_timers():
                        await asyncio.sleep(0)
                        break
                    self._take(record)
                    done += 1
                self._after_work()
            if not polled:
                for topic, position in (await feed.positions()).items():
                    if position != self._offsets.get(topic, 0):
                        self._offsets[topic] = position
                        self._filled(urgent=False)

    def _take(self, record: ConsumerRecord) -> None:
        """Has no await, so that a record's effects and its offset always fall in the same batch."""
        settings = self.core.state.settings
        for event in events_in(record, self._clock.lead, settings.max_bytes):
            subject = event.subject
            home = self._partition if subject is None else partition_of(subject, settings.partitions)
            if subject is not None and home != self._partition:
                self._batch.add("rerouted", home, subject.encode(), event.body, rerouting_headers(event))
                self._filled(urgent=True)
                continue
            if isinstance(event.message, Opinion) and event.message.status in ("answered", "truncated"):
                self._shared.admission.answered((event.message.latency_ms or 0) / 1000)
            self.record(self.core.apply(event, self._clock()))
        self._offsets[record.topic] = record.offset + 1

    async def _keep_time(self) -> None:
        while True:
            await self._has_space.wait()
            caught_up = self._fire_timers()
            self.core.sweep(now := self._clock())
            if self.core.state.journal:
                self._filled(urgent=False)
            self._shared.admission.freed()
            self._armed_for = min(self.core.next_timer or now + 1000, now + 1000) if caught_up else now
            self._timers_moved.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout((self._armed_for - now) / 1000):
                    await self._timers_moved.wait()

    def _fire_timers(self) -> bool:
        """Whether none is left due. Inputs wait until then, so that they meet the cases as time has left them."""
        for _ in range(_SLICE):
            if (step := self.core.tick(self._clock())) is None:
                return True
            self.record(step)
        return False

    def _after_work(self) -> None:
        self._shared.admission.freed()
        if (due := self.core.next_timer) is not None and due < self._armed_for:
            self._timers_moved.set()

    def _ask(self, brief: Brief, reviews: list[Review]) -> None:
        for review in reviews:
            # The critic has only the wall to go by.
            addressed = {"partition": self._partition, "deadline": review.deadline - self._clock.lead}
            self._shared.reviews.post(None, brief, review.on_wire() | addressed)

    def _filled(self, *, urgent: bool) -> None:
        if len(self._steps) >= _FULL_STEPS or self._batch.size >= _FULL_BYTES:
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
                last, offsets = self._closing, dict(self._offsets)
                batch, steps = self._cut(offsets)
                started = time.monotonic()
                await writer.commit(batch)
            self.committed_offsets = offsets
            self._shared.observer.committed(self._partition, steps, time.monotonic() - started)

    def _cut(self, offsets: dict[str, int]) -> tuple[Batch, list[Step]]:
        batch, steps, self._batch, self._steps = self._batch, self._steps, Batch(), []
        for key, value in self.core.changes():
            batch.add("state", self._partition, key, value)
        log = LogMeta(offsets=offsets, seq=self._trail.seq, hash=self._trail.hash)
        batch.add("state", self._partition, LOG_KEY, wire.dumps(log))
        if self._linger:
            self._linger.cancel()
        self._linger = None
        self._urgent.clear()
        self._has_space.set()
        return batch, steps
