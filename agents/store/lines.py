"""Cases that wait their turn at the critic or at a service. Each has its own line, so a slow one holds up no other."""

from collections import Counter
from heapq import heappop, heappush

from secondpass.schemas.state import Case

CRITIC = "the critic"


class Lines:
    """An index over `Case.line` and `Case.in_line`. Turns go by order of arrival, which survives a restore."""

    def __init__(self) -> None:
        self.known: dict[int, tuple[Case, str, bool, int]] = {}
        self.order: dict[str, list[int]] = {}
        self.waiting: Counter[str] = Counter()
        self.served: Counter[str] = Counter()
        self.waiting_bytes = 0

    def place(self, case: Case, size: int) -> None:
        before = self.leave(case)
        if (line := case.line) is None:
            return
        self.known[case.number] = case, line, case.in_line, size
        self._count(line, case.in_line, 1, size)
        if case.in_line and before != line:
            heappush(self.order.setdefault(line, []), case.number)

    def leave(self, case: Case) -> str | None:
        """The line that it was waiting in."""
        if (known := self.known.pop(case.number, None)) is None:
            return None
        _, line, in_line, size = known
        self._count(line, in_line, -1, -size)
        return line if in_line else None

    def first_of_each(self) -> list[Case]:
        first = []
        for line, order in list(self.order.items()):
            while order and not ((known := self.known.get(order[0])) and known[1:3] == (line, True)):
                heappop(order)
            if order:
                first.append(self.known[order[0]][0])
            else:
                del self.order[line]
        return first

    def _count(self, line: str, in_line: bool, change: int, size: int) -> None:
        (self.waiting if in_line else self.served)[line] += change
        self.waiting_bytes += size * in_line
