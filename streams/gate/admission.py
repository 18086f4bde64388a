"""Decides how many cases may be with the critic at once, and when a worker should stop reading proposals.

Cases beyond the allowance wait in the core's state, where no deadline runs. Intake goes on meanwhile, so an action that
needs no model never waits behind those that do.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence

from secondpass.agents.engine.statistics import Statistics

MAX_WAITING, MAX_WAITING_BYTES = 50_000, 256 << 20
"""Beyond either, the rest of a backlog stays in Kafka."""
_FLOOR = 32
_DOUBLINGS_PER_TIMEOUT = 20
_QUICK_ANSWER, _QUICK_COUNT, _QUICK_SPAN = 0.05, 64, 0.25


class Admission:
    """One for each worker.

    By Little's law, as many reviews may be open as the critic has lately answered in the time that one may take.
    While no answers come, a slow model looks like a dead one, so the allowance doubles on a timer: the slow one gets
    its concurrency, and the dead one's proposals reach their deadlines together instead of in turns.
    """

    def __init__(
        self,
        ceiling: int,
        timeout: float,
        partitions: Callable[[], Sequence[Statistics]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._ceiling, self._timeout, self._partitions, self._clock = ceiling, timeout, partitions, clock
        self._answers: deque[float] = deque(maxlen=max(ceiling, _QUICK_COUNT))
        self._fastest = timeout
        self._silent_since: float | None = None

    def answered(self, latency: float) -> None:
        self._fastest = min(latency, self._fastest) if self._answers else min(latency, self._timeout)
        self._answers.append(self._clock())

    def allowance(self) -> int:
        """How many reviews the worker may have open."""
        now = self._clock()
        # Halfway from the model's own latency to the deadline is as long as a review should queue.
        while self._answers and self._answers[0] < now - (self._fastest + self._timeout) / 2:
            self._answers.popleft()
        allowed = max(_FLOOR, len(self._answers) + _FLOOR // 8)
        if self._answers or not any(each.reviewing for each in self._partitions()):
            self._silent_since = None
        elif self._silent_since is None:
            self._silent_since = now
        else:
            allowed = int(_FLOOR * 2 ** min(30, (now - self._silent_since) / self._timeout * _DOUBLINGS_PER_TIMEOUT))
        return min(allowed, self._ceiling)

    def new_capacity(self, own: Statistics, arriving: int) -> int | None:
        """A partition's share of the allowance, if it is worth an audit record: it binds, and it has really moved."""
        allowed, current = self.allowance(), own.capacity
        share = _share(allowed, [each for each in self._partitions() if each is not own])
        if not own.waiting_for_critic and own.reviewing + arriving <= min(share, current or share):
            return None
        moved = current is None or abs(share - current) > (0 if allowed == self._ceiling else current // 8)
        return share if moved else None

    async def ready_for_more(self) -> None:
        while self._should_pause():
            await asyncio.sleep(0.005)

    def _should_pause(self) -> bool:
        partitions = self._partitions()
        if sum(each.waiting for each in partitions) >= MAX_WAITING:
            return True
        if sum(each.waiting_bytes for each in partitions) >= MAX_WAITING_BYTES:
            return True
        # A model that answers as fast as the gate reads holds nobody up, and reading ahead of it only costs writes.
        quick = len(self._answers) >= _QUICK_COUNT and self._answers[-_QUICK_COUNT] > self._clock() - _QUICK_SPAN
        return quick and self._fastest < _QUICK_ANSWER and any(each.waiting_for_critic for each in partitions)


def _share(allowed: int, others: Sequence[Statistics]) -> int:
    """An equal part, and of what the other partitions do not need."""
    left, sharing = allowed, len(others) + 1
    for needed in sorted(each.reviewing + each.waiting_for_critic for each in others):
        if needed * sharing <= left:
            left, sharing = left - needed, sharing - 1
    return max(1, left // sharing)
