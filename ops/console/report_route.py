"""Serves the report. Making it reads the audit trail, so everyone shares one copy for a short while."""

import asyncio
import time

from aiohttp import web
from aiokafka.errors import KafkaError

from secondpass.ops.console.api import require
from secondpass.ops.console.guard import Problem
from secondpass.ops.console.signin import SignIn
from secondpass.ops.report import CONTENT_SECURITY_POLICY, report_page
from secondpass.ops.terminal.failure import Failure
from secondpass.streams.kafka.cluster import Cluster, NoGate

_FRESH_SECONDS = 30


class ReportRoute:
    def __init__(self, cluster: Cluster, sign_in: SignIn) -> None:
        self._cluster, self._sign_in = cluster, sign_in
        self._page, self._fresh_until, self._making = "", 0.0, asyncio.Lock()

    async def handle(self, request: web.Request) -> web.Response:
        require(self._sign_in.reviewer(request), "report")
        async with self._making:
            if time.monotonic() >= self._fresh_until:
                try:
                    # On a loop of its own, so that a long trail does not hold up people's decisions.
                    self._page = await asyncio.to_thread(lambda: asyncio.run(report_page(self._cluster)))
                except (Failure, NoGate, KafkaError) as error:
                    raise Problem(503, f"The audit trail could not be read: {error}") from None
                self._fresh_until = time.monotonic() + _FRESH_SECONDS
        headers = {"Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'none'"}
        return web.Response(text=self._page, content_type="text/html", headers=headers)
