"""What the audit index's readers cost with ten times the trail: `python -m bench.audit_index BROKER [ACTIONS]`.

The real core writes two trails to a real broker, which differ only in how far back they go. Once each index is warm,
the two take turns. A command's time is that of its work, from connecting to Kafka on, without Python's start.
"""

import asyncio
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from pathlib import Path

from secondpass.ops.audit.follower import IndexFollower, following, updated
from secondpass.ops.audit.story import find_story
from secondpass.ops.report import build_report
from secondpass.schemas.base import to_time
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import Topics
from tests.ops.audit.history import History, refund
from tests.support import kafka

ROUNDS, SUBJECTS, PERIOD, SPACING = 15, 50, 2000, 10
"""The report covers the last PERIOD actions, which are SPACING seconds apart."""


def records(history: History, actions: int) -> Iterator[bytes]:
    """One action in ten goes to a person. Subjects stay the same, so each has ten times the past too."""
    for number in range(actions):
        id, large = f"r{number}", number % 10 == 0
        history.propose(refund(id, 600 if large else 10, f"customer-{number % SUBJECTS}", agent="support-bot"))
        if large:
            history.resolve(id, "approve", note="Checked.")
        history.wait(SPACING)
        yield from history.records
        history.records.clear()
        history.reviews.clear()
        history.verdicts.clear()


def readers(cluster: Cluster, folder: Path, trail: IndexFollower, actions: int, end: int) -> dict[str, Callable]:
    async def page() -> None:
        assert await trail.catch_up(60)
        assert (await trail.actions_of("customer-7")).actions

    async def show() -> None:
        assert len((await find_story(cluster, f"r{actions // 20 * 10}", None, folder)).records) == 2

    async def report() -> None:
        async with updated(cluster, folder) as once:
            assert (await build_report(once, to_time(end - PERIOD * SPACING * 1000))).actions

    return {"a subject's page": page, "audit show": show, "report --since": report}


async def milliseconds(work: Callable[[], Awaitable[None]]) -> float:
    began = time.perf_counter()
    await work()
    return (time.perf_counter() - began) * 1000


async def main(broker: str, fewer: int) -> None:
    sizes, contenders = (fewer, 10 * fewer), []
    async with AsyncExitStack() as stack:
        folder, admin = Path(stack.enter_context(tempfile.TemporaryDirectory())), kafka.admin(broker)
        for actions in sizes:
            cluster, history = Cluster(broker, Topics(f"bench-{uuid.uuid4().hex[:8]}")), History()
            kafka.create_topics(broker, topic := cluster.topics["audit"])
            stack.callback(lambda topic=topic: admin.delete_topics([topic])[topic].result())
            with kafka.Writer(broker) as writer:
                for record in records(history, actions):
                    writer.send(topic, record)
            began = time.perf_counter()
            trail = await stack.enter_async_context(following(cluster, folder))
            assert await trail.catch_up(3600), trail.trouble
            took, size = time.perf_counter() - began, trail.index.path.stat().st_size
            print(f"Indexing {actions:,} actions took {took:.1f} s and {size / actions:,.0f} bytes for each.")
            contenders.append(readers(cluster, folder, trail, actions, history.now))
        print(f"\n| reader | {sizes[0]:,} actions, ms | {sizes[1]:,} actions, ms | ratio |\n|---|---|---|---|")
        for name in contenders[0]:
            rounds = [[await milliseconds(each[name]) for each in contenders] for _ in range(ROUNDS)]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {name} | {few:.1f} | {many:.1f} | {many / few:.2f} |")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 10_000))
