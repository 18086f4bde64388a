"""Takes hosts over streamable HTTP."""

import asyncio
import hmac
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.client import Transport
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER, StreamableHTTPServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import DEFAULT_MAX_REQUEST_BODY_SIZE, RequestBodyLimitMiddleware
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from secondpass.integrations.mcp.connection import Params, Upstream, connect, relay
from secondpass.integrations.mcp.tools import GuardedTools, Json
from secondpass.schemas.hosts import is_loopback

log = logging.getLogger(__name__)

MAX_SESSIONS = 100
IDLE_SECONDS = 1800


def http_app(server: Callable[[], Transport], tools: GuardedTools, token: str | None = None) -> Starlette:
    """An ASGI application with the endpoint `/mcp`. `server` is called for each connection to the server.

    Without a bearer `token`, it serves only programs that address this machine.
    """
    endpoint = _Endpoint(server, tools, token)
    limited = RequestBodyLimitMiddleware(endpoint, DEFAULT_MAX_REQUEST_BODY_SIZE)
    return Starlette(routes=[Route("/mcp", limited)], lifespan=endpoint.running)


class _Endpoint:
    """A host with a session has its own connection to the server. Those of the sessionless protocol share one."""

    _tasks: TaskGroup

    def __init__(self, server: Callable[[], Transport], tools: GuardedTools, token: str | None) -> None:
        self._server, self._tools, self._token = server, tools, token
        self._sessions: dict[str, StreamableHTTPServerTransport] = {}
        self._shared: Upstream | None = None
        self._connecting = asyncio.Lock()
        front: Server[Any] = Server("secondpass")
        front.middleware[:] = [self._sessionless_message]
        self._sessionless = StreamableHTTPSessionManager(front)

    @asynccontextmanager
    async def running(self, _: object) -> AsyncIterator[None]:
        async with self._sessionless.run(), anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        version, session = map(request.headers.get, (MCP_PROTOCOL_VERSION_HEADER, MCP_SESSION_ID_HEADER))
        if refusal := self._refusal(request):
            await refusal(scope, receive, send)
        elif version and version not in HANDSHAKE_PROTOCOL_VERSIONS:
            await self._sessionless.handle_request(scope, receive, send)
        elif session in self._sessions:
            await self._sessions[session].handle_request(scope, receive, send)
        elif session:
            await PlainTextResponse("No such session.", 404)(scope, receive, send)
        elif len(self._sessions) >= MAX_SESSIONS:
            await PlainTextResponse(f"There are already {MAX_SESSIONS} sessions.", 503)(scope, receive, send)
        else:
            await self._open_session(scope, receive, send)

    def _refusal(self, request: Request) -> PlainTextResponse | None:
        if self._token:
            if hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {self._token}".encode()):
                return None
            return PlainTextResponse("Send the token as `Authorization: Bearer`.", 401, {"WWW-Authenticate": "Bearer"})
        # A web page can reach loopback through a name of its own that resolves there.
        if "origin" in request.headers or not is_loopback(urlsplit(f"//{request.headers.get('host')}").hostname):
            return PlainTextResponse("Without a token, only programs that address localhost are served.", 403)
        return None

    async def _open_session(self, scope: Scope, receive: Receive, send: Send) -> None:
        id, opened = uuid4().hex, False
        transport = self._sessions[id] = StreamableHTTPServerTransport(id, idle_timeout=IDLE_SECONDS)

        async def note_status(message: Message) -> None:
            nonlocal opened
            opened = opened or message.get("status", 400) < 400
            await send(message)

        try:
            await self._tasks.start(self._serve_session, id, transport)
            await transport.handle_request(scope, receive, note_status)
        finally:
            if not opened:
                with anyio.CancelScope(shield=True):
                    await transport.terminate()

    async def _serve_session(self, id: str, transport: StreamableHTTPServerTransport, *, task_status: Any) -> None:
        @asynccontextmanager
        async def host() -> AsyncIterator[Any]:
            async with transport.connect() as streams:
                task_status.started()
                with transport.idle_scope or anyio.CancelScope():
                    yield streams

        try:
            await relay(host(), self._server(), self._tools)
        except Exception as error:
            log.warning("a session has ended: %r", error)
        finally:
            del self._sessions[id]
            with anyio.CancelScope(shield=True):
                await transport.terminate()

    async def _sessionless_message(self, ctx: ServerRequestContext[Any], call_next: object) -> Json | None:
        async with self._connecting:
            if self._shared is None or self._shared.closed.is_set():
                self._shared = await self._tasks.start(self._stay_connected)
            upstream = self._shared
        if ctx.request_id is None:
            await upstream.notify(ctx.method, ctx.params)
            return None

        async def notify(method: str, params: Params) -> None:
            message: Any = types.Notification[Any, str](method=method, params=dict(params or {}))
            await ctx.session.send_notification(message, ctx.request_id)

        return await upstream.request(ctx.method, ctx.params, ctx.request_id, notify, None)

    async def _stay_connected(self, *, task_status: Any) -> None:
        upstream = None
        try:
            async with connect(self._server(), self._tools, None) as upstream:
                task_status.started(upstream)
                await upstream.closed.wait()
        except Exception as error:
            if upstream is None:
                raise
            log.warning("the connection to the MCP server has ended: %r", error)
            upstream.closed.set()
