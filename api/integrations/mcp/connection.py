"""Passes every message between a host and a server as it is, apart from tool calls.

The two agree on a protocol version and on capabilities between themselves, so whatever both support works.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from itertools import count
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.client import Transport
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions, Outbound
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from secondpass.integrations.mcp.tools import GuardedTools, Json

Params = Mapping[str, Any] | None
Notify = Callable[[str, Params], Awaitable[None]]
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_STEP = 0.001
_MAX_PAGES = 100


async def relay(host: Transport, server: Transport, tools: GuardedTools) -> None:
    """Serves one host until it hangs up. Raises MCPError if the server does so first."""
    async with host as streams:
        front: JSONRPCDispatcher[Any] = JSONRPCDispatcher(*streams)
        async with connect(server, tools, front) as upstream, anyio.create_task_group() as tasks:

            async def on_request(context: Any, method: str, params: Params) -> Json:
                return await upstream.request(method, params, context.request_id, context.notify, context)

            async def until_closed() -> None:
                await upstream.closed.wait()
                raise MCPError(types.CONNECTION_CLOSED, "The MCP server closed the connection.")

            tasks.start_soon(until_closed)
            await front.run(on_request, lambda _, method, params: upstream.notify(method, params))
            tasks.cancel_scope.cancel()


@asynccontextmanager
async def connect(server: Transport, tools: GuardedTools, host: Outbound | None) -> AsyncIterator["Upstream"]:
    """`host` is None where many hosts share the connection, as the sessionless protocol allows."""
    async with server as streams, anyio.create_task_group() as tasks:
        upstream = Upstream(JSONRPCDispatcher(*streams), tools, host)
        await tasks.start(upstream.run)
        yield upstream
        tasks.cancel_scope.cancel()


class Upstream:
    """One connection to the server."""

    def __init__(self, server: JSONRPCDispatcher[Any], tools: GuardedTools, host: Outbound | None) -> None:
        self._server, self._tools, self._host = server, tools, host
        self._ids = count(1)
        self._open: dict[object, _Request] = {}
        self._version: str | None = None
        self.closed = anyio.Event()

    async def run(self, *, task_status: Any) -> None:
        await self._server.run(self._server_asks, self._server_notifies, task_status=task_status)
        self.closed.set()

    async def request(self, method: str, params: Params, id: object, notify: Notify, back: Outbound | None) -> Json:
        """`notify` and `back` reach the host on the stream of this request."""
        request = _Request(self, method, dict(params or {}), id, notify, back)
        if method == "tools/call":
            return await self._tools.call(params or {}, request)
        result = await self.send(method, dict(params or {}), request)
        if method == "initialize":
            self._version = result.get("protocolVersion")
        elif method == "tools/list" and "tools" in result:
            return result | {"tools": [self._tools.as_listed(tool) for tool in result["tools"]]}
        return result

    async def notify(self, method: str, params: Params) -> None:
        # A `tools/call` with no id must not slip through, and the dispatcher cancels under the server's own ids.
        if method.startswith("notifications/") and method != "notifications/cancelled":
            await self._server.notify(method, params, self._options(method, dict(params or {})))

    async def send(self, method: str, params: Json, request: "_Request | None" = None) -> Json:
        id, options = next(self._ids), self._options(method, params, request.schema if request else None)
        if request is not None:
            self._open[id] = request
            if self._host is None and request.token is not None:  # Two hosts may choose the same token.
                params = params | {"_meta": params["_meta"] | {"progressToken": id}}
        try:
            return await self._server.send_raw_request(method, params, options | {"request_id": id})
        finally:
            self._open.pop(id, None)

    def _options(self, method: str, params: Json, schema: Json | None = None) -> CallOptions:
        """Over HTTP, the protocol repeats parts of a message in its headers."""
        if not (version := _meta(params).get(types.PROTOCOL_VERSION_META_KEY)):
            known = self._version and method != "initialize"
            return {"headers": {inbound.MCP_PROTOCOL_VERSION_HEADER: str(self._version)} if known else {}}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: str(version), inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method, "")), str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        named = inbound.x_mcp_header_map(schema or {})
        return {"headers": headers | inbound.mcp_param_headers(named, params.get("arguments") or {})}

    def _cause(self) -> "_Request | None":
        """The request that a message from the server most likely belongs to. On stdio, nothing says."""
        running = [request for request in self._open.values() if request.method != "subscriptions/listen"]
        return running[-1] if len(running) == 1 or (running and self._host) else None

    async def _server_asks(self, _: object, method: str, params: Params) -> Json:
        request = self._cause()
        if (host := (request and request.back) or self._host) is None:
            raise MCPError(types.METHOD_NOT_FOUND, "This host takes no requests.")
        return await host.send_raw_request(method, params)

    async def _server_notifies(self, _: object, method: str, params: Params) -> None:
        fields = dict(params or {})
        if method == "notifications/cancelled":
            return
        if method == "notifications/progress":
            token = fields.get("progressToken")
            own = (each for id, each in self._open.items() if token == (each.token if self._host else id))
            if request := next(own, None):
                await request.progress(fields)
                return
        elif request := self._open.get(_meta(fields).get(_SUBSCRIPTION)):
            await request.notify(method, fields | {"_meta": fields["_meta"] | {_SUBSCRIPTION: request.id}})
            return
        elif method == "notifications/message" and (request := self._cause()):
            await request.notify(method, params)
            return
        if self._host:
            await self._host.notify(method, params)


class _Request:
    """One request of the host's. For a tool call, this is its `Exchange`."""

    def __init__(
        self, upstream: Upstream, method: str, params: Json, id: object, notify: Notify, back: Outbound | None
    ) -> None:
        self.method, self.id, self.notify, self.back = method, id, notify, back
        self.token = _meta(params).get("progressToken")
        self.schema: Json | None = None
        self._upstream, self._progress = upstream, 0.0
        self._envelope = {key: value for key, value in _meta(params).items() if key.startswith("io.modelcontextp")}

    async def describe(self, tool: str) -> Json | None:
        """Asked for at each call, since a server may change its tools without saying so."""
        params: Json = {"_meta": self._envelope}
        for _ in range(_MAX_PAGES):
            page = await self._upstream.send("tools/list", params)
            if found := next((each for each in page.get("tools", ()) if each.get("name") == tool), None):
                self.schema = found.get("inputSchema")
                return dict(found)
            if not page.get("nextCursor"):
                break
            params["cursor"] = page["nextCursor"]
        return None

    async def call(self, params: Json) -> Json:
        if self._envelope and self.schema is None:  # Its schema may ask for headers.
            await self.describe(params["name"])
        return await self._upstream.send("tools/call", params, self)

    async def waiting(self, message: str) -> None:
        """Progress must rise with each notification, so this takes steps too small to disturb the server's own."""
        if self.token is not None:
            self._progress = round(self._progress + _STEP, 6)
            fields = {"progressToken": self.token, "progress": self._progress, "message": message}
            await self.notify("notifications/progress", fields)

    async def progress(self, fields: Json) -> None:
        if self._progress and fields["progress"] <= self._progress:
            fields["progress"] = self._progress = round(self._progress + _STEP, 6)
        await self.notify("notifications/progress", fields | {"progressToken": self.token})


def _meta(params: Json) -> Json:
    return meta if isinstance(meta := params.get("_meta"), dict) else {}
