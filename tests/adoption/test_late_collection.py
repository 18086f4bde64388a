"""A caller that comes back for an approval, on real Kafka and with a real service."""

import asyncio
from itertools import islice

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from secondpass import AsyncClient, Cluster, Guard, Repeated, Stopped, Topics
from tests.adoption.shop import approve
from tests.support.service import service

POLICY = """
version: 1
name: shop
queues: {general: {sla: 1h}}
default_queue: general
actions:
  pay:
    criticality: high
    critic: none
    executed_by: caller
    fresh_for: 1ms
    lookups: {payee: {service: bank, path: /payee}}
    rules:
      - {id: large, when: args.amount > 100}
      - {id: blocked, when: facts.payee.blocked, message: The payee is blocked.}
"""


async def test_a_guarded_tool_runs_late_only_on_facts_that_are_still_true(broker, prefix, tmp_path):
    payee, paid, cluster = {"blocked": False}, [], Cluster(broker, Topics(prefix))
    (answering := asyncio.Event()).set()
    (policy := tmp_path / "policy.yaml").write_text(POLICY)

    async def answer(_):
        await answering.wait()
        return web.json_response(payee) if payee else web.Response(status=403)

    app = web.Application()
    app.router.add_get("/payee", answer)
    async with TestServer(app) as bank:
        with service(broker, prefix, policy, "--role", "gate", "--service", f"bank={bank.make_url('')}"):
            async with AsyncClient(cluster) as client:

                @Guard(client, subject="ann", id="one")
                async def pay(amount):
                    paid.append(amount)

                async def stopped():
                    with pytest.raises(Stopped) as why:
                        await pay(500)
                    return why.value

                await approve(cluster, (await stopped()).verdict)
                payee["blocked"] = True
                assert "The payee is blocked." in str(await stopped())
                payee.clear()
                assert (await stopped()).pending and paid == []
                payee["blocked"] = False
                answering.clear()  # The service is slow, so that the three calls meet.
                calls = [asyncio.create_task(pay(500)) for _ in range(3)]
                for put_off in islice(asyncio.as_completed(calls), 2):
                    with pytest.raises(Repeated):
                        await put_off
                answering.set()
                await asyncio.wait(calls)
    assert paid == [500]
