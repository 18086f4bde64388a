"""From sending a proposal to seeing its verdict, at a steady rate, beside a bare Kafka transaction."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import orjson
import uvloop

from bench.rig import ROUNDS, Rig, Row, model, percentile
from bench.workloads import Workload, names
from secondpass.streams.kafka.transactions import Batch, fence

SECONDS, WARM_UP = 6, 3


async def bare_transaction(rig: Rig) -> float:
    """The p50 from begin to commit of one 400-byte record, at 100 a second, through the gate's own writer."""
    times = []
    async with fence(rig.cluster, 0, ["events"], 1 << 20) as writer:
        for _ in range(400):
            batch, started = Batch(), time.perf_counter()
            batch.add("events", 0, None, b"x" * 400)
            await writer.commit(batch)
            times.append(time.perf_counter() - started)
            await asyncio.sleep(max(0, 0.01 - times[-1]))
    return percentile(times[100:], 0.5)


def steady(rig: Rig, proposals: list[dict], per_second: int) -> list[tuple[float, dict]]:
    """Each verdict with its latency. Sending never waits for answers, so a stall cannot hide."""
    records = [(proposal["id"], proposal["subject"], orjson.dumps(proposal)) for proposal in proposals]
    sent = {}
    with rig.consumer() as consumer, rig.writer() as writer, ThreadPoolExecutor(1) as pool:
        watching, start = pool.submit(rig.watch, consumer, len(records)), time.time()
        for number, (id, subject, value) in enumerate(records):
            time.sleep(max(0, start + number / per_second - time.time()))
            sent[id] = time.time()
            writer.send(f"{rig.prefix}.proposed", value, key=subject)
        seen = watching.result()
    return [(at - sent[verdict["id"]], verdict) for at, verdict in seen]


def latency(broker: str, url: str, workload: Workload, per_second: int, roles: Sequence[str]) -> tuple[float, str]:
    """The p50 in bare transactions, and the times behind it in words."""
    with Rig(broker, workload.policy) as rig, ExitStack() as workers:
        bare = uvloop.run(bare_transaction(rig))
        for role in roles:
            workers.enter_context(rig.secondpass(url, "--role", role))
        seen = steady(rig, workload.proposals((SECONDS + WARM_UP) * per_second), per_second)
    assert {verdict["reason"] for _, verdict in seen} <= workload.reason
    times = [latency for latency, _ in seen[WARM_UP * per_second :]]
    p50, p99 = percentile(times, 0.5), percentile(times, 0.99)
    return p50 / bare, f"{p50 * 1000:.1f} against {bare * 1000:.1f} ms; p99 {p99 * 1000:.0f} ms"


def measure(broker: str) -> Iterator[Row]:
    cases = [
        (name, stopped, per_second, ["all"])
        for name in names()
        for stopped, per_second in ((True, 100), (False, 100), (False, 300))
    ]
    with model() as (url, _):
        for name, stopped, per_second, roles in [*cases, ("refunds", False, 100, ["critic", "gate"])]:
            rounds = sorted(latency(broker, url, Workload(name, stopped), per_second, roles) for _ in range(ROUNDS))
            (ratio, times), target = rounds[ROUNDS // 2], 2 if stopped else 5 if len(roles) > 1 else 4
            label = f"latency: {name}, {'stopped by a rule' if stopped else 'instant model'}, {per_second} a second"
            yield Row(
                label + (", critic in another process" if len(roles) > 1 else ""),
                f"p50 {ratio:.1f} bare transactions ({times}; rounds from {rounds[0][0]:.1f} to {rounds[-1][0]:.1f})",
                f"within {target}",
                ratio <= target,
            )
