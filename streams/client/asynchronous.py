"""The client, for asyncio."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from aiokafka.errors import KafkaError

from secondpass.schemas import wire
from secondpass.schemas.base import clip
from secondpass.schemas.proposal import Proposal, Withdrawal
from secondpass.schemas.verdict import DISMISS_ONLY, Result, Verdict
from secondpass.streams.client.approval import Proposed, as_sent
from secondpass.streams.client.errors import Unknown
from secondpass.streams.client.pending_calls import Inbox, PendingCalls
from secondpass.streams.client.transport import KafkaTransport, Transport, live_cluster
from secondpass.streams.kafka.cluster import Cluster

Until = Literal["verdict", "final", "result"]
"""`final` waits on past an escalation, for a person. `result` also waits for an executor's report."""
Status = Literal["succeeded", "failed", "unknown"]
Revision = Mapping[str, Any] | Proposal | None
"""New arguments, which may come from a model; or a whole proposal, which the host made; or None, to give up."""
TIMEOUT = 30.0


def reached(verdict: Verdict, until: Until) -> bool:
    """Whether there is no more to wait for."""
    if until == "verdict" or verdict.reason in DISMISS_ONLY:
        return True
    if until == "result" and verdict.outcome == "execute" and verdict.executed_by != "caller":
        return verdict.result is not None
    return verdict.final


def result_of(verdict: Verdict, status: Status, detail: str | None = None) -> Result:
    # An exception's text may hold lone surrogates, which JSON cannot.
    detail = detail and clip(detail.encode(errors="replace").decode(), 2000)
    return Result(id=verdict.id, subject=verdict.subject, digest=verdict.digest, status=status, detail=detail)


def next_round(proposal: Proposal, revision: Mapping[str, Any] | Proposal) -> Proposal:
    """Its id follows from the last, so that running the loop again repeats it."""
    changed = revision if isinstance(revision, Proposal) else as_sent(proposal.on_wire() | {"arguments": revision})
    id = f"{proposal.id}+" if len(proposal.id) < 256 else wire.digest(proposal.id)
    return changed.model_copy(update={"id": id, "revises": proposal.id})


@dataclass
class _Progress:
    sent: bool = False
    verdict: Verdict | None = None


