"""Calls a handler until it succeeds, is sure that it has failed, or has had all its attempts."""

import asyncio
import inspect
import logging
import random
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from datetime import UTC, datetime

from secondpass.streams.client.asynchronous import Status
from secondpass.streams.client.errors import NothingHappened
from secondpass.streams.executor.approved import Approved
from secondpass.streams.executor.metrics import ExecutorMetrics

log = logging.getLogger(__name__)

Handler = Callable[[Approved], object]
"""Blocking or async. Text that it returns becomes the result's `detail`."""
_LONGEST_WAIT = 60


class Interrupted(Exception):
    """The executor is giving up its partitions. The action will be handed over again."""


class Attempts:
    def __init__(
        self, handlers: Mapping[str, Handler], attempts: int, backoff: float, timeout: float, concurrency: int
    ) -> None:
        self._handlers, self._attempts, self._backoff, self._timeout = handlers, attempts, backoff, timeout
        self._slots = asyncio.Semaphore(concurrency)
        self._threads = ThreadPoolExecutor(concurrency, "secondpass-handler")
        self.metrics = ExecutorMetrics()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def carry_out(
        self, approved: Approved, stopping: asyncio.Event, on_attempt: Callable[[], None], *, tried: bool
    ) -> tuple[Status, str | None]:
        """`unknown` means: park it. `tried` says that there may have been an attempt before these.

        Waiting to try again takes no slot, so it holds up no other subject.
        """
        proposal = approved.proposal
        if (handler := self._handlers.get(proposal.action)) is None:
            return "unknown", "The executor has no handler for this action."
        for attempt in range(1, self._attempts + 1):
            try:
                async with self._slots:
                    if stopping.is_set():
                        raise Interrupted
                    if proposal.expires_at and proposal.expires_at <= datetime.now(UTC):
                        return "unknown", "It expired before the executor had finished with it."
                    on_attempt()
                    if attempt == 1 and not tried:
                        delay = datetime.now(UTC) - approved.verdict.decided_at
                        self.metrics.delay_seconds.observe(max(0, delay.total_seconds()))
                    with self.metrics.handler_seconds.labels(proposal.action).time():
                        output = await self._call(handler, deepcopy(approved))
                self.metrics.attempts.labels(proposal.action, "returned").inc()
                return "succeeded", output if isinstance(output, str) else None
            except Interrupted:
                raise
            except NothingHappened as refusal:
                self.metrics.attempts.labels(proposal.action, "refused").inc()
                if tried or attempt > 1:
                    return "unknown", f"Refused, after an attempt that may have had an effect: {refusal}"
                return "failed", str(refusal)
            except Exception as error:
                self.metrics.attempts.labels(proposal.action, "raised").inc()
                log.warning("Attempt %d at %r of %r failed: %r", attempt, proposal.id, proposal.subject, error)
                cause = type(error).__name__  # Not its text, which may hold secrets: the audit keeps it for ever.
            if attempt < self._attempts:
                pause = min(_LONGEST_WAIT, self._backoff * 2 ** min(attempt - 1, 30)) * random.uniform(0.5, 1)
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), pause)
        return "unknown", f"Attempt {self._attempts}, the last, raised {cause}."

    async def _call(self, handler: Handler, approved: Approved) -> object:
        task = asyncio.current_task()
        assert task is not None
        before = task.cancelling()  # An earlier handler's TaskGroup can leave this raised.
        try:
            return await self._await(handler, approved)
        except asyncio.CancelledError as error:
            if task.cancelling() > before:
                raise
            # Something that the handler awaited was cancelled. Passed on, it would end the subject's task unnoticed.
            raise RuntimeError("the handler was cancelled") from error

    async def _await(self, handler: Handler, approved: Approved) -> object:
        output: object
        if inspect.iscoroutinefunction(handler):
            output = handler(approved)
        else:  # No timeout: a thread cannot be stopped, and the next attempt or action would overtake it.
            output = await asyncio.get_running_loop().run_in_executor(self._threads, _blocking, handler, approved)
        if inspect.isgenerator(output) or inspect.isasyncgen(output):
            raise TypeError("the handler is a generator, so it has not run")
        if inspect.isawaitable(output):
            async with asyncio.timeout(self._timeout):
                return await output
        return output


def _blocking(handler: Handler, approved: Approved) -> object:
    try:
        return handler(approved)
    except StopIteration as error:  # A future cannot carry it, and would never complete.
        raise RuntimeError("the handler raised StopIteration") from error
