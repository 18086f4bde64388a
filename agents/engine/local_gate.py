"""The gate in one process, with no Kafka: for `check`, `eval`, tests and embedding."""

import asyncio
from collections.abc import Callable, Mapping
from itertools import count
from typing import TYPE_CHECKING, Any

from secondpass.agents.engine.core import Core
from secondpass.agents.engine.events import Event, Step, read_record
from secondpass.agents.engine.intake import standing
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas import wire
from secondpass.schemas.audit import Origin, Settings
from secondpass.schemas.base import Millis, clip, wall_clock
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.review import Brief, Opinion, Review
from secondpass.schemas.verdict import Verdict

if TYPE_CHECKING:
    from secondpass.agents.critic import Critic


async def consult(critic: "Critic | None", brief: Brief, review: Review) -> Opinion:
    """Always an opinion: whatever goes wrong with a critic is its failure to judge."""
    try:
        if critic is not None:
            return await critic.review(brief, review)
        error = "No model is set."
    except Exception as failure:
        error = clip(f"The critic failed: {failure!r}")
    echo = {name: getattr(review, name) for name in ("token", "seen", "subject", "id", "vote")}
    return Opinion(**echo, status="error", error=error)


class LocalGate:
    """Runs the decision core on one event loop. Its state is in memory, so a restart forgets limits and ids."""

    def __init__(
        self,
        rulebook: Rulebook,
        critic: "Critic | None" = None,
        settings: Settings | None = None,
        *,
        clock: Callable[[], Millis] = wall_clock,
        on_step: Callable[[Step], None] | None = None,
    ) -> None:
        self.core = Core()
        self._critic, self._clock, self._on_step = critic, clock, on_step
        self._offsets = count()
        self._waiters: dict[tuple[str | None, str | None], asyncio.Future[Verdict]] = {}
        self._reviews: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        if step := self.core.configure(rulebook, settings or Settings(), clock()):
            self._handle(step)

    async def decide(self, proposal: Proposal | Mapping[str, Any] | bytes, origin: Origin | None = None) -> Verdict:
        """The verdict. Calls may overlap. Act only on `execute` that is not a `repeat`."""
        raw = proposal if isinstance(proposal, bytes) else wire.dumps(proposal)
        origin = origin or Origin(topic="local", partition=0, offset=next(self._offsets))
        [event] = read_record("proposed", raw, origin)
        step = self.apply(event)
        if step.verdict:
            return step.verdict
        assert step.subject is not None and step.id is not None
        repeat = (step.subject, step.id) in self._waiters
        waiter = self._waiters.setdefault((step.subject, step.id), asyncio.get_running_loop().create_future())
        if verdict := standing(self.core.state, step.subject, step.id):  # A timer was due in the same instant.
            del self._waiters[step.subject, step.id]
            return verdict.model_copy(update={"repeat": repeat})
        return (await asyncio.shield(waiter)).model_copy(update={"repeat": repeat})

    def apply(self, event: Event) -> Step:
        """Any input, such as a resolution. Must be called on the event loop."""
        self._tick()
        step = self.core.apply(event, self._clock())
        self._handle(step)
        self._tick()
        return step

    def close(self) -> None:
        """Stops timers and calls to the critic. Whoever is still waiting is cancelled."""
        for pending in (self._timer, *self._reviews, *self._waiters.values()):
            if pending is not None:
                pending.cancel()

    def _tick(self) -> None:
        while step := self.core.tick(self._clock()):
            self._handle(step)
        self.core.sweep(self._clock())
        self.core.state.changelog.forget()
        if self._timer:
            self._timer.cancel()
        if (due := self.core.next_timer) is not None:
            self._timer = asyncio.get_running_loop().call_later(max(1, due - self._clock()) / 1000, self._tick)

    def _handle(self, step: Step) -> None:
        for review in step.reviews:
            assert step.brief is not None
            task = asyncio.create_task(self._review(step.brief, review))
            self._reviews.add(task)
            task.add_done_callback(self._reviews.discard)
        if step.verdict and (waiter := self._waiters.pop((step.subject, step.id), None)):
            waiter.set_result(step.verdict)
        if self._on_step:
            self._on_step(step)

    async def _review(self, brief: Brief, review: Review) -> None:
        self.apply(Event.of(await consult(self._critic, brief, review)))
