"""The faults, in two lanes that run side by side: those of the gates, and those of everything around them.

Each public method is one fault. It returns whether it hit anything, and leaves the deployment whole.
"""

import math
import os
import random
import re
import shutil
import signal
import time
from contextlib import suppress

from confluent_kafka import KafkaException

from secondpass.testing.mock_model import Reply
from tests.faults.scenarios import PLACE_STEPS, STEPS, takeovers
from tests.faults.storm.deployment import CLIENTS, EXECUTORS, GATES, PARTITIONS, PREFIX
from tests.support.kafka import admin
from tests.support.service import READY

PATIENCE = 300
"""Seconds for anything that must happen. It is long, since a busy machine is no fault of the gate's."""


def happens(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return value


def must_happen(what, condition):
    value = happens(condition)
    assert value, f"waited {PATIENCE} s for {what}"
    return value


class _Lane:
    def __init__(self, deployment, load, seed):
        self._deployment, self._programs, self._load = deployment, deployment.programs, load
        self._draw = random.Random(f"{type(self).__name__}{seed}")

    def _kill(self, name):
        time.sleep(self._draw.uniform(0, 0.5))
        assert self._programs[name].running, f"{name} had ended by itself"
        self._programs[name].close()


class GateFaults(_Lane):
    def __init__(self, deployment, load, seed):
        super().__init__(deployment, load, seed)
        self._steps, self._copies = [], {}

    def begin(self):
        for name in GATES:
            self._start(name)
        for name in GATES:
            self._programs[name].wait_for_line(READY, PATIENCE)

    def recover(self):
        """Until both gates are at work, and every partition has decided something more."""

        def shared_out():
            assert all(self._programs[name].running for name in GATES), "a gate has ended by itself"
            owned = [self._programs[name].partitions for name in GATES]
            return all(owned) and {number for each in owned for number in each} == set(range(PARTITIONS))

        must_happen("both gates to have partitions", shared_out)
        before = self._load.verdicts.copy()
        must_happen("a verdict on every partition", lambda: len(self._load.verdicts - before) == PARTITIONS)

    def kill_gate(self):
        self._kill(name := self._draw.choice(GATES))
        return self._restart(name)

    def kill_both_gates(self):
        for name in GATES:
            self._kill(name)
        return min(map(self._restart, GATES))

    def kill_one_of_several_workers(self):
        assert self._programs["gate-b"].stop(timeout=PATIENCE) == 0
        gate = self._start("gate-b", workers=2)
        gate.wait_for_line(READY, PATIENCE)
        self.recover()
        must_happen("each worker to have a partition", lambda: len(gate.partitions) >= 2)
        before = takeovers(*map(self._programs.get, GATES))
        os.kill(int(self._draw.choice(re.findall(r"is process (\d+)", gate.output))), signal.SIGKILL)
        return happens(lambda: takeovers(*map(self._programs.get, GATES)) > before, 60)

    def stop_gate(self):
        gate = self._programs[name := self._draw.choice(GATES)]
        assert gate.stop(timeout=PATIENCE) == 0
        self._start(name)
        return "gave up partition" in gate.output

    def freeze_gate(self):
        """Until the other has its partitions and has used them. It then wakes, believing that they are its own."""
        frozen, other = map(self._programs.get, self._draw.sample(GATES, 2))
        frozen.signal(signal.SIGSTOP)
        must_happen("the other gate to take over", lambda: len(other.partitions) == PARTITIONS)
        self.recover()
        before = takeovers(frozen)
        frozen.signal(signal.SIGCONT)
        return must_happen("the woken gate to rejoin", lambda: takeovers(frozen) > before)

    def crash_around_a_commit(self):
        """Each step of a batch, and each message of a shared limit, in turn."""
        self._steps = self._steps or self._draw.sample(steps := STEPS[1:] + PLACE_STEPS, len(steps))
        name = self._draw.choice([name for name in GATES if "--workers" not in self._programs[name].command])
        (self._deployment.folder / f"{name}.fault").write_text(self._steps.pop().format(nth=self._draw.randint(1, 5)))
        (gate := self._programs[name]).signal(signal.SIGUSR1)
        # It may send no such message, if it counts no shared limit.
        crashed = happens(lambda: not gate.running, 15) and "crashing" in gate.output
        self._restart(name)
        return crashed

    def second_writer(self):
        """A gate outside the group, which takes every partition for its own. It keeps its state in memory."""
        before = sum(self._programs[name].output.count("taken over again") for name in GATES)
        self._deployment.start("rival", "--role", "gate", fault="split_brain")
        fenced = happens(lambda: sum(self._programs[name].output.count("taken over again") for name in GATES) > before)
        time.sleep(self._draw.uniform(1, 3))
        self._kill("rival")
        return fenced

    def delete_state(self):
        """Under a running gate."""
        name, partition, store = self._a_store()
        before = len((gate := self._programs[name]).output)
        shutil.rmtree(store, ignore_errors=True)
        return self._rebuilds(gate, partition, store, before)

    def corrupt_state(self):
        name, partition, store = self._a_store()
        assert self._programs[name].stop(timeout=PATIENCE) == 0
        for path in store.glob(self._draw.choice(["*.sst", "*.sst", "MANIFEST-*"])):
            with path.open("r+b") as file:
                for offset in range(0, path.stat().st_size - 16, 16_384):
                    file.seek(offset)
                    file.write(self._draw.randbytes(16))
        return self._rebuilds(self._start(name), partition, store)

    def roll_back_state(self):
        """To a copy that was made while the gate ran, perhaps many faults ago."""
        name, partition, store = self._a_store()
        (gate := self._programs[name]).signal(signal.SIGSTOP)
        for each in set(store.parent.glob("*.state-*")) - self._copies.keys():
            self._copies[each] = shutil.copytree(each, self._deployment.folder / "copies" / each.name)
        gate.signal(signal.SIGCONT)
        self.recover()
        assert gate.stop(timeout=PATIENCE) == 0
        shutil.rmtree(store, ignore_errors=True)
        self._copies.pop(store).rename(store)
        gate = self._start(name)
        self.recover()
        return partition in gate.partitions

    def _a_store(self):
        def find():
            name = self._draw.choice(GATES)
            partition = self._draw.choice(self._programs[name].partitions or [None])
            stores = list((self._deployment.folder / name).glob(f"*.state-{partition}.*"))
            return len(stores) == 1 and (name, partition, stores[0])

        return must_happen("a store that is in use", find)

    def _rebuilds(self, gate, partition, store, since=0):
        """Damage goes unnoticed until that block is read."""
        done = f"(took over|gave up) partition {partition}"

        def replacement():
            return next((each for each in store.parent.glob(f"*.state-{partition}.*") if each != store), None)

        happens(lambda: replacement() or re.search(done, gate.output[since:]), 60)
        if new := happens(replacement, 15):
            must_happen("the store to be rebuilt", lambda: re.search(done, gate.output.rpartition(new.name)[2]))
        return new is not None

    def _restart(self, name):
        had_work = bool(self._programs[name].partitions)
        self._start(name)
        return had_work

    def _start(self, name, workers=1):
        """In either role, so that opinions come both through Kafka and from a critic in the gate's own process."""
        folder = self._deployment.folder
        flags = "--role", self._draw.choice(["gate", "all"]), "--state-dir", folder / name
        if workers > 1:
            return self._deployment.start(name, *flags, "--workers", workers)
        return self._deployment.start(name, *flags, fault=f"on_signal:{folder / name}.fault")


class OtherFaults(_Lane):
    def begin(self):
        for name in ("critic", *EXECUTORS, *CLIENTS):
            self._start(name)

    def recover(self):
        before = self._load.reasons["approved"]
        must_happen("the critic to approve something", lambda: self._load.reasons["approved"] > before)

    def push_policy(self):
        with self._deployment.push() as push:
            return push.wait(3 * PATIENCE) == 0

    def kill_executor(self):
        return self._kill_at_work(self._draw.choice(EXECUTORS), "runs")

    def kill_client(self):
        return self._kill_at_work(self._draw.choice(CLIENTS), "answered")

    def freeze_executor(self):
        """Past its session timeout."""
        working = self._is_working(name := self._draw.choice(EXECUTORS), "runs")
        self._programs[name].signal(signal.SIGSTOP)
        time.sleep(5)
        self._programs[name].signal(signal.SIGCONT)
        return working

    def kill_critic(self):
        self._programs["critic"].wait_for_line(READY, PATIENCE)
        reviewing = happens(lambda: self._deployment.model.in_flight, 30)
        self._kill("critic")
        self._start("critic")
        return reviewing

    def model_outage(self):
        model, asked = self._deployment.model, []
        failure = self._draw.choice([Reply(delay=math.inf), Reply("Slow down", status=429), Reply("No", status=500)])
        model.respond(lambda request: asked.append(1) or failure)
        self._last_a_while(lambda: asked)
        model.respond(self._deployment.answer)
        return bool(asked)

    def service_outage(self):
        orders, before = self._deployment.orders, self._deployment.orders.asked
        if self._draw.random() < 0.5:
            orders.answering.clear()
        else:
            orders.status = 503
        self._last_a_while(lambda: orders.asked > before)
        asked, orders.status = orders.asked > before, 200
        orders.answering.set()
        return asked

    def cut_a_commit(self):
        (proxy := self._deployment.proxy).cut(self._draw.choice(["lost", "unanswered", "late"]), writes=1)
        return must_happen("a commit to cut", lambda: proxy.done)

    def cut_all_connections(self):
        return self._deployment.proxy.cut_all() > 0

    def kill_broker(self):
        (node := self._a_leader()).kill()
        try:
            self._go_on_without(node)
        finally:
            node.start()
        return bool(must_happen("every replica to catch up", self._replicas))

    def freeze_broker(self):
        """It wakes with requests in hand, believing that it still leads."""
        os.kill((node := self._a_leader()).pid, signal.SIGSTOP)
        try:
            self._go_on_without(node)
        finally:
            os.kill(node.pid, signal.SIGCONT)
        return bool(must_happen("every replica to catch up", self._replicas))

    def _go_on_without(self, node):
        time.sleep(6)  # Its session with the controller, and then some.
        before = self._load.verdicts.copy()
        must_happen(f"verdicts without broker {node.node_id}", lambda: self._load.verdicts - before)

    def _a_leader(self):
        """Of `.state`, of transactions or of groups, and often of all three."""
        topic = self._draw.choice([f"{PREFIX}.state", "__transaction_state", "__consumer_offsets"])
        return self._deployment.nodes[self._draw.choice(must_happen("whole replicas", self._replicas)[topic]).leader]

    def _replicas(self):
        """Each topic's partitions, if all their replicas are in sync."""
        time.sleep(1)
        with suppress(KafkaException):
            topics = admin(self._deployment.broker, {"log_level": 0}).list_topics(timeout=10).topics
            found = {name: list(topic.partitions.values()) for name, topic in topics.items()}
            return all(len(each.isrs) == 3 for partitions in found.values() for each in partitions) and found
        return None

    def _last_a_while(self, noticed):
        """Less than the gate's deadline, or more."""
        happens(noticed, 30)
        time.sleep(self._draw.choice([0.5, 0.5, 2, 2, 11]))

    def _kill_at_work(self, name, log):
        working = self._is_working(name, log)
        self._kill(name)
        self._start(name)
        return working

    def _is_working(self, name, log):
        def size():
            return sum(path.stat().st_size for path in self._deployment.logs.glob(f"{log}-{name}"))

        before = size()
        return happens(lambda: size() > before, 30)

    def _start(self, name):
        self._deployment.start(name, *(["--role", "critic"] if name == "critic" else []))
