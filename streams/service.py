"""The gate and the critic in one process, or either alone."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from secondpass.agents.critic import CriticSettings, ModelCritic
from secondpass.schemas.policy import Policy
from secondpass.streams.admin.provision import provision
from secondpass.streams.gate.options import GateOptions
from secondpass.streams.gate.sealing import make_erasable
from secondpass.streams.gate.worker import GateWorker
from secondpass.streams.kafka.leaders import through_an_election
from secondpass.streams.kafka.patches import ignore_abandoned_futures
from secondpass.streams.observer import Observer

if TYPE_CHECKING:
    from secondpass.streams.critic.worker import CriticWorker

log = logging.getLogger(__name__)

Role = Literal["all", "gate", "critic"]


class Service:
    def __init__(
        self,
        options: GateOptions,
        critic: CriticSettings,
        role: Role = "all",
        *,
        partitions: int | None = None,
        replication: int | None = None,
        observer: Observer | None = None,
    ) -> None:
        self._options, self._critic, self._role, self._observer = options, critic, role, observer or Observer()
        self._partitions, self._replication = partitions, replication
        self.gate: GateWorker | None = None
        self.critic: CriticWorker | None = None
        self.model: ModelCritic | None = None
        self.started = asyncio.Event()
        """Set when it is first ready."""

    @property
    def ready(self) -> bool:
        gate = self._role == "critic" or (self.gate is not None and self.gate.ready)
        return gate and (self._role == "gate" or (self.critic is not None and self.critic.ready))

    @property
    def policy(self) -> Policy:
        """The one in force."""
        return self.gate.policies.in_force if self.gate else self._options.rulebook.policy

    async def run(self, stop: asyncio.Event) -> None:
        """Makes missing topics, and serves until `stop`. Raises Incompatible if the topics or state forbid it."""
        options, cluster = self._options, self._options.cluster
        asyncio.get_running_loop().set_exception_handler(ignore_abandoned_futures)
        partitions = await through_an_election(self._provision)
        async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            if self._role != "gate":
                from secondpass.streams.critic.worker import (
                    CriticWorker,  # Faust takes 18 MB that a gate has no use for.
                )

                self.model = critic = await stack.enter_async_context(ModelCritic(self._critic, paced=True))
                calls = self._critic.concurrency
                # A review left in Kafka would time out there. One that waits in the critic's line can be deferred.
                slots = 2 * max(calls, options.max_reviews, GateOptions.max_reviews)
                self.critic = CriticWorker(cluster, critic, slots, options.session_timeout, self._observer, calls)
                tasks.create_task(self.critic.run(stop))
                # A backlog taken in before the critic listens would spend its deadlines waiting for that.
                with suppress(TimeoutError):
                    async with asyncio.timeout(options.session_timeout + 10):
                        while not (self.critic.ready or stop.is_set()):
                            await asyncio.sleep(0.02)
            if self._role != "critic" and not stop.is_set():
                await stack.enter_async_context(options.services)
                times = {"timeout": self._critic.timeout, "premium_timeout": self._critic.premium_timeout}
                settings = options.settings.model_copy(
                    update={"prefix": cluster.topics.prefix, "partitions": partitions} | times
                )
                self.gate = GateWorker(replace(options, settings=settings), self._observer, self.critic)
                tasks.create_task(self.gate.run(stop))
            await self._announce(partitions, stop)

    async def _announce(self, partitions: int, stop: asyncio.Event) -> None:
        while not (self.ready or stop.is_set()):
            await asyncio.sleep(0.02)
        if self.ready:
            policy = self.policy
            log.info(
                "ready: role %s, policy %s (%s), %d partitions", self._role, policy.name, policy.digest, partitions
            )
            self.started.set()

    async def _provision(self) -> int:
        cluster, policy = self._options.cluster, self._options.rulebook.policy
        if self._role == "critic":
            # It may see its own two topics and no others, so making them is left to a gate that has the rights.
            with suppress(Exception):
                return await cluster.partitions("reviews")
        partitions = await provision(cluster, policy, self._partitions, self._replication)
        if self._options.erasable and self._role != "critic":
            await make_erasable(cluster, policy, self._replication)
        return partitions
