"""All that runs during a storm. Brokers' data, state directories and every log are in one folder."""

import asyncio
import itertools
import json
import os
import random
import re
import shutil
import signal
import sys
import threading
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path

import orjson

from secondpass.ops.local import LocalCluster, LocalKafka
from secondpass.testing.mock_model import Reply
from tests.faults.orders import OrderService
from tests.faults.proxy import Proxy
from tests.faults.rig import model_entry
from tests.faults.storm.policy import edition
from tests.support.model import ModelServer, approval, rejection
from tests.support.processes import CLI, Process, free_port

PREFIX, PARTITIONS = "storm", 4
GATES, EXECUTORS, CLIENTS = ("gate-a", "gate-b"), ("executor-a", "executor-b"), ("client-a", "client-b")
_HERE = Path(__file__).parent
_CHILDREN = threading.RLock()
"""multiprocessing loses a child's exit code if two threads ask for it at once, and starting one asks for them all."""


class Program(Process):
    """Its log is kept when it is closed."""

    def __init__(self, command, keep_as):
        with _CHILDREN:
            super().__init__(command)
        self._keep_as = keep_as

    @property
    def running(self):
        with _CHILDREN:
            return super().running

    @property
    def partitions(self):
        """Those that its log says it has."""
        lines = re.findall(r"INFO (\[worker \d+)?.*(took over|gave up) partition (\d+)", self.output)
        latest = {(worker, int(number)): what for worker, what, number in lines}
        return sorted({number for (_, number), what in latest.items() if what == "took over"})

    def signal(self, number):
        """To its children too, as when a whole machine fails."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def close(self):
        if self.log != self._keep_as:
            self.signal(signal.SIGKILL)
            with _CHILDREN:
                self.popen.send_signal(signal.SIGKILL)
                self.popen.wait()
            self.log = shutil.move(self.log, self._keep_as)


class Deployment:
    """Gates and the critic reach Kafka through a proxy. Everyone else goes straight to `broker`."""

    def __init__(self, folder, brokers, seed, rate):
        self.folder, self.logs, self.programs = folder, folder / "logs", {}
        self._brokers, self._seed, self._rate, self._draw = brokers, seed, rate, random.Random(seed)
        self._editions, self._starts, self._stack = itertools.count(), itertools.count(), ExitStack()

    def __enter__(self):
        with self._stack:
            (self.folder / "programs").mkdir(parents=True)
            self.logs.mkdir()
            (self.logs / "calls").touch()
            self._start_kafka()
            self._model_log, service_log = self._open_log("model"), self._open_log("service")
            self.model = self._stack.enter_context(ModelServer(self.answer))
            self.model.requests = self.model.answered = deque(maxlen=0)
            self.orders = self._stack.enter_context(
                OrderService(self._seed, lambda each: service_log(each["id"], each))
            )
            self._policy = self.next_policy()
            self._stack.callback(lambda: [program.close() for program in self.programs.values()])
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def next_policy(self):
        path = self.folder / f"policy-{(number := next(self._editions))}.json"
        path.write_text(json.dumps(edition(number, self._rate)))
        return path

    async def answer(self, request):
        """A fresh draw each time, so a review that is asked again may be answered otherwise."""
        draw = self._draw
        others = [approval(0.5), rejection("wrong-amount"), "{", Reply("broken", status=500)]
        [answer] = draw.choices([approval(round(draw.uniform(0.86, 0.99), 6)), *others], [80, 8, 8, 2, 2])
        if isinstance(answer, dict):
            entry = model_entry(request, answer)
            self._model_log(entry["order_id"], entry)
        await asyncio.sleep(draw.uniform(0, 0.2))
        return answer

    def start(self, name, *flags, fault=None):
        """In place of any program of this name, which is killed. It does not wait."""
        if name in self.programs:
            self.programs[name].close()
        kind = name.partition("-")[0]
        if kind in ("executor", "client"):
            command = [sys.executable, "-P", _HERE / "programs.py", kind, self.broker, PREFIX, self.logs, name]
        else:
            command = self._worker(name, fault) + list(flags)
        return self._launch(name, command)

    def push(self):
        """Returns the running command."""
        where = "--broker", self.broker, "--prefix", PREFIX
        command = [
            *CLI,
            "policy",
            "push",
            self.next_policy(),
            *where,
            "--by",
            "ann",
            "--no-backtest",
            "--timeout",
            "5m",
        ]
        return self._launch("push", command)

    def _launch(self, name, command):
        self.programs[name] = Program(command, self.folder / "programs" / f"{next(self._starts):04}-{name}.log")
        return self.programs[name]

    def _worker(self, name, fault):
        program = [sys.executable, "-P", _HERE.parent / "launcher.py", fault] if fault else CLI
        where = ["--broker", self._through_proxy, "--prefix", PREFIX, "--partitions", PARTITIONS]
        times = ["--session-timeout", "3s"]
        outside = [*self.model.flags, "--service", f"orders={self.orders.url}"]
        return [*program, "run", "--policy", self._policy, *where, *times, *outside]

    def _start_kafka(self):
        # Small segments, since a broker that was killed reads again all that it has not flushed.
        properties = {"log.segment.bytes": 32 << 20}
        kafka = LocalCluster(properties=properties) if self._brokers == 3 else LocalKafka(properties=properties)
        self.nodes, routes = kafka.nodes if self._brokers == 3 else {1: kafka}, {}
        for number, node in self.nodes.items():
            node.directory = self.folder / f"kafka-{number}"
            node.log, routes[port := free_port()] = node.directory / "kafka.log", node.port
            node.properties["advertised.listeners"] = f"CLIENT://127.0.0.1:{port},INTERNAL://{node.internal_address}"
        self._stack.enter_context(kafka)
        self.proxy = self._stack.enter_context(Proxy(routes))
        self.broker = ",".join(node.internal_address for node in self.nodes.values())
        self._through_proxy = ",".join(f"127.0.0.1:{port}" for port in routes)

    def _open_log(self, name):
        file = self._stack.enter_context((self.logs / name).open("ab", 0))
        return lambda order, entry: file.write(b"%s\t%s\n" % (order.partition(".")[0].encode(), orjson.dumps(entry)))
