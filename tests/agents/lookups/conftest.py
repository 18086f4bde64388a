import os
import time
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from secondpass.schemas.questions import LookupRequest


def request(path="/invoices/1", service="ledger", seconds=30.0, max_bytes=100_000, **fields):
    deadline = round((time.time() + seconds) * 1000)
    names = {"token": "t", "subject": "s", "id": "1", "name": "invoice"}
    return LookupRequest(**names, service=service, path=path, deadline=deadline, max_bytes=max_bytes, **fields)


class Server:
    """Answers with `respond(request)`, or else with each of `replies` in turn and then the last for ever."""

    def __init__(self, *replies):
        self.replies, self.requests, self.peers = replies, [], set()

    async def respond(self, request):
        reply = self.replies[min(len(self.requests), len(self.replies)) - 1]
        return await reply(request) if callable(reply) else web.Response(**reply)

    async def handle(self, request):
        self.requests.append(request)
        self.peers.add(request.transport.get_extra_info("peername"))
        return await self.respond(request)


@pytest.fixture
async def serve():
    async with AsyncExitStack() as stack:

        async def start(*replies, tls=None):
            server = Server(*replies)
            runner = web.ServerRunner(web.Server(server.handle, handler_cancellation=True), shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
            server.url = f"http{'s' * bool(tls)}://127.0.0.1:{runner.addresses[0][1]}"
            return server

        yield start


@pytest.fixture(autouse=True)
def _no_settings_of_the_developers(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SECONDPASS_SERVICE")]:
        monkeypatch.delenv(name)
