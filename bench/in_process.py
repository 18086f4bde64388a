"""The core alone: one refund's checks beside OPA, and how the cost of a proposal grows with the state."""

import gc
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from statistics import median

import orjson

from bench.rig import Row, percentile
from bench.workloads import Workload, refund
from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.driver import Driver
from secondpass.agents.engine.events import Event, read_record
from secondpass.agents.rules.expressions import Expressions
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.audit import Origin, Settings
from secondpass.schemas.review import Opinion
from secondpass.schemas.verdict import Verdict

NOW = 1_800_000_000_000
APPROVAL = '{"verdict":"approve","confidence":0.95}'
ORIGIN = Origin(topic="bench", partition=0, offset=0)


def fresh_driver(rulebook: Rulebook) -> Driver:
    """As the live gate runs it: each step is written to an audit trail, and the caller takes the changes."""
    driver = Driver(Trail(0).append, stored=True)
    driver.configure(rulebook, Settings(), NOW)
    return driver


def decide(driver: Driver, proposal: dict) -> Verdict:
    """Under a critic that approves at once."""
    [event] = read_record("proposed", orjson.dumps(proposal), ORIGIN)
    step = driver.submit(event, NOW)
    for review in step.reviews:
        echo = {name: getattr(review, name) for name in ("token", "seen", "subject", "id")}
        step = driver.submit(Event.of(Opinion(**echo, status="answered", answer=APPROVAL)), NOW)
    return step.verdict


def one_refund(rulebook: Rulebook) -> Row:
    core, times = fresh_driver(rulebook).core, []
    for number in range(10_000):
        raw = orjson.dumps(refund(number, 1200 if number % 2 else 98))
        started = time.perf_counter()
        core.apply(read_record("proposed", raw, ORIGIN)[0], NOW)
        times.append(time.perf_counter() - started)
        if number % 100 == 0:
            core.changes()
    p50, p99 = percentile(times, 0.5) * 1000, percentile(times, 0.99) * 1000
    measure = "one refund in process: parsing, types, rules, limits"
    return Row(measure, f"p99 {p99:.2f} ms (p50 {p50:.2f})", "p99 under 1 ms", p99 < 1)


def rules_alone(rulebook: Rulebook) -> Row:
    proposal = refund(1, 1200)
    data = {"args": proposal["arguments"], "facts": proposal["facts"], "subject": proposal["subject"]}
    rules = Expressions([rule.when for rule in rulebook.policy.actions["refund"].rules], {})
    assert rules.evaluate(data) == [False, True, False, False]
    started = time.perf_counter()
    for _ in range(50_000):
        rules.evaluate(data)
    ours = (time.perf_counter() - started) / 50_000 * 1e6
    if not shutil.which("opa"):
        return Row("the four rules alone", f"{ours:.0f} µs; `opa` is not on the PATH", "faster than OPA", None)

    def opa(*command: str) -> dict:
        query = [
            "--stdin-input",
            "-d",
            str(Path(__file__).with_name("refunds.rego")),
            "-f",
            "json",
            "data.refunds.stops",
        ]
        return orjson.loads(subprocess.check_output(["opa", *command, *query], input=orjson.dumps(data)))

    assert opa("eval")["result"][0]["expressions"][0]["value"] == ["above-order-total"]
    result = opa("bench", "--metrics=false", "--benchmem=false")
    theirs = result["T"] / result["N"] / 1000
    figure = f"{theirs / ours:.1f} times as fast as `opa bench` ({ours:.0f} against {theirs:.0f} µs)"
    return Row("the four rules alone", figure, "faster than OPA", ours < theirs)


def cost_ratio(drivers: Sequence[Driver], sizes: Sequence[int], make: Callable[[int], dict], outcome: str) -> float:
    """A proposal's cost on the second over the first, once each is filled. They take turns, so drift falls on both."""
    numbers, costs = count(), ([], [])

    def run(driver: Driver, proposals: int) -> None:
        for done in range(proposals):
            assert decide(driver, make(next(numbers))).outcome == outcome
            if done % 100 == 99:
                driver.core.changes()

    for driver, size in zip(drivers, sizes, strict=True):
        run(driver, size)
    for _ in range(7):
        for driver, samples in zip(drivers, costs, strict=True):
            started = time.process_time()
            run(driver, 300)
            samples.append(time.process_time() - started)
    return median(costs[1]) / median(costs[0])


def growth(name: str, rulebook: Rulebook, make: Callable[[int], dict], outcome: str) -> Row:
    ratio = cost_ratio([fresh_driver(rulebook), fresh_driver(rulebook)], (10_000, 100_000), make, outcome)
    return Row(f"100,000 against 10,000 {name}", f"{ratio:.2f} times the cost", "within 1.3", ratio <= 1.3)


def measure(broker: str) -> Iterator[Row]:
    gc.set_threshold(50_000, 20, 100)  # As `secondpass run` sets it.
    policy = Workload("refunds", True).policy
    rulebook = Rulebook.load(policy)
    yield one_refund(rulebook)
    yield rules_alone(rulebook)
    yield growth("subjects", rulebook, lambda number: refund(number, 98), "execute")
    roomy = (
        policy.read_text().replace("max_count: 3", "max_count: 9999999").replace("max_sum: 6000", "max_sum: 99999999")
    )
    yield growth("entries in a window", Rulebook.parse(roomy), lambda number: refund(number, 98, "one"), "execute")
    yield growth("open escalations", rulebook, lambda number: refund(number, 1200), "escalate")
