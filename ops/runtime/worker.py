"""One process of `run`: the service, and around it the endpoints, spans and webhooks that were asked for.

With `--workers`, the supervisor has the endpoints and the webhooks, and each worker its own spans.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from secondpass.agents.critic import CriticSettings
from secondpass.ops.monitoring.catalogue import Metric
from secondpass.ops.monitoring.endpoints import endpoints
from secondpass.ops.monitoring.metrics import Metrics
from secondpass.ops.runtime.link import Link
from secondpass.ops.runtime.supervisor import Supervisor
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.webhooks.delivery import Webhook, WebhookSender
from secondpass.schemas.policy import Policy
from secondpass.streams.admin.durability import hazards
from secondpass.streams.gate.options import GateOptions
from secondpass.streams.observer import Observer, Observers
from secondpass.streams.service import Role, Service

log = logging.getLogger(__name__)


class _PolicyChanges(Observer):
    keeps_steps = False

    def __init__(self) -> None:
        self.changed = asyncio.Event()

    def policy_changed(self, policy: Policy) -> None:
        self.changed.set()


@dataclass(frozen=True)
class Worker:
    options: GateOptions
    critic: CriticSettings
    role: Role
    partitions: int | None = None
    replication: int | None = None
    monitor: tuple[str, int] | None = None
    traces_url: str | None = None
    webhooks: Callable[[Policy], Sequence[Webhook]] = lambda policy: ()

    async def run(
        self, stop: asyncio.Event, link: Link | None = None, children: tuple[int, Callable[[Link], None]] | None = None
    ) -> None:
        """Alone, or under the supervisor at the end of `link`, or as the supervisor of so many `children`."""
        async with AsyncExitStack() as stack:
            metrics = Metrics(self.options.rulebook.policy, self.role, supervisor=bool(children))
            observers: list[Observer] = [metrics] if self.monitor else []
            observers.append(changes := _PolicyChanges())
            if self.traces_url and not children:
                observers.append(_spans(self.traces_url, stack))
            make: Callable[..., Service] = partial(Supervisor, *children, metrics) if children else Service
            service = make(
                self.options,
                self.critic,
                self.role,
                partitions=self.partitions,
                replication=self.replication,
                observer=Observers(observers),
            )
            if self.monitor and not link:
                port = await stack.enter_async_context(endpoints(*self.monitor, service, metrics))
                log.info("/metrics, /healthz and /readyz are on %s:%d", self.monitor[0], port)
            async with asyncio.TaskGroup() as tasks:
                beside = tasks.create_task(
                    link.answer(service, metrics, stop)
                    if link
                    else self._beside_the_gate(service, metrics, changes.changed)
                )
                await service.run(stop)
                beside.cancel()

    async def _beside_the_gate(self, service: Service, metrics: Metrics, changed: asyncio.Event) -> None:
        if self.role == "critic":
            return
        await service.started.wait()  # The topics exist by then.
        while True:
            changed.clear()
            async with asyncio.TaskGroup() as tasks:
                serving = tasks.create_task(self._serve_policy(service.policy, metrics))
                await changed.wait()
                serving.cancel()

    async def _serve_policy(self, policy: Policy, metrics: Metrics) -> None:
        cluster = self.options.cluster
        try:
            webhooks = self.webhooks(policy)
        except Failure as error:  # It was pushed before this worker started, so nothing checked this worker's set-up.
            log.error("this worker sends no webhooks: %s", error)
            webhooks = ()
        async with asyncio.TaskGroup() as tasks:
            for hook in webhooks:
                count = partial(metrics.count, Metric.WEBHOOK_CALLS, hook.name)
                count("abandoned", by=0)
                tasks.create_task(WebhookSender(cluster, hook, self.options.session_timeout, count).run())
            try:
                for hazard in await hazards(cluster, policy):
                    log.warning("unsafe for production: %s", hazard)
            except Exception as error:  # Advice must never stop the gate.
                log.warning("could not check replication and retention: %r", error)


def _spans(url: str, stack: AsyncExitStack) -> Observer:
    try:
        from secondpass.ops.monitoring.spans import Spans
    except ImportError:
        raise Failure("--traces-url needs OpenTelemetry: pip install 'secondpass[otel]'") from None
    spans = Spans(url)
    stack.callback(spans.close)
    return spans
