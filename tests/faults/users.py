"""`python users.py agent|executor BROKER PREFIX`: a user's busy program, with Python's logging as they would set it."""

import asyncio
import itertools
import logging
import os
import sys

from secondpass import AsyncClient, Executor, Unknown


def say_done(id):
    """In one write, since handlers run in several threads."""
    os.write(1, f"done {id}\n".encode())


async def agent(broker, prefix):
    """Sends coupons itself, and leaves refunds to the executor."""
    numbers = itertools.count()

    async def work(client):
        while True:
            number = next(numbers)
            coupon = {"action": "send_coupon", "arguments": {"percent": 5}}
            refund = {"action": "refund", "arguments": {"order_id": str(number), "amount": 1}}
            names = {"id": f"p-{number}", "subject": f"s-{number % 50}", "facts": {"order": {"total": 1}}}
            try:
                verdict = await client.propose(names | (coupon if number % 2 else refund), timeout=2)
                if verdict.outcome == "execute" and verdict.executed_by == "caller":
                    say_done(verdict.id)
                    await asyncio.sleep(0.3)  # So that some are under way when the broker goes.
                    await client.report(verdict, "succeeded", timeout=2)
            except Unknown:
                await asyncio.sleep(0.05)

    async with AsyncClient(broker, prefix=prefix) as client:
        await asyncio.gather(*(work(client) for _ in range(5)))


async def pay(approved):
    say_done(approved.proposal.id)
    await asyncio.sleep(0.3)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    role, broker, prefix = sys.argv[1:]
    if role == "agent":
        asyncio.run(agent(broker, prefix))
    else:
        Executor(broker, {"refund": pay}, prefix=prefix, session_timeout=3).run()
