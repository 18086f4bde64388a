"""Ways to put the relay between the SDK's real client and a real server."""

import asyncio
import socket
from contextlib import asynccontextmanager

import anyio
import uvicorn
from mcp import Client
from mcp.shared.memory import create_client_server_memory_streams

from secondpass.integrations.mcp import http_app, relay
from tests.adoption.shop import eventually


@asynccontextmanager
async def given(streams):
    yield streams


@asynccontextmanager
async def piped(serve):
    """A transport like stdio, whose other end is handed to `serve`."""
    async with create_client_server_memory_streams() as (ours, theirs), anyio.create_task_group() as tasks:
        tasks.start_soon(serve, theirs)
        yield ours
        tasks.cancel_scope.cancel()


@asynccontextmanager
async def served(app):
    """The URL of an ASGI application on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        task = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await task


@asynccontextmanager
async def host(front, server, tools, **options):
    """`server` makes a transport. `front` is how the host reaches the relay: "stream" or "http"."""
    if front == "http":
        async with served(http_app(server, tools)) as url, Client(url, **options) as client:
            yield client
    else:
        async with Client(piped(lambda streams: relay(given(streams), server(), tools)), **options) as client:
            yield client


def text(result):
    return "\n".join(block.text for block in result.content)
