import asyncio

from secondpass.agents.critic.slots import Slots


async def test_waiters_take_turns_and_a_cancelled_one_loses_no_slot():
    slots, served = Slots(1), []

    async def take(name):
        async with slots:
            served.append(name)

    async with slots:
        tasks = [asyncio.create_task(take(name)) for name in "abcd"]
        await asyncio.sleep(0)
        tasks[0].cancel()  # While it waits.
    tasks[1].cancel()  # Just after it was handed the slot.
    await asyncio.wait(tasks, timeout=30)
    assert served == ["c", "d"]
