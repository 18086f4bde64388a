import asyncio
import concurrent.futures
import json
import sqlite3
import sys
from contextlib import asynccontextmanager, closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from secondpass.schemas.audit import Settings
from secondpass.streams.client import AsyncClient, Client, Embedded
from secondpass.streams.executor import Executor, NothingHappened, assignment_runner, parked, release
from secondpass.streams.executor.approved import NotApproved, read_approved
from secondpass.streams.executor.assignment_runner import AssignmentRunner
from secondpass.streams.executor.parked_actions import ParkedActions
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import Topics
from tests.adoption.shop import EXAMPLE_POLICY, ROOT, eventually, proposal
from tests.support.kafka import Writer, admin, create_topics, delete_records, delete_topic, produce, read_all
from tests.support.processes import Process, run_cli, wait_for
from tests.support.service import service


def approvals(prefix, *names):
    """The core's own records for `.execute`. The first letter of a name is its subject."""
    records = []
    gate = Embedded(EXAMPLE_POLICY, settings=Settings(prefix=prefix), on_step=lambda step: records.append(step))
    with Client(gate) as client:
        for name in names:
            client.propose(proposal("refund", name[0], id=name))
    return [json.loads(step.outlet_record()) for step in records if step.outlet]


class Rig:
    """An executor's three topics, with one partition and no gate."""

    def __init__(self, broker, prefix):
        self.broker, self.prefix, self.cluster = broker, prefix, Cluster(broker, Topics(prefix))
        self.calls, self.faults = [], {}
        create_topics(broker, *(f"{prefix}.{name}" for name in ("execute", "parked", "results")))

    def send(self, *names):
        produce(self.broker, f"{self.prefix}.execute", approvals(self.prefix, *names))

    async def handle(self, approved):
        self.calls.append(name := approved.proposal.id)
        if fault := self.faults.get(name):
            await fault()

    @asynccontextmanager
    async def executor(self, **options):
        stop, options = asyncio.Event(), {"attempts": 2, "backoff": 0.01, "session_timeout": 6} | options
        serving = asyncio.create_task(Executor(self.cluster, {"refund": self.handle}, **options).serve(stop))
        try:
            yield
        finally:
            stop.set()
            await serving

    async def parked_becomes(self, *expected):
        async with asyncio.timeout(60):
            while [(each.event, each.id) for each in await parked(self.cluster)] != list(expected):
                await asyncio.sleep(0.05)

    def lose_offsets(self):
        client = admin(self.broker)
        [deleted] = client.delete_consumer_groups([f"{self.prefix}.executor.default"]).values()
        deleted.result(60)

    def expire(self, *names):
        for name in names:
            delete_records(self.broker, f"{self.prefix}.{name}")

    async def run_through(self, *names, **options):
        """Sends them to a new executor, and stops it once it has been handed the last."""
        self.send(*names)
        async with self.executor(**options):
            await eventually(lambda: names[-1] in self.calls)

    def results(self):
        return [(r.json["id"], r.json["status"]) for r in read_all(self.broker, f"{self.prefix}.results")]

    def committed(self, rewind=False):
        group = {"bootstrap.servers": self.broker, "group.id": f"{self.prefix}.executor.default"}
        with closing(Consumer(group)) as consumer:
            place = TopicPartition(f"{self.prefix}.execute", 0, 0)
            if rewind:
                consumer.commit(offsets=[place], asynchronous=False)
            return consumer.committed([place], timeout=30)[0].offset


def raising(*errors):
    left = list(errors)

    async def fault():
        raise left.pop(0) if len(left) > 1 else left[0]

    return fault


@pytest.fixture
def rig(broker, prefix):
    return Rig(broker, prefix)


async def test_retries_keep_a_subjects_order_and_hold_up_no_other(rig):
    rig.faults["a1"] = raising(OSError())
    rig.send("c0", "a1", "a2", "b1", "b2")
    async with rig.executor(attempts=10_000, backoff=0.001, concurrency=1):
        await eventually(lambda: "b2" in rig.calls and rig.calls.count("a1") > 2)
    assert ("a2" in rig.calls, rig.committed()) == (False, 1)
    rig.faults, rig.calls = {}, []
    async with rig.executor():
        await eventually(lambda: {"a2", "b2"} <= set(rig.calls))
    assert ([name for name in rig.calls if name[0] != "b"], rig.committed()) == (["a1", "a2"], 5)


@pytest.mark.parametrize("error", [StopIteration, asyncio.CancelledError, concurrent.futures.CancelledError])
async def test_whatever_a_handler_raises_parks_its_action(rig, error):
    def handle(approved):
        raise error

    rig.handle = handle
    rig.send("a1")
    async with rig.executor():
        await rig.parked_becomes(("parked", "a1"))
    assert rig.results() == [("a1", "unknown")]


