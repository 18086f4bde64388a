"""The one way to run a core: due timers first, then the input, and now and then a sweep."""

import secrets
from collections.abc import Callable
from typing import Any

from secondpass.agents.engine.core import Core
from secondpass.agents.engine.events import Event, Step
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.audit import Settings
from secondpass.schemas.base import Millis

_SWEEP_EVERY = 256


class Driver:
    """Every step goes to `on_step`, in order, before the next is made. `on_step` may not call back into the driver.

    With `stored`, the caller commits `core.changes()`. Otherwise they are dropped at each sweep.
    """

    def __init__(self, on_step: Callable[[Step], object], core: Core | None = None, *, stored: bool = False) -> None:
        self.core, self._on_step, self._stored = core or Core(), on_step, stored
        self._steps = 0

    def configure(self, rulebook: Rulebook, settings: Settings, now: Millis, **options: Any) -> Step | None:
        """The options are those of `Core.configure`. The core has no randomness, so this makes the sample's key."""
        key, policy = settings.sample_key or self.core.sample_key, rulebook.policy
        if key is None and any(map(policy.sample_of, policy.actions.values())):
            key = secrets.token_hex(16)
        first = settings.first_partitions or next((split.before for split in self.core.splits), None)
        settings = settings.model_copy(update={"sample_key": key, "first_partitions": first})
        return self._made(self.core.configure(rulebook, settings, now, **options))

    def submit(self, event: Event, now: Millis) -> Step:
        """Fires what is due, so that the input meets the cases as time has left them, and then applies it."""
        self.catch_up(now)
        return self.apply(event, now)

    def catch_up(self, now: Millis, most: int | None = None) -> bool:
        """Fires due timers, but no more than `most`. Says whether none is left."""
        fired = 0
        while fired != most:
            if (step := self.core.tick(now)) is None:
                return True
            self._made(step)
            fired += 1
        return False

    def apply(self, event: Event, now: Millis) -> Step:
        """With no timer first: for a caller that has just caught up, or follows a trail that says when each fired."""
        step = self.core.apply(event, now)
        self._made(step)
        return step

    def tick(self, now: Millis) -> Step | None:
        return self._made(self.core.tick(now))

    def sweep(self, now: Millis) -> None:
        """It happens by itself while steps are made. Call it for a core that is idle."""
        self.core.sweep(now)
        if not self._stored:
            self.core.discard_changes()

    def _made(self, step: Step | None) -> Step | None:
        if step is not None:
            self._on_step(step)
            self._steps += 1
            if self._steps % _SWEEP_EVERY == 0:
                self.sweep(step.at)
        return step
