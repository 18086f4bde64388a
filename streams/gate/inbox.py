"""Answers that reach a partition from within its own process: opinions, and look-ups."""

import asyncio
from collections import deque

from secondpass.agents.engine.answering import LooksUp, look_up
from secondpass.agents.engine.events import Event
from secondpass.schemas.base import Millis
from secondpass.schemas.questions import LookupRequest
from secondpass.schemas.review import Opinion
from secondpass.streams.critic.in_process import InProcessCritic


class Inbox:
    """When the block ends, opinions that were not committed are published. Look-ups are dropped, and asked again."""

    def __init__(
        self, critic: InProcessCritic | None, services: LooksUp | None, partition: int, max_bytes: int
    ) -> None:
        self._critic, self._services, self._partition, self._max_bytes = critic, services, partition, max_bytes
        self._waiting: deque[Event] = deque()
        self._uncommitted: deque[Event] = deque()
        self._lookups: set[asyncio.Task[None]] = set()
        self._filled = asyncio.Event()

    async def __aenter__(self) -> None:
        if self._critic:
            self._critic.listeners[self._partition] = self._put_opinion

    async def __aexit__(self, *_: object) -> None:
        for task in self._lookups:
            task.cancel()
        if self._critic:
            del self._critic.listeners[self._partition]
            # Otherwise the next worker would get only a second answer to the same question.
            for event in (*self._uncommitted, *self._waiting):
                if isinstance(event.message, Opinion):
                    self._critic.publish(self._partition, event.message)

    def look_up(self, request: LookupRequest, lead: Millis) -> None:
        async def fetch() -> None:
            self._put(Event.of(await look_up(self._services, request, lead)))

        self._lookups.add(task := asyncio.create_task(fetch()))
        task.add_done_callback(self._lookups.discard)

    async def filled(self) -> bool:
        """Waits for an answer. Gives other tasks a turn even if there is one."""
        if self._waiting:
            await asyncio.sleep(0)
            return True
        self._filled.clear()
        return await self._filled.wait()

    def take(self) -> Event | None:
        if not self._waiting:
            return None
        self._uncommitted.append(event := self._waiting.popleft())
        return event

    @property
    def applied(self) -> int:
        """How many have been taken and not committed."""
        return len(self._uncommitted)

    def committed(self, count: int) -> None:
        for _ in range(count):
            self._uncommitted.popleft()

    def _put_opinion(self, opinion: Opinion) -> bool:
        event = Event.of(opinion)
        if fits := len(event.body) <= self._max_bytes:  # Otherwise the topic's reader knows what to make of it.
            self._put(event)
        return fits

    def _put(self, event: Event) -> None:
        self._waiting.append(event)
        self._filled.set()
