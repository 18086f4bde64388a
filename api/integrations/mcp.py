"""An MCP server that stands in front of another, and lets its tools run only with leave."""

from collections.abc import Callable, Collection
from typing import Any, cast

from mcp import Client, types
from mcp.server import Server, ServerRequestContext
from pydantic import ValidationError

from secondpass.schemas.base import explain
from secondpass.streams.client import Call, Delegated, Guard, NotRun, Repeated, current_verdict
from secondpass.streams.client.errors import correction

Context = ServerRequestContext[Any]


def from_meta(name: str) -> Callable[[Call], Any]:
    """Reads `secondpass/<name>` in a request's `_meta`, which the MCP host writes and its model cannot."""
    return lambda call: call.context.get(f"secondpass/{name}")


def proxy(upstream: Client, guard: Guard, unguarded: Collection[str] = ()) -> Server[Any]:
    """`upstream` must be connected. Its resources and prompts pass through. `Call.context` is the `_meta`."""
    passed = {unguarded} if isinstance(unguarded, str) else set(unguarded)

    async def list_tools(_: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        listed = await upstream.list_tools(cursor=params.cursor if params else None, cache_mode="bypass")
        # A guarded tool may answer with the gate's words, which would not fit its output schema.
        tools = [
            each if each.name in passed else each.model_copy(update={"output_schema": None}) for each in listed.tools
        ]
        return types.ListToolsResult(tools=tools, next_cursor=listed.next_cursor)

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name in passed:
            return await upstream.call_tool(params.name, params.arguments)

        async def invoke(arguments: dict[str, Any]) -> types.CallToolResult:
            verdict = current_verdict()
            meta = cast(Any, {"secondpass/idempotency_key": verdict.idempotency_key})
            result = await upstream.call_tool(params.name, arguments, meta=meta)
            if note := correction(verdict):
                return result.model_copy(update={"content": [*result.content, types.TextContent(text=note)]})
            return result

        meta: dict[str, Any] = dict(context.meta or {})
        conversation = meta.get("secondpass/conversation") or ()
        call = Call(params.name, params.arguments or {}, meta.get("secondpass/id"), conversation, meta)
        try:
            return await guard.run(call, invoke, lambda result: result.is_error)
        except NotRun as why:
            return _text(str(why), is_error=not isinstance(why, Delegated | Repeated))
        except ValueError as error:
            return _text(f"The call failed: {explain(error) if isinstance(error, ValidationError) else error}", True)

    handlers: dict[str, Any] = {"on_list_tools": list_tools, "on_call_tool": call_tool}
    if upstream.server_capabilities.resources:
        handlers["on_list_resources"] = lambda _, page: upstream.list_resources(cursor=page and page.cursor)
        handlers["on_list_resource_templates"] = lambda _, page: upstream.list_resource_templates(
            cursor=page and page.cursor
        )
        handlers["on_read_resource"] = lambda _, params: upstream.read_resource(params.uri)
    if upstream.server_capabilities.prompts:
        handlers["on_list_prompts"] = lambda _, page: upstream.list_prompts(cursor=page and page.cursor)
        handlers["on_get_prompt"] = lambda _, params: upstream.get_prompt(params.name, params.arguments)
    name = upstream.server_info.name if upstream.server_info else "secondpass"
    return Server(name, instructions=upstream.instructions, **handlers)


def _text(text: str, is_error: bool) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)
