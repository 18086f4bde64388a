"""Spreads a plan of faults through the load, lets everything end, and has the checker judge what Kafka holds."""

import json
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaException, TopicPartition

from tests.faults.storm.deployment import CLIENTS, EXECUTORS, GATES, PARTITIONS, PREFIX, Deployment
from tests.faults.storm.faults import GateFaults, OtherFaults, must_happen
from tests.faults.storm.load import Load
from tests.support.data import ROOT
from tests.support.processes import run_cli

_TRIES = 3
"""A fault that hits nothing is tried again, and counts only if it does."""
_MOST_FAILURES = 3
"""One fails the run. It goes on all the same, since the rest of a long run may show more."""


@dataclass(frozen=True)
class Plan:
    proposals: int
    """At least so many. A trickle goes on for as long as faults remain."""
    faults: dict
    """How many of each, by the names in faults.py."""
    rate: int
    brokers: int = 3
    seed: int = 1
    seconds: int = 5400
    """After this, the load and the faults stop, and the run has failed."""
    audit_commands: tuple = ("verify", "replay")


class Storm:
    def __init__(self, plan, folder):
        self._plan, self._folder, self._started = plan, folder, time.monotonic()
        self._hits, self._misses, self._failures, self._reached = Counter(), Counter(), [], {}

    def run(self):
        """The report, which is also written to the folder. It has passed if it has no `failures` or `violations`."""
        plan = self._plan
        with Deployment(self._folder, plan.brokers, plan.seed, plan.rate) as self._deployment:
            self._load = Load(self._deployment.broker, PREFIX, PARTITIONS, self._deployment.logs, plan.seed, plan.rate)
            lanes = [lane(self._deployment, self._load, plan.seed) for lane in (GateFaults, OtherFaults)]
            for lane in lanes:
                lane.begin()
            self._load.start()
            self._blow(lanes)
            self._attempt(self._settle)
            self._load.stop()
            for program in self._deployment.programs.values():
                program.close()
            self._failures += self._load.refused[:5] + self._tracebacks()
            report = {"load_seconds": self._seconds, "slowest_verdict": round(self._load.slowest, 1)}
            report |= {"faults": dict(self._hits), "missed": dict(self._misses)}
            self._say(f"checking, after {report} and failures {self._failures}")
            report |= self._check()
        report |= {"failures": self._failures, "seconds": self._seconds}
        (self._folder / "report.json").write_text(json.dumps(report, indent=1))
        return report

    @property
    def _seconds(self):
        return round(time.monotonic() - self._started)

    def _say(self, text):
        load = self._load
        print(f"{self._seconds:5} s {load.sent:8} sent {len(load.undecided):6} undecided  {text}", flush=True)

    def _attempt(self, work, *arguments):
        """Whether it worked. After a failure the checker still runs, since it may show the cause."""
        try:
            work(*arguments)
        except Exception:
            self._failures.append(traceback.format_exc())
            self._say(self._failures[-1])
            return False
        return True

    @property
    def _going_on(self):
        return len(self._failures) < _MOST_FAILURES and self._seconds < self._plan.seconds and self._load.is_alive()

    def _blow(self, lanes):
        self._reached = dict.fromkeys(lanes, 0)
        threads = [threading.Thread(target=self._attempt, args=[self._visit, lane], daemon=True) for lane in lanes]
        for thread in threads:
            thread.start()
        while self._going_on and (self._load.sent < self._plan.proposals or any(t.is_alive() for t in threads)):
            # The load may run only a little ahead of the faults, so that they are spread through all of it.
            ahead = min(self._reached.values()) + self._plan.proposals // 30
            self._load.allowed = min(self._plan.proposals, ahead)
            time.sleep(0.1)
        if not self._going_on:
            self._failures.append("the load and the faults were cut short")
        for thread in threads:
            thread.join()

    def _visit(self, lane):
        """Each kind of fault is spread evenly by itself, from a seeded start."""
        draw, plan = random.Random(self._plan.seed), self._plan
        own = {kind: count for kind, count in plan.faults.items() if hasattr(lane, kind)}
        order = sorted(((turn + draw.random()) / count, kind) for kind, count in own.items() for turn in range(count))
        lane.recover()
        for turn, (_, kind) in enumerate(order, 1):
            self._reached[lane] = position = plan.proposals * turn // (len(order) + 1)
            while self._load.sent < position and self._going_on:
                time.sleep(0.1)
            if self._going_on and not self._attempt(self._strike, lane, kind):
                lane.begin()
        self._reached[lane] = plan.proposals

    def _strike(self, lane, kind):
        for _ in range(_TRIES):
            started, hit = time.monotonic(), getattr(lane, kind)()
            lane.recover()
            (self._hits if hit else self._misses)[kind] += 1
            self._say(f"{kind} {'hit' if hit else 'missed'}, and all went on after {time.monotonic() - started:.1f} s")
            if hit:
                return

    def _settle(self):
        load, programs, logs = self._load, self._deployment.programs, self._deployment.logs
        load.proposing = False

        def calls_answered():
            return all(len(set((logs / f"answered-{name}").read_text().split())) == load.calls for name in CLIENTS)

        must_happen("every verdict, ending and result", lambda: not (load.undecided or load.unfinished))
        must_happen("the clients to finish", calls_answered)
        load.stop()
        self._stop(*EXECUTORS)
        for name in CLIENTS:
            assert programs[name].running, f"{name} had ended by itself"
            programs[name].close()
        with closing(Consumer({"bootstrap.servers": self._deployment.broker, "group.id": "settle"})) as consumer:
            must_happen("the gates to read all their input", lambda: _all_is_read(consumer))
        self._stop(*GATES, "critic")

    def _stop(self, *names):
        programs = [self._deployment.programs[name] for name in names]
        assert all(program.running for program in programs), f"one of {names} had ended by itself"
        for program in programs:
            program.signal(signal.SIGTERM)
        assert [program.wait(120) for program in programs] == [0] * len(programs), names

    def _tracebacks(self):
        logs = sorted((self._folder / "programs").iterdir())
        return [f"a traceback in {path}" for path in logs if "Traceback" in path.read_text(errors="replace")]

    def _check(self):
        """The product checks its own trail meanwhile."""
        broker = self._deployment.broker
        command = [sys.executable, "-m", "tests.faults.checker", self._folder, broker, PREFIX]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as checker:
            for name in self._plan.audit_commands:
                done = run_cli("audit", name, "--broker", broker, "--prefix", PREFIX, timeout=self._plan.seconds)
                self._say(f"audit {name}: {(said := done.stdout + done.stderr)[-300:]}")
                self._failures += [said] if done.returncode else []
            return json.loads(checker.communicate(timeout=self._plan.seconds)[0])


def _all_is_read(consumer):
    """By the offsets in `.state`. The ends are asked for last, since reading one input can add to another."""

    def end(topic, partition):
        return consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=60)[1]

    state, read = f"{PREFIX}.state", {}
    inputs = [f"{PREFIX}.{short}" for short in ("proposed", "resolutions", "results", "rerouted")]
    with suppress(KafkaException):  # A leader may be moving.
        consumer.assign([TopicPartition(state, p, max(0, end(state, p) - 500)) for p in range(PARTITIONS)])
        while messages := consumer.consume(5000, 0.5):
            read |= {each.partition(): json.loads(each.value()) for each in messages if each.key() == b"m/log"}
        return len(read) == PARTITIONS and all(
            read[p]["offsets"].get(topic, 0) >= end(topic, p) for topic in inputs for p in read
        )
    return False
