"""Messages that must reach the gate even if the call that made them has ended, such as a result during an outage."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from secondpass.schemas.verdict import Result
from secondpass.streams.client.transport import Outgoing, Transport
from secondpass.streams.kafka.logs import retry_logger

log = logging.getLogger(__name__)
repeated = retry_logger(f"{__name__}.retries")

MAX_WAITING = 10_000
"""Beyond it, only results are queued. An action that is not given back is never run twice; it shows as unreported."""
_GRACE = 2.0


class Outbox:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._waiting: dict[tuple[str, str], set[asyncio.Task[Any]]] = {}
        self._results: dict[asyncio.Task[Any], Result] = {}
        self._others: set[asyncio.Task[Any]] = set()

    def post(self, message: Outgoing) -> asyncio.Task[Any] | None:
        """Sends it in the background, for as long as that takes. The task ends once it is stored."""
        if not isinstance(message, Result) and len(self._others) >= MAX_WAITING:
            repeated.warning("%d messages wait for Kafka, so one about %r is dropped.", MAX_WAITING, message.id)
            return None
        key, task = (message.subject, message.id), asyncio.create_task(self._transport.send(message))
        self._waiting.setdefault(key, set()).add(task)

        def done(_: object) -> None:
            self._waiting[key].remove(task)
            if not self._waiting[key]:
                del self._waiting[key]

        task.add_done_callback(done)
        if isinstance(message, Result):
            self._results[task] = message
        else:
            self._others.add(task)
        task.add_done_callback(self._finished)
        return task

    def start(self, work: Coroutine[Any, Any, Any]) -> None:
        """Runs a call that nobody waits for."""
        self._others.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finished)

    async def sent(self, subject: str, id: str) -> None:
        """Waits for the messages about this identity, so that a new request does not overtake them."""
        if tasks := self._waiting.get((subject, id)):
            await asyncio.wait(set(tasks))

    async def flush(self) -> None:
        """Gives everything but results a moment to finish."""
        if self._others:
            await asyncio.wait(set(self._others), timeout=_GRACE)

    async def close(self, timeout: float | None) -> None:
        """Waits for results up to `timeout`, and logs each that is left, so that an operator can settle it."""
        try:
            await self.flush()
            if self._results:
                await asyncio.wait(set(self._results), timeout=timeout)
        finally:
            for result in self._results.values():
                log.error("The result of %r for %r was not stored: %s.", result.id, result.subject, result.status)
            for task in (*self._results, *self._others):
                task.cancel()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._results.pop(task, None)
        self._others.discard(task)
        if not task.cancelled() and (error := task.exception()):
            repeated.warning("A message did not reach the gate: %s", error)
