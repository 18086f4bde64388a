"""The client, for asyncio."""

import asyncio
import inspect
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import Any, Literal, Self, cast, get_args

from aiokafka.errors import KafkaError

from secondpass.schemas import wire
from secondpass.schemas.base import clip
from secondpass.schemas.proposal import Proposal, Withdrawal
from secondpass.schemas.verdict import DISMISS_ONLY, Result, Verdict
from secondpass.streams.client.approval import Proposed, as_sent
from secondpass.streams.client.exchange import Exchange, Exchanges, as_repeat, awaits_its_caller, new_caller
from secondpass.streams.client.outbox import Outbox
from secondpass.streams.client.transport import KafkaTransport, Outgoing, Transport, live_cluster, trace_header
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
        self._transport = gate
        self._exchanges, self._outbox = Exchanges(), Outbox(gate)
        self._proposed = deque[tuple[str, str]](maxlen=50_000)
        """Only for `hand_over`, which must not collect what another process waits for."""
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
                await self._stack.enter_async_context(self._transport.open(self._exchanges.deliver))
                self._loop = asyncio.get_running_loop()

    async def close(self, timeout: float | None = TIMEOUT) -> None:
        """Calls that still wait raise Unknown, and their proposals stand. Results get `timeout` to be stored."""
        try:
            await self._outbox.flush()
            self._closed = True
            with suppress(TimeoutError):
                await asyncio.wait_for(self._exchanges.end(), 1)
            await self._outbox.close(timeout)
        finally:
            self._closed = True
            async with self._opening:
                await self._stack.aclose()

    async def propose(
        self,
        proposal: Proposed,
        *,
        until: Until = "verdict",
        timeout: float | None = TIMEOUT,
        traceparent: str | None = None,
        peek: bool = False,
        on_wait: Callable[[Verdict], object] | None = None,
        withdraw_on_cancel: bool = False,
    ) -> Verdict:
        """Returns the gate's answer, or raises Unknown. Any process may ask again with the same id and arguments.

        `approved_arguments` says whether this call may run the action. With `peek` it never may, and leaves an approval
        for the next to ask. `on_wait` is given each verdict that does not end the wait.
        """
        if until not in get_args(Until):
            raise ValueError(f"until is one of {', '.join(get_args(Until))}, not {until!r}")
        exchange, proposal = self._prepare(proposal, peek)
        try:
            async with self._during(exchange, timeout):
                exchange.claims = 0 if peek else 1
                position = await self._transport.send(proposal, trace_header(traceparent))
                exchange.sent = True
                while True:
                    if exchange.answers(verdict := await exchange.next(), proposal, position):
                        exchange.verdict = verdict
                        if reached(verdict, until):
                            break
                        if on_wait:
                            on_wait(as_repeat(verdict))
                if peek:
                    return as_repeat(verdict)
                if not exchange.settles(verdict):
                    return await self._collect(exchange, proposal.agent)
                return exchange.conclude(verdict)
        except asyncio.CancelledError:
            if withdraw_on_cancel and self._loop and not self._closed:
                self._outbox.start(self.withdraw(proposal.subject, proposal.id, agent=proposal.agent))
            raise

    async def submit(
        self, proposal: Proposed, *, timeout: float | None = TIMEOUT, traceparent: str | None = None
    ) -> None:
        """Returns once the proposal is stored. An approval that its caller is to run waits for the first to ask."""
        exchange, proposal = self._prepare(proposal, peek=True)
        async with self._during(exchange, timeout):
            await self._transport.send(proposal, trace_header(traceparent))

    async def collect(
        self, subject: str, id: str, *, timeout: float | None = TIMEOUT, agent: str | None = None
    ) -> Verdict:
        """As asking again with `propose`, for a caller that has only the identity. An unknown one gets no answer.

        On an open case of a client of release 0.1, it is also a `take_over`.
        """
        async with self._during(exchange := Exchange(subject, id), timeout):
            return await self._collect(exchange, agent or self.agent)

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
        """Returns the final outcome: `reject` for the reason `withdrawn`, or else it was too late. Never act on it.

        An approval that no caller has collected is closed with the result `failed`. With `agent`, the gate ignores the
        withdrawal, and gives no answer, if the open case is another agent's.
        """
        withdrawal = Withdrawal(withdraw=True, subject=subject, id=id, agent=agent)
        async with self._during(exchange := Exchange(subject, id), timeout):
            await self._transport.send(withdrawal)
            exchange.sent = True
            while not ((verdict := await exchange.next()).final and verdict.id == id):
                pass
            return as_repeat(verdict)

    async def report(
        self, verdict: Verdict, status: Status, detail: str | None = None, *, timeout: float | None = TIMEOUT
    ) -> None:
        """Says what came of acting. `failed` promises that nothing happened; if in doubt, it is `unknown`.

        After a timeout, which raises Unknown, the client goes on trying until it is closed.
        """
        result = result_of(verdict, status, detail)
        async with self._during(Exchange(verdict.subject, verdict.id), timeout, in_order=False):
            await self._store(result)

    async def give_back(self, verdict: Verdict, *, timeout: float | None = TIMEOUT) -> None:
        """Lets the next to ask run an action that this call collected. It promises that nothing has happened."""
        if verdict.repeat or verdict.runner is None:
            raise ValueError("only the call that was to run an action can give it back")
        exchange = Exchange(verdict.subject, verdict.id, verdict.runner)
        async with self._during(exchange, timeout, in_order=False):
            await self._store(exchange.collection(False))

    async def take_over(self, escalation: Verdict) -> None:
        """Lets the first to ask run an action that a client of release 0.1 proposed. No other case needs it."""
        if escalation.final or escalation.proposed_id:
            raise ValueError("only an open escalation that a client proposed can be taken over")
        async with self._during(exchange := Exchange(escalation.subject, escalation.id), TIMEOUT):
            exchange.claims = 1  # So that it is given back at once, if it has been approved meanwhile.
            self._proposed.append((escalation.subject, escalation.id))
            await self._transport.send(exchange.collection(True))

    def hand_over(self, verdict: Verdict) -> Verdict:
        """For an approval of this client's proposal that was read some other way: collects it, or marks it a repeat.

        It holds up the event loop while it asks the gate, so prefer `collect`. It may raise Unknown.
        """
        if self._closed or not awaits_its_caller(verdict) or (verdict.subject, verdict.id) not in self._proposed:
            return as_repeat(verdict)
        if isinstance(self._transport, KafkaTransport):
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, _collect_apart(self._transport.cluster, verdict)).result()
        # A gate in this process answers before `send` returns, so there is nothing to wait for.
        with self._exchanges.listening(exchange := Exchange(verdict.subject, verdict.id)):
            with closing(self._collect(exchange, None)) as collecting:
                try:
                    collecting.send(None)
                except StopIteration as done:
                    return cast(Verdict, done.value)
            self._outbox.post(exchange.collection(False))
        raise exchange.unknown("the gate has not answered.")

    def _prepare(self, proposal: Proposed, peek: bool) -> tuple[Exchange, Proposal]:
        caller = new_caller()
        proposal = as_sent(proposal, self.agent, caller=caller, peek=peek or None)
        self._proposed.append((proposal.subject, proposal.id))
        return Exchange(proposal.subject, proposal.id, caller), proposal

    async def _collect(self, exchange: Exchange, agent: str | None) -> Verdict:
        exchange.claims += 1
        await self._transport.send(exchange.collection(True, agent))
        exchange.sent = True
        while True:
            verdict = await exchange.next()
            if verdict.proposed_id is None and exchange.settles(verdict):
                return exchange.conclude(verdict)

    async def _store(self, message: Outgoing) -> None:
        if storing := self._outbox.post(message):
            await asyncio.wait([storing])
            if storing.cancelled():
                raise ConnectionAbortedError("the client was closed")
            storing.result()

    @asynccontextmanager
    async def _during(self, exchange: Exchange, timeout: float | None, *, in_order: bool = True) -> AsyncIterator[None]:
        """Bounds a call, turns its failures into Unknown, and gives back an action that it may have been handed."""
        try:
            async with asyncio.timeout(timeout):
                await self.connect()
                with self._exchanges.listening(exchange):
                    try:
                        if in_order:
                            await self._outbox.sent(exchange.subject, exchange.id)
                        yield
                    finally:
                        if exchange.claims:
                            self._outbox.post(exchange.collection(False))
        except TimeoutError:
            raise exchange.unknown(f"{exchange.waits_for} has not answered in time.") from None
        except (KafkaError, ConnectionError) as error:
            raise exchange.unknown(f"{str(error).rstrip('.')}.") from error


async def _collect_apart(cluster: Cluster, verdict: Verdict) -> Verdict:
    async with AsyncClient(cluster) as client:
        return await client.collect(verdict.subject, verdict.id)
