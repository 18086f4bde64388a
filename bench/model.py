"""The mock model, in a process of its own: `python -m bench.model SECONDS [SLOTS]` approves all after so long."""

import asyncio
import re
import resource
import sys
from functools import cache

from secondpass.ops.runtime.process import run_until_signalled
from secondpass.testing.mock_model import APPROVE, MockModel, ModelRequest, Reply, _render

_HEAD = re.compile(rb"(?is).*?\r\ncontent-length: (\d+)(?:\r\n.+?)??\r\n\r\n")


class InstantModel(asyncio.Protocol):
    """MockModel's answer without its web server. A real model runs elsewhere, and this one shares the gate's cores."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport, self._received = transport, b""

    def data_received(self, data: bytes) -> None:
        self._received += data
        if (head := _HEAD.match(self._received)) and len(self._received) >= head.end() + int(head[1]):
            self._received = b""
            self._transport.write(_response(int(head[1])))


@cache
def _response(request_bytes: int) -> bytes:
    body = _render(ModelRequest("openai", {"model": "mock"}, {}), Reply(APPROVE), request_bytes)
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


async def instant(stop: asyncio.Event) -> None:
    server = await asyncio.get_running_loop().create_server(InstantModel, "127.0.0.1", 0, backlog=4096)
    print(f"listening on http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await stop.wait()


async def main(stop: asyncio.Event) -> None:
    seconds, slots = float(sys.argv[1]), sys.argv[2:] and asyncio.Semaphore(int(sys.argv[2]))
    reply = Reply(APPROVE, delay=seconds)

    async def in_turn(request: object) -> Reply:
        async with slots:
            await asyncio.sleep(seconds)
        return Reply(APPROVE)

    async with MockModel(in_turn if slots else lambda request: reply) as model:
        print(f"listening on {model.url}", flush=True)
        await stop.wait()
        print(f"peak {model.peak}", flush=True)


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 20_000), most))
    run_until_signalled(main if float(sys.argv[1]) else instant)
