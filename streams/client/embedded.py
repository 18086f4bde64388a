"""The gate inside the agent's own process."""

import logging
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from itertools import count
from typing import TYPE_CHECKING

import orjson

from secondpass.schemas import wire
from secondpass.schemas.audit import Channel, Origin, Settings
from secondpass.schemas.verdict import Result
from secondpass.streams.client.transport import OnVerdict, Outgoing

if TYPE_CHECKING:
    from secondpass.agents.critic import Critic
    from secondpass.agents.engine.events import Step
    from secondpass.agents.lookups import Services, Target
    from secondpass.agents.rules.rulebook import Rulebook

log = logging.getLogger(__name__)


class Embedded:
    """Give it to one client in place of a broker. Its limits and ids are in memory, and last until that is closed.

    `services` answer the policy's look-ups: by name, each a URL or a function of the path.
    There is no audit trail, console or executor: `on_step` sees all that they would, on the event loop.
    """

    def __init__(
        self,
        policy: "Rulebook | str | os.PathLike[str]",
        critic: "Critic | None" = None,
        settings: Settings | None = None,
        *,
        on_step: "Callable[[Step], None] | None" = None,
        services: "Services | Mapping[str, Target] | None" = None,
    ) -> None:
        # Here and below, so that agents which use Kafka do not load CEL and the core.
        from secondpass.agents.lookups import Services
        from secondpass.agents.rules.rulebook import Rulebook

        self._rulebook = policy if isinstance(policy, Rulebook) else Rulebook.load(policy)
        for warning in self._rulebook.warnings:
            log.warning("%s", warning)
        self._services = services if isinstance(services, Services) else Services(services)
        self._services.require(self._rulebook)
        self._critic, self._settings, self._on_step = critic, settings, on_step
        self._offsets = count()

    @asynccontextmanager
    async def open(self, hear: OnVerdict) -> AsyncIterator[None]:
        """As `Transport.open`. Programs may pass its callback by the name `hear`."""
        from secondpass.agents.engine.local_gate import LocalGate

        def on_step(step: "Step") -> None:
            if step.verdict:
                hear(orjson.loads(step.feedback_record()))
            if self._on_step:
                self._on_step(step)
            elif step.outlet == "execute":
                log.warning("Nothing will carry out %r: give its action `executed_by: caller`.", step.id)

        async with AsyncExitStack() as stack:
            if isinstance(self._critic, AbstractAsyncContextManager):
                await stack.enter_async_context(self._critic)
            services = await stack.enter_async_context(self._services)
            self.gate = LocalGate(self._rulebook, self._critic, self._settings, on_step=on_step, services=services)
            stack.callback(self.gate.close)
            yield

    async def send(self, message: Outgoing, traceparent: str | None = None) -> str:
        from secondpass.agents.engine.events import read_record

        channel: Channel = "results" if isinstance(message, Result) else "proposed"
        origin = Origin(topic="local", partition=0, offset=next(self._offsets), traceparent=traceparent)
        for event in read_record(channel, wire.dumps(message), origin):
            self.gate.apply(event)
        return origin.position
