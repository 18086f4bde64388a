"""For LangChain and LangGraph: `create_agent(model, tools, middleware=[GuardMiddleware(guard)])`."""

from collections.abc import Awaitable, Callable, Collection, Mapping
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

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Output]) -> Output:
        if request.tool_call["name"] in self._unguarded:
            return handler(request)
        try:
            call, approved = _prepare(request)

            # A task's result is checkpointed, so on a resume each of our interrupts is replayed and takes its own
            # resume value. None is left over to pass for the answer to the tool's own `interrupt()`.
            @task
            def ask_gate() -> dict[str, Any] | None:
                return suspension(why) if (why := self._guard.pending_blocking(call)) else None

            while True:
                while self._suspend and (reason := ask_gate().result()):
                    interrupt(reason)
                try:
                    return self._guard.run_blocking(
                        call, lambda arguments: _noted(handler(approved(arguments))), _failed, **_OPTIONS
                    )
                except NotRun as why:
                    if not (self._suspend and why.pending):
                        raise
        except (NotRun, InvalidArguments) as why:
            return _instead(request, why)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Output]]
    ) -> Output:
        if request.tool_call["name"] in self._unguarded:
            return await handler(request)
        try:
            call, approved = _prepare(request)

            async def invoke(arguments: dict[str, Any]) -> Output:
                return _noted(await handler(approved(arguments)))

            @task
            async def ask_gate() -> dict[str, Any] | None:
                return suspension(why) if (why := await self._guard.pending(call)) else None

            while True:
                while self._suspend and (reason := await ask_gate()):
                    interrupt(reason)
                try:
                    return await self._guard.run(call, invoke, _failed, **_OPTIONS)
                except NotRun as why:
                    if not (self._suspend and why.pending):
                        raise
        except (NotRun, InvalidArguments) as why:
            return _instead(request, why)


def _prepare(request: ToolCallRequest) -> tuple[Call, Callable[[dict[str, Any]], ToolCallRequest]]:
    """The call to judge, and what makes the request to run from the approved arguments."""
    asked, read = request.tool_call, _reader(request.tool)
    call = Call(asked["name"], read(asked["args"]), asked["id"], _conversation(request.state), request.runtime)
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


_OPTIONS: dict[str, Any] = {"text": _text, "suspends": (GraphInterrupt,)}
