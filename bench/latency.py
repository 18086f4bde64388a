"""From sending a proposal to seeing its verdict, at a steady rate, beside a bare Kafka transaction."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import orjson
import uvloop

from bench.rig import Rig, Row, model, percentile
from bench.workloads import Workload
from secondpass.streams.transactions import Batch, fence

SECONDS, WARM_UP = 8, 3


async def bare_transaction(rig: Rig) -> float:
    """The p50 from begin to commit of one 400-byte record, at 100 a second, with our producer's tuning."""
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


def measure(broker: str) -> Iterator[Row]:
    with model() as (url, _):
        for name in ("refunds", "retail"):
            for stopped, per_second, target in ((True, 100, 2), (False, 100, 4), (False, 300, 4)):
                workload = Workload(name, stopped)
                with Rig(broker, workload.policy) as rig:
                    bare = uvloop.run(bare_transaction(rig))
                    with rig.secondpass(url):
                        seen = steady(rig, workload.proposals((SECONDS + WARM_UP) * per_second), per_second)
                assert {verdict["reason"] for _, verdict in seen} <= workload.reason
                times = [latency for latency, _ in seen[WARM_UP * per_second :]]
                p50, p99 = percentile(times, 0.5), percentile(times, 0.99)
                yield Row(
                    f"latency: {name}, {'stopped by a rule' if stopped else 'instant model'}, {per_second} a second",
                    f"p50 {p50 / bare:.1f} bare transactions "
                    f"({p50 * 1000:.1f} against {bare * 1000:.1f} ms; p99 {p99 * 1000:.0f} ms)",
                    f"within {target}",
                    p50 / bare <= target,
                )
