"""A million remembered identities, and a soak in which the state must level off."""

import asyncio
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import uvloop

from bench.in_process import decide, fresh_driver
from bench.latency import steady
from bench.rig import Rig, Row, model
from bench.workloads import Workload, refund
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.local import LocalKafka
from secondpass.schemas.state import Table, identity
from secondpass.streams.kafka.reading import read
from tests.support import kafka

MILLION = 1_000_000
REFUNDS = Workload("refunds", False)


async def _bare_read(rig: Rig) -> float:
    started = time.perf_counter()
    async with read(rig.cluster, "state") as reader:
        async for _ in reader.to_end():
            await asyncio.sleep(0)
    return time.perf_counter() - started


def million(broker: str) -> Iterator[Row]:
    """The state is what the core wrote for one executed refund, copied under a million names with a day's expiries."""
    driver = fresh_driver(Rulebook.load(REFUNDS.policy))
    decide(driver, refund(0, 98))
    value = dict(driver.core.changes())[Table.ENDED.key(identity("customer-0", "r-0"))].partition(b",")[2]
    soonest = int(time.time() * 1000) + 600_000
    with Rig(broker, REFUNDS.policy, partitions=1) as rig:
        with rig.writer(**{"linger.ms": 50}) as writer:
            for number in range(MILLION):
                key = Table.ENDED.key(identity(f"customer-{number}", f"r-{number}"))
                writer.send(f"{rig.prefix}.state", b"[%d,%s" % (soonest + number * 85, value), key=key)
        bare = uvloop.run(_bare_read(rig))
        with rig.secondpass(None, "--role", "gate") as service:
            restored = float(service.wait_for_line(r"took over partition 0 in (\S+) s")[1])
            rig.propose([refund(MILLION - 1, 98)])
            with rig.consumer() as consumer:
                [(_, verdict)] = rig.watch(consumer, 1)
            assert verdict["reason"] == "conflict", "the last identity was not remembered"
            megabytes = psutil.Process(service.popen.pid).memory_info().rss / 1e6
    yield Row("a million remembered identities", f"{megabytes:.0f} MB resident in all", "under 500 MB", megabytes < 500)
    figure = f"{restored / bare:.1f} times the bare read ({restored:.1f} against {bare:.1f} s)"
    yield Row("restoring them", figure, "within 4", restored / bare <= 4)


def soak(seconds: int = 75, per_second: int = 300) -> Row:
    """Every window lasts 5 s and segments roll every 2 s, so this passes through many lifetimes of the state."""
    text = REFUNDS.policy.read_text() + "\nremember: 5s\nmax_age: 5s\n"
    for window in ("5m,", "30d,", "24h,"):
        text = text.replace(f"window: {window}", "window: 5s,")
    cleaning = {
        "cleanup.policy": "compact",
        "segment.ms": 2000,
        "delete.retention.ms": 1000,
        "min.cleanable.dirty.ratio": 0.01,
    }
    samples = []
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalKafka(directory=Path(folder, "kafka"), properties=kafka.FAST_CLEANING) as broker,
        model() as (url, _),
    ):
        policy = Path(folder, "policy.yaml")
        policy.write_text(text)
        rig = Rig(broker.address, policy)
        kafka.create_topics(broker.address, f"{rig.prefix}.state", partitions=rig.partitions, settings=cleaning)
        with rig, rig.secondpass(url) as service, ThreadPoolExecutor(1) as pool:
            load = pool.submit(steady, rig, REFUNDS.proposals(seconds * per_second), per_second)
            while not load.done():
                samples.append((psutil.Process(service.popen.pid).memory_info().rss, _size(Path(folder), rig.prefix)))
                time.sleep(0.5)
            assert {verdict["reason"] for _, verdict in load.result()} == {"approved"}
    third = len(samples) // 3
    middle, last = (
        [max(column) / 1e6 for column in zip(*samples[n * third : (n + 1) * third], strict=True)] for n in (1, 2)
    )
    figure = f"memory {middle[0]:.0f} then {last[0]:.0f} MB; state topic {middle[1]:.1f} then {last[1]:.1f} MB"
    measure = f"soak, {seconds} s at {per_second} a second with 5 s windows: peaks of the second and last thirds"
    return Row(measure, figure, "both level off", last[0] < middle[0] * 1.05 and last[1] < middle[1] * 1.25)


def _size(folder: Path, prefix: str) -> int:
    while True:
        try:
            return sum(file.stat().st_size for file in folder.glob(f"**/{prefix}.state-*/*.log"))
        except FileNotFoundError:
            continue  # The cleaner replaced a segment.


def measure(broker: str) -> Iterator[Row]:
    yield from million(broker)
    yield soak()
