"""Decides when the gate takes in more proposals, so that a backlog waits in Kafka and not against a deadline."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

_FLOOR = 32
_DOUBLINGS_PER_TIMEOUT = 20


class Admission:
    """One for each worker.

    By Little's law, as many reviews may be open as the critic has lately answered in the time that one may take.
    While no answers come, a slow model looks like a dead one, so the allowance doubles on a timer: the slow one gets
    its concurrency, and the dead one's proposals reach their deadlines together instead of in turns.
    """

    def __init__(
        self, ceiling: int, timeout: float, in_review: Callable[[], int], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._ceiling, self._timeout, self._in_review, self._clock = ceiling, timeout, in_review, clock
        self._answers: deque[float] = deque(maxlen=ceiling)
        self._fastest = timeout
        self._silent_since: float | None = None
        self._changed = asyncio.Event()
        self._turn = asyncio.Lock()

    def answered(self, latency: float) -> None:
        self._fastest = min(latency, self._fastest) if self._answers else min(latency, self._timeout)
        self._answers.append(self._clock())

    def freed(self) -> None:
        self._changed.set()

    def room(self) -> int:
        """How many more reviews may start now."""
        now, in_review = self._clock(), self._in_review()
        # Halfway from the model's own latency to the deadline is as long as a review should queue.
        while self._answers and self._answers[0] < now - (self._fastest + self._timeout) / 2:
            self._answers.popleft()
        allowed = max(_FLOOR, len(self._answers) + _FLOOR // 8)
        if self._answers or not in_review:
            self._silent_since = None
        elif self._silent_since is None:
            self._silent_since = now
        else:
            allowed = int(_FLOOR * 2 ** min(30, (now - self._silent_since) / self._timeout * _DOUBLINGS_PER_TIMEOUT))
        return min(allowed, self._ceiling) - in_review

    async def wait(self) -> int:
        """Returns the room, once there is some. Partitions take turns, so that none is starved."""
        async with self._turn:
            while (room := self.room()) <= 0:
                self._changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.02):
                        await self._changed.wait()
            return room
