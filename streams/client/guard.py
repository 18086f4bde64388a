"""Puts the gate in front of a tool: the decorator, and the one path that every adapter takes."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, TypeVar, cast
from uuid import uuid4

from secondpass.agents.review.attachments import without_base64
from secondpass.schemas.proposal import DEFAULTS, Proposal, Stakes
from secondpass.schemas.verdict import Verdict
from secondpass.streams.client.approval import as_sent
from secondpass.streams.client.arguments import filled_in
from secondpass.streams.client.asynchronous import TIMEOUT, AsyncClient, Until
from secondpass.streams.client.attempt import Attempt, as_text
from secondpass.streams.client.blocking import Client
from secondpass.streams.client.errors import NotRun, Unknown, refusal
from secondpass.streams.client.signature import Parameters

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])
Request: TypeAlias = Callable[[AsyncClient], Coroutine[Any, Any, T]]
_FROM_HOST = ("subject", "facts", "stakes", "id", "conversation", "sources", "traceparent")


@dataclass(frozen=True)
class Call:
    """One use of a tool, before it is judged."""

    action: str
    arguments: dict[str, Any]
    """The model's words: look facts up by them, but never copy facts from them."""
    id: str | None = None
    """The framework's id for this tool call."""
    conversation: Sequence[Mapping[str, Any]] = ()
    context: Any = None
    """The host's: the framework's run context or, under the decorator, the ignored parameters by name."""
    asked: Mapping[str, Any] | None = None
    """The arguments as the model wrote them, if `arguments` has the tool's defaults too."""


FromHost: TypeAlias = T | Callable[[Call], T | Awaitable[T]]


