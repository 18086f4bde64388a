"""The open cases of one partition, their timers, and who waits for whom."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush

import orjson

from secondpass.agents.rules.checks import Inspection
from secondpass.agents.store.changelog import Changelog
from secondpass.agents.store.lines import Lines
from secondpass.schemas.base import Millis
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.state import Case, Table, identity

PHASES = ("waiting", "reviewing", "escalated")


class OpenCases:
    """Call `save` after every change to a case: it keeps the changelog, the timers and the indexes in step."""

    def __init__(self, changelog: Changelog) -> None:
        self._changelog = changelog
        self._cases: dict[tuple[str, str], Case] = {}
        self._bodies: dict[int, bytes] = {}
        self._parsed: dict[int, Proposal] = {}
        self.inspections: dict[int, tuple[object, Inspection]] = {}
        """A cache by case number, emptied as each case leaves the critic."""
        self._timers: list[tuple[Millis, int, str, str]] = []
        self._armed: dict[int, Millis] = {}
        self._by_phase: dict[tuple[str, str], dict[int, Case]] = {}
        self._phases: dict[int, str] = {}
        self.counts = dict.fromkeys(PHASES, 0)
        """By phase."""
        self.lines = Lines()

    def __len__(self) -> int:
        return len(self._cases)

    def __iter__(self) -> Iterator[Case]:
        return iter(self._cases.values())

    def get(self, subject: str, id: str) -> Case | None:
        return self._cases.get((subject, id))

    def body(self, case: Case) -> bytes | None:
        """The proposal as JSON. A record that is not a proposal has none."""
        return self._bodies.get(case.number)

    def proposal(self, case: Case) -> Proposal:
        return self._parsed.get(case.number) or Proposal.model_validate(orjson.loads(self._bodies[case.number]))

    def of(self, subject: str, phase: str) -> dict[int, Case]:
        """By number, a subject's cases in one phase. Their order does not survive a restore."""
        return self._by_phase.get((subject, phase), {})

    def open(self, case: Case, proposal: Proposal | None, body: bytes | None) -> None:
        name = identity(case.subject, case.id)
        self._cases[case.subject, case.id] = case
        self._changelog.put(Table.CASE.key(name), case.record, fresh=True)
        if proposal is not None and body is not None:
            self._parsed[case.number], self._bodies[case.number] = proposal, body
            self._changelog.put(Table.BODY.key(name), body, fresh=True)

    def amend(self, case: Case, proposal: Proposal, body: bytes) -> None:
        self._parsed[case.number], self._bodies[case.number] = proposal, body
        self._changelog.put(Table.BODY.key(identity(case.subject, case.id)), body)

    def save(self, case: Case) -> None:
        self._changelog.put(Table.CASE.key(identity(case.subject, case.id)), case.record)
        self._index(case)

    def close(self, case: Case) -> None:
        name = identity(case.subject, case.id)
        del self._cases[case.subject, case.id]
        self._changelog.delete(Table.CASE.key(name))
        if self._bodies.pop(case.number, None) is not None:
            self._changelog.delete(Table.BODY.key(name))
        self._parsed.pop(case.number, None)
        self.inspections.pop(case.number, None)
        self._armed.pop(case.number, None)
        self._move(case, None)
        if self.lines.known:
            self.lines.leave(case)

    def restore(self, case: Case, body: bytes | None) -> None:
        self._cases[case.subject, case.id] = case
        if body is not None:
            self._bodies[case.number] = body
        self._index(case)

    def next_timer(self) -> tuple[Millis, Case] | None:
        """Ties go by order of arrival, so that a restart or a replay fires timers in the same order."""
        while self._timers:
            at, number, subject, id = self._timers[0]
            if self._armed.get(number) == at:
                return at, self._cases[subject, id]
            heappop(self._timers)
        return None

    def _index(self, case: Case) -> None:
        if case.wake_at is None:
            self._armed.pop(case.number, None)
        elif self._armed.get(case.number) != case.wake_at:
            self._armed[case.number] = case.wake_at
            heappush(self._timers, (case.wake_at, case.number, case.subject, case.id))
            if len(self._timers) > 2 * len(self._armed) + 10_000:
                self._timers = [timer for timer in self._timers if self._armed.get(timer[1]) == timer[0]]
                heapify(self._timers)
        # It may wait for hours, and its bytes are several times smaller.
        if case.phase != "reviewing" and (case.inquiry is None or case.in_line):
            self._parsed.pop(case.number, None)
            self.inspections.pop(case.number, None)
        self._move(case, case.phase)
        if case.line or self.lines.known:
            self.lines.place(case, len(self._bodies.get(case.number, b"")))

    def _move(self, case: Case, phase: str | None) -> None:
        number, subject = case.number, case.subject
        if (before := self._phases.get(number)) == phase:
            return
        if before:
            self.counts[self._phases.pop(number)] -= 1
            del self._by_phase[subject, before][number]
            if not self._by_phase[subject, before]:
                del self._by_phase[subject, before]
        if phase:
            self._phases[number] = phase
            self.counts[phase] += 1
            self._by_phase.setdefault((subject, phase), {})[number] = case
