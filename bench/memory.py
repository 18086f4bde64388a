"""What remembering costs, in memory and with `--state-dir`, and a soak in which the state must level off."""

import asyncio
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from uuid import uuid4

import orjson
import psutil
import uvloop
from confluent_kafka import Producer, TopicPartition

from bench.in_process import NOW, decide, fresh_driver
from bench.latency import steady
from bench.rig import ROUNDS, Rig, Row, model
from bench.workloads import Workload, refund
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.local import LocalKafka
from secondpass.schemas.state import GATE_KEY, LOG_KEY, Table, identity
from secondpass.streams.gate.restore import new_barrier
from secondpass.streams.kafka.reading import read
from secondpass.streams.views.trail_ends import read_latest
from tests.support import kafka
from tests.support.service import start_service

MILLION = 1_000_000
REFUNDS = Workload("refunds", False)
REAL, LOAD = 20_000, 3000
"""How far apart the proposals are that are asked about again, and how many new ones a process answers besides."""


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


def _remembered(number: int) -> list[tuple[bytes, bytes]]:
    """What the core writes for one executed refund: its identity, and its places in three limits."""
    driver = fresh_driver(_rulebook())
    decide(driver, refund(number, 98))
    return [row for row in driver.core.changes() if row[0][:2] in (b"e/", b"p/") and row[1]]


@cache
def _rulebook() -> Rulebook:
    return Rulebook.load(REFUNDS.policy)


def _fill(rig: Rig, numbers: range) -> None:
    """Every `REAL`th is decided by the core. The rest are copies under other names, with random digests and windows."""
    rows = dict(_remembered(0))
    ended, places = (orjson.loads(rows[key]) for key in sorted(rows))
    lasting, now, topic = [until - NOW for _, _, until, _ in places], int(time.time() * 1000), f"{rig.prefix}.state"
    producer = Producer({"bootstrap.servers": rig.broker, "linger.ms": 50, "queue.buffering.max.messages": 500_000})
    ends = {key: uvloop.run(read_latest(rig.cluster, key)).get(0) for key in (GATE_KEY, LOG_KEY)}
    producer.produce(topic, *reversed(new_barrier()))
    for number in numbers:
        row, noise, at = ended[1], os.urandom(100).hex(), now + number % 60_000
        windows = noise[128:152], noise[152:176], noise[176:]
        row[:] = -number - 1, noise[: len(row[1])], *row[2:5], noise[64:][: len(row[5])], *row[6:]
        if number % REAL == 0:
            (_, real_row), (_, real_places) = sorted(_remembered(number))
            row[1:], windows = orjson.loads(real_row)[1][1:], [place[0] for place in orjson.loads(real_places)]
        held = [(name, place[1], at + span, True) for name, place, span in zip(windows, places, lasting, strict=True)]
        key = Table.ENDED.key(identity(f"customer-{number}", f"r-{number}"))
        producer.produce(topic, orjson.dumps((at + ended[0] - NOW, row)), key)
        producer.produce(topic, orjson.dumps(held), Table.PLACES.key(b"%d" % row[0]))
        if number % 100_000 == 99_999:
            producer.flush()
    for key, value in ends.items():  # As each of the gate's transactions ends.
        producer.produce(topic, value, key)
    assert not producer.flush()


def _start(rig: Rig, folder: Path, remembered: int) -> tuple[float, float, float]:
    """Seconds to take over, and to be ready; and the peak resident megabytes once it has answered from all over."""
    started = time.perf_counter()
    with start_service(
        rig.broker, rig.prefix, rig.policy, "--role", "gate", "--state-dir", folder, partitions=1
    ) as run:
        took_over = float(run.wait_for_line(r"took over partition 0 in (\S+) s", 1800)[1])
        ready, samples = time.perf_counter() - started, range(0, remembered, REAL)
        # Each is a conflict with a remembered id, then a second refund of its order. The strangers are all misses.
        again = [each for n in samples for each in (refund(n, 97), refund(n, 98) | {"id": uuid4().hex})]
        strangers = [refund(-1, 1200, uuid4().hex) | {"id": "stranger"} for _ in range(LOAD)]
        withdrawals = [{"withdraw": True, "subject": each["subject"], "id": "stranger"} for each in strangers]
        if remembered:
            with rig.consumer() as consumer:
                feedback = TopicPartition(f"{rig.prefix}.feedback", 0)
                consumer.assign([TopicPartition(feedback.topic, 0, consumer.get_watermark_offsets(feedback)[1])])
                rig.propose([*again, *strangers, *withdrawals])
                reasons = Counter(verdict["reason"] for _, verdict in rig.watch(consumer, len(again) + 2 * LOAD))
            assert reasons == {"conflict": len(samples), "limit": len(samples), "rule": LOAD, "withdrawn": LOAD}
        peak = _peak_megabytes(run.popen.pid)
        assert run.stop() == 0
    return took_over, ready, peak


