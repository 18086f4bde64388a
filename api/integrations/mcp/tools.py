"""What becomes of one `tools/call`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol
from uuid import uuid4

import anyio
from mcp import MCPError, types
from pydantic import ValidationError

from secondpass.schemas import wire
from secondpass.schemas.base import explain
from secondpass.schemas.verdict import Verdict
from secondpass.streams.client import Call, Delegated, Guard, NothingHappened, NotRun, Repeated, current_verdict
from secondpass.streams.client.arguments import InvalidArguments, by_schema, runnable
from secondpass.streams.client.errors import correction

Json = dict[str, Any]
PROGRESS_EVERY = 5.0
_OURS = "secondpass/"
_PARAMETERS = ("name", "arguments", "inputResponses", "requestState", "task")
"""No other is passed on: a server that ignores case would take `Name` for the name."""
_RETRY_WINDOW = 600


def from_meta(name: str) -> Callable[[Call], Any]:
    """Reads `secondpass/<name>` in a request's `_meta`, which the MCP host writes and its model cannot."""
    return lambda call: call.context.get(_OURS + name)


class Exchange(Protocol):
    """The two ends of one call."""

    async def describe(self, tool: str) -> Json | None:
        """The tool as the server lists it."""

    async def call(self, params: Json) -> Json:
        """Sends the call to the server."""

    async def waiting(self, message: str) -> None:
        """Tells the host that the call is not lost."""


class WaitingIds(Protocol):
    """From a call, as text, to the id of its open case. A dict will do, but is lost with the process."""

    def get(self, call: str, /) -> str | None: ...
    def __setitem__(self, call: str, id: str, /) -> None: ...
    def pop(self, call: str, default: None, /) -> object: ...


class _InputRequired(Exception):
    """The server asks the host something, and expects the call again with the answer."""


