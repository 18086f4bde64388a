"""What a page of the console costs with 100,000 open cases, beside 1,000: `python -m bench.console`.

The real core escalates the cases, and the real application serves them over HTTP on loopback. No Kafka is needed,
since a page never touches it. Cost is CPU time, the client's included, and the two sizes take turns.
"""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp.test_utils import TestClient, TestServer

from secondpass.agents.engine.core import Core
from secondpass.agents.engine.events import Event
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.audit.follower import IndexFollower
from secondpass.ops.console import Options
from secondpass.ops.console.backend import Backend
from secondpass.ops.console.server import application
from secondpass.ops.terminal.output import progress
from secondpass.schemas.audit import Settings
from secondpass.schemas.base import wall_clock
from secondpass.schemas.proposal import Proposal
from secondpass.streams.client.reviewer import ReviewerClient
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.views.cases import Cases
from secondpass.streams.views.pending import Pending
from secondpass.streams.views.sign_outs import SignOuts

SIZES = 1_000, 100_000
ROUNDS, REQUESTS = 15, 10
POLICY = """
version: 1
name: console
queues: {finance: {sla: 1h}, risk: {sla: 2h}}
default_queue: finance
actions:
  refund:
    criticality: high
    critic: none
    rules:
      - {id: too-much, when: args.amount > 5000, queue: finance}
      - {id: not-delivered, when: facts.status != "delivered", queue: risk}
"""


def open_cases(size: int) -> tuple[Cases, float]:
    """The view, and the CPU seconds that it took to absorb the core's records."""
    core, cases, start, spent = Core(), Cases(), wall_clock(), 0.0
    core.configure(Rulebook.parse(POLICY), Settings(), start)
    with progress(f"Escalating {size:,}", size) as advance:
        for number in range(size):
            arguments = {"order_id": f"A-{number}", "amount": 6000 + number if number % 2 else 98}
            facts = {"status": "delivered" if number % 2 else "lost"}
            names = {"id": f"r-{number}", "subject": f"customer-{number // 3}", "action": "refund"}
            core.apply(Event.of(Proposal(**names, arguments=arguments, facts=facts)), start + number)
            if number % 500 == 499:
                changes, began = core.changes(), time.process_time()
                cases.absorb(0, changes)
                spent += time.process_time() - began
                advance(500)
    assert len(cases.index) == size
    return cases, spent


def without_kafka(cases: Cases, folder: Path) -> Backend:
    """Its audit index is empty, so the case's page has no history."""
    cluster = Cluster()
    trail = IndexFollower(cluster, folder)
    return Backend(cases, ReviewerClient(cluster), Pending(cluster, cases), SignOuts(cluster), trail)


async def pages(client: TestClient, size: int) -> dict[str, str]:
    middle = ""
    for _ in range(size // 1000):
        middle = (await (await client.get(f"/api/cases?limit=500&after={middle}")).json())["after"]
    return {
        "queues and counts": "/api/queues",
        "first page": "/api/cases",
        "page halfway down": f"/api/cases?after={middle}",
        "one queue and reason": "/api/cases?queue=risk&reason=rule",
        "search, common word": "/api/cases?q=refund",
        "search, one match": f"/api/cases?q=r-{size - 1}",
        "search, part of an id": f"/api/cases?q={str(size - 1)[-4:]}",
        "search, no match": "/api/cases?q=absent",
        "one case": f"/api/case?subject=customer-{(size - 2) // 3}&id=r-{size - 2}",
    }


async def cost(client: TestClient, path: str) -> float:
    began = time.process_time()
    for _ in range(REQUESTS):
        response = await client.get(path, raise_for_status=True)
        await response.read()
    return (time.process_time() - began) / REQUESTS * 1000


async def main() -> None:
    async with AsyncExitStack() as stack:
        consoles = []
        for size in SIZES:
            cases, spent = open_cases(size)
            print(f"Indexing {size:,} cases took {spent:.2f} s of CPU.")
            app = application(Options(), without_kafka(cases, Path(stack.enter_context(TemporaryDirectory()))))
            client = await stack.enter_async_context(TestClient(TestServer(app)))
            consoles.append((client, await pages(client, size)))
        print(f"\n| page | {SIZES[0]:,} open, ms | {SIZES[1]:,} open, ms | ratio |\n|---|---|---|---|")
        for name in consoles[0][1]:
            rounds = [[await cost(client, paths[name]) for client, paths in consoles] for _ in range(ROUNDS)]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {name} | {few:.2f} | {many:.2f} | {many / few:.2f} |")


if __name__ == "__main__":
    asyncio.run(main())
