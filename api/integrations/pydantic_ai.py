"""For Pydantic AI: `Agent(model, toolsets=[GuardedToolset(FunctionToolset([refund]), guard)])`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_ai import RunContext
from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    ModelMessage,
    RetryPromptPart,
    SystemPromptPart,
    TextPart,
    UserPromptPart,
)
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset

from secondpass.schemas import wire
from secondpass.streams.client import Call, Guard, NothingHappened, NotRun, current_verdict
from secondpass.streams.client.approval import plain
from secondpass.streams.client.errors import correction


@dataclass
class GuardedToolset(WrapperToolset[Any]):
    """Every tool of the wrapped set runs only with leave. `Call.context` is the `RunContext`."""

    guard: Guard

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        async def invoke(arguments: dict[str, Any]) -> Any:
            try:
                values = tool.args_validator.validate_json(wire.dumps(arguments), context=ctx.validation_context)
            except ValidationError as error:
                raise NothingHappened(f"The approved arguments do not fit the tool: {error}") from error
            note = correction(current_verdict())
            output = await self.wrapped.call_tool(name, values if note else tool_args, ctx, tool)
            return f"{output}\n{note}" if note and isinstance(output, str) else output

        call = Call(name, _as_declared(tool_args, tool), ctx.tool_call_id, list(_conversation(ctx.messages)), ctx)
        try:
            return await self.guard.run(call, invoke)
        except NotRun as why:
            return str(why)


def _as_declared(values: dict[str, Any], tool: ToolsetTool[Any]) -> dict[str, Any]:
    """The validated values, which are what will run, in the shape of the tool's JSON Schema."""
    schema, arguments = tool.tool_def.parameters_json_schema, plain(values)
    if len(values) == 1:
        [(name, only)] = arguments.items()
        # A tool whose one parameter is a model has that model's fields as its own.
        if isinstance(only, dict) and not isinstance(values[name], dict) and name not in schema.get("properties", ()):
            arguments = only
    optional = {key for key, field in schema.get("properties", {}).items() if field.get("default", ...) is None}
    return {key: value for key, value in arguments.items() if not (value is None and key in optional)}


def _conversation(messages: list[ModelMessage]) -> Iterator[dict[str, Any]]:
    """Without times and usage, which would make a retry differ from the first try."""
    for message in messages:
        for part in message.parts:
            match part:
                case SystemPromptPart():
                    yield {"role": "system", "content": part.content}
                case UserPromptPart():
                    pieces = [part.content] if isinstance(part.content, str) else part.content
                    texts = (each if isinstance(each, str) else getattr(each, "content", "[media]") for each in pieces)
                    yield {"role": "user", "content": "\n".join(texts)}
                case TextPart():
                    yield {"role": "assistant", "content": part.content}
                case BaseToolCallPart():
                    yield {"role": "assistant", "tool": part.tool_name, "arguments": part.args_as_json_str()}
                case BaseToolReturnPart():
                    yield {"role": "tool", "name": part.tool_name, "content": part.model_response_str()}
                case RetryPromptPart():
                    yield {"role": "tool", "name": part.tool_name, "content": part.model_response()}
