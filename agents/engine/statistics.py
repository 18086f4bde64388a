"""What metrics and admission may know of a core. Reading it changes nothing."""

from collections import Counter

from secondpass.agents.engine import callers
from secondpass.agents.store.lines import CRITIC
from secondpass.agents.store.state import State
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

    @property
    def remembered(self) -> int:
        """Ended cases, history, and holders of places."""
        return len(self._state.memory) + len(self._state.limits)

    def escalated(self) -> Counter[tuple[str | None, bool]]:
        """By queue, and by whether its SLA is breached. This walks every open case."""
        cases = (case for case in self._state.cases if case.phase == "escalated")
        return Counter((case.verdict.queue, case.breached) for case in cases if case.verdict)

    def unfinished(self) -> list[Unfinished]:
        return callers.all_unfinished(self._state)
