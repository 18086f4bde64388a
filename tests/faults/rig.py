"""One gate under test: its workers, its model, the agents and people around it, and the checker at the end."""

import itertools
import json
import random
import re
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import yaml
from confluent_kafka import KafkaException
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from secondpass.testing.mock_model import Reply
from tests.faults.checker import History, millis, name, violations
from tests.faults.orders import OrderService
from tests.support import kafka
from tests.support.model import ModelServer, approval, rejection
from tests.support.processes import CLI, Process, run_cli
from tests.support.released import released
from tests.support.service import READY

_HERE = Path(__file__).parent
_ANSWERS = [*[approval()] * 5, approval(0.5), rejection("wrong-amount"), "{", Reply("broken", status=500)]
_MOST_PROPOSALS = 50_000
_SOON = 60_000


class Rig:
    """Use it in a `with` block. The model answers at random until told otherwise."""

    def __init__(self, broker, prefix, directory, *, partitions=2, seed=1):
        self.broker, self.prefix, self.partitions = broker, prefix, partitions
        self.gate_broker = broker
        """Where workers connect, if not where the test does."""
        self.policy = yaml.safe_load((_HERE / "policy.yaml").read_text())
        self.random, self.proposals, self.workers, self._served = random.Random(seed), [], [], []
        self.directory, self._seed, self._numbers, self._stack = directory, seed, itertools.count(), ExitStack()

    def __enter__(self):
        self.model = self._stack.enter_context(ModelServer())
        self.answer_at_random()
        self._reader = self._stack.enter_context(self._read(r"(?!reviews|proposed|rerouted).+"))
        self.orders = self._stack.enter_context(OrderService(self._seed, self._served.append))
        self.reconnect()
        return self

    def reconnect(self):
        self._writer = kafka.Writer(self.broker)

    def share_limits(self):
        """Adds shared.yaml to the policy."""
        more = yaml.safe_load((_HERE / "shared.yaml").read_text())
        refund = self.policy["actions"]["refund"]
        refund |= {"lookups": more.pop("lookups"), "rules": refund["rules"] + more.pop("rules")}
        self.policy |= more

    def __exit__(self, *_):
        self._stack.close()
        self._writer = None

    def topic(self, short):
        return f"{self.prefix}.{short}"

    def answer_at_random(self, max_delay=0.2):
        self.model.random(self._seed, _ANSWERS, max_delay)

    def launch(self, role="all", *flags, fault=None, old=False, session="3s", timeout="3s"):
        """A worker under `policy` as it now stands, not yet ready.

        `fault` names functions of launcher.py, and `old` runs the first release.
        """
        path = self.directory / f"policy-{len(self.workers)}.yaml"
        path.write_text(yaml.safe_dump(self.policy))
        program = [sys.executable, "-P", _HERE / "launcher.py", fault] if fault else CLI
        where = ["--broker", self.gate_broker, "--prefix", self.prefix, "--partitions", self.partitions]
        times = ["--session-timeout", session, "--critic-timeout", timeout]
        command = [*program, "run", "--policy", path, "--role", role, *where, *times, *self.model.flags, *flags]
        if "lookups" in str(self.policy) and not old:
            command += ["--service", f"orders={self.orders.url}"]
        self.workers.append(self._stack.enter_context(Process(command, env={"PYTHONPATH": released()} if old else {})))
        return self.workers[-1]

    def start(self, *arguments, **options):
        worker = self.launch(*arguments, **options)
        worker.wait_for_line(READY)
        return worker

    def refusal(self, *arguments, **options):
        """What a worker says when it refuses to run."""
        worker = self.launch(*arguments, **options)
        assert worker.wait(90) == 2
        assert "Traceback" not in worker.output
        return worker.output

    def refund(self, subject=None, amount=50, **fields):
        number = next(self._numbers)
        arguments = {"order_id": f"order-{number}", "amount": amount, "shop": f"shop-{number % 3}"}
        subject = subject or f"alone-{number}"
        return {"id": f"r-{number}", "subject": subject, "action": "refund", "arguments": arguments, **fields}

    def send(self, proposals):
        self.proposals += proposals
        for proposal in proposals:
            self._writer.send(self.topic("proposed"), proposal, key=proposal["subject"])
        self._writer.flush(120)
        return proposals

    def verdicts_on(self, proposals):
        """Waits for them, and returns them in the same order."""
        found = {}

        def answered(history):
            found.update({name(verdict): verdict for verdict in history.verdicts})
            return all(name(proposal) in found for proposal in proposals)

        self.wait_until(answered)
        return [found[name(proposal)] for proposal in proposals]

    def reasons(self, proposals):
        return Counter(verdict["reason"] for verdict in self.verdicts_on(proposals))

    def decide(self, count, **fields):
        """Sends so many refunds at once, and counts the reasons of their verdicts."""
        return self.reasons(self.send([self.refund(**fields) for _ in range(count)]))

    def resolve(self, verdict, decision, by="first", writer=None):
        case = {field: verdict[field] for field in ("subject", "id", "digest", "revision")}
        resolution = {"request_id": f"{by}-{verdict['id']}-{verdict['revision']}", "decision": decision, "by": by}
        (writer or self._writer).send(self.topic("resolutions"), resolution | case, key=verdict["subject"])

    def wait_until(self, condition, timeout=120):
        deadline, seen = time.monotonic() + timeout, None
        while seen == len(self._reader.records) or not condition(self.history):
            assert time.monotonic() < deadline, f"not there after {timeout} s: {self._trouble()}"
            seen = len(self._reader.records)
            time.sleep(0.05 + seen / 50_000)  # Leaves the processor to the workers.
            self._reader.poll()

    def wait_for_progress(self, executions=5):
        """Until the critic has approved some of what is proposed from now on."""
        first = len(self.proposals)

        def approved(history):
            fresh = {name(each) for each in self.proposals[first:]} - {name(each) for each in self.proposals[:first]}
            return (
                sum(each["reason"] == "approved" and name(each) in fresh for each in history["execute"]) >= executions
            )

        self.wait_until(approved)

    @property
    def history(self):
        topics = defaultdict(list)
        for record in self._reader.records:
            topics[record.topic.removeprefix(self.prefix + ".")].append(record)
        answers = [model_entry(*each) for each in list(self.model.answered) if isinstance(each[1], dict)]
        return History(topics, {"sent": list(self.proposals), "model": answers, "service": list(self._served)})

    @contextmanager
    def traffic(self, rate=30):
        """Agents that propose and sometimes repeat themselves, and people who race each other and the expiry."""
        stop, failures = threading.Event(), []

        def run(work):
            try:
                work(stop, rate, random.Random(self._seed))
            except BaseException as error:
                failures.append(error)

        threads = [threading.Thread(target=run, args=[work]) for work in (self._agents, self._people)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()
        assert not failures

    def configure(self, short, settings):
        entries = [ConfigEntry(k, str(v), incremental_operation=AlterConfigOpType.SET) for k, v in settings.items()]
        client, resource = (
            kafka.admin(self.broker),
            ConfigResource("topic", self.topic(short), incremental_configs=entries),
        )
        client.incremental_alter_configs([resource])[resource].result(60)

    def settle(self):
        """Waits for all that is owed, then stops the workers, so that what is read is one moment's history."""
        self._writer.flush()
        self.verdicts_on(self.proposals)
        self._reader.read_to_end()
        self.wait_until(lambda history: _nothing_is_owed(history) and not self._places_are_on_their_way())
        self.stop_workers()

    def stop_workers(self):
        running = [worker for worker in self.workers if worker.running]
        for worker in running:
            worker.signal(signal.SIGTERM)
        assert [worker.wait() for worker in running] == [0] * len(running)
        self._reader.read_to_end()

    def violations(self):
        return violations(self.history, self.policy)

    def check(self, *, replay=True):
        """The end of every run. Returns the history. `replay` has the product check its own trail too."""
        self.settle()
        assert not (found := self.violations()), f"{len(found)} violations: {found[:20]}\n{self._trail_of(found[0])}"
        assert not [worker.command for worker in self.workers if "Traceback" in worker.output]
        if replay:
            where = "--broker", self.broker, "--prefix", self.prefix
            for command in ("verify", "replay"):
                done = run_cli("audit", command, *where, timeout=300)
                assert done.returncode == 0, done.stdout + done.stderr
        return self.history

    def _trouble(self):
        """It tells a proposal that the gate lost from one that never reached Kafka."""
        stored = b"".join(record.value or b"" for record in kafka.read_all(self.broker, self.topic("proposed")))
        absent = [each["id"] for each in self.proposals if json.dumps(each["id"]).encode() not in stored]
        return f"{self.violations()[:10]}; sent, but not on .proposed: {absent[:10]}"

    def _places_are_on_their_way(self):
        return any(found.startswith("place ") for found in self.violations())

    def _trail_of(self, violation):
        return "\n".join(str(record) for record in self.history["audit"] if f"{record.get('id')!r})" in violation)

    def _read(self, pattern):
        return kafka.Reader(self.broker, pattern=rf"{self.prefix}\.{pattern}")

    def _agents(self, stop, rate, draw):
        with kafka.Writer(self.broker) as writer:
            while not stop.wait(draw.expovariate(rate)) and len(self.proposals) < _MOST_PROPOSALS:
                # Each subject is busy for a while, and asks for about twice its limit.
                subject = f"customer-{len(self.proposals) // 10 + draw.randrange(15)}"
                proposal = self.refund(subject, draw.choice([20, 50, 90, 90, 90, 150, 250]))
                if self.proposals and draw.random() < 0.1:
                    proposal = draw.choice(self.proposals[-200:])
                self.proposals.append(proposal)
                writer.send(self.topic("proposed"), proposal, key=proposal["subject"])

    def _people(self, stop, rate, draw):
        with self._read(r"escalate\..+") as reader, kafka.Writer(self.broker) as writer:
            while not stop.wait(0.1):
                with suppress(KafkaException):
                    reader.poll()
                while reader.records:
                    verdict = reader.records.pop().json
                    for by in draw.choices(["first", "second", "third"], k=draw.choice([0, 0, 2, 3])):
                        choice = random.Random(f"{by}{verdict['id']}").choice(["approve", "reject"])
                        self.resolve(verdict, choice, by, writer)


def model_entry(request, answer):
    """For the model's own log."""
    order = request.evidence["arguments"]["order_id"]
    return {
        "order_id": order,
        "answer": json.dumps(answer),
        "checklist": re.findall("The amount is.*", request.system)[0],
    }


def _nothing_is_owed(history):
    cases = history.open_cases.values()
    answered = {event.get("request_id") for event in history["events"]}
    read = sum(record["event"] == "resolution" for record in history["audit"]) >= len(history["resolutions"])
    now = max(millis(record["at"]) for record in history["audit"][-100:])
    lasting = all(case["phase"] == "escalated" and case["expires_at"] > now + _SOON for case in cases)
    return lasting and read and all(each["request_id"] in answered for each in history["resolutions"])
