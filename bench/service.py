"""An instant service for look-ups, in a process of its own: `python -m bench.service`."""

import asyncio

from aiohttp import web

from secondpass.ops.runtime.process import run_until_signalled


async def answer(request: web.BaseRequest) -> web.Response:
    return web.Response(body=b'{"status":"delivered","total":980}', content_type="application/json")


async def main(stop: asyncio.Event) -> None:
    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"listening on http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await stop.wait()
    await runner.cleanup()


if __name__ == "__main__":
    run_until_signalled(main)
