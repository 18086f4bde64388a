"""One call's exchange with the gate: which verdicts answer it, and whether it may run the action.

The gate names one caller as an action's `runner`. Each call has a random `caller` token that no other call ever has,
so the client needs no memory of its own, and any process may ask.
"""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from secondpass.schemas.proposal import Collection, Proposal
from secondpass.schemas.verdict import Verdict
from secondpass.streams.client.errors import Unknown


def awaits_its_caller(verdict: Verdict) -> bool:
    """An approval that a caller is to run, and that has no result yet."""
    return verdict.outcome == "execute" and verdict.executed_by == "caller" and verdict.result is None


def as_repeat(verdict: Verdict) -> Verdict:
    """The verdict for someone who may not act on it."""
    return verdict.model_copy(update={"repeat": True}) if verdict.outcome == "execute" else verdict


def new_caller() -> str:
    return secrets.token_hex(16)


class Exchange:
    def __init__(self, subject: str, id: str, caller: str | None = None) -> None:
        self.subject, self.id, self.caller = subject, id, caller or new_caller()
        self.inbox: asyncio.Queue[Verdict | None] = asyncio.Queue()
        """Every verdict on this identity. None means that the client is closing."""
        self.sent = False
        self.verdict: Verdict | None = None
        """The latest that answered this call."""
        self.claims = 0
        """How many of its requests could make this call the runner. If it ends with any, it gives the action back."""

    @property
    def waits_for(self) -> str:
        if not self.sent:
            return "Kafka"
        if self.verdict is None or awaits_its_caller(self.verdict):
            return "the gate"
        return "its executor" if self.verdict.final else "a person"

    def unknown(self, cause: str) -> Unknown:
        return Unknown(self.subject, self.id, cause, self.verdict and as_repeat(self.verdict), sent=self.sent)

    def collection(self, collect: bool, agent: str | None = None) -> Collection:
        return Collection(collect=collect, subject=self.subject, id=self.id, agent=agent, caller=self.caller)

    async def next(self) -> Verdict:
        """Passes over an escalation that is repeated to another call. It may be older than a person's decision."""
        while verdict := await self.inbox.get():
            if verdict.final or not verdict.repeat or verdict.caller in (None, self.caller):
                return verdict
        raise ConnectionAbortedError("the client was closed")

    def answers(self, verdict: Verdict, proposal: Proposal, position: str) -> bool:
        if verdict.proposed_id is not None:
            # A conflict is named after its record's position or, where the gate had used that name, after its case.
            return verdict.id == position or (verdict.id.startswith("@case:") and verdict.content == proposal.content)
        if self.verdict or verdict.caller == self.caller or verdict.content == proposal.content:
            return True
        if verdict.content is None:  # A withdrawal that came first has closed the identity to any content.
            return verdict.outcome == "reject"
        return verdict.agent == proposal.agent and proposal.digest in (verdict.digest, verdict.original_digest)

    def settles(self, verdict: Verdict) -> bool:
        """False for an approval that was only overheard: the gate must be asked whether it is this call's to run."""
        direct = verdict.repeat and verdict.caller == self.caller
        return direct or verdict.runner == self.caller or not awaits_its_caller(verdict)

    def conclude(self, verdict: Verdict) -> Verdict:
        """The verdict to return. Only `execute` without `repeat` tells the caller to run the action."""
        if awaits_its_caller(verdict) and verdict.runner == self.caller:
            self.claims = 0
            return verdict.model_copy(update={"repeat": False})
        if self.claims and (verdict.final or verdict.caller == self.caller):
            self.claims -= 1
        return verdict if verdict.caller == self.caller and verdict.executed_by != "caller" else as_repeat(verdict)


class Exchanges:
    """The calls that wait, by identity."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, str], set[Exchange]] = {}
        self._none_open = asyncio.Event()

    @contextmanager
    def listening(self, exchange: Exchange) -> Iterator[None]:
        key = exchange.subject, exchange.id
        self._open.setdefault(key, set()).add(exchange)
        self._none_open.clear()
        try:
            yield
        finally:
            self._open[key].remove(exchange)
            if not self._open[key]:
                del self._open[key]
            if not self._open:
                self._none_open.set()

    def deliver(self, data: dict[str, Any]) -> None:
        if waiting := self._open.get((data["subject"], data.get("proposed_id") or data["id"])):
            verdict = Verdict.model_validate(data)
            for exchange in waiting:
                exchange.inbox.put_nowait(verdict)

    async def end(self) -> None:
        """Ends every wait for a verdict, and returns once those calls have ended."""
        for waiting in self._open.values():
            for exchange in waiting:
                exchange.inbox.put_nowait(None)
        if self._open:
            await self._none_open.wait()