class GuardedTools:
    """Judges every tool but the `unguarded`. For the guard's functions, `Call.context` is the request's `_meta`.

    The `delegated` tools are those that an executor carries out. They are listed without their output schemas, so that
    handing one over need not be marked as an error.
    """

    def __init__(
        self,
        guard: Guard,
        unguarded: Collection[str] = (),
        waiting: WaitingIds | None = None,
        *,
        delegated: Collection[str] = (),
    ) -> None:
        self._delegated = {delegated} if isinstance(delegated, str) else set(delegated)
        self.unguarded = {unguarded} if isinstance(unguarded, str) else set(unguarded)
        self._guard = replace(guard, withdraw_on_cancel=True)
        self._waiting: WaitingIds = {} if waiting is None else waiting
        self._handed_over: dict[str, tuple[str, float]] = {}

    def as_listed(self, tool: Json) -> Json:
        hidden = "outputSchema" if tool.get("name") in self._delegated else None
        return {key: value for key, value in tool.items() if key != hidden}

    async def call(self, request: Mapping[str, Any], exchange: Exchange) -> Json:
        """Cancelling this while the call waits withdraws its proposal."""
        params = {key: request[key] for key in _PARAMETERS if key in request}
        name, meta = params.get("name"), request.get("_meta") or {}
        if not (isinstance(name, str) and isinstance(params.get("arguments") or {}, dict) and isinstance(meta, dict)):
            raise MCPError(types.INVALID_PARAMS, "A tool call needs a name, and objects as arguments and _meta.")
        if passed := {key: value for key, value in meta.items() if not key.startswith(_OURS)}:
            params["_meta"] = passed
        if name in self.unguarded:
            return await exchange.call(params)
        if (tool := await exchange.describe(name)) is None:
            return _text(f"Not carried out. The server lists no tool {name!r:.200}.")
        try:
            return await _cancelled_once(self._judge(params, meta, self.as_listed(tool), exchange))
        except InvalidArguments as error:
            return _text(str(error))
        except (ValueError, NothingHappened) as error:
            return _text(f"The call failed: {explain(error) if isinstance(error, ValidationError) else error}")

    async def _judge(self, params: Json, meta: Json, tool: Json, exchange: Exchange) -> Json:
        read = by_schema(tool.get("inputSchema") or {})
        asked = _unambiguous(params.get("arguments") or {}, tool.get("inputSchema") or {}, read)
        subject = self._guard.subject if isinstance(self._guard.subject, str) else meta.get(_OURS + "subject")
        key = wire.digest([subject, params["name"], wire.whole_numbers(read(asked)), meta.get(_OURS + "id")])
        self._handed_over = {k: each for k, each in self._handed_over.items() if each[1] > time.monotonic()}
        id = meta.get(_OURS + "id") or self._waiting.get(key) or self._handed_over.get(key, (uuid4().hex,))[0]
        status, changed, loop = "Waiting for the gate.", asyncio.Event(), asyncio.get_running_loop()

        def on_wait(verdict: Verdict) -> None:
            nonlocal status
            self._waiting[key] = id
            status = f"Waiting for a person in the queue {verdict.queue}." if not verdict.final else "Approved."
            loop.call_soon_threadsafe(changed.set)

        async def keep_host_informed() -> None:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(PROGRESS_EVERY):
                        await changed.wait()
                changed.clear()
                await exchange.waiting(status)

        async def invoke(approved: Json) -> Json:
            informing.cancel()
            self._waiting.pop(key, None)
            verdict = current_verdict()
            stamped = params.get("_meta", {}) | {_OURS + "idempotency_key": verdict.idempotency_key}
            result = await exchange.call(params | {"arguments": runnable(read, asked, approved), "_meta": stamped})
            if result.get("resultType") == "input_required":
                raise _InputRequired(result)
            if (note := correction(verdict)) and "content" in result:
                return result | {"content": [*result["content"], {"type": "text", "text": note}]}
            return result

        call = Call(params["name"], read(asked), id, meta.get(_OURS + "conversation") or (), meta, asked)
        informing, still_open = asyncio.create_task(keep_host_informed()), False
        try:
            options: Json = {"text": _words, "suspends": (_InputRequired,), "on_wait": on_wait}
            return await self._guard.run(call, invoke, lambda result: bool(result.get("isError")), **options)
        except _InputRequired as question:
            still_open = True
            return dict(question.args[0])
        except NotRun as why:
            still_open = why.pending
            good = isinstance(why, Delegated | Repeated)
            if good and tool.get("outputSchema"):
                # Only an error may lack structured output. A model may retry an error, which must not act twice.
                self._handed_over.setdefault(key, (id, time.monotonic() + _RETRY_WINDOW))
            again = "\nCalling the tool again with the same arguments is safe, and runs it once approved." * still_open
            return _text(f"{why}{again}", is_error=not good or bool(tool.get("outputSchema")))
        except Exception:  # Unless the tool was started, the gate has said nothing, and a waiting case still waits.
            still_open = self._waiting.get(key) == id
            raise
        finally:
            informing.cancel()
            if still_open:
                self._waiting[key] = id
            else:
                self._waiting.pop(key, None)


def _unambiguous(arguments: Json, schema: Json, read: Callable[[Json], Json]) -> Json:
    """Servers take liberties that a schema does not show. Raises InvalidArguments where one could change a value."""
    properties = {name: each for name, each in (schema.get("properties") or {}).items() if isinstance(each, dict)}
    spellings = {name.casefold(): name for name in properties}
    kept = {}
    for name, value in arguments.items():
        kind = properties.get(name, {}).get("type")
        if name not in properties and name.casefold() in spellings:  # Go's servers ignore case.
            raise InvalidArguments(f"{name}: write {spellings[name.casefold()]}")
        if name in properties and kind != "string" and _reads_as_json(arguments, name, read):
            raise InvalidArguments(f"{name}: send the value itself, not text that holds it as JSON")
        if value is not None or not isinstance(kind, str) or kind == "null":  # Otherwise null means the default.
            kept[name] = value
    return kept


def _reads_as_json(arguments: Json, name: str, read: Callable[[Json], Json]) -> bool:
    """Python's servers turn the text `["a"]` into a list wherever the parameter could be one."""
    try:
        parsed = wire.loads(arguments[name].encode()) if isinstance(arguments[name], str) else ""
        return isinstance(parsed, list | dict | None) and bool(read(arguments | {name: parsed}))
    except ValueError:
        return False


async def _cancelled_once(work: Awaitable[Json]) -> Json:
    """The SDK cancels at every await, which would also cancel the withdrawal or the report that follows."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    finally:
        if task.cancel():
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task])


def _words(result: Json) -> str | None:
    blocks = (block for block in result.get("content") or () if isinstance(block, dict))
    return "\n".join(str(block["text"]) for block in blocks if "text" in block) or None


def _text(text: str, is_error: bool = True) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": is_error, "resultType": "complete"}