def _peak_megabytes(pid: int) -> float:
    """Linux knows the peak. Elsewhere it is the figure at this moment."""
    status = Path(f"/proc/{pid}/status")
    peak = status.exists() and re.search(r"VmHWM:\s+(\d+) kB", status.read_text())
    return (int(peak[1]) * 1024 if peak else psutil.Process(pid).memory_info().rss) / 1e6


def in_memory(broker: str, count: int = 200_000) -> Row:
    megabytes = []
    with Rig(broker, REFUNDS.policy, 1) as rig:
        for numbers in (range(0), range(count)):
            _fill(rig, numbers)
            with rig.secondpass(None, "--role", "gate") as service:
                seconds = float(service.wait_for_line(r"took over partition 0 in (\S+) s")[1])
                megabytes.append(psutil.Process(service.popen.pid).memory_info().rss / 1e6)
                assert service.stop() == 0
    kilobytes = (megabytes[1] - megabytes[0]) * 1000 / count
    figure = f"{kilobytes:.1f} KB each, read from `.state` at {count / seconds:,.0f} a second"
    return Row(f"{count:,} remembered in memory, three limits each", figure, "", None)


def on_disk(broker: str, sizes: tuple[int, int, int] = (100_000, MILLION, 5 * MILLION)) -> Iterator[Row]:
    """One partition's state grows through three sizes, and at each a new process reads what its store lacks."""
    few, many, most = sizes
    rig, uncompacted = Rig(broker, REFUNDS.policy, 1), {"cleanup.policy": "compact", "min.compaction.lag.ms": 10**8}
    kafka.create_topics(broker, f"{rig.prefix}.state", settings=uncompacted)  # Or each size might be read from nothing.
    with tempfile.TemporaryDirectory() as name, rig:
        folder = Path(name)
        _fill(rig, range(few))
        *_, small = _start(rig, folder / "kept", few)
        _fill(rig, range(few, many))
        _start(rig, folder / "kept", 0)
        rounds = []
        for number in range(ROUNDS):
            with Rig(broker, REFUNDS.policy, 1) as new:
                rounds.append((_start(rig, folder / "kept", 0)[1], _start(new, folder / f"empty-{number}", 0)[1]))
        kept, empty = sorted(rounds, key=lambda pair: pair[0] / pair[1])[ROUNDS // 2]
        figure = f"{kept / empty:.2f} times an empty start ({kept:.1f} against {empty:.1f} s)"
        yield Row(f"`--state-dir`: restart with {many:,} remembered", figure, "within 2", kept / empty <= 2)
        _fill(rig, range(many, most))
        seconds, _, large = _start(rig, folder / "kept", most)
        size = sum(file.stat().st_size for file in folder.glob("kept/*/*"))
    figure = f"{large / small:.2f} times the peak memory ({large:.0f} against {small:.0f} MB)"
    measure = f"`--state-dir`: {most:,} against {few:,} remembered, three limits each"
    yield Row(measure, figure, "within 1.5", large / small <= 1.5)
    figure = f"{size / most:.0f} bytes each, read from `.state` at {(most - many) / seconds:,.0f} a second"
    yield Row("`--state-dir`: building the store", figure, "", None)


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
    yield in_memory(broker)
    yield soak()
    yield from on_disk(broker)
