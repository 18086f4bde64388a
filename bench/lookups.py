"""What look-ups, shared limits and history cost, both the policies that use them and those that do not."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from statistics import fmean, median

import orjson
import uvloop

from bench.in_process import cost_ratio, fresh_driver
from bench.latency import bare_transaction, steady
from bench.rig import Rig, Row, model
from bench.workloads import Workload, refund
from secondpass.agents.rules.rulebook import Rulebook
from tests.support.data import ROOT
from tests.support.processes import Process
from tests.support.released import RELEASE, released

POLICY = Path(__file__).with_name("lookups.yaml")
ACTIONS = ("plain", "looked_up", "shared")
BURST, TURNS = 3000, 11
"""Proposals in one backlog, and how many backlogs each contender drains, after one to warm up."""
SEGMENT, SEGMENTS = 200, 6
"""Proposals of one action in a row at 100 a second, and how often the three actions take turns, after one warm-up."""

_numbers = count()


def refunds(size: int, amount: int = 98, action: str = "refund") -> list[dict]:
    return [refund(next(_numbers), amount) | {"action": action} for _ in range(size)]


@contextmanager
def draining(rig: Rig) -> Iterator[Callable[[list[dict], set[str]], float]]:
    """Yields a function that gives a running gate a backlog, and returns the proposals a second that it decided."""
    with rig.consumer() as consumer:
        writer = rig.writer(**{"transactional.id": f"{rig.prefix}-load", "linger.ms": 20})
        writer.producer.init_transactions()

        def drain(proposals: list[dict], reasons: set[str]) -> float:
            # In one transaction, so that the gate sees all of it at once and does not compete with the writing.
            writer.producer.begin_transaction()
            for proposal in proposals:
                writer.send(f"{rig.prefix}.proposed", orjson.dumps(proposal), key=proposal["subject"])
            writer.flush()
            started = time.time()
            writer.producer.commit_transaction()
            seen = rig.watch(consumer, len(proposals))
            assert (found := {verdict["reason"] for _, verdict in seen}) <= reasons, found
            return len(proposals) / (seen[-1][0] - started)

        yield drain


def in_turns(ours: Callable[[], float], baseline: Callable[[], float], turns: int) -> tuple[float, str]:
    """The median ratio of two rates, and the figures behind it. Each goes first in every other turn."""
    pairs = [(ours(), baseline()) if turn % 2 else (baseline(), ours())[::-1] for turn in range(turns + 1)][1:]
    ratios, (one, other) = [one / other for one, other in pairs], map(median, zip(*pairs, strict=True))
    return median(
        ratios
    ), f"{one:,.0f} against {other:,.0f} a second; turns from {min(ratios):.2f} to {max(ratios):.2f}"


def beside_the_release(broker: str) -> Iterator[Row]:
    policy = Workload("refunds", True).policy
    with model() as (url, _), ExitStack() as stack:
        drains = []
        for env in (None, {"PYTHONPATH": released()}):
            rig = stack.enter_context(Rig(broker, policy))
            stack.enter_context(rig.secondpass(url, env=env))
            drains.append(stack.enter_context(draining(rig)))
        for label, size, amount, reason in (
            ("stopped by rules", BURST * 2, 1200, "rule"),
            ("through an instant model", BURST, 98, "approved"),
        ):

            def run(drain: Callable, size: int = size, amount: int = amount, reason: str = reason) -> float:
                return drain(refunds(size, amount), {reason})

            ratio, rates = in_turns(*(partial(run, drain) for drain in drains), TURNS)
            figure = f"{ratio:.2f} times the rate of {RELEASE} ({rates})"
            yield Row(f"no look-up, history or shared limit: refunds {label}", figure, "at least 0.95", ratio >= 0.95)


def added_latency(broker: str, service: str) -> Iterator[Row]:
    with Rig(broker, POLICY) as rig:
        bares = [uvloop.run(bare_transaction(rig))]
        with rig.secondpass(None, "--role", "gate", "--service", f"shop={service}"):
            turns = [action for _ in range(SEGMENTS + 1) for action in ACTIONS]
            seen = steady(rig, [proposal for action in turns for proposal in refunds(SEGMENT, action=action)], 100)
        bare = fmean([*bares, uvloop.run(bare_transaction(rig))])
    assert {verdict["reason"] for _, verdict in seen} == {"rules_passed"}
    warm = seen[SEGMENT * len(ACTIONS) :]
    p50 = {action: median(took for took, verdict in warm if verdict["action"] == action) for action in ACTIONS}
    for action, label in (("looked_up", "a look-up from an instant service"), ("shared", "a shared limit")):
        added = (p50[action] - p50["plain"]) / bare
        times = f"p50 {p50[action] * 1000:.1f} against {p50['plain'] * 1000:.1f} ms; one takes {bare * 1000:.1f} ms"
        yield Row(f"{label}, 100 a second", f"adds {added:.1f} bare transactions ({times})", "within 3", added <= 3)


def one_shared_key(broker: str, service: str) -> Row:
    flags = ["--role", "gate", "--service", f"shop={service}"]
    with Rig(broker, POLICY) as rig, rig.secondpass(None, *flags), draining(rig) as drain:

        def run(action: str) -> float:
            return drain(refunds(BURST, action=action), {"rules_passed"})

        ratio, rates = in_turns(partial(run, "shared"), partial(run, "plain"), TURNS // 2)
    figure = f"{ratio:.2f} times the rate of a limit by subject ({rates})"
    return Row(f"a backlog on one shared key, {rig.partitions} partitions in one process", figure, "", None)


def longer_history() -> Row:
    """One subject, whose history is full at both sizes."""
    sizes, text = (200, 2000), POLICY.read_text() + "history: {window: 30d, max_actions: %d}\n"
    drivers = [fresh_driver(Rulebook.parse(text % size)) for size in sizes]
    ratio = cost_ratio(drivers, sizes, lambda number: refund(number, 98, "one") | {"action": "plain"}, "execute")
    measure = "2,000 against 200 actions of history, which no rule reads"
    return Row(measure, f"{ratio:.2f} times the cost", "within 1.3", ratio <= 1.3)


def measure(broker: str) -> Iterator[Row]:
    yield longer_history()
    with Process([sys.executable, "-m", "bench.service"], cwd=ROOT) as process:
        service = process.wait_for_line(r"listening on (\S+)")[1]
        yield from added_latency(broker, service)
        yield one_shared_key(broker, service)
    yield from beside_the_release(broker)


if __name__ == "__main__":
    from bench.__main__ import main

    main(["lookups", *sys.argv[1:]])
