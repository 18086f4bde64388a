"""What metrics and admission may know of a core. Reading it changes nothing."""

from collections import defaultdict
from collections.abc import Iterator

from secondpass.agents.engine import unfinished
from secondpass.agents.store.lines import CRITIC
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.base import Millis
from secondpass.schemas.policy import PolicyLimit
from secondpass.schemas.state import Unfinished


class Statistics:
    def __init__(self, state: State) -> None:
        self._state = state

    @property
    def open_cases(self) -> int:
        return len(self._state.cases)

    @property
    def reviewing(self) -> int:
        return self._state.cases.counts["reviewing"]

    @property
    def waiting(self) -> int:
        """For a turn, a look-up or a shared limit."""
        return self._state.cases.counts["waiting"]

    @property
    def waiting_for_critic(self) -> int:
        return self._state.cases.lines.waiting[CRITIC]

    @property
    def waiting_bytes(self) -> int:
        return self._state.cases.lines.waiting_bytes

    @property
    def capacity(self) -> int | None:
        return self._state.meta.capacity

    @property
    def pauses(self) -> int:
        return len(self._state.meta.pauses)

    def escalations(self) -> dict[tuple[str | None, bool], list[Millis]]:
        """By queue, and by whether its SLA is breached, when each case first escalated. This walks every open case."""
        times = defaultdict(list)
        for queue, breached, at in self._state.cases.escalations():
            times[queue, breached].append(at)
        return times

    def shared_limits(self) -> Iterator[tuple[str, str, float]]:
        """For each window counted here: its action, unless it has several, its limit, and the share that is taken."""
        state = self._state
        limits = {
            limit.key: ("" if isinstance(limit.spec, PolicyLimit) else name, limit.spec)
            for name, action in state.rulebook.actions.items()
            for limit in action.limits
            if limit.spec.scope == "all"
        }
        without_per = {wire.digest([key, None, ""])[:24]: key for key in limits}  # As `checks` names a window.
        for window, key in (without_per | state.limits.shared).items():
            if key in limits:
                name, spec = limits[key]
                used = state.limits.usage(
                    window, b"", state.now, state.meta.kept_for[key] - spec.window, attempts=False
                )
                pairs = (used.actions, spec.max_count), (used.total, spec.max_sum)
                yield name, spec.id, max(float(taken) / cap if cap else 1 for taken, cap in pairs if cap is not None)

    def unfinished(self) -> list[Unfinished]:
        return unfinished.every(self._state)