@dataclass(frozen=True)
class Guard:
    """What the host program knows about a tool's calls, each as a value or a function of the `Call`.

    As a decorator it runs the function only if this call is approved, reports the result, and otherwise raises NotRun.
    """

    client: Client | AsyncClient
    _: KW_ONLY
    subject: FromHost[str]
    facts: FromHost[Mapping[str, Any] | None] = None
    stakes: FromHost[Stakes | None] = None
    id: FromHost[str | None] = None
    """The same id makes a retry a repeat. By default it is the tool call's id, or else a new one each time."""
    conversation: FromHost[Sequence[Mapping[str, Any]] | None] = None
    sources: FromHost[Sequence[Mapping[str, Any]] | None] = None
    traceparent: FromHost[str | None] = None
    action: str | None = None
    """By default, the tool's name."""
    until: Until = "verdict"
    timeout: float | None = TIMEOUT
    ignore: Collection[str] = ()
    """For the decorator: parameters that the host fills in, such as a database connection."""
    report_output: bool = True
    """Puts the start of the tool's output in its result, for a repeated call. The audit trail keeps it."""
    withdraw_on_cancel: bool = False
    """Withdraws the proposal if the call is cancelled while it waits. A timeout never does."""

    def __call__(self, function: Function) -> Function:
        parameters = Parameters(function, self.ignore)

        def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, Callable[[dict[str, Any]], Any]]:
            bound = parameters.bind(args, kwargs)

            def invoke(arguments: dict[str, Any]) -> Any:
                approved = parameters.approved(bound, arguments)
                return function(*approved.args, **approved.kwargs)

            return Call(function.__name__, parameters.arguments(bound), context=parameters.context(bound)), invoke

        @functools.wraps(function)
        async def guarded(*args: Any, **kwargs: Any) -> Any:
            return await self.run(*prepare(args, kwargs))

        @functools.wraps(function)
        def guarded_blocking(*args: Any, **kwargs: Any) -> Any:
            return self.run_blocking(*prepare(args, kwargs))

        if inspect.iscoroutinefunction(function):
            return cast(Function, guarded)
        self._blocking_client()
        return cast(Function, guarded_blocking)

    async def run(
        self,
        call: Call,
        invoke: Callable[[dict[str, Any]], Awaitable[T]],
        failed: Callable[[T], bool] = lambda _: False,
        *,
        text: Callable[[T], str | None] | None = None,
        suspends: tuple[type[BaseException], ...] = (),
        on_wait: Callable[[Verdict], object] | None = None,
    ) -> T:
        """Calls `invoke` with the approved arguments, or raises NotRun.

        `failed` spots an error that the tool returns rather than raises, and `text` words its output for the result.
        `suspends` are the exceptions by which a tool asks to be run again later: they give the approval back.
        `on_wait` is given each verdict that does not end the wait, on the client's event loop.
        """
        proposal, request = self._request(call, await self._known(call), on_wait=on_wait)
        attempt = Attempt(await self._verdict(request), suspends)
        try:
            with attempt:
                output = await invoke(attempt.arguments(proposal))
                return attempt.returned(output, failed, (text or as_text) if self.report_output else None)
        finally:
            with attempt.reporting():
                await self._ask(attempt.report)

    def run_blocking(
        self,
        call: Call,
        invoke: Callable[[dict[str, Any]], T],
        failed: Callable[[T], bool] = lambda _: False,
        *,
        text: Callable[[T], str | None] | None = None,
        suspends: tuple[type[BaseException], ...] = (),
    ) -> T:
        client = self._blocking_client()
        proposal, request = self._request(call, self._from_host(call))
        attempt = Attempt(client.call(request), suspends)
        try:
            with attempt:
                output = invoke(attempt.arguments(proposal))
                return attempt.returned(output, failed, (text or as_text) if self.report_output else None)
        finally:
            with attempt.reporting():
                client.call(attempt.report)

    async def pending(self, call: Call) -> NotRun | None:
        """Proposes the call without collecting its approval. Says why it is still undecided, or None if it is not."""
        _, request = self._request(call, await self._known(call), peek=True)
        return await self._ask(functools.partial(_pending, request))

    def _blocking_client(self) -> Client:
        if not isinstance(self.client, Client):
            raise TypeError("a tool that is not async needs a Client, not an AsyncClient")
        return self.client

    def _from_host(self, call: Call) -> dict[str, Any]:
        return {name: self._supplied(name, call) for name in _FROM_HOST}

    async def _known(self, call: Call) -> dict[str, Any]:
        known = {}
        for name in _FROM_HOST:
            value = self._supplied(name, call)
            known[name] = await value if inspect.isawaitable(value) else value
        return known

    def _supplied(self, name: str, call: Call) -> Any:
        source = getattr(self, name)
        return source(call) if callable(source) else source

    def _request(self, call: Call, known: dict[str, Any], **options: Any) -> tuple[Proposal, Request[Verdict]]:
        options |= {"until": self.until, "timeout": self.timeout, "traceparent": known.pop("traceparent")}
        fields = {
            "id": call.id or uuid4().hex,
            "action": self.action or call.action,
            "arguments": call.arguments,
            "conversation": call.conversation or None,
            "metadata": {DEFAULTS: paths} if (paths := filled_in(call.asked, call.arguments)) else None,
        } | {name: value for name, value in known.items() if value is not None}
        proposal = as_sent(fields | {"conversation": _without_files(fields["conversation"])})
        return proposal, lambda client: client.propose(proposal, withdraw_on_cancel=self.withdraw_on_cancel, **options)

    async def _verdict(self, request: Request[Verdict]) -> Verdict:
        """If this call is cancelled while an approval is on its way from the client's thread, it is given back."""
        collected: list[Verdict] = []

        async def ask(client: AsyncClient) -> Verdict:
            collected.append(await request(client))
            return collected[0]

        async def undo(client: AsyncClient) -> None:
            if collected and refusal(verdict := collected[0]) is None:
                await client.give_back(verdict)
                if self.withdraw_on_cancel:
                    await client.withdraw(verdict.subject, verdict.id)

        try:
            return await self._ask(ask)
        except asyncio.CancelledError:
            if isinstance(self.client, Client):
                with suppress(RuntimeError):  # It is closed.
                    self.client.schedule(undo)
            raise

    async def _ask(self, request: Request[T]) -> T:
        if isinstance(self.client, Client):
            return await asyncio.wrap_future(self.client.schedule(request))
        return await request(self.client)


async def _pending(request: Request[Verdict], client: AsyncClient) -> NotRun | None:
    try:
        why = refusal(await request(client))
    except Unknown as unknown:
        why = unknown
    return why if why and why.pending else None


def _without_files(value: Any) -> Any:
    """The critic gets a placeholder for a picture or a file, and one photograph could make a proposal too large."""
    match value:
        case str():
            return without_base64(value)
        case bytes() | bytearray():
            return "[not shown]"
        case Mapping():
            return {key: _without_files(item) for key, item in value.items()}
        case list() | tuple():
            return [_without_files(item) for item in value]
    return value