async def test_an_action_that_is_too_large_for_its_note_is_parked_and_stops_no_other(rig):
    [large] = approvals(rig.prefix, "a1")
    large["proposal"]["metadata"] = {"quotes": '"' * 400_000}
    rig.faults["a1"] = raising(OSError())
    produce(rig.broker, f"{rig.prefix}.execute", [large])
    rig.send("a2", "b1")
    async with rig.executor():
        await rig.parked_becomes(("parked", "a1"), ("behind", "a2"))
        assert "too large to keep" in (await parked(rig.cluster))[0].detail
        await release(rig.cluster, "a", "a1", "skip")
        await rig.parked_becomes()
    assert sorted(rig.calls) == ["a1", "a1", "a2", "b1"]


async def test_nothing_overtakes_a_parked_action_even_after_a_restart(rig):
    rig.faults["a1"] = raising(OSError("secret"))
    rig.send("a0", "a1", "a2")
    async with rig.executor():
        await rig.parked_becomes(("parked", "a1"), ("behind", "a2"))
    assert (rig.calls, rig.results()) == (["a0", "a1", "a1"], [("a0", "succeeded"), ("a1", "unknown")])
    assert rig.committed() == 3
    rig.committed(rewind=True)
    rig.faults, rig.calls = {}, []
    rig.send("a3", "b1")
    async with rig.executor():
        await rig.parked_becomes(("parked", "a1"), ("behind", "a2"), ("behind", "a3"))
        await release(rig.cluster, "a", "a1", "retry")
        await rig.parked_becomes()
    assert rig.calls == ["b1", "a1", "a2", "a3"]
    assert rig.results()[-3:] == [("a1", "succeeded"), ("a2", "succeeded"), ("a3", "succeeded")]


async def test_what_was_skipped_or_reported_failed_is_never_run_again(rig):
    rig.faults = {"a1": raising(OSError(), NothingHappened()), "b1": raising(NothingHappened("Card closed."))}
    rig.send("a1", "a2", "b1", "b2")
    async with rig.executor():
        await rig.parked_becomes(("parked", "a1"), ("behind", "a2"))
        await eventually(lambda: "b2" in rig.calls)
    assert sorted(rig.results()) == [("a1", "unknown"), ("b1", "failed"), ("b2", "succeeded")]
    flags = "--broker", rig.broker, "--prefix", rig.prefix
    assert [line.split()[:3] for line in run_cli("parked", "list", *flags).stdout.splitlines()] == [
        ["parked", "a", "a1"],
        ["behind", "a", "a2"],
    ]
    assert run_cli("parked", "skip", *flags, "--subject", "a", "--id", "a1").returncode == 0
    rig.committed(rewind=True)
    rig.faults, rig.calls = {}, []
    async with rig.executor():
        await rig.parked_becomes()
        await eventually(lambda: "b2" in rig.calls)
    assert sorted(rig.calls) == ["a2", "b2"]
    with pytest.raises(LookupError):
        await release(rig.cluster, "a", "a1", "retry")


@pytest.mark.parametrize("gone", [[], ["results"], ["parked"]], ids=["offsets", "results too", "no checkpoint"])
async def test_finished_actions_are_not_handed_over_again_when_the_offsets_are_lost(rig, gone):
    await rig.run_through("a1", "b1", "a2")
    rig.lose_offsets()
    rig.expire(*gone)
    rig.calls = []
    await rig.run_through("a3")
    assert (rig.calls, await parked(rig.cluster)) == (["a3"], [])


async def test_with_nothing_left_to_tell_by_old_actions_are_parked_and_not_run(rig):
    await rig.run_through("a1", "a2")
    rig.lose_offsets()
    rig.expire("results", "parked")
    rig.calls = []
    async with rig.executor():
        await rig.parked_becomes(("parked", "a1"), ("parked", "a2"))
        await release(rig.cluster, "a", "a1", "skip")
        await rig.parked_becomes(("parked", "a2"))
        rig.send("b1")
        await eventually(lambda: rig.calls)
    assert rig.calls == ["b1"]


async def test_old_notes_skip_nothing_in_a_recreated_topic(rig):
    rig.faults["a2"] = raising(NothingHappened())
    await rig.run_through("a1", "a2")
    delete_topic(rig.broker, f"{rig.prefix}.execute")
    create_topics(rig.broker, f"{rig.prefix}.execute")
    await rig.run_through("a3", "a4")
    assert rig.calls == ["a1", "a2", "a3", "a4"]


@pytest.mark.parametrize("end", ["rebalance", "crash"])
async def test_a_refusal_after_another_process_has_tried_is_unknown_and_frees_no_limit(rig, end, monkeypatch):
    rig.faults["a1"] = raising(TimeoutError())
    with monkeypatch.context() as patch:
        if end == "crash":  # It commits nothing on its way out.
            patch.setattr(AssignmentRunner, "stop", lambda runner, _: asyncio.sleep(0, runner.task.cancel()))
        await rig.run_through("a1", backoff=60)
    rig.faults = {"a1": raising(NothingHappened()), "b1": raising(NothingHappened())}
    await rig.run_through("b1")
    assert sorted(rig.results()) == [("a1", "unknown"), ("b1", "failed")]

    async with rig.executor():
        await release(rig.cluster, "a", "a1", "retry")
        await eventually(lambda: rig.calls.count("a1") == 3)
    assert rig.results()[-1] == ("a1", "unknown")


