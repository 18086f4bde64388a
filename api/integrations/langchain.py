"""For LangChain and LangGraph: `create_agent(model, tools, middleware=[GuardMiddleware(guard)])`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager, nullcontext
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages, convert_to_openai_messages
from langchain_core.tools import BaseTool, Tool
from langgraph.errors import GraphInterrupt
from langgraph.func import task
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from secondpass.streams.client import Call, Delegated, Guard, NotRun, Repeated
from secondpass.streams.client.arguments import InvalidArguments, Read, by_model, by_schema, runnable
from secondpass.streams.client.attempt import as_text, with_correction
from secondpass.streams.client.errors import suspension

Output = ToolMessage | Command[Any]
Why = dict[str, Any] | None


class _CancelledBeforeStart(asyncio.CancelledError):
    """The tool has not run, so its approval is given back."""


class GuardMiddleware(AgentMiddleware):
    """Guards every tool but those in `unguarded`. `Call.context` is the `ToolRuntime`.

    With `suspend`, an undecided call interrupts the graph, which needs a checkpointer. Resume it with any value: the
    gate is asked again, and its answer alone counts.

    List it last, so that no other middleware can change a call once it is approved, or run it twice.
    A LangGraph `ToolNode` takes its two methods, as `wrap_tool_call` and `awrap_tool_call`.
    """

    def __init__(self, guard: Guard, *, unguarded: Collection[str] = (), suspend: bool = False) -> None:
        self._guard, self._unguarded = guard, {unguarded} if isinstance(unguarded, str) else set(unguarded)
        self._suspend = suspend
        self._running: dict[asyncio.Future[None], str | None] = {}

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Output]) -> Output:
        if request.tool_call["name"] in self._unguarded:
            return handler(request)

        def invoke(arguments: dict[str, Any]) -> Output:
            if self._suspend:
                _interrupt_while(None)
            return _noted(handler(approved(arguments)))

        try:
            call, approved = _prepare(request)
            return self._guard.run_blocking(call, invoke, _failed, text=_text, suspends=(GraphInterrupt,))
        except (NotRun, InvalidArguments) as why:
            while self._suspend and isinstance(why, NotRun) and why.pending:
                _interrupt_while(suspension(why))
            return _instead(request, why)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Output]]
    ) -> Output:
        if request.tool_call["name"] in self._unguarded:
            return await handler(request)

        async def invoke(arguments: dict[str, Any]) -> Output:
            if self._suspend:
                try:
                    await _ainterrupt_while(None, request)
                except asyncio.CancelledError:
                    raise _CancelledBeforeStart from None
            return _noted(await handler(approved(arguments)))

        try:
            call, approved = _prepare(request)
            async with self._with_its_node(request) if self._suspend else nullcontext():
                suspends = GraphInterrupt, _CancelledBeforeStart
                return await self._guard.run(call, invoke, _failed, text=_text, suspends=suspends)
        except (NotRun, InvalidArguments) as why:
            while self._suspend and isinstance(why, NotRun) and why.pending:
                await _ainterrupt_while(suspension(why), request)
            return _instead(request, why)

    @asynccontextmanager
    async def _with_its_node(self, request: ToolCallRequest) -> AsyncIterator[None]:
        """Holds an interrupt back until the node's parallel calls have ended, since LangGraph would abandon them."""
        node = request.runtime.config.get("metadata", {}).get("langgraph_checkpoint_ns")
        self._running[ended := asyncio.get_running_loop().create_future()] = node
        try:
            try:
                yield
            finally:
                del self._running[ended]
                ended.set_result(None)
        except (NotRun, GraphInterrupt):
            if others := [each for each, its in self._running.copy().items() if node and its == node]:
                await asyncio.wait(others)
            raise


# LangGraph runs a resumed node from its start, and hands out the resume values by the order of the `interrupt()` calls.
# So each of our past interrupts must be made again, or its value would pass for the answer to the tool's own. A task's
# result is checkpointed, so this one counts them: it returns what it was given the first time.
@task
def secondpass_waiting(reason: Why) -> Why:
    return reason


def _interrupt_while(reason: Why) -> None:
    """Replays our past interrupts, and then makes a new one if there is a `reason`."""
    # A replayed task is done at once. Waiting for a new one could deadlock, since it needs one of the graph's threads.
    while earlier := (noted.result() if (noted := secondpass_waiting(reason)).done() else reason):
        interrupt(reason or earlier)


async def _ainterrupt_while(reason: Why, request: ToolCallRequest) -> None:
    patience = 0.25 if request.runtime.config.get("max_concurrency") else None
    while True:
        await asyncio.wait([noted := asyncio.ensure_future(secondpass_waiting(reason))], timeout=patience)
        if not (earlier := noted.result() if noted.done() else reason):
            return
        interrupt(reason or earlier)


def _prepare(request: ToolCallRequest) -> tuple[Call, Callable[[dict[str, Any]], ToolCallRequest]]:
    """The call to judge, and what makes the request to run from the approved arguments."""
    asked, read = request.tool_call, _reader(request.tool)
    conversation = _conversation(request.state)
    call = Call(asked["name"], read(asked["args"]), asked["id"], conversation, request.runtime, asked["args"])
    return call, lambda approved: request.override(tool_call={**asked, "args": runnable(read, asked["args"], approved)})


def _reader(tool: BaseTool | None) -> Read:
    if tool is None or (isinstance(tool, Tool) and tool.args_schema is None):
        return dict  # It is given the arguments as they are.
    shown, whole = tool.tool_call_schema, tool.args_schema
    if isinstance(shown, dict):
        return by_schema(shown)
    if not issubclass(shown, BaseModel):
        return by_schema(shown.schema())
    if isinstance(whole, type) and issubclass(whole, BaseModel):  # Only the whole model has the tool's validators.
        return by_model(whole, whole.model_fields.keys() - shown.model_fields.keys())
    return by_schema(shown.model_json_schema())


def _conversation(state: Any) -> list[dict[str, Any]]:
    if isinstance(state, list):
        messages = state
    else:
        messages = state.get("messages", []) if isinstance(state, Mapping) else getattr(state, "messages", [])
    return [each for message in convert_to_messages(messages) for each in _as_dicts(message)]


def _as_dicts(message: BaseMessage) -> list[dict[str, Any]]:
    blocks = [block for block in message.content if isinstance(block, dict)]
    if all(block.get("type") in ("text", "tool_use") for block in blocks):
        return convert_to_openai_messages([message])
    # LangChain refuses to convert some attachments, and makes others the user's own words. The gate reads its form too.
    return [message.model_dump(include={"type", "role", "content", "name", "tool_calls", "tool_call_id"})]


def _failed(output: Output) -> bool:
    return isinstance(output, ToolMessage) and output.status == "error"


def _text(output: Output) -> str | None:
    return as_text(str(output.text)) if isinstance(output, ToolMessage) else None


def _noted(output: Output) -> Output:
    return (
        output.model_copy(update={"content": with_correction(output.content)})
        if isinstance(output, ToolMessage)
        else output
    )


def _instead(request: ToolCallRequest, why: Exception) -> ToolMessage:
    status = "success" if isinstance(why, Delegated | Repeated) else "error"
    return ToolMessage(str(why), tool_call_id=request.tool_call["id"], name=request.tool_call["name"], status=status)
