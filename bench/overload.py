"""A slow model, a small one, a dead one, a killed worker, and nothing to do at all."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import orjson
import psutil

from bench.latency import steady
from bench.rig import Rig, Row, model, percentile
from bench.workloads import Workload
from secondpass.streams.kafka.topics import partition_of

REVIEWED, STOPPED = Workload("refunds", False), Workload("refunds", True)


def slow_model(broker: str) -> Row:
    with (
        model(5) as (url, server),
        Rig(broker, REVIEWED.policy) as rig,
        rig.consumer() as consumer,
        rig.secondpass(url),
    ):
        rig.propose(REVIEWED.proposals(2000))
        reasons = Counter(verdict["reason"] for _, verdict in rig.watch(consumer, 2000))
        server.stop()
        peak = int(server.wait_for_line(r"peak (\d+)")[1])
    failed = 2000 - reasons["approved"]
    figure = f"{failed} timeouts or errors, with {peak:,} in flight at the peak"
    return Row("2,000 reviews on a 5 s model", figure, "no timeout", failed == 0 and peak == 2000)


def small_model(broker: str, count: int = 1000, slots: int = 64, seconds: float = 2.5) -> Row:
    """The backlog is there before the gate starts, and is four timeouts' worth."""
    with model(seconds, slots) as (url, _), Rig(broker, REVIEWED.policy) as rig, rig.consumer() as consumer:
        rig.propose(REVIEWED.proposals(count))
        with rig.secondpass(url):
            started, seen = time.time(), rig.watch(consumer, count)
    failed = sum(verdict["reason"] != "approved" for _, verdict in seen)
    took, least = seen[-1][0] - started, count * seconds / slots
    figure = f"{failed} timeouts or errors, in {took:.0f} s; the model needs {least:.0f} s"
    return Row(
        f"a cold backlog of {count:,} on a {seconds} s model with {slots} slots", figure, "no timeout", not failed
    )


def dead_model(broker: str) -> Row:
    """No critic runs, so no breaker opens and each proposal must wait for the gate's own timer."""
    flags = ["--role", "gate", "--max-reviews", 10_000, "--critic-timeout", "20s"]
    with Rig(broker, REVIEWED.policy) as rig, rig.consumer() as consumer, rig.secondpass(None, *flags):
        rig.propose(REVIEWED.proposals(10_000))
        seen = rig.watch(consumer, 10_000)
        deadlines = {}
        with rig.consumer("audit") as audit:
            while len(deadlines) < 10_000:
                records = [orjson.loads(record.value()) for record in audit.consume(1000, 1)]
                deadlines |= {
                    record["id"]: record["asked"][0]["deadline"] / 1000 for record in records if "asked" in record
                }
    assert {verdict["reason"] for _, verdict in seen} == {"critic_timeout"}
    assert max(deadlines.values()) - 20 < min(deadlines.values()), "they were not all pending at once"
    late = percentile([at - deadlines[verdict["id"]] for at, verdict in seen], 0.99) * 1000
    return Row("10,000 pending on a dead critic", f"p99 {late:.0f} ms after the deadline", "within 250 ms", late <= 250)


def killed_worker(broker: str) -> Row:
    flags = ["--role", "gate", "--session-timeout", "3s"]
    with (
        Rig(broker, STOPPED.policy) as rig,
        rig.secondpass(None, *flags),
        rig.secondpass(None, *flags) as victim,
        ThreadPoolExecutor(1) as pool,
    ):
        load = pool.submit(steady, rig, STOPPED.proposals(1000), 100)
        time.sleep(3)
        killed = time.time()
        victim.kill()
        seen = load.result()
    # A new librdkafka producer can hold its first records for half a second or more, on every partition.
    seen = [each for each in seen if datetime.fromisoformat(each[1]["decided_at"]).timestamp() > killed]
    slow = Counter(partition_of(verdict["subject"], rig.partitions) for latency, verdict in seen if latency > 1)
    assert len(slow) == 2, f"only the killed worker's two partitions should have waited, but these did: {slow}"
    worst = max(latency for latency, _ in seen)
    figure = f"slowest verdict {worst:.1f} s, with a 3 s session timeout"
    return Row("a killed worker's partitions", figure, "within 6 s", worst <= 6)


def idle(broker: str) -> Row:
    with model() as (url, _), Rig(broker, REVIEWED.policy) as rig, rig.secondpass(url) as service:
        steady(rig, REVIEWED.proposals(50), 100)
        time.sleep(3)
        share = psutil.Process(service.popen.pid).cpu_percent(interval=10)
    return Row("idle, gate and critic, four partitions", f"{share:.1f}% of a core", "under 3%", share < 3)


def measure(broker: str) -> Iterator[Row]:
    for each in (slow_model, small_model, dead_model, killed_worker, idle):
        yield each(broker)
