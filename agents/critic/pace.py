"""Finds how many calls one model can take at once, and queues the rest. It reads only the event loop's clock."""

import asyncio
import math
from collections import deque
from dataclasses import dataclass

START = 32
_HOLD = 0.3
"""The share of a timeout for which a silent model gets no more calls. Then it is large and slow, or dead."""
_LAST_MOMENT = 0.9
"""The share of its time after which a review is handed back, so that the gate hears of it before the deadline."""
_ROOMY = 10
"""Latencies. A review that leaves the queue with that much time is tried, even if it has lost most of its own."""
_PLACE_KEPT = 0.05
"""Seconds for which the place of a review that was handed back stays free, so that it need not queue a second time."""
_SINGLED_OUT = 8
"""Refusals of one review, while most others are answered, after which the fault is taken to be its own."""


@dataclass(slots=True)
class Permit:
    """Lets one review call the model, retries included."""

    taken_at: float
    ahead: int
    """The permits that were open before it."""
    answers_before: int
    refused_before: int
    waited: float
    refusals: int = 0


class Pace:
    """A review that only had to queue, here or at the model, is not a timeout: the gate gives it a new deadline.

    That holds only while the model is answering, so on a dead one every review still ends by its first deadline.
    """

    def __init__(self, ceiling: int, timeout: float) -> None:
        self._ceiling, self._timeout, self._loop = ceiling, timeout, asyncio.get_running_loop()
        self._limit = float(START)
        self._small = False
        """Whether the model has shown that its capacity is small."""
        self._open = self._answers = self._permits_refused = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._answered_at = self._silent_since = self._backed_up_at = -math.inf
        self._latency = self._fastest = timeout
        self._timer: asyncio.TimerHandle | None = None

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

    async def take(self, until: float, *, deferrable: bool) -> Permit | None:
        """None if no permit came with time to use it. Give each permit to `release`."""
        came = self._loop.time()
        if self._open < self._allowed():
            if not self._open:
                self._silent_since = came
            self._open += 1
        elif not await self._queue(self.last_moment(until) if deferrable else until):
            return None
        elif deferrable and self.answering and self._too_late(until):
            self._open -= 1
            self._loop.call_later(_PLACE_KEPT, self._advance)
            return None
        now = self._loop.time()
        return Permit(now, self._open - 1, self._answers, self._permits_refused, waited=now - came)

    def release(self) -> None:
        self._open -= 1
        self._advance()

    def answered(self, permit: Permit) -> None:
        self._answered_at = self._silent_since = self._loop.time()
        self._answers += 1
        self._latency = max(self._answered_at - permit.taken_at, 1e-3)
        self._fastest = min(self._fastest, self._latency)
        # Little's law: so many could have been open, and all answered halfway from its own latency to the last moment.
        fits = (permit.ahead + 1) / self._latency * (self._fastest + self._timeout * _LAST_MOMENT) / 2
        self._limit = max(self._limit, min(self._limit + 1, fits, self._ceiling))

    def refused(self, permit: Permit) -> None:
        """The model is at work on other calls, and said that it is too busy for this one."""
        self._permits_refused += not permit.refusals
        permit.refusals += 1
        self._small, self._limit = True, max(1, self._limit - 1)

    def singled_out(self, permit: Permit) -> bool:
        """Whether "too busy" is about this review, such as one that is larger than a minute's allowance of tokens."""
        answered, refused = self._answers - permit.answers_before, self._permits_refused - permit.refused_before
        return permit.refusals >= _SINGLED_OUT and answered > refused

    def failed(self) -> None:
        """What was learnt of a model that has gone down is dropped, or the breaker would see too few calls to open."""
        if not self.answering:
            self._small, self._limit = False, max(self._limit, START)

    def unanswered(self, permit: Permit) -> None:
        """A call is still out at its last moment."""
        served = self._answers - permit.answers_before
        # Had far more been served than stood before it, they would have overtaken it, and a queue lets none do that.
        if self._all_are_slow(permit) and served <= 1.5 * max(permit.ahead, self._open - 1):
            self._small, self._backed_up_at = True, self._loop.time()
            self._limit = max(1, min(self._limit, served * 2 / 3))  # What fitted in its time, less a margin.

    def stuck(self, permit: Permit) -> bool:
        """Whether an unanswered call has lost its time to a queue: the model's own, or the one here."""
        at_the_model = self._all_are_slow(permit) and self._loop.time() - self._backed_up_at < self._timeout / 2
        return at_the_model or (self.answering and permit.waited > self._timeout * (1 - _LAST_MOMENT))

    def _all_are_slow(self, permit: Permit) -> bool:
        """Where answers come quickly or have stopped, a slow call's fault is its own."""
        still_answering = self._answers > permit.answers_before and self.answered_within(self._latency)
        return still_answering and self._latency > (self._loop.time() - permit.taken_at) / 2

    def _too_late(self, until: float) -> bool:
        return until - self._loop.time() < min(_ROOMY * self._latency, self._timeout * _LAST_MOMENT)

    async def _queue(self, give_up: float) -> bool:
        self._waiting.append(place := self._loop.create_future())
        self._set_timer()
        try:
            async with asyncio.timeout_at(give_up):
                await place
        except (TimeoutError, asyncio.CancelledError) as error:
            if not place.cancelled():  # The permit was handed over in the same instant.
                self.release()
            if isinstance(error, asyncio.CancelledError):
                raise
            return False
        return True

    def _advance(self) -> None:
        while self._waiting and (self._waiting[0].done() or self._open < self._allowed()):
            if not (place := self._waiting.popleft()).done():
                self._open += 1
                place.set_result(None)
        self._set_timer()

    def _allowed(self) -> int:
        silent = self._open and self._loop.time() >= self._hold_ends()
        return self._ceiling if silent else min(int(self._limit), self._ceiling)

    def _hold_ends(self) -> float:
        return self._silent_since + self._timeout * (1 if self._small else _HOLD)

    def _set_timer(self) -> None:
        if self._waiting and self._timer is None and self._hold_ends() > self._loop.time():
            self._timer = self._loop.call_at(self._hold_ends() + 0.002, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._advance()
