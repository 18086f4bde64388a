"""Puts the console together, and runs it inside any asyncio program."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

from aiohttp import web
from yarl import URL

from secondpass.ops.console.backend import Backend, connect
from secondpass.ops.console.deciding import Deciding
from secondpass.ops.console.middleware import Handler, add_headers, answer, checks
from secondpass.ops.console.options import Options
from secondpass.ops.console.reading import Reading
from secondpass.ops.console.report_route import ReportRoute
from secondpass.ops.console.signin import SignIn
from secondpass.ops.report import STYLE
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.wire import MAX_RECORD_BYTES
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.reading import Progress

log = logging.getLogger(__name__)
# Spelt out, since the system's own table may call a script text/plain, which a browser then refuses.
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def _file(body: bytes, content_type: str) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return handle


def application(options: Options, backend: Backend) -> web.Application:
    async def health(_: web.Request) -> web.Response:
        return answer({"in_touch": backend.cases.in_touch}, 200 if backend.cases.in_touch else 503)

    app = web.Application(middlewares=[checks(options)], client_max_size=MAX_RECORD_BYTES)
    app.on_response_prepare.append(add_headers)
    sign_in = SignIn(options, backend)
    for part in (sign_in, Reading(backend, sign_in), Deciding(backend, sign_in, options.timeout)):
        app.add_routes(part.routes())
    app.router.add_get("/healthz", health)
    app.router.add_get("/report", ReportRoute(backend.trail, sign_in).handle)
    app.router.add_get("/static/report.css", _file(STYLE.encode(), "text/css"))
    if options.provider and options.access:
        try:
            from secondpass.ops.console.oidc import Oidc
        except ImportError as error:
            raise Failure(f"OIDC needs the extra `oidc`: pip install 'secondpass[oidc]' ({error}).") from None
        app.add_routes(Oidc(options.provider, options.access, sign_in, options.url).routes())
    for file in (files("secondpass.ops.console") / "static").iterdir():
        if content_type := _TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/static/{file.name}"
            app.router.add_get(path, _file(file.read_bytes(), content_type))
    return app


@asynccontextmanager
async def serving(
    cluster: Cluster, options: Options | None = None, progress: Progress | None = None
) -> AsyncIterator[str]:
    """Serves until the block ends, and gives the address. It listens only once it has read every open case."""
    options = options or Options()
    async with connect(cluster, options, progress) as backend:
        for warning in options.access.unknown_queues(backend.queues) if options.access else ():
            log.warning("%s", warning)
        # No access log: its lines would hold subjects and sign-in codes. The audit has every decision.
        runner = web.AppRunner(application(options, backend), access_log=None, shutdown_timeout=5)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, options.host, options.port).start()
            except OSError as error:
                where = f"{options.host}:{options.port}"
                raise Failure(f"The console cannot listen on {where} ({error.strerror}). Try another port.") from None
            yield options.url or str(URL.build(scheme="http", host=options.host, port=runner.addresses[0][1]))
        finally:
            await runner.cleanup()
