"""How the work scales from one process to two: the core alone, and `run --workers` on a backlog."""

import gc
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from signal import SIGCONT, SIGSTOP
from threading import Barrier

import psutil

from bench.in_process import decide, fresh_driver
from bench.rig import ROUNDS, Rig, Row
from bench.workloads import Workload
from secondpass.agents.rules.rulebook import Rulebook

WORKLOAD = Workload("refunds", stopped=True)
Cost = tuple[float, float]
"""Seconds for each proposal: on the clock, and of CPU."""


def _decide_all(count: int, start: Barrier) -> tuple[float, float]:
    gc.set_threshold(50_000, 20, 100)  # As `secondpass run` sets it.
    driver, proposals = fresh_driver(Rulebook.load(WORKLOAD.policy)), WORKLOAD.proposals(count)
    start.wait()
    began, cpu = time.perf_counter(), time.process_time()
    for number, proposal in enumerate(proposals):
        assert decide(driver, proposal).reason in WORKLOAD.reason
        if number % 100 == 99:
            driver.core.changes()
    return time.perf_counter() - began, time.process_time() - cpu


def core_alone(count: int, processes: int) -> Cost:
    """Each process has a partition of its own, and they start together."""
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(processes, spawn) as pool:
        work = partial(_decide_all, count // processes)
        clock, cpu = zip(*pool.map(work, [manager.Barrier(processes)] * processes), strict=True)
    return max(clock) / count, sum(cpu) / count


def backlog(broker: str, count: int, workers: int) -> Cost:
    """The gate is suspended while the backlog is written, so that every worker has its partitions before it begins."""
    with (
        Rig(broker, WORKLOAD.policy) as rig,
        rig.consumer() as consumer,
        rig.secondpass(None, "--role", "gate", "--workers", workers, "--session-timeout", "60s") as gate,
    ):
        processes = [command := psutil.Process(gate.pid), *command.children()]
        os.killpg(gate.pid, SIGSTOP)
        rig.propose(WORKLOAD.proposals(count))
        began, cpu = time.time(), -sum(sum(each.cpu_times()[:2]) for each in processes)
        os.killpg(gate.pid, SIGCONT)
        seen = rig.watch(consumer, count)
        cpu += sum(sum(each.cpu_times()[:2]) for each in processes)
    assert len({verdict["id"] for _, verdict in seen if verdict["reason"] in WORKLOAD.reason}) == count
    return (seen[-1][0] - began) / count, cpu / count


def scaling(name: str, cost: Callable[[int], Cost]) -> Row:
    rounds = sorted(((cost(1), cost(2)) for _ in range(ROUNDS)), key=lambda pair: pair[0][0] / pair[1][0])
    (one, two), ratios = rounds[ROUNDS // 2], [first[0] / second[0] for first, second in rounds]
    figure = (
        f"{one[0] / two[0]:.2f} times the rate ({1 / two[0]:,.0f} against {1 / one[0]:,.0f} a second; "
        f"rounds from {ratios[0]:.2f} to {ratios[-1]:.2f}), "
        f"at {two[1] * 1e6:.0f} against {one[1] * 1e6:.0f} µs of CPU each"
    )
    return Row(name, figure, "", None)


def measure(broker: str, count: int = 40_000) -> Iterator[Row]:
    yield scaling("the core alone, two processes against one", partial(core_alone, count))
    yield scaling("backlog: refunds stopped by rules, `--workers 2` against 1", partial(backlog, broker, count))
