"""The open cases of one partition, their timers, and who waits for whom."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from typing import Any

import orjson

from secondpass.agents.rules.checks import Inspection
from secondpass.agents.store.changelog import Changelog
from secondpass.agents.store.lines import Lines
from secondpass.schemas.base import Millis
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.state import CASE, Case, Table, identity

PHASES = ("waiting", "reviewing", "escalated")
Escalation = tuple[str | None, bool, Millis]
"""A case's queue, whether its SLA is breached, and when it first escalated."""
_CASE, _BODY = Table.CASE.key(b""), Table.BODY.key(b"")
_SHORT_LINES = 256 * 1024
"""Bytes of waiting proposals, up to which they stay parsed for their turn."""


class OpenCases:
    """Call `save` after every change to a case: it keeps the changelog, the timers and the indexes in step.

    A case that only waits for a person is kept as its record, which is several times smaller and costs the garbage
    collector nothing. So hold on to no case from one step to the next.
    """

    def __init__(self, changelog: Changelog) -> None:
        self._changelog = changelog
        self._cases: dict[tuple[str, str], Case] = {}
        self._idle: dict[tuple[str, str], tuple[bytes, Escalation]] = {}
        self._unpacked: dict[bytes, Case] = {}
        self._bodies: dict[int, bytes] = {}
        self._parsed: dict[int, Proposal] = {}
        self.inspections: dict[int, tuple[object, Inspection]] = {}
        """A cache by case number, emptied as each case leaves the critic."""
        self._timers: list[tuple[Millis, int, str, str]] = []
        self._armed: dict[int, Millis] = {}
        self._by_phase: dict[str, dict[str, dict[int, Any]]] = {phase: {} for phase in PHASES}
        """By phase, subject and number: the case or, if it is escalated, its id."""
        self._phases: dict[int, str] = {}
        self.counts = dict.fromkeys(PHASES, 0)
        """By phase."""
        self.lines = Lines()

    def __len__(self) -> int:
        return len(self._cases) + len(self._idle)

    def active(self) -> list[Case]:
        """Among them are all that await a turn or an answer, or that hold a place in a shared limit."""
        return sorted(self._cases.values(), key=lambda case: case.number)

    def escalations(self) -> Iterator[Escalation]:
        yield from (_escalation(case) for case in self._cases.values() if case.phase == "escalated")
        yield from (escalation for _, escalation in self._idle.values())

    def rows(self) -> Iterator[tuple[bytes, bytes]]:
        """As the state topic has them."""
        for case in [*self._cases.values(), *(CASE.validate_json(record) for record, _ in self._idle.values())]:
            yield _CASE + (name := identity(case.subject, case.id)), case.record()
            if body := self.body(case):
                yield _BODY + name, body

    def get(self, subject: str, id: str) -> Case | None:
        if (key := (subject, id)) in self._idle:
            self._cases[key] = CASE.validate_json(self._idle[key][0])
            del self._idle[key]
        return self._cases.get(key)

    def body(self, case: Case) -> bytes | None:
        """The proposal as JSON. A record that is not a proposal has none."""
        return self._bodies.get(case.number)

    def proposal(self, case: Case) -> Proposal:
        return self._parsed.get(case.number) or Proposal.model_validate(orjson.loads(self._bodies[case.number]))

    def of(self, subject: str, phase: str) -> dict[int, Case]:
        """By number, a subject's cases in one phase. Their order does not survive a restore."""
        found = self._by_phase[phase].get(subject, {})
        if found and phase == "escalated":
            return {number: case for number, id in found.items() if (case := self.get(subject, id))}
        return found

    def open(self, case: Case, proposal: Proposal | None, body: bytes | None) -> None:
        name = identity(case.subject, case.id)
        self._cases[case.subject, case.id] = case
        self._changelog.put(_CASE + name, case.record, fresh=True)
        if proposal is not None and body is not None:
            self._parsed[case.number], self._bodies[case.number] = proposal, body
            self._changelog.put(_BODY + name, body, fresh=True)

    def amend(self, case: Case, proposal: Proposal, body: bytes) -> None:
        self._parsed[case.number], self._bodies[case.number] = proposal, body
        self._changelog.put(_BODY + identity(case.subject, case.id), body)

    def save(self, case: Case) -> None:
        self._changelog.put(key := _CASE + identity(case.subject, case.id), case.record)
        if case.phase == "escalated":
            self._unpacked[key] = case
        self._index(case)

    def close(self, case: Case) -> None:
        name = identity(case.subject, case.id)
        del self._cases[case.subject, case.id]
        self._unpacked.pop(_CASE + name, None)
        self._changelog.delete(_CASE + name)
        if self._bodies.pop(case.number, None) is not None:
            self._changelog.delete(_BODY + name)
        self._parsed.pop(case.number, None)
        self.inspections.pop(case.number, None)
        self._armed.pop(case.number, None)
        self._move(case, None)
        if self.lines.known:
            self.lines.leave(case)

    def restore(self, record: bytes, body: bytes | None) -> None:
        case = CASE.validate_json(record)
        self._cases[case.subject, case.id] = case
        if body is not None:
            self._bodies[case.number] = body
        self._index(case)
        self._set_aside(case, record)

    def pack(self) -> None:
        """Writes the records of the escalated cases that were saved. Call it only between steps."""
        for key, case in self._unpacked.items():
            self._changelog.put(key, record := case.record())
            self._set_aside(case, record)
        self._unpacked.clear()

    def next_timer(self) -> tuple[Millis, str, str] | None:
        """When, and for which subject and id. Ties go by arrival, so that a restart or a replay keeps their order."""
        while self._timers:
            at, number, subject, id = self._timers[0]
            if self._armed.get(number) == at:
                return at, subject, id
            heappop(self._timers)
        return None

    def _set_aside(self, case: Case, record: bytes) -> None:
        if case.phase == "escalated" and not (case.inquiry or case.places or case.line):
            del self._cases[key := (case.subject, case.id)]
            self._idle[key] = record, _escalation(case)

    def _index(self, case: Case) -> None:
        number, wake_at = case.number, case.wake_at
        if wake_at is None:
            self._armed.pop(number, None)
        elif self._armed.get(number) != wake_at:
            self._armed[number] = wake_at
            heappush(self._timers, (wake_at, number, case.subject, case.id))
            if len(self._timers) > 2 * len(self._armed) + 10_000:
                self._timers = [timer for timer in self._timers if self._armed.get(timer[1]) == timer[0]]
                heapify(self._timers)
        self._move(case, case.phase)
        if case.line or self.lines.known:
            self.lines.place(case, len(self._bodies.get(number, b"")))
        soon = self.lines.waiting_bytes <= _SHORT_LINES if case.in_line else case.inquiry is not None
        if case.phase != "reviewing" and not soon:  # It may wait for hours, and its bytes are several times smaller.
            self._parsed.pop(number, None)
            self.inspections.pop(number, None)

    def _move(self, case: Case, phase: str | None) -> None:
        number, subject = case.number, case.subject
        if (before := self._phases.get(number)) == phase:
            return
        if before:
            self.counts[self._phases.pop(number)] -= 1
            del self._by_phase[before][subject][number]
            if not self._by_phase[before][subject]:
                del self._by_phase[before][subject]
        if phase:
            self._phases[number] = phase
            self.counts[phase] += 1
            self._by_phase[phase].setdefault(subject, {})[number] = case.id if phase == "escalated" else case


def _escalation(case: Case) -> Escalation:
    return case.verdict.queue if case.verdict else None, case.breached, case.escalated_at or 0
