"""Keeps the processes of `run --workers` running, and stands in for them as one service."""

import asyncio
import logging
import multiprocessing
import os
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from prometheus_client.core import Metric as Family

from secondpass.ops.monitoring.catalogue import Metric
from secondpass.ops.monitoring.metrics import Metrics
from secondpass.ops.runtime.link import TICK, Failed, Link, Status
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.policy import Policy
from secondpass.streams.kafka.leaders import through_an_election
from secondpass.streams.service import Service

log = logging.getLogger(__name__)

SILENCE = 60
"""Seconds after which a worker is killed. One that is stuck would keep its locks on the state directory."""
_LATE = 5
"""Seconds after which a silent worker is not ready, and a scrape goes without it."""
_LONGEST_PAUSE = 30


class Supervisor(Service):
    def __init__(self, workers: int, work: Callable[[Link], None], metrics: Metrics, *rest: Any, **named: Any) -> None:
        """`work` is a worker's whole life, and must pickle. The rest is as for `Service`."""
        super().__init__(*rest, **named)
        self._workers, self._work, self._metrics, self._policy = workers, work, metrics, super().policy
        self._statuses: dict[int, Status] = {}
        self._scrapes: dict[int, asyncio.Future[list[Family]]] = {}
        self._failed: Failed | None = None

    @property
    def ready(self) -> bool:
        return sum(status.ready for status in self._statuses.values()) == self._workers

    @property
    def policy(self) -> Policy:
        return self._policy

    async def scrape(self) -> dict[int, list[Family]]:
        """The metrics of each worker that answers in time."""
        loop = asyncio.get_running_loop()
        if asked := {number: self._scrapes.setdefault(number, loop.create_future()) for number in self._statuses}:
            await asyncio.wait(asked.values(), timeout=_LATE)
        return {number: answer.result() for number, answer in asked.items() if answer.done()}

    async def run(self, stop: asyncio.Event) -> None:
        """Raises the first refusal, once the others have drained."""
        partitions = await through_an_election(self._provision)
        if self._workers > partitions:  # The others would stand by, and their shares would go unused.
            log.warning("starting %d of %d workers, since each needs a partition", partitions, self._workers)
            self._workers = partitions
        async with asyncio.TaskGroup() as tasks:
            for number in range(1, self._workers + 1):
                tasks.create_task(self._keep_running(number, stop))
            await self._announce(partitions, stop)
        if self._failed:
            raise Failure(self._failed.message)

    async def _keep_running(self, number: int, stop: asyncio.Event) -> None:
        pause = 0.25
        self._metrics.count(Metric.RESTARTS, str(number), by=0)
        while not stop.is_set():
            began = time.monotonic()
            failed, code = await self._run_once(number, stop)
            # At the start any error ends the command, as it would a lone worker. Later, Kafka may only be away.
            if failed and (failed.refusal or stop.is_set() or not self.started.is_set()):
                self._failed = self._failed or failed
                stop.set()
            if not stop.is_set():
                pause = 0.5 if time.monotonic() - began > _LONGEST_PAUSE else min(pause * 2, _LONGEST_PAUSE)
                cause = failed.message if failed else f"exit code {code}"
                log.error("worker %d has ended, and starts again in %g s: %s", number, pause, cause)
                self._metrics.count(Metric.RESTARTS, str(number))
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), pause)

    async def _run_once(self, number: int, stop: asyncio.Event) -> tuple[Failed | None, int | None]:
        os.environ["PYTHONSAFEPATH"] = "1"  # Or a file in the working directory could stand in for a library.
        spawn = multiprocessing.get_context("spawn")  # A fork would inherit the event loop and its sockets.
        ours, theirs = spawn.Pipe()
        process = spawn.Process(target=self._work, args=[Link(number, self._workers, theirs)])
        with theirs:
            process.start()
        log.info("worker %d is process %d", number, process.pid)
        try:
            failed = await self._follow(number, process, ours, stop)
            self._statuses.pop(number, None)
            await _until(lambda: not process.is_alive(), SILENCE)
        finally:
            process.kill()
            ours.close()
        return failed, process.exitcode

    async def _follow(self, number: int, process: BaseProcess, pipe: Connection, stop: asyncio.Event) -> Failed | None:
        def heard() -> bool:
            return pipe.poll() or not process.is_alive()

        with suppress(EOFError, OSError):
            while True:
                with suppress(OSError):  # It has ended, but may have said why.
                    pipe.send((stop.is_set(), number in self._scrapes))
                if not await _until(heard, _LATE):
                    self._statuses.pop(number, None)
                    if not await _until(heard, SILENCE - _LATE):
                        log.error("worker %d has been silent for %d s, and is killed", number, SILENCE)
                        process.kill()
                if not pipe.poll():
                    break
                if isinstance(status := pipe.recv(), Failed):
                    return status
                self._statuses[number] = status
                if status.metrics is not None:
                    self._scrapes.pop(number).set_result(status.metrics)
                if status.policy and status.policy.digest != self._policy.digest:
                    self._policy = status.policy
                    self._observer.policy_changed(status.policy)
        return None


async def _until(condition: Callable[[], bool], seconds: float) -> bool:
    """Counts ticks, not time, so that a command which was suspended as a whole kills nobody when it goes on."""
    for _ in range(round(seconds / TICK)):
        await asyncio.sleep(TICK)
        if condition():
            return True
    return False
