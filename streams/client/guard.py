"""Puts the gate in front of a tool: the decorator, and the one path that every adapter takes."""

import asyncio
import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, TypeVar, cast
from uuid import uuid4

from secondpass.schemas.proposal import Proposal, Stakes
from secondpass.schemas.verdict import Verdict
from secondpass.streams.client.approval import approved_arguments, as_sent
from secondpass.streams.client.asynchronous import TIMEOUT, AsyncClient, Status, Until
from secondpass.streams.client.blocking import Client
from secondpass.streams.client.errors import NothingHappened
from secondpass.streams.client.signature import Parameters

log = logging.getLogger(__name__)

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])
_FROM_HOST = ("subject", "facts", "stakes", "id", "conversation", "sources", "traceparent")
_REPORT_TIMEOUT = 10
_verdict: ContextVar[Verdict] = ContextVar("verdict")


def current_verdict() -> Verdict:
    """Inside a guarded tool, its approval. Give `idempotency_key` to whatever moves the money."""
    try:
        return _verdict.get()
    except LookupError:
        raise RuntimeError("no guarded tool is running") from None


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


FromHost: TypeAlias = T | Callable[[Call], T | Awaitable[T]]


@dataclass(frozen=True)
class Guard:
    """What the host program knows about a tool's calls, each as a value or a function of the `Call`.

    As a decorator it runs the function only with leave, reports the result, and otherwise raises NotRun.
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
    ) -> T:
        """Calls `invoke` with the approved arguments. `failed` spots an error that it returns rather than raises."""
        known = {}
        for name in _FROM_HOST:
            value = self._look_up(name, call)
            known[name] = await value if inspect.isawaitable(value) else value
        proposal, options = self._proposal(call, known)
        verdict = await self._ask(lambda client: client.propose(proposal, **options))
        attempt = _Attempt(verdict, approved_arguments(proposal, verdict))
        try:
            with attempt:
                return attempt.returned(await invoke(attempt.arguments), failed)
        finally:
            with attempt.reporting():
                await self._ask(attempt.report)

    def run_blocking(
        self, call: Call, invoke: Callable[[dict[str, Any]], T], failed: Callable[[T], bool] = lambda _: False
    ) -> T:
        client = self._blocking_client()
        proposal, options = self._proposal(call, {name: self._look_up(name, call) for name in _FROM_HOST})
        verdict = client.propose(proposal, **options)
        attempt = _Attempt(verdict, approved_arguments(proposal, verdict))
        try:
            with attempt:
                return attempt.returned(invoke(attempt.arguments), failed)
        finally:
            with attempt.reporting():
                client.schedule(attempt.report).result()

    def _blocking_client(self) -> Client:
        if not isinstance(self.client, Client):
            raise TypeError("a tool that is not async needs a Client, not an AsyncClient")
        return self.client

    def _look_up(self, name: str, call: Call) -> Any:
        source = getattr(self, name)
        return source(call) if callable(source) else source

    def _proposal(self, call: Call, known: dict[str, Any]) -> tuple[Proposal, dict[str, Any]]:
        options = {"until": self.until, "timeout": self.timeout, "traceparent": known.pop("traceparent")}
        fields = {
            "id": call.id or uuid4().hex,
            "action": self.action or call.action,
            "arguments": call.arguments,
            "conversation": call.conversation or None,
        }
        return as_sent(fields | {name: value for name, value in known.items() if value is not None}), options

    async def _ask(self, call: Callable[[AsyncClient], Coroutine[Any, Any, T]]) -> T:
        if isinstance(self.client, Client):
            return await asyncio.wrap_future(self.client.schedule(call))
        return await call(self.client)


class _Attempt:
    """Notes what comes of acting."""

    def __init__(self, verdict: Verdict, arguments: dict[str, Any]) -> None:
        self._verdict, self.arguments = verdict, arguments
        self._status: Status = "unknown"
        self._detail: str | None = None

    def __enter__(self) -> None:
        self._token = _verdict.set(self._verdict)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _verdict.reset(self._token)
        if isinstance(error, NothingHappened):
            self._status, self._detail = "failed", str(error)
        elif error is not None:  # Only its type: the text may hold secrets, and the audit keeps it for ever.
            self._detail = f"The tool raised {type(error).__name__}."

    def returned(self, output: T, failed: Callable[[T], bool]) -> T:
        if failed(output):
            self._detail = "The tool returned an error."
        elif inspect.isawaitable(output):
            self._detail = "The tool returned before it had finished."
        else:
            self._status = "succeeded"
        return output

    async def report(self, client: AsyncClient) -> None:
        await client.report(self._verdict, self._status, self._detail, timeout=_REPORT_TIMEOUT)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The tool has acted. Raising now would invite a second try.
            log.warning("Could not report %r as %s: %s", self._verdict.id, self._status, error)
