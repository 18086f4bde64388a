"""Between a gate and a critic in one process, reviews and opinions need not go through Kafka.

The gate treats an opinion alike however it comes, and the audit records it either way. Whatever cannot be handed over
here, because the critic is full or the partition has moved, takes the topics. An opinion that dies with the process is
asked for again by the partition's next owner.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Protocol

from secondpass.agents.engine.events import Event
from secondpass.schemas.review import Brief, Opinion, Review

Listener = Callable[[Opinion], bool]
"""Takes an opinion for its partition, or returns False. It must not block."""


class InProcessCritic(Protocol):
    """No method blocks, and none promises an opinion."""

    listeners: dict[int, Listener]
    """By partition, the gate in this process that is answering for it."""

    def offer(self, partition: int, brief: Brief, review: Review) -> bool:
        """Begins the review, or returns False if there is no room."""

    def publish(self, partition: int, opinion: Opinion) -> None:
        """Writes an opinion to `.opinions`, for whoever owns the partition next."""


class Inbox:
    """One tenure's opinions from the nearby critic. Those not committed when the block ends are published."""

    def __init__(self, critic: InProcessCritic | None, partition: int, max_bytes: int) -> None:
        self._critic, self._partition, self._max_bytes = critic, partition, max_bytes
        self._waiting: deque[Event] = deque()
        self._uncommitted: deque[Event] = deque()
        self._filled = asyncio.Event()

    async def __aenter__(self) -> None:
        if self._critic:
            self._critic.listeners[self._partition] = self._put

    async def __aexit__(self, *_: object) -> None:
        if self._critic:
            del self._critic.listeners[self._partition]
            # Otherwise the next owner would hear only a second answer to the same question.
            for event in (*self._uncommitted, *self._waiting):
                assert isinstance(event.message, Opinion)
                self._critic.publish(self._partition, event.message)

    async def filled(self) -> bool:
        """Waits for an opinion. Gives other tasks a turn even if there is one."""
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

    def _put(self, opinion: Opinion) -> bool:
        event = Event.of(opinion)
        if len(event.body) > self._max_bytes:  # The topic's reader knows what to make of it.
            return False
        self._waiting.append(event)
        self._filled.set()
        return True