class AsyncClient:
    """Connects on first use, and belongs to that event loop. Any number of calls may wait at once.

    `gate` is the brokers' addresses, a `Cluster` (for TLS and SASL, with its own prefix) or an `Embedded` gate.
    """

    def __init__(self, gate: str | Cluster | Transport, *, prefix: str | None = None, agent: str | None = None) -> None:
        if isinstance(gate, str | Cluster):
            gate = KafkaTransport(live_cluster(gate, prefix))
        elif prefix is not None:
            raise TypeError("prefix goes with brokers' addresses")
        self.agent = agent
        self._link = gate
        self._ledger = PendingCalls()
        self._opening = asyncio.Lock()
        self._stack = AsyncExitStack()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def connect(self) -> None:
        """Optional: it finds a wrong address or prefix at start-up."""
        if self._loop not in (None, asyncio.get_running_loop()):
            raise RuntimeError("this AsyncClient belongs to another event loop; a Client works from any")
        async with self._opening:
            if self._closed:
                raise RuntimeError("the client is closed")
            if self._loop is None:
                await self._stack.enter_async_context(self._link.open(self._ledger.hear))
                self._loop = asyncio.get_running_loop()

    async def close(self) -> None:
        """Calls that still wait raise Unknown. Their proposals stand."""
        self._closed = True
        self._ledger.close()
        async with self._opening:
            await self._stack.aclose()

    async def propose(
        self,
        proposal: Proposed,
        *,
        until: Until = "verdict",
        timeout: float | None = TIMEOUT,
        traceparent: str | None = None,
    ) -> Verdict:
        """Returns the gate's answer, or raises Unknown. To ask again, call this with the same proposal.

        A verdict is not yet leave to act: `approved_arguments` checks that. Cancelling does not withdraw.
        """
        if until not in get_args(Until):
            raise ValueError(f"until is one of {', '.join(get_args(Until))}, not {until!r}")
        proposal = as_sent(proposal, self.agent)
        subject, id = proposal.subject, proposal.id
        async with self._exchange(subject, id, timeout) as (inbox, progress):
            position = await self._link.send(proposal, self._ledger.stamp(subject, id, traceparent))
            progress.sent = True
            while True:
                verdict = await _next(inbox)
                if _answers(verdict, proposal, position):
                    progress.verdict = verdict
                    if reached(verdict, until):
                        return self.hand_over(verdict)

    async def submit(
        self, proposal: Proposed, *, timeout: float | None = TIMEOUT, traceparent: str | None = None
    ) -> None:
        """Returns once the proposal is stored, without waiting for a verdict."""
        proposal = as_sent(proposal, self.agent)
        async with self._exchange(proposal.subject, proposal.id, timeout):
            await self._link.send(proposal, self._ledger.stamp(proposal.subject, proposal.id, traceparent))

    async def revise(
        self,
        proposal: Proposed,
        reviser: Callable[[Proposal, Verdict], Revision | Awaitable[Revision]],
        *,
        until: Until = "verdict",
        timeout: float | None = TIMEOUT,
        traceparent: str | None = None,
    ) -> tuple[Proposal, Verdict]:
        """Answers each `revise` or `clarify` with what `reviser` returns. Gives the last proposal and its verdict.

        The gate counts the rounds, and escalates when they are used up. `timeout` is for each round.
        """
        proposal = as_sent(proposal, self.agent)
        while True:
            verdict = await self.propose(proposal, until=until, timeout=timeout, traceparent=traceparent)
            revision = reviser(proposal, verdict) if verdict.outcome in ("revise", "clarify") else None
            revision = await revision if inspect.isawaitable(revision) else revision
            if revision is None:
                return proposal, verdict
            proposal = next_round(proposal, revision)

    async def withdraw(
        self, subject: str, id: str, *, timeout: float | None = TIMEOUT, agent: str | None = None
    ) -> Verdict:
        """Returns the final outcome: `reject` for the reason `withdrawn`, or else it was too late. Never leave to act.

        With `agent`, the gate ignores it, and gives no answer, if the open case is another agent's.
        """
        withdrawal = Withdrawal(withdraw=True, subject=subject, id=id, agent=agent)
        async with self._exchange(subject, id, timeout) as (inbox, progress):
            await self._link.send(withdrawal)
            progress.sent = True
            while not ((verdict := await _next(inbox)).final and verdict.id == id):
                pass
            if verdict.outcome != "execute":
                return verdict
            if verdict.executed_by == "caller" and not self.hand_over(verdict).repeat:
                await self._link.send(result_of(verdict, "failed", "Withdrawn before it was run."))
            return verdict.model_copy(update={"repeat": True})

    async def report(
        self, verdict: Verdict, status: Status, detail: str | None = None, *, timeout: float | None = TIMEOUT
    ) -> None:
        """Says what came of acting. `failed` promises that nothing happened; if in doubt, it is `unknown`."""
        result = result_of(verdict, status, detail)
        async with self._exchange(verdict.subject, verdict.id, timeout):
            await self._link.send(result)

    async def take_over(self, escalation: Verdict) -> None:
        """Gives this client the leave to act, should the case be approved from now on.

        Only for a case whose proposer is surely gone, as after a restart: if it still runs, both may act.
        """
        if escalation.final or escalation.proposed_id or escalation.traceparent is None:
            raise ValueError("only an open escalation that a client proposed can be taken over")
        async with self._exchange(escalation.subject, escalation.id, TIMEOUT):
            self._ledger.claim(escalation.subject, escalation.id, escalation.traceparent)

    def hand_over(self, verdict: Verdict) -> Verdict:
        """For a verdict read some other way: marks an approval as a repeat, unless this client still had its leave."""
        return self._ledger.hand_over(verdict)

    @asynccontextmanager
    async def _exchange(self, subject: str, id: str, timeout: float | None) -> AsyncIterator[tuple[Inbox, _Progress]]:
        progress = _Progress()
        try:
            async with asyncio.timeout(timeout):
                await self.connect()
                with self._ledger.listen(subject, id) as inbox:
                    yield inbox, progress
        except TimeoutError:
            waiting = progress.verdict.outcome if progress.verdict else None
            who = {None: "the gate", "escalate": "a person"}.get(waiting, "its executor") if progress.sent else "Kafka"
            cause = f"{who} has not answered in time."
            raise Unknown(subject, id, cause, progress.verdict, sent=progress.sent) from None
        except (KafkaError, ConnectionError) as error:
            raise Unknown(subject, id, f"{str(error).rstrip('.')}.", progress.verdict, sent=progress.sent) from error


async def _next(inbox: Inbox) -> Verdict:
    if (verdict := await inbox.get()) is None:
        raise ConnectionAbortedError("the client was closed")
    return verdict


def _answers(verdict: Verdict, proposal: Proposal, position: str) -> bool:
    if verdict.proposed_id is None:
        # A withdrawal that came first has closed the identity to any content.
        return verdict.content == proposal.content or (verdict.content is None and verdict.outcome == "reject")
    # A conflict is named after its record's position or, where the gate had used that name, after its case.
    return verdict.id == position or (verdict.id.startswith("@case:") and verdict.content == proposal.content)
