"""The mock model, in a process of its own: `python -m bench.model SECONDS [SLOTS]` approves all after so long."""

import asyncio
import resource
import sys

from secondpass.ops.runtime.process import run_until_signalled
from secondpass.testing.mock_model import APPROVE, MockModel, Reply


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
    run_until_signalled(main)
