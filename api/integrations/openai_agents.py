"""For the OpenAI Agents SDK: `Agent(tools=[guarded(refund, guard)], hooks=WholeConversation())`."""

from copy import copy
from typing import Any

# By submodule: to a type checker run from the project's root, a bare `agents` is our own folder.
from agents.agent import Agent
from agents.items import TResponseInputItem
from agents.lifecycle import AgentHooksBase
from agents.run_context import RunContextWrapper
from agents.tool import (
    FunctionTool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from secondpass.schemas import wire
from secondpass.streams.client import Call, Guard, NotRun, current_verdict
from secondpass.streams.client.errors import correction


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


def guarded(tool: FunctionTool, guard: Guard) -> FunctionTool:
    """A copy of the tool that runs only with leave. `Call.context` is the SDK's `ToolContext`."""
    # The SDK turns a tool's exception into text for the model, which would pass for success. So it does that later.
    raising = set_function_tool_failure_error_function(copy(tool), None)

    async def on_invoke_tool(context: ToolContext[Any], input: str) -> Any:
        async def invoke(arguments: dict[str, Any]) -> Any:
            context.tool_arguments = wire.dumps(arguments).decode()
            output = await raising.on_invoke_tool(context, context.tool_arguments)
            note = correction(current_verdict())
            return f"{output}\n{note}" if note and isinstance(output, str) else output

        try:
            arguments = wire.loads(input.encode(errors="replace") or b"{}")
            conversation = [dict(item) for item in context.turn_input if item.get("type") != "reasoning"]
            return await guard.run(Call(tool.name, arguments, context.tool_call_id, conversation, context), invoke)
        except NotRun as why:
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
    return outer
