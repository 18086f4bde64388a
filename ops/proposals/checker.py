"""Decides lines of proposals in this process, with the same core as the live gate."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from secondpass.agents.critic import Critic, FunctionCritic
from secondpass.agents.engine.events import Step, read_record
from secondpass.agents.engine.local_gate import LocalGate
from secondpass.agents.lookups import Services
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.terminal.lines import Line
from secondpass.ops.terminal.output import remark
from secondpass.schemas.audit import Origin, Settings
from secondpass.schemas.proposal import Collection, Withdrawal
from secondpass.schemas.verdict import Reason, Verdict
from secondpass.schemas.wire import MAX_RECORD_BYTES

_KNOWN_BEFORE_REVIEW = (
    "schema_version",
    "id",
    "subject",
    "action",
    "idempotency_key",
    "digest",
    "policy",
    "decided_at",
    "lookups",
)


class Checker:
    """With no critic it applies the rules alone, and the outcome of what would go to a critic is `review`."""

    def __init__(
        self, rulebook: Rulebook, critic: Critic | None, settings: Settings, services: Services, *, independent: bool
    ) -> None:
        self._rulebook, self._settings, self._services, self._rules_only = rulebook, settings, services, critic is None
        # Approved at once, a line that passes the rules keeps its place in each limit, and holds up no later line.
        self._critic = critic or FunctionCritic(lambda brief, review: {"verdict": "approve", "confidence": 1})
        self._shared = None if independent else self._open()

    def _open(self) -> "_Session":
        return _Session(self._rulebook, self._critic, self._settings, self._services)

    def close(self) -> None:
        if self._shared:
            self._shared.close()

    async def decide(self, line: Line) -> dict[str, Any] | None:
        """The verdict as it is on the wire, with the line's number. None for a line that gets no verdict."""
        session = self._shared or self._open()
        try:
            verdict = await session.decide(line)
        finally:
            if session is not self._shared:
                session.close()
        if verdict is None:
            return None
        fields = verdict.on_wire()
        if line.size > len(line.data):  # The gate saw only its start.
            fields["detail"] = f"the line has {line.size:,} bytes; the limit is {MAX_RECORD_BYTES:,}"
        if self._rules_only and (verdict.subject, verdict.id) in session.reviewed and verdict.outcome != "reject":
            fields = _without_opinion(fields)
        return fields | {"line": line.number}

    async def run(self, lines: AsyncIterator[Line], report: Callable[[dict[str, Any]], None], at_once: int) -> None:
        """Reports in the order of the lines. Only independent lines overlap."""
        if self._shared or at_once == 1:
            async for line in lines:
                if verdict := await self.decide(line):
                    report(verdict)
            return
        slots = asyncio.Semaphore(at_once)

        async def decide_after(line: Line, previous: asyncio.Task[None] | None) -> None:
            verdict = await self.decide(line)
            if previous:
                await previous
            if verdict:
                report(verdict)
            slots.release()

        last = None
        try:
            async with asyncio.TaskGroup() as group:
                async for line in lines:
                    await slots.acquire()
                    last = group.create_task(decide_after(line, last))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


def _without_opinion(fields: dict[str, Any]) -> dict[str, Any]:
    """Leaves out whatever follows from the stand-in critic's approval."""
    kept = {name: fields[name] for name in _KNOWN_BEFORE_REVIEW if name in fields}
    kept |= {"flagged": False, "confidence": None, "repeat": fields["repeat"]}
    if fields["reason"] == Reason.SIGN_OFF:  # It escalates whatever a critic says.
        return kept | {name: fields[name] for name in ("outcome", "reason", "queue", "findings")}
    return kept | {"outcome": "review", "reason": None, "queue": None, "findings": []}


class _Session:
    """A gate, and the identities that it sent for review."""

    def __init__(self, rulebook: Rulebook, critic: Critic, settings: Settings, services: Services) -> None:
        self.reviewed: set[tuple[str, str]] = set()
        self.gate = LocalGate(rulebook, critic, settings, services=services, on_step=self._note)
        self.close = self.gate.close

    async def decide(self, line: Line) -> Verdict | None:
        origin = Origin(topic="line", partition=0, offset=line.number)
        [event] = read_record("proposed", line.data, origin)
        if not isinstance(event.message, Withdrawal | Collection):
            return await self.gate.decide(line.data, origin)
        if (step := self.gate.apply(event)).verdict is None:
            remark(f"Line {line.number} gets no verdict. {step.note or ''}".rstrip())
        return step.verdict

    def _note(self, step: Step) -> None:
        self.reviewed.update((review.subject, review.id) for review in step.reviews)
