"""The client, for threads."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from secondpass.schemas.proposal import Proposal
from secondpass.schemas.verdict import Verdict
from secondpass.streams.client.approval import Proposed, as_sent
from secondpass.streams.client.asynchronous import TIMEOUT, AsyncClient, Revision, Status, Until, next_round
from secondpass.streams.client.transport import Transport
from secondpass.streams.kafka.cluster import Cluster

T = TypeVar("T")


class Client:
    """`AsyncClient`, whose methods these mirror, on a thread of its own. All threads may share one."""

    def __init__(self, gate: str | Cluster | Transport, *, prefix: str | None = None, agent: str | None = None) -> None:
        self._client = AsyncClient(gate, prefix=prefix, agent=agent)
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    def __enter__(self) -> Self:
        try:
            self.connect()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connect(self) -> None:
        self.call(lambda client: client.connect())

    def propose(
        self,
        proposal: Proposed,
        *,
        until: Until = "verdict",
        timeout: float | None = TIMEOUT,
        traceparent: str | None = None,
        peek: bool = False,
    ) -> Verdict:
        return self.call(
            lambda client: client.propose(proposal, until=until, timeout=timeout, traceparent=traceparent, peek=peek)
        )

    def collect(self, subject: str, id: str, *, timeout: float | None = TIMEOUT) -> Verdict:
        return self.call(lambda client: client.collect(subject, id, timeout=timeout))

    def submit(self, proposal: Proposed, *, timeout: float | None = TIMEOUT, traceparent: str | None = None) -> None:
        self.call(lambda client: client.submit(proposal, timeout=timeout, traceparent=traceparent))

    def revise(
        self,
        proposal: Proposed,
        reviser: Callable[[Proposal, Verdict], Revision],
        *,
        until: Until = "verdict",
        timeout: float | None = TIMEOUT,
        traceparent: str | None = None,
    ) -> tuple[Proposal, Verdict]:
        # The loop runs here: on the client's thread, a slow reviser would hold up every other call.
        proposal = as_sent(proposal, self._client.agent)
        while True:
            verdict = self.propose(proposal, until=until, timeout=timeout, traceparent=traceparent)
            if verdict.outcome not in ("revise", "clarify") or (revision := reviser(proposal, verdict)) is None:
                return proposal, verdict
            proposal = next_round(proposal, revision)

    def withdraw(self, subject: str, id: str, *, timeout: float | None = TIMEOUT) -> Verdict:
        return self.call(lambda client: client.withdraw(subject, id, timeout=timeout))

    def report(
        self, verdict: Verdict, status: Status, detail: str | None = None, *, timeout: float | None = TIMEOUT
    ) -> None:
        self.call(lambda client: client.report(verdict, status, detail, timeout=timeout))

    def give_back(self, verdict: Verdict, *, timeout: float | None = TIMEOUT) -> None:
        self.call(lambda client: client.give_back(verdict, timeout=timeout))

    def take_over(self, escalation: Verdict) -> None:
        self.call(lambda client: client.take_over(escalation))

    def schedule(self, call: Callable[[AsyncClient], Coroutine[Any, Any, T]]) -> Future[T]:
        """Starts a call on the client's thread. Another event loop can await it through `asyncio.wrap_future`."""
        with self._lock:
            if self._closed:
                raise RuntimeError("the client is closed")
            if self._loop is None:
                self._loop, self._pid = asyncio.new_event_loop(), os.getpid()
                self._thread = threading.Thread(target=self._loop.run_forever, name="secondpass", daemon=True)
                self._thread.start()
                atexit.register(self.close)
            if self._pid != os.getpid():
                raise RuntimeError("this client was first used before a fork; make one in each process")
            return asyncio.run_coroutine_threadsafe(call(self._client), self._loop)

    def call(self, call: Callable[[AsyncClient], Coroutine[Any, Any, T]]) -> T:
        """Like `schedule`, and waits for the result."""
        future = self.schedule(call)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, so that an abandoned call does not collect the approval.

    def close(self, timeout: float | None = TIMEOUT) -> None:
        with self._lock:
            loop, self._loop, self._closed = self._loop, None, True
        if loop is None or self._pid != os.getpid():
            return
        atexit.unregister(self.close)
        asyncio.run_coroutine_threadsafe(self._wind_down(timeout), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        self._thread.join()
        loop.close()

    async def _wind_down(self, timeout: float | None) -> None:
        await self._client.close(timeout)
        if rest := asyncio.all_tasks() - {asyncio.current_task()}:
            _, stuck = await asyncio.wait(rest, timeout=1)
            for task in stuck:
                task.cancel()
            await asyncio.gather(*stuck, return_exceptions=True)
