"""A service for look-ups that keeps changing its mind, and logs all that it says."""

import asyncio
import random
import threading

from aiohttp import web


class OrderService:
    """One answer in ten says that the order is blocked.

    It answers nothing while `answering` is clear, and only with `status` while that is not 200.
    """

    def __init__(self, seed, log):
        self.asked, self.status, self.answering = 0, 200, threading.Event()
        self.answering.set()
        self._random, self._log, self._loop = random.Random(seed), log, asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result(30)
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        server = web.Server(self._answer, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _answer(self, request):
        self.asked += 1
        while not self.answering.is_set():
            await asyncio.sleep(0.1)
        if self.status != 200:
            return web.Response(status=self.status)
        order = {"id": request.path.rpartition("/")[2], "blocked": self._random.random() < 0.1, "n": self.asked}
        self._log(order)
        return web.json_response(order)
