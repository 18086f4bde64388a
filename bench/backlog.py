"""Proposals a second from a backlog, beside the plain Faust app."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import psutil

from bench.rig import ROUNDS, Rig, Row, model
from bench.workloads import Workload, names
from tests.support.processes import Process, run_cli

COUNTS = {("refunds", True): 20_000, ("refunds", False): 10_000, ("retail", True): 5000, ("retail", False): 4000}
TARGETS = {("refunds", True): 4, ("refunds", False): 2, ("retail", True): 2.5, ("retail", False): 2}


class Run(NamedTuple):
    rate: float
    cpu: float
    """Seconds for each proposal, in all threads of the contender's process."""


def drain(broker: str, workload: Workload, count: int, start: Callable[[Rig], AbstractContextManager[Process]]) -> Run:
    """From the first tenth's last verdict to the last of all, as a read_committed reader sees them."""
    with Rig(broker, workload.policy) as rig, rig.consumer() as consumer:
        rig.propose(workload.proposals(count))
        with start(rig) as process:
            cpu_times = psutil.Process(process.pid).cpu_times
            before, seen, after = cpu_times(), rig.watch(consumer, count), cpu_times()
    assert {verdict["reason"] for _, verdict in seen} <= workload.reason, {verdict["reason"] for _, verdict in seen}
    assert len({verdict["id"] for _, verdict in seen}) == count
    # A transaction becomes visible at once, so the clock starts after the whole of one.
    begun = seen[count // 10][0] + 0.02
    return Run(sum(at > begun for at, _ in seen) / (seen[-1][0] - begun), (sum(after[:2]) - sum(before[:2])) / count)


def rate(broker: str, workload: Workload, url: str, count: int, *, plain: bool) -> float:
    # The plain app is quickest with one coroutine when nothing waits, and needs many when the model is called.
    tasks = 1 if workload.stopped else 64
    return drain(
        broker, workload, count, lambda rig: rig.plain_faust(url, tasks) if plain else rig.secondpass(url)
    ).rate


def replay(broker: str, url: str, count: int = 15_000) -> Row:
    """Both include starting the process. The trail is half proposals that rules stop and half reviewed ones."""
    stopped, reviewed = Workload("refunds", True), Workload("refunds", False)
    with Rig(broker, stopped.policy) as rig, rig.consumer() as consumer:
        rig.propose(stopped.proposals(count // 2) + reviewed.proposals(count // 2, start=count))
        started = time.perf_counter()
        with rig.secondpass(url):
            rig.watch(consumer, count)
            live = time.perf_counter() - started
        started = time.perf_counter()
        result = run_cli("audit", "replay", "--broker", broker, "--prefix", rig.prefix)
        again = time.perf_counter() - started
    assert result.returncode == 0, result.stdout
    figure = f"{live / again:.1f} times as fast as the live gate ({again:.1f} against {live:.1f} s)"
    return Row(f"`audit replay` of {count:,} refunds", figure, "faster", again < live)


def measure(broker: str) -> Iterator[Row]:
    with model() as (url, _):
        for (name, stopped), count in COUNTS.items():
            if name not in names():
                continue
            workload, target = Workload(name, stopped), TARGETS[name, stopped]
            rounds = [
                (rate(broker, workload, url, count, plain=False), rate(broker, workload, url, count // 2, plain=True))
                for _ in range(ROUNDS)
            ]
            rounds.sort(key=lambda pair: pair[0] / pair[1])
            (ours, theirs), (least, *_, most) = rounds[ROUNDS // 2], [one / other for one, other in rounds]
            label = f"{name}, {'stopped by rules' if stopped else 'through an instant model'}"
            figure = f"{ours / theirs:.1f} times the plain Faust app ({ours:,.0f} against {theirs:,.0f} a second; "
            figure += f"rounds from {least:.1f} to {most:.1f})"
            yield Row(f"backlog: {label}", figure, f"{target} times", ours / theirs >= target, (label, ours, theirs))
        yield replay(broker, url)
