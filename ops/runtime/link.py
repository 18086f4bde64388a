"""A supervised worker's end of the pipe to its supervisor. It only answers, so the pipe never fills."""

import asyncio
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from prometheus_client.core import Metric as Family

    from secondpass.ops.monitoring.metrics import Metrics
    from secondpass.schemas.policy import Policy
    from secondpass.streams.service import Service

TICK = 0.05
"""Both ends poll, which works alike on every system and needs no thread."""


class Status(NamedTuple):
    ready: bool = False
    policy: "Policy | None" = None
    """The one that its partitions run, when that is news."""
    metrics: "list[Family] | None" = None


class Failed(NamedTuple):
    message: str
    refusal: bool
    """Whether starting again would end alike."""


@dataclass(frozen=True)
class Link:
    number: int
    """From 1."""
    workers: int
    pipe: Connection

    def share(self, total: int) -> int:
        return total // self.workers + (self.number <= total % self.workers)

    async def answer(self, service: "Service", metrics: "Metrics", stop: asyncio.Event) -> None:
        """Until cancelled. It is on the gate's event loop, so a loop that is stuck falls silent."""
        told = None
        while True:
            while not self.pipe.poll():
                await asyncio.sleep(TICK)
            stopping, scraping = self.pipe.recv()
            if stopping:
                stop.set()
            # A worker with no partition does not hear of a pushed policy.
            news = service.policy if service.gate and service.gate.statistics() and service.policy is not told else None
            told = news or told
            self.pipe.send(Status(service.ready, news, metrics.read(service) if scraping else None))
