"""`secondpass mcp`: guards the tools of an MCP server."""

import asyncio
import os
import shutil
import socket
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, suppress
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast
from urllib.parse import urlsplit

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import address, option, seconds
from secondpass.ops.hook.waiting_calls import WaitingCalls
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.hosts import is_loopback
from secondpass.schemas.secrets import secret

if TYPE_CHECKING:
    from mcp.client import Transport


@with_options(cluster=cluster_options)
def mcp(
    cluster: Cluster,
    server: Annotated[
        list[str] | None, typer.Argument(help="After `--`, the command that starts the MCP server, or its URL.")
    ] = None,
    listen: Annotated[
        str | None, option("listen", "Serve /mcp on HOST:PORT or a loopback PORT, not stdio.", of="mcp")
    ] = None,
    subject: Annotated[
        str | None, option("subject", "Whom the calls concern. Unsaid, each call's _meta must say.", of="mcp")
    ] = None,
    agent: Annotated[str | None, option("agent", "The agent's name.")] = None,
    unguarded: Annotated[list[str] | None, option("unguarded", "A tool that needs no review. Repeatable.")] = None,
    delegated: Annotated[
        list[str] | None,
        option("delegated", "A tool that an executor runs: hides its output schema. Repeatable.", of="mcp"),
    ] = None,
    until: Annotated[
        Literal["verdict", "final", "result"],
        option("until", "final waits for a person too, and result for an executor.", of="mcp"),
    ] = "verdict",
    timeout: Annotated[str, option("timeout", "How long a call waits.", of="mcp")] = "30s",
) -> None:
    """Put the gate between an MCP host and a server.

    Each side speaks stdio or streamable HTTP. Hosts must send SECONDPASS_MCP_TOKEN if it is set, and a server at a URL
    is sent SECONDPASS_MCP_SERVER_TOKEN.

    Example: secondpass mcp --subject ops --unguarded list_directory -- mcp-server-filesystem /srv/files
    """
    from secondpass.ops.runtime.process import run_until_signalled, start_logging
    from secondpass.streams.client import AsyncClient, Guard

    try:
        from mcp import MCPError
        from mcp.server.stdio import stdio_server

        from secondpass.integrations.mcp import GuardedTools, from_meta, http_app, relay
    except ImportError:
        raise Failure("this needs the extra mcp: pip install 'secondpass[mcp]'") from None
    if not server:
        raise Failure("after `--`, give the command that starts the MCP server, or its URL")
    patience, upstream, token = seconds(timeout, "--timeout"), _transport(server), _secret("SECONDPASS_MCP_TOKEN")
    listener = _listener(listen, token) if listen else None

    async def main(stop: asyncio.Event | None = None) -> None:
        async with AsyncClient(cluster, agent=agent) as gate:
            guard = Guard(
                gate,
                subject=subject or from_meta("subject"),
                facts=from_meta("facts"),
                stakes=from_meta("stakes"),
                sources=from_meta("sources"),
                traceparent=lambda call: call.context.get("traceparent"),
                until=until,
                timeout=patience,
            )
            waiting = WaitingCalls(f"{cluster.brokers} {cluster.topics.prefix} {agent} {server}")
            tools = GuardedTools(guard, unguarded or (), waiting, delegated=delegated or ())
            if listener and stop:
                await _serve(http_app(upstream, tools, token), listener, stop)
            else:
                await relay(stdio_server(cast(Any, _standard_input())), upstream(), tools)

    start_logging("warning")
    try:
        run_until_signalled(main) if listener else asyncio.run(main())
    except* MCPError:
        raise Failure(f"{server[0]} did not answer as an MCP server, or has ended") from None


async def _standard_input() -> AsyncIterator[str]:
    """The SDK's own reader cannot be cancelled, which would keep this process alive after its server has ended."""
    lines, loop = asyncio.Queue[str](1), asyncio.get_running_loop()

    def read() -> None:
        with suppress(RuntimeError, CancelledError), open(os.dup(0), encoding="utf-8", errors="replace") as stream:
            for line in chain(stream, [""]):
                asyncio.run_coroutine_threadsafe(lines.put(line), loop).result()

    threading.Thread(target=read, daemon=True).start()
    while line := await lines.get():
        yield line


def _secret(variable: str) -> str | None:
    try:
        return secret(variable)
    except ValueError as error:
        raise Failure(str(error)) from None


def _transport(server: list[str]) -> Callable[[], "Transport"]:
    from mcp import StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    if not server[0].startswith(("http://", "https://")):
        if shutil.which(server[0]) is None:
            raise Failure(f"there is no program {server[0]!r} to start the MCP server with")
        # The server gets the host's settings, but not the credentials with which to propose.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SECONDPASS_")}
        return lambda: stdio_client(StdioServerParameters(command=server[0], args=server[1:], env=environment))
    import httpx2

    url, token = server[0], _secret("SECONDPASS_MCP_SERVER_TOKEN")
    if len(server) > 1:
        raise Failure("a server's URL takes no arguments")
    if token and url.startswith("http://") and not is_loopback(urlsplit(url).hostname):
        raise Failure("the network could read SECONDPASS_MCP_SERVER_TOKEN; use an https:// URL")

    @asynccontextmanager
    async def over_http() -> AsyncIterator[Any]:
        # A tool may take any time, and the host decides how long it waits.
        headers, limits = {"Authorization": f"Bearer {token}"} if token else {}, httpx2.Timeout(30, read=None)
        options: dict[str, Any] = {"max_sse_event_size": 64 << 20, "keep_open_on_network_error": True}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=limits) as http,
            streamable_http_client(url, http_client=http, **options) as streams,
        ):
            yield streams

    return over_http


def _listener(listen: str, token: str | None) -> socket.socket:
    host, port = address(listen, "--listen")
    if not token and not is_loopback(host):
        raise Failure(f"anyone who can reach {host!r} could call the tools; set SECONDPASS_MCP_TOKEN")
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


async def _serve(app: Any, listener: socket.socket, stop: asyncio.Event) -> None:
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2))
    host, port = listener.getsockname()[:2]
    typer.echo(f"ready: http://{f'[{host}]' if ':' in host else host}:{port}/mcp", err=True)
    stopping = asyncio.create_task(stop.wait())
    stopping.add_done_callback(lambda _: setattr(server, "should_exit", True))
    await server.serve([listener])
    stopping.cancel()
