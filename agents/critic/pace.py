"""Finds how many calls one model can take at once, and keeps the rest in line. It reads only the event loop's clock."""

import asyncio
import math
from collections import deque
from dataclasses import dataclass

START = 32
_HOLD = 0.3
"""The share of a timeout for which a silent model gets no more calls. Then it is large and slow, or dead."""
_LAST_MOMENT = 0.9
"""The share of its time after which a review is handed back, so that the gate hears of it before the deadline."""


@dataclass(slots=True)
class Turn:
    """One review's leave to call the model, retries included."""

    taken_at: float
    ahead: int
    """The turns that were open before it."""
    answers_before: int
    waited: float


class Pace:
    """A review that only had to queue, here or at the model, is not a timeout: the gate gives it a new deadline.

    That holds only while the model is answering, so on a dead one every review still ends by its first deadline.
    """

    def __init__(self, ceiling: int, timeout: float) -> None:
        self._ceiling, self._timeout, self._loop = ceiling, timeout, asyncio.get_running_loop()
        self._limit = float(START)
        self._crowded = False
        """Whether the model has ever shown that its capacity is small."""
        self._open = self._answers = 0
        self._line: deque[asyncio.Future[None]] = deque()
        self._answered_at = self._silent_since = self._backed_up_at = -math.inf
        self._latency = self._fastest = timeout
        self._alarm: asyncio.TimerHandle | None = None

    def answered_within(self, seconds: float) -> bool:
        return self._loop.time() - self._answered_at < seconds

    @property
    def answering(self) -> bool:
        return self.answered_within(self._timeout)

    @property
    def overfull(self) -> bool:
        return self._open > self._limit

    def last_moment(self, until: float) -> float:
        now = self._loop.time()
        return now + (until - now) * _LAST_MOMENT

    async def take(self, until: float) -> Turn | None:
        """None if no turn came with time to use it. Give each turn to `release`."""
        came = self._loop.time()
        if self._open < self._allowed():
            if not self._open:
                self._silent_since = came
            self._open += 1
        elif not await self._queue(self.last_moment(until)):
            return None
        elif self.answering and until - self._loop.time() < min(10 * self._latency, self._timeout * _LAST_MOMENT):
            self._open -= 1  # The line stays put, so the place is free when this review comes back with new time.
            return None
        return Turn(self._loop.time(), self._open - 1, self._answers, self._loop.time() - came)

    def release(self) -> None:
        self._open -= 1
        self._advance()

    def answered(self, turn: Turn) -> None:
        self._answered_at = self._silent_since = self._loop.time()
        self._answers += 1
        self._latency = max(self._answered_at - turn.taken_at, 1e-3)
        self._fastest = min(self._fastest, self._latency)
        # Little's law: so many could have been open, and all answered halfway from its own latency to the last moment.
        fits = (turn.ahead + 1) / self._latency * (self._fastest + self._timeout * _LAST_MOMENT) / 2
        self._limit = max(self._limit, min(self._limit + 1, fits, self._ceiling))

    def refused(self) -> None:
        """The model is at work on other calls, and said that it is too busy for this one."""
        self._crowded, self._limit = True, max(1, self._limit - 1)

    def failed(self) -> None:
        """What was learnt of a model that has gone down is dropped, or the breaker would see too few calls to open."""
        if not self.answering:
            self._crowded, self._limit = False, max(self._limit, START)

    def stuck(self, turn: Turn) -> bool:
        """Whether a call that is unanswered at its last moment has lost its time to a queue."""
        now, served = self._loop.time(), self._answers - turn.answers_before
        # Where answers come quickly or have stopped, the fault is this call's own.
        if served and self._latency > (now - turn.taken_at) / 2 and self.answered_within(self._latency):
            if served <= 1.5 * max(turn.ahead, self._open - 1):
                self._crowded, self._backed_up_at, self._limit = True, now, max(1, min(self._limit, served * 2 / 3))
            if now - self._backed_up_at < self._timeout / 2:
                return True
        return self.answering and turn.waited > self._timeout * (1 - _LAST_MOMENT)

    async def _queue(self, give_up: float) -> bool:
        self._line.append(place := self._loop.create_future())
        self._set_alarm()
        try:
            async with asyncio.timeout_at(give_up):
                await place
        except (TimeoutError, asyncio.CancelledError) as error:
            if not place.cancelled():  # The turn was handed over in the same instant.
                self.release()
            if isinstance(error, asyncio.CancelledError):
                raise
            return False
        return True

    def _advance(self) -> None:
        while self._line and (self._line[0].done() or self._open < self._allowed()):
            if not (place := self._line.popleft()).done():
                self._open += 1
                place.set_result(None)
        self._set_alarm()

    def _allowed(self) -> int:
        silent = self._open and self._loop.time() >= self._hold_ends()
        return self._ceiling if silent else min(int(self._limit), self._ceiling)

    def _hold_ends(self) -> float:
        return self._silent_since + self._timeout * (1 if self._crowded else _HOLD)

    def _set_alarm(self) -> None:
        if self._line and self._alarm is None and self._hold_ends() > self._loop.time():
            self._alarm = self._loop.call_at(self._hold_ends() + 0.002, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self._advance()
