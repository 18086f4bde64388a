"""For LangChain and LangGraph: `create_agent(model, tools, middleware=[GuardMiddleware(guard)])`."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage, convert_to_openai_messages
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from secondpass.streams.client import Call, Delegated, Guard, NotRun, Repeated, current_verdict
from secondpass.streams.client.errors import correction

Output = ToolMessage | Command[Any]


class GuardMiddleware(AgentMiddleware):
    """Guards every tool but those in `unguarded`. `Call.context` is the `ToolRuntime`.

    List it last, so that no other middleware can change a call once it is approved, or run it twice.
    A LangGraph `ToolNode` takes its two methods, as `wrap_tool_call` and `awrap_tool_call`.
    """

    def __init__(self, guard: Guard, *, unguarded: Collection[str] = ()) -> None:
        self._guard, self._unguarded = guard, {unguarded} if isinstance(unguarded, str) else set(unguarded)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Output]) -> Output:
        if request.tool_call["name"] in self._unguarded:
            return handler(request)
        try:
            return self._guard.run_blocking(_call(request), lambda args: _noted(handler(_with(request, args))), _failed)
        except NotRun as why:
            return _instead(request, why)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Output]]
    ) -> Output:
        if request.tool_call["name"] in self._unguarded:
            return await handler(request)

        async def invoke(arguments: dict[str, Any]) -> Output:
            return _noted(await handler(_with(request, arguments)))

        try:
            return await self._guard.run(_call(request), invoke, _failed)
        except NotRun as why:
            return _instead(request, why)


def _call(request: ToolCallRequest) -> Call:
    state, asked = request.state, request.tool_call
    if isinstance(state, list):
        messages = state
    else:
        messages = state.get("messages", []) if isinstance(state, Mapping) else getattr(state, "messages", [])
    return Call(asked["name"], asked["args"], asked["id"], convert_to_openai_messages(messages), request.runtime)


def _with(request: ToolCallRequest, arguments: dict[str, Any]) -> ToolCallRequest:
    return request.override(tool_call={**request.tool_call, "args": arguments})


def _failed(output: Output) -> bool:
    return isinstance(output, ToolMessage) and output.status == "error"


def _noted(output: Output) -> Output:
    if (note := correction(current_verdict())) and isinstance(output, ToolMessage) and isinstance(output.content, str):
        return output.model_copy(update={"content": f"{output.content}\n{note}"})
    return output


def _instead(request: ToolCallRequest, why: NotRun) -> ToolMessage:
    status = "success" if isinstance(why, Delegated | Repeated) else "error"
    return ToolMessage(str(why), tool_call_id=request.tool_call["id"], name=request.tool_call["name"], status=status)
