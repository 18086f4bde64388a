"""A guarded MCP server made from a connected client, to mount or run like any server of the SDK's."""

from collections.abc import Collection
from typing import Any

from mcp import Client, types
from mcp.server import Server, ServerRequestContext

from secondpass.integrations.mcp.tools import GuardedTools, Json
from secondpass.streams.client import Guard

Context = ServerRequestContext[Any]


def proxy(upstream: Client, guard: Guard, unguarded: Collection[str] = ()) -> Server[Any]:
    """Resources and prompts pass through. What the server asks or announces goes to `upstream`'s own callbacks."""
    tools = GuardedTools(guard, unguarded)

    async def list_tools(_: object, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        listed = await upstream.list_tools(cursor=params.cursor if params else None, cache_mode="bypass")
        # A guarded tool may answer with the gate's words, which would not fit its output schema.
        shown = [
            each if each.name in tools.unguarded else each.model_copy(update={"output_schema": None})
            for each in listed.tools
        ]
        return types.ListToolsResult(tools=shown, next_cursor=listed.next_cursor)

    class Exchange:
        def __init__(self, context: Context) -> None:
            self._session, self._waits = context.session, 0

        async def describe(self, tool: str) -> Json | None:
            page = await list_tools(None, None)
            while not (found := [each for each in page.tools if each.name == tool]) and page.next_cursor:
                page = await list_tools(None, types.PaginatedRequestParams(cursor=page.next_cursor))
            return _raw(found[0]) if found else None

        async def call(self, params: Json) -> Json:
            meta: Any = {key: value for key, value in params.get("_meta", {}).items() if key != "progressToken"}
            return _raw(await upstream.call_tool(params["name"], params.get("arguments"), meta=meta))

        async def waiting(self, message: str) -> None:
            self._waits += 1
            await self._session.report_progress(self._waits, message=message)

    async def call_tool(context: Context, _: object) -> types.CallToolResult:
        return types.CallToolResult.model_validate(await tools.call(context.params or {}, Exchange(context)))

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


def _raw(message: types.Tool | types.CallToolResult) -> Json:
    return message.model_dump(by_alias=True, mode="json", exclude_none=True)
