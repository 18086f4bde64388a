"""`secondpass serve`: an HTTP way in."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import option, seconds
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire
from secondpass.schemas.hosts import is_loopback

if TYPE_CHECKING:
    import asyncio

log = logging.getLogger(__name__)


@with_options(cluster=cluster_options)
def serve(
    cluster: Cluster,
    host: Annotated[str, option("host", "Any other interface than loopback needs --tokens.", of="serve")] = "127.0.0.1",
    port: Annotated[int, option("port", "0 picks a free one.", of="serve", min=0, max=65535)] = 8700,
    tokens: Annotated[Path | None, option("tokens", "A file of AGENT TOKEN lines.")] = None,
    max_bytes: Annotated[int, option("max-bytes", "The largest body.", min=1, max=wire.MAX_RECORD_BYTES)] = 1 << 20,
    rate: Annotated[int, option("rate", "Requests a second, per agent.", min=1)] = 100,
    at_once: Annotated[int, option("at-once", "Requests that one agent may have waiting.", min=1)] = 1000,
    history: Annotated[str, option("history", "How far back to read verdicts at start, for polling.")] = "24h",
    https_cert: Annotated[
        Path | None, option("https-cert", "Serve HTTPS, with this certificate chain.", metavar="PEM")
    ] = None,
    https_key: Annotated[
        Path | None, option("https-key", "Its key, if that is in a file of its own.", metavar="PEM")
    ] = None,
    openapi: Annotated[bool, typer.Option("--openapi", help="Print the OpenAPI document and exit.")] = False,
) -> None:
    """Take proposals over HTTP, for agents that have no Kafka client.

    Example: secondpass serve --tokens tokens --host 0.0.0.0 --https-cert cert.pem --https-key key.pem
    """
    from aiohttp import web

    from secondpass.ops.runtime.process import run_until_signalled, start_logging
    from secondpass.ops.serve.access import Tokens
    from secondpass.ops.serve.api import Limits, application
    from secondpass.ops.serve.https import server_context
    from secondpass.ops.serve.openapi import document
    from secondpass.streams.client.transport import KafkaTransport

    if openapi:
        print(wire.dumps(document()).decode())
        return
    if tokens is None and not is_loopback(host):
        raise Failure(f"anyone who can reach {host!r} could propose as any agent; give --tokens, or leave out --host")
    https = server_context(https_cert, https_key)
    transport = KafkaTransport(cluster, history=seconds(history, "--history"))
    known = Tokens(tokens) if tokens else None

    async def main(stop: "asyncio.Event") -> None:
        app = application(transport, known, Limits(max_bytes, rate, at_once), transport.trouble)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=5)
        log.info("reading the verdicts of the last %s", history)
        await runner.setup()
        try:
            site = web.TCPSite(runner, host, port, ssl_context=https)
            await site.start()
            address = f"[{host}]" if ":" in host else host
            log.info("ready: %s://%s:%d", "https" if https else "http", address, runner.addresses[0][1])
            if not (https or is_loopback(host)):
                log.warning("tokens cross the network as plain text: give --https-cert, or put a TLS proxy in front")
            await stop.wait()
        finally:
            await runner.cleanup()

    start_logging()
    run_until_signalled(main)
