"""For the OpenAI Agents SDK: `Agent(tools=[guarded(refund, guard)], hooks=WholeConversation())`."""

import inspect
from copy import copy
from typing import Any
from weakref import WeakSet

# By submodule: to a type checker run from the project's root, a bare `agents` is our own folder.
from agents.agent import Agent
from agents.function_schema import function_schema
from agents.items import TResponseInputItem
from agents.lifecycle import AgentHooksBase
from agents.run_context import RunContextWrapper
from agents.run_state import RunState
from agents.tool import (
    FunctionTool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from secondpass.schemas import wire
from secondpass.streams.client import Call, Guard, NotRun
from secondpass.streams.client.arguments import InvalidArguments, Read, by_model, by_schema, runnable
from secondpass.streams.client.attempt import with_correction

_asking_the_gate: WeakSet[Any] = WeakSet()


class WholeConversation(AgentHooksBase[Any, Agent[Any]]):
    """Lets the critic see this run's earlier tool calls and their outputs. The SDK gives tools only the run's input."""

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        context.turn_input = list(input_items)


def guarded(tool: FunctionTool, guard: Guard, *, suspend: bool = False) -> FunctionTool:
    """A copy of the tool that runs only if the gate approves the call. `Call.context` is the SDK's `ToolContext`.

    With `suspend`, an undecided call is one of the run's `interruptions`. Give the saved state to `approve_decided`
    before you run it again. An approval there only resumes the run: the gate's answer alone counts.
    """
    # The SDK turns a tool's exception into text for the model, which would pass for success. So it does that later.
    raising = set_function_tool_failure_error_function(copy(tool), None)
    read = _reader(tool)

    def call_of(context: ToolContext[Any], asked: Any) -> Call:
        if not isinstance(asked, dict):
            raise InvalidArguments("they are not a JSON object")
        conversation = [dict(item) for item in context.turn_input if item.get("type") != "reasoning"]
        return Call(tool.name, read(asked), context.tool_call_id, conversation, context, asked)

    async def needs_approval(context: RunContextWrapper[Any], asked: dict[str, Any], call_id: str) -> bool:
        try:
            arguments = wire.dumps(asked).decode()
            call = call_of(
                ToolContext.from_agent_context(context, call_id, tool_name=tool.name, tool_arguments=arguments), asked
            )
            if suspend and await guard.pending(call):
                return True
        except Exception:
            return tool.needs_approval is not False  # Invoking it meets the same fault, and tells the model.
        own = (
            tool.needs_approval(context, call.arguments, call_id)
            if callable(tool.needs_approval)
            else tool.needs_approval
        )
        return bool(await own if inspect.isawaitable(own) else own)

    async def on_invoke_tool(context: ToolContext[Any], input: str) -> Any:
        async def invoke(approved: dict[str, Any]) -> Any:
            context.tool_arguments = wire.dumps(runnable(read, asked, approved)).decode()
            return with_correction(await raising.on_invoke_tool(context, context.tool_arguments))

        try:
            asked = wire.loads(input.encode(errors="replace") or b"{}")
            return await guard.run(call_of(context, asked), invoke)
        except (NotRun, InvalidArguments) as why:
            return str(why)
        except Exception as error:
            text = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if text is None:
                raise
            return text

    outer = copy(tool)
    outer.on_invoke_tool = on_invoke_tool
    if suspend or callable(tool.needs_approval):
        outer.needs_approval = needs_approval
    if suspend:
        _asking_the_gate.add(needs_approval)
    return outer


async def approve_decided(state: RunState[Any, Any]) -> None:
    """Lets those interrupted calls go on that the gate has decided since. The others interrupt the run again.

    It leaves a call alone if the tool's own `needs_approval` asks for an approval, which is the host's to give.
    """
    for item in state.get_interruptions():
        for tool in item.agent.tools:
            if not (isinstance(tool, FunctionTool) and tool.qualified_name == item.qualified_name and item.call_id):
                continue
            ask, context = tool.needs_approval, state._context  # The SDK has no public way to a saved run's context.
            if callable(ask) and ask in _asking_the_gate and context:
                try:
                    undecided = await ask(context, wire.loads((item.arguments or "{}").encode()), item.call_id)
                except wire.NotJson:
                    undecided = False  # Invoking it meets the same fault, and tells the model.
                if not undecided:
                    state.approve(item)


def _reader(tool: FunctionTool) -> Read:
    function: Any = getattr(tool, "__wrapped__", None)
    if function is None:  # Built by hand, or from an MCP server's tool.
        return by_schema(tool.params_json_schema)
    if not (inspect.isroutine(function) or inspect.isclass(function)):
        function = function.__call__
    schema = function_schema(function, use_docstring_info=False, strict_json_schema=False)
    return by_model(schema.params_pydantic_model, from_json=True)
