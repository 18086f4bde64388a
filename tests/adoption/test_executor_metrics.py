import asyncio

import pytest

from secondpass.streams.executor import Executor, NothingHappened
from tests.adoption.test_executor import Rig
from tests.ops.operating.test_monitoring import scrape
from tests.support.processes import free_port, wait_for


async def test_an_executor_tells_how_its_calls_ended_and_what_waits(broker, prefix):
    rig, port, released = Rig(broker, prefix), free_port(), asyncio.Event()

    async def refuse():
        raise NothingHappened("Closed.")

    async def fail():
        raise OSError

    rig.faults = {"b1": refuse, "c1": fail, "d1": released.wait}
    rig.send("a1", "b1", "c1", "c2", "d1")
    expected = {
        ("executor_attempts_total", "refund", "returned"): 1,
        ("executor_attempts_total", "refund", "refused"): 1,
        ("executor_attempts_total", "refund", "raised"): 2,
        ("executor_handler_seconds_count", "refund"): 4,
        ("executor_delay_seconds_count",): 4,
        ("executor_parked",): 2,
        ("executor_backlog",): 1,
        ("executor_partitions",): 1,
    }
    async with rig.executor(monitor=("127.0.0.1", port)):
        await asyncio.to_thread(wait_for, lambda: rig.calls and expected.items() <= scrape(port).items())
        released.set()
    with pytest.raises(ValueError, match="a host and a port"):
        Executor(broker, {}, monitor=port)
