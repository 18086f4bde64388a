"""A circuit breaker for one endpoint. It does no I/O, and reads the time from the clock it is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

COHORT = 10
SUSTAINED = 1.0
"""Seconds without an answer before failures count as an outage."""
PROBE_EVERY = 1.0
RAMP_START = 8
RAMP_DOUBLES_EVERY = 0.25
RAMP_LASTS = 2.0

State = Literal["closed", "open", "recovering"]


@dataclass(slots=True)
class _Cohort:
    """Reviews that began one after another.

    Failures come back sooner than answers, so in order of arrival a slow model that fails one call in three looks
    dead. In order of departure it does not.
    """

    admitted: int = 0
    failed: int = 0
    excused: int = 0


class Ticket(NamedTuple):
    cohort: _Cohort
    issued: float
    probe: bool


class Breaker:
    """Opens when a whole cohort has failed and nothing has answered for a while. Settle each ticket exactly once."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.state: State = "closed"
        self.last_error = ""
        self._clock = clock
        self._cohort = _Cohort()
        self._cohort_lost = False
        self._answered_at = -math.inf
        self._failing_since = math.inf
        self._probe_at = 0.0
        self._ramp_began = 0.0
        self._ramp_admitted = 0

    def admit(self) -> Ticket | None:
        """None while open, but for probes, and for what exceeds the ramp while recovering."""
        now = self._clock()
        if self.state == "open":
            # By the clock, not one at a time: a probe that hangs must not hold up the next.
            if now < self._probe_at:
                return None
            self._probe_at = now + PROBE_EVERY
        elif self.state == "recovering":
            elapsed = now - self._ramp_began
            if elapsed >= RAMP_LASTS:
                self.state = "closed"
            elif self._ramp_admitted >= RAMP_START * 2 ** (elapsed / RAMP_DOUBLES_EVERY):
                return None
            self._ramp_admitted += 1
        if self._cohort.admitted == COHORT:
            self._cohort = _Cohort()
        self._cohort.admitted += 1
        return Ticket(self._cohort, now, self.state == "open")

    def answered(self) -> None:
        self._answered_at = self._clock()
        self._failing_since = math.inf
        self._cohort_lost = False
        if self.state == "open":
            self.state, self._ramp_began, self._ramp_admitted = "recovering", self._answered_at, 0
            self._cohort = _Cohort()

    def failed(self, ticket: Ticket, error: str) -> None:
        self.last_error = error
        self._failing_since = min(self._failing_since, max(ticket.issued, self._answered_at))
        ticket.cohort.failed += 1
        self._judge(ticket.cohort)

    def excused(self, ticket: Ticket) -> None:
        """The review ended in a way that says nothing of the endpoint's health."""
        ticket.cohort.excused += 1
        self._judge(ticket.cohort)

    def _judge(self, cohort: _Cohort) -> None:
        if cohort.failed + cohort.excused == COHORT and cohort.failed >= cohort.excused:
            self._cohort_lost = True
        now = self._clock()
        if self.state != "open" and self._cohort_lost and now - self._failing_since >= SUSTAINED:
            self.state, self._probe_at = "open", now + PROBE_EVERY
