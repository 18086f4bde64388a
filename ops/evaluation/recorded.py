"""Gives a gate the look-up answers and the history that a row or a test case carries."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from secondpass.agents.lookups import Services
from secondpass.schemas.base import Millis, wall_clock
from secondpass.schemas.evaluation import EarlierAction, RecordedLookups
from secondpass.schemas.questions import LookupAnswer, LookupRequest
from secondpass.schemas.state import PastAction

_LONGEST_LOOKUP = 60_000
"""The gate of a batch run has deadlines of an hour, which is too long to retry a dead service."""


@dataclass
class RecordedServices:
    """A path that has no recorded answer goes to the live service, or else fails. It is never taken for a 404."""

    answers: RecordedLookups
    live: Services | None = None
    unavailable: Collection[str] = ()
    unrecorded: str | None = None
    """The first service and path that nothing could answer."""

    async def look_up(self, request: LookupRequest) -> LookupAnswer:
        recorded = self.answers.get(request.service, {})
        if request.service in self.unavailable:
            return LookupAnswer.to(request, "failed", error="the service is unavailable")
        if request.path in recorded:
            value = recorded[request.path]
            return LookupAnswer.to(request, "absent" if value is None else "found", value=value)
        if self.live and request.service in self.live:
            deadline = min(request.deadline, wall_clock() + _LONGEST_LOOKUP)
            answer = await self.live.look_up(request.model_copy(update={"deadline": deadline}))
            if answer.status == "absent" or answer.value is not None:  # A row judged again meets the same facts.
                self.answers.setdefault(request.service, {})[request.path] = answer.value
            return answer
        self.unrecorded = self.unrecorded or f"{request.service} {request.path}"
        return LookupAnswer.to(request, "failed", error="no answer is recorded")


def past_actions(history: Sequence[EarlierAction], now: Millis) -> list[PastAction]:
    """Oldest first, in whatever order they were written."""
    return sorted((entry.as_past(number, now) for number, entry in enumerate(history, 1)), key=lambda past: past.at)
