"""/metrics, /healthz and /readyz. They share the gate's event loop, so a loop that is stuck fails its probe."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from secondpass.ops.monitoring.metrics import Metrics
from secondpass.ops.runtime.supervisor import Supervisor
from secondpass.ops.terminal.failure import Failure
from secondpass.streams.service import Service


@asynccontextmanager
async def endpoints(host: str, port: int, service: Service, metrics: Metrics) -> AsyncIterator[int]:
    """Yields the port that it listens on."""

    async def scrape(request: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        workers = await service.scrape() if isinstance(service, Supervisor) else None
        return web.Response(body=metrics.render(service, workers), headers=headers)

    async def alive(request: web.Request) -> web.Response:
        # Whatever Kafka or the model is doing: restarting this worker would cure neither.
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        return web.Response(text="ready\n") if service.ready else web.Response(status=503, text="not ready\n")

    app = web.Application()
    app.add_routes([web.get("/metrics", scrape), web.get("/healthz", alive), web.get("/readyz", ready)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise Failure(f"cannot listen on {host}:{port} ({error.strerror}); choose another --monitor") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
