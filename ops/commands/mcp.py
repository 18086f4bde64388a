"""`secondpass mcp`: guards the tools of an MCP server."""

import os
import shutil
from typing import Annotated, Literal

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import seconds
from secondpass.ops.terminal.failure import Failure


@with_options(cluster=cluster_options)
def mcp(
    server: Annotated[list[str], typer.Argument(help="After `--`, the command that starts the MCP server.")],
    cluster: Cluster,
    subject: Annotated[
        str | None,
        typer.Option(
            envvar="SECONDPASS_MCP_SUBJECT", help="Whom the calls concern. Unsaid, each call's _meta must say."
        ),
    ] = None,
    agent: Annotated[str | None, typer.Option(envvar="SECONDPASS_AGENT", help="The agent's name.")] = None,
    unguarded: Annotated[
        list[str] | None, typer.Option(envvar="SECONDPASS_UNGUARDED", help="A tool that needs no review. Repeatable.")
    ] = None,
    until: Annotated[
        Literal["verdict", "final", "result"],
        typer.Option(envvar="SECONDPASS_MCP_UNTIL", help="final waits for a person too, and result for an executor."),
    ] = "verdict",
    timeout: Annotated[str, typer.Option(envvar="SECONDPASS_MCP_TIMEOUT", help="How long a call waits.")] = "30s",
) -> None:
    """Stand between an MCP host and a server, over stdio, and let its tools run only with the gate's leave."""
    import asyncio

    from secondpass.ops.runtime.process import start_logging
    from secondpass.streams.client import AsyncClient, Guard

    try:
        from mcp import Client, MCPError, StdioServerParameters
        from mcp.server.stdio import stdio_server

        from secondpass.integrations.mcp import from_meta, proxy
    except ImportError:
        raise Failure("this needs the extra mcp: pip install 'secondpass[mcp]'") from None
    patience = seconds(timeout, "--timeout")
    if shutil.which(server[0]) is None:
        raise Failure(f"there is no program {server[0]!r} to start the MCP server with")
    # The server gets the host's settings, but not the credentials with which to propose.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SECONDPASS_")}
    command = StdioServerParameters(command=server[0], args=server[1:], env=environment)

    async def main() -> None:
        async with AsyncClient(cluster, agent=agent) as gate, Client(command) as upstream:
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
            front = proxy(upstream, guard, unguarded or ())
            async with stdio_server() as (reading, writing):
                await front.run(reading, writing, front.create_initialization_options())

    start_logging("warning")
    try:
        asyncio.run(main())
    except* MCPError:
        raise Failure(f"{server[0]} did not answer as an MCP server") from None
