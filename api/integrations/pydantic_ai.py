"""For Pydantic AI: `Agent(model, toolsets=[GuardedToolset(FunctionToolset([refund]), guard)])`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, RunContext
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
from secondpass.schemas.base import explain
from secondpass.streams.client import Call, Guard, NothingHappened, NotRun, current_verdict
from secondpass.streams.client.arguments import InvalidArguments, Read, as_json, by_schema, require_approved
from secondpass.streams.client.attempt import with_correction
from secondpass.streams.client.errors import suspension


@dataclass
class GuardedToolset(WrapperToolset[Any]):
    """Every tool of the wrapped set runs only if the gate approves the call. `Call.context` is the `RunContext`.

    With `suspend`, an undecided call ends the run with `DeferredToolRequests`. Approving it there only resumes the run:
    the gate is asked again, and its answer alone counts.
    """

    guard: Guard
    suspend: bool = field(default=False, kw_only=True)

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        read: Read = dict if _validates(tool) else by_schema(tool.tool_def.parameters_json_schema)

        async def invoke(approved: dict[str, Any]) -> Any:
            values = tool_args
            if current_verdict().arguments is not None:
                try:
                    values = tool.args_validator.validate_json(wire.dumps(approved), context=ctx.validation_context)
                except ValidationError as error:
                    raise NothingHappened(f"The approved arguments do not fit the tool: {explain(error)}") from error
            require_approved(read, _as_declared(values, tool), approved)
            # A resume of our suspension is no answer to the tool's own `ApprovalRequired`.
            ours = isinstance(ctx.tool_call_metadata, dict) and "secondpass" in ctx.tool_call_metadata
            context = replace(ctx, tool_call_approved=False, tool_call_metadata=None) if ours else ctx
            return with_correction(await self.wrapped.call_tool(name, values, context, tool))

        try:
            asked = _as_declared(tool_args, tool)
            call = Call(name, read(asked), ctx.tool_call_id, list(_conversation(ctx.messages)), ctx, asked)
            return await self.guard.run(call, invoke, suspends=(ApprovalRequired,))
        except NotRun as why:
            if self.suspend and why.pending:
                raise ApprovalRequired(suspension(why)) from None
            return str(why)
        except InvalidArguments as why:
            return str(why)


def _validates(tool: ToolsetTool[Any]) -> bool:
    """False for a tool that takes any arguments and leaves their reading to another, such as an MCP server."""
    probe = {"\0": None}
    try:
        return bool(tool.args_validator.validate_python(dict(probe)) != probe)
    except Exception:
        return True


def _as_declared(values: dict[str, Any], tool: ToolsetTool[Any]) -> dict[str, Any]:
    """The validated values, which are what will run, in the shape of the tool's JSON Schema."""
    schema, arguments = tool.tool_def.parameters_json_schema, as_json(values)
    if len(values) == 1:
        [(name, only)] = arguments.items()
        # A tool whose one parameter is a model has that model's fields as its own.
        if isinstance(only, dict) and not isinstance(values[name], dict) and name not in schema.get("properties", ()):
            arguments = only
    optional = {key for key, each in schema.get("properties", {}).items() if each.get("default", ...) is None}
    return {key: value for key, value in arguments.items() if not (value is None and key in optional)}


def _conversation(messages: list[ModelMessage]) -> Iterator[dict[str, Any]]:
    """What was said and done, without times, usage, reasoning or the contents of files."""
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
