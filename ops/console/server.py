"""Puts the console together, and runs it inside any asyncio program."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files

from aiohttp import web
from yarl import URL

from secondpass.ops.console.api import Api
from secondpass.ops.console.guard import Handler, add_headers, answer, guard
from secondpass.ops.console.options import Options
from secondpass.ops.console.report_route import ReportRoute
from secondpass.ops.console.signin import SignIn
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.wire import MAX_RECORD_BYTES
from secondpass.streams.client.reviewer import ReviewerClient
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.views.cases import Cases, Progress, watch
from secondpass.streams.views.recent_actions import follow_executions

# Spelt out, since the system's own table may call a script text/plain, which a browser then refuses.
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def _file(body: bytes, content_type: str) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return handle


def application(
    cluster: Cluster, options: Options, cases: Cases, desk: ReviewerClient, queues: Sequence[str] = ()
) -> web.Application:
    async def health(_: web.Request) -> web.Response:
        return answer({"in_touch": cases.in_touch}, 200 if cases.in_touch else 503)

    app = web.Application(middlewares=[guard(options)], client_max_size=MAX_RECORD_BYTES)
    app.on_response_prepare.append(add_headers)
    sign_in = SignIn(options)
    app.add_routes([*sign_in.routes(), *Api(cases, desk, sign_in, queues).routes()])
    app.add_routes([web.get("/healthz", health), web.get("/report", ReportRoute(cluster, sign_in).handle)])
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


async def _queues(cluster: Cluster) -> list[str]:
    """From the topics' names, so that an empty queue is shown too."""
    start = cluster.topics["escalate."]
    async with running(cluster.admin()) as admin:
        return [name.removeprefix(start) for name in await admin.list_topics() if name.startswith(start)]


@asynccontextmanager
async def serving(
    cluster: Cluster, options: Options | None = None, progress: Progress | None = None
) -> AsyncIterator[str]:
    """Serves until the block ends, and gives the address. It listens only once it has read every open case."""
    options = options or Options()
    async with watch(cluster, progress=progress) as cases, ReviewerClient(cluster, options.timeout) as desk:
        app = application(cluster, options, cases, desk, await _queues(cluster))
        # No access log: its lines would hold subjects and sign-in codes. The audit has every decision.
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
        await runner.setup()
        executions = asyncio.create_task(follow_executions(cluster, cases.history))
        try:
            try:
                await web.TCPSite(runner, options.host, options.port).start()
            except OSError as error:
                where = f"{options.host}:{options.port}"
                raise Failure(f"The console cannot listen on {where} ({error.strerror}). Try another port.") from None
            yield options.url or str(URL.build(scheme="http", host=options.host, port=runner.addresses[0][1]))
        finally:
            executions.cancel()
            await runner.cleanup()
            await asyncio.wait([executions])
