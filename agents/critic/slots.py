"""Bounds the calls in flight."""

import asyncio
from collections import deque


class Slots:
    """A first-come, first-served semaphore whose every step takes constant time.

    `asyncio.Semaphore` rescans its woken waiters on each release, which is quadratic when thousands of calls end
    together, as they do in an outage.
    """

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def __aenter__(self) -> None:
        if self._free:
            self._free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # The slot was handed over just before the cancellation.
                self._release()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._release()

    def _release(self) -> None:
        while self._waiting:
            turn = self._waiting.popleft()
            if not turn.cancelled():
                turn.set_result(None)
                return
        self._free += 1
