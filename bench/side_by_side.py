"""Runs the service beside a variant of it, and reads what each cost: time, CPU, and bytes on the broker's disk."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any, NamedTuple

import orjson
import psutil
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Int64, Schema, String

from bench.latency import steady
from bench.rig import ROUNDS, Rig, percentile
from bench.workloads import Workload
from secondpass.streams.kafka.cluster import running
from tests.support.data import ROOT
from tests.support.processes import Process
from tests.support.service import READY

COUNTS = {"refunds": 12_000, "retail": 2500}
SECONDS = 4


class _LogDirsResponse(Response):
    API_KEY, API_VERSION = 35, 1
    _PARTITIONS = Array(("partition", Int32), ("size", Int64), ("lag", Int64), ("future", Boolean))
    _TOPICS = Array(("name", String()), ("partitions", _PARTITIONS))
    SCHEMA = Schema(("throttle_ms", Int32), ("dirs", Array(("error", Int16), ("path", String()), ("topics", _TOPICS))))


class _LogDirs(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 35, 1, _LogDirsResponse
    SCHEMA = Schema(("topics", Array(("name", String()), ("partitions", Array(Int32)))))


class DescribeLogDirs(Request[_LogDirs]):
    API_KEY = 35

    def build(self, request_struct_class: Any) -> _LogDirs:
        return _LogDirs(None)  # Every topic.


async def written(rig: Rig) -> int:
    """The size on the broker's disk of all of the gate's topics but its proposals, with their transaction markers."""
    async with running(rig.cluster.admin()) as admin:
        response = await admin.send(DescribeLogDirs())
    return sum(
        size
        for _, _, topics in response.dirs
        for name, partitions in topics
        if name.startswith(rig.prefix) and name != rig.cluster.topics["proposed"]
        for _, size, *_ in partitions
    )


class Run(NamedTuple):
    speed: float
    """Proposals a second from a backlog, or the p50 in milliseconds at a steady rate."""
    service_cpu: float
    broker_cpu: float
    """Microseconds a proposal, as is the service's."""
    bytes_out: float
    bytes_in: float


def broker_pid(address: str) -> int:
    port = int(address.rpartition(":")[2])
    for process in psutil.process_iter(["net_connections"]):
        if any(each.laddr.port == port and each.status == "LISTEN" for each in process.info["net_connections"] or ()):
            return process.pid
    raise SystemExit(f"this group reads the broker's CPU time, so {address} must be your own process on this machine")


@contextmanager
def _service(rig: Rig, url: str, variant: str) -> Iterator[Process]:
    flags = ["--policy", rig.policy, "--broker", rig.broker, "--prefix", rig.prefix, "--critic-url", url]
    with Process([sys.executable, "-m", "bench.variant", variant, "run", *flags], cwd=ROOT) as process:
        process.wait_for_line(READY)
        yield process


def run(broker: str, url: str, workload: Workload, variant: str, per_second: int | None) -> Run:
    """Without a rate, the backlog is written while the started service is suspended, so that neither is counted."""
    count = per_second * SECONDS if per_second else COUNTS[workload.name]
    proposals = workload.proposals(count)
    with Rig(broker, workload.policy) as rig, _service(rig, url, variant) as started:
        service = psutil.Process(started.pid)
        meters = service, psutil.Process(broker_pid(broker))
        if per_second:
            before = [sum(each.cpu_times()[:2]) for each in meters]
            timed = steady(rig, proposals, per_second)
            speed = 1000 * percentile([latency for latency, _ in timed[per_second:]], 0.5)
        else:
            service.suspend()
            rig.propose(proposals)
            before = [sum(each.cpu_times()[:2]) for each in meters]
            with rig.consumer() as consumer:
                resumed = time.time()
                service.resume()
                timed = rig.watch(consumer, count)
            speed = count / (timed[-1][0] - resumed)
        cpu = [(sum(each.cpu_times()[:2]) - then) / count * 1e6 for each, then in zip(meters, before, strict=True)]
        size = asyncio.run(written(rig))
    assert {verdict["reason"] for _, verdict in timed} <= workload.reason
    assert len({verdict["id"] for _, verdict in timed}) == count
    return Run(speed, *cpu, size / count, sum(map(len, map(orjson.dumps, proposals))) / count)


def compare(broker: str, url: str, workload: Workload, other: str, per_second: int | None = None) -> tuple[Run, Run]:
    """Ours and the other by turns, and the median of each figure."""
    rounds = [[run(broker, url, workload, each, per_second) for each in ("ours", other)] for _ in range(ROUNDS)]
    ours, theirs = (Run(*map(median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True))
    return ours, theirs


def cpu_in_words(ours: Run, theirs: Run) -> str:
    service = f"{ours.service_cpu:,.0f} against {theirs.service_cpu:,.0f} µs"
    return f"CPU {service}, and the broker's {ours.broker_cpu:,.0f} against {theirs.broker_cpu:,.0f}"


def label(workload: Workload, per_second: int | None = None) -> str:
    way = "stopped by rules" if workload.stopped else "through an instant model"
    return f"{workload.name} {way}, {f'{per_second} a second' if per_second else 'backlog'}"