async def test_an_action_that_another_process_tried_still_counts_as_tried_behind_a_parked_one(rig):
    rig.faults = {"b0": raising(TimeoutError()), "a2": raising(TimeoutError())}  # So a1 succeeds, and is not committed.
    await rig.run_through("b0", "a1", "a2", backoff=60)
    rig.faults = {"a1": raising(OSError()), "a2": raising(NothingHappened())}
    async with rig.executor():
        await rig.parked_becomes(("parked", "a1"), ("behind", "a2"))
        await release(rig.cluster, "a", "a1", "skip")
        await eventually(lambda: rig.calls.count("a2") == 2)
    assert rig.results()[-1] == ("a2", "unknown")


async def test_what_is_remembered_of_failed_actions_goes_once_they_are_committed(rig, monkeypatch):
    made = []
    monkeypatch.setattr(assignment_runner, "ParkedActions", lambda name: made.append(ParkedActions(name)) or made[-1])
    rig.faults = {name: raising(NothingHappened()) for name in ("a1", "b1", "c1")}
    rig.send(*rig.faults)
    for name in ("d1", "d2"):  # While it runs, and after it has read `.parked` anew.
        async with rig.executor():
            rig.send(name)
            await eventually(lambda name=name: name in rig.calls and rig.committed() == len(rig.calls))
            await eventually(lambda: not (made[-1]._results or made[-1]._noted_through or made[-1].held))
    assert [status for _, status in rig.results()].count("failed") == 3


async def test_only_committed_and_sound_records_are_run(rig):
    aborted, altered, sound = approvals(rig.prefix, "a1", "b1", "c1")
    altered["proposal"]["arguments"]["amount"] = 9000
    with Writer(rig.broker, config={"transactional.id": rig.prefix}) as writer:
        writer.producer.init_transactions(60)
        writer.producer.begin_transaction()
        writer.send(f"{rig.prefix}.execute", aborted)
        writer.flush()
        writer.producer.abort_transaction(60)
    produce(rig.broker, f"{rig.prefix}.execute", [altered, b"\xff", None, sound])
    async with rig.executor():
        await eventually(lambda: rig.calls)
    assert (rig.calls, rig.results()) == (["c1"], [("c1", "succeeded")])
    assert ["digest" in each.detail for each in await parked(rig.cluster)] == [True, False, False]


@pytest.mark.parametrize(
    "change",
    [
        {"outcome": "escalate"},
        {"repeat": True},
        {"executed_by": "caller"},
        {"subject": "b"},
        {"proposal": None},
        {"idempotency_key": "0" * 32},
    ],
)
def test_a_record_whose_parts_disagree_is_not_an_approval(change):
    [record] = approvals("p", "a1")
    assert read_approved(json.dumps(record), "p").subject == "a"
    with pytest.raises(NotApproved):
        read_approved(json.dumps(record | change), "p")


async def test_the_example_pays_each_refund_once_under_kill_9(broker, prefix, tmp_path):
    database, outputs, asked = tmp_path / "refunds.db", [], []
    command = [sys.executable, ROOT / "examples/executor/pay_refunds.py", database, "--broker", broker]
    command += ["--prefix", prefix, "--session-timeout", 2]
    with service(broker, prefix, EXAMPLE_POLICY):
        async with AsyncClient(broker, prefix=prefix) as client:
            for _ in range(3):
                asked += (more := [proposal("refund", f"s{n % 10}") for n in range(100)])
                await asyncio.gather(*map(client.propose, more))
                with Process(command) as executor:
                    executor.wait_for_line(r"^INFO paid")
                    executor.kill()
                outputs.append(executor.output)
            with Process(command) as executor:
                verdicts = await asyncio.gather(*(client.propose(p, until="result", timeout=90) for p in asked))
                wait_for(lambda: "ready" in executor.output)
                assert executor.stop() == 0
    assert {(verdict.result.status, verdict.repeat) for verdict in verdicts} == {("succeeded", True)}
    assert "had already paid" in "".join([*outputs, executor.output]), "no kill fell between paying and committing"
    with closing(sqlite3.connect(database)) as db:
        assert dict(db.execute("SELECT * FROM balances")) == {f"s{n}": 30 * 900 for n in range(10)}
        orders = [
            order for (order,) in db.execute("SELECT order_id FROM payments WHERE customer = 's0' ORDER BY rowid")
        ]
    assert orders == [each["arguments"]["order_id"] for each in asked if each["subject"] == "s0"]
