"""The gate in one process, with no Kafka: for `check`, `eval`, tests and embedding."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from secondpass.agents.engine.answering import LooksUp, consult, look_up
from secondpass.agents.engine.driver import Driver
from secondpass.agents.engine.events import Event, Step, read_record
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas import wire
from secondpass.schemas.audit import Origin, Settings
from secondpass.schemas.base import Millis, wall_clock
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.questions import LookupAnswer
from secondpass.schemas.resolution import Receipt, Resolution
from secondpass.schemas.review import Opinion
from secondpass.schemas.state import PastAction
from secondpass.schemas.verdict import Verdict

if TYPE_CHECKING:
    from secondpass.agents.critic import Critic


log = logging.getLogger(__name__)

__all__ = ["LocalGate", "consult"]


class LocalGate:
    """Runs the decision core on one event loop. Its state is in memory, so a restart forgets limits and ids."""

    def __init__(
        self,
        rulebook: Rulebook,
        critic: "Critic | None" = None,
        settings: Settings | None = None,
        *,
        services: LooksUp | None = None,
        clock: Callable[[], Millis] = wall_clock,
        on_step: Callable[[Step], None] | None = None,
    ) -> None:
        self._driver = Driver(self._handle)
        self.core = self._driver.core
        self._critic, self._services, self._clock, self._on_step = critic, services, clock, on_step
        self._offsets = count()
        self._verdicts: dict[tuple[str | None, str | None], asyncio.Future[Verdict]] = {}
        self._receipts: dict[str, asyncio.Future[Receipt]] = {}
        self._questions: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._driver.configure(rulebook, settings or Settings(), clock())

    async def decide(self, proposal: Proposal | Mapping[str, Any] | bytes, origin: Origin | None = None) -> Verdict:
        """The verdict. Calls may overlap. Act only on `execute` that is not a `repeat`."""
        raw = proposal if isinstance(proposal, bytes) else wire.dumps(proposal)
        origin = origin or Origin(topic="local", partition=0, offset=next(self._offsets))
        [event] = read_record("proposed", raw, origin)
        step = self._driver.submit(event, self._clock())
        if step.verdict:
            self._catch_up()
            return step.verdict
        repeat = (step.subject, step.id) in self._verdicts
        waiter = self._verdicts.setdefault((step.subject, step.id), asyncio.get_running_loop().create_future())
        self._catch_up()
        return (await asyncio.shield(waiter)).model_copy(update={"repeat": repeat})

    async def resolve(self, resolution: Resolution) -> Receipt:
        """Waits for the receipt, which may need look-ups."""
        waiter = self._receipts.setdefault(resolution.request_id, asyncio.get_running_loop().create_future())
        self.apply(Event.of(resolution))
        return await asyncio.shield(waiter)

    def apply(self, event: Event) -> Step:
        """Any input, such as a result. Must be called on the event loop."""
        step = self._driver.submit(event, self._clock())
        self._catch_up()
        return step

    def add_history(self, subject: str, actions: Iterable[PastAction]) -> None:
        """Gives a subject a past, oldest first."""
        self.core.assume_history(subject, actions)

    def close(self) -> None:
        """Stops timers, reviews and look-ups. Whoever is still waiting is cancelled."""
        for pending in (self._timer, *self._questions, *self._verdicts.values(), *self._receipts.values()):
            if pending is not None:
                pending.cancel()

    def _catch_up(self) -> None:
        self._driver.catch_up(self._clock())
        if self._timer:
            self._timer.cancel()
        if (due := self.core.next_timer) is not None:
            self._timer = asyncio.get_running_loop().call_later(max(1, due - self._clock()) / 1000, self._catch_up)

    def _handle(self, step: Step) -> None:
        if step.error:
            log.error("the core failed on %r of %r", step.id, step.subject, exc_info=step.error)
        for review in step.reviews:
            assert step.brief is not None
            self._ask(partial(consult, self._critic, step.brief, review))
        for request in step.lookups:
            self._ask(partial(look_up, self._services, request, self._clock() - wall_clock()))
        if step.verdict and (waiter := self._verdicts.pop((step.subject, step.id), None)):
            waiter.set_result(step.verdict)
        for receipt in (step.notice, step.overtaken):
            if isinstance(receipt, Receipt) and receipt.request_id in self._receipts:
                self._receipts.pop(receipt.request_id).set_result(receipt)
        if self._on_step:
            self._on_step(step)

    def _ask(self, answer: Callable[[], Awaitable[Opinion | LookupAnswer]]) -> None:
        async def apply_answer() -> None:
            self.apply(Event.of(await answer()))

        task = asyncio.create_task(apply_answer())
        self._questions.add(task)
        task.add_done_callback(self._questions.discard)
