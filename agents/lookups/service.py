"""One service: its bound on calls in flight, its retries and its breaker."""

import asyncio
import random
import time
from typing import Any

from secondpass.agents.critic.breaker import Breaker, Ticket
from secondpass.agents.critic.slots import Slots
from secondpass.agents.lookups.source import MAX_ANSWER_BYTES, FetchFailed, Source
from secondpass.schemas import wire
from secondpass.schemas.questions import LookupRequest

FIRST_WAIT, LONGEST_WAIT = 0.05, 1.0
"""Seconds between attempts. The wait doubles, with jitter."""
FEW_ATTEMPTS = 3
"""For a failure that waiting seldom mends, such as a 403. Any other is retried until the deadline."""

Fact = tuple[Any] | None
"""The value in a tuple, since null is a value too, or None if there is no such record."""


class Service:
    def __init__(self, source: Source, concurrency: int) -> None:
        self.source = source
        self.breaker = Breaker(time.monotonic)
        self._slots = Slots(concurrency)

    async def get(self, request: LookupRequest, seconds: float) -> Fact:
        """Raises `FetchFailed`, within `seconds`."""
        until = time.monotonic() + seconds
        # The breaker counts look-ups and not attempts, so that one bad record cannot open it for all.
        ticket = await self._admit(until)
        try:
            fact = await self._retry(request, until)
        except FetchFailed as failure:
            self.breaker.failed(ticket, str(failure)) if failure.outage else self.breaker.excused(ticket)
            raise
        except BaseException:
            self.breaker.excused(ticket)
            raise
        self.breaker.answered()
        return fact

    async def _admit(self, until: float) -> Ticket:
        while (ticket := self.breaker.admit()) is None:
            if self.breaker.state == "open" or time.monotonic() + FIRST_WAIT >= until:
                raise FetchFailed(f"not asked, because the service keeps failing: {self.breaker.last_error}")
            await asyncio.sleep(FIRST_WAIT)
        return ticket

    async def _retry(self, request: LookupRequest, until: float) -> Fact:
        failure, attempts, wait = FetchFailed("no answer in time: too many calls were in flight"), 0, FIRST_WAIT
        try:
            async with asyncio.timeout(until - time.monotonic()):
                while True:
                    try:
                        async with self._slots:
                            failure = failure if attempts else FetchFailed("no answer in time")
                            attempts += 1
                            return _read(await self.source.fetch(request.path, request.traceparent), request.max_bytes)
                    except FetchFailed as error:
                        failure = error
                    pause = max(failure.retry_after, random.uniform(wait / 2, wait))
                    if time.monotonic() + pause >= until or (not failure.transient and attempts >= FEW_ATTEMPTS):
                        break
                    wait = min(wait * 2, LONGEST_WAIT)
                    await asyncio.sleep(pause)
        except TimeoutError:
            pass
        raise failure


def _read(raw: bytes | None, max_bytes: int) -> Fact:
    if raw is None:
        return None
    if len(raw) <= MAX_ANSWER_BYTES:
        try:
            value = wire.loads(raw)
            if len(wire.rewrite(value, raw)) <= max_bytes:
                return (value,)
        except wire.NotJson as error:
            raise FetchFailed(f"the answer cannot be read: {error}", transient=False, outage=False) from None
    most = min(max_bytes, MAX_ANSWER_BYTES)
    raise FetchFailed(f"the answer is larger than {most} bytes", transient=False, outage=False)
