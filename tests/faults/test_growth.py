"""`secondpass grow` on real Kafka: killed at each stage, beside a frozen worker, and under running programs."""

import asyncio
import itertools
import os
import signal
import sys
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen

import pytest
import yaml

from secondpass import AsyncClient, Executor
from secondpass.ops.audit.follower import following
from secondpass.schemas.resolution import Brake, Resolution
from secondpass.streams.client.reviewer import ReviewerClient
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import Topics, partition_of
from secondpass.streams.views.following import snapshot, watch
from tests.faults.test_topics import grow as add_partitions
from tests.support.kafka import partition_counts, produce, read_all
from tests.support.processes import Process, run_cli, wait_for
from tests.support.released import released
from tests.support.service import READY

pytestmark = pytest.mark.timeout(600)

KILLS = ["after:EndTxn:2", "after:EndTxn:3", "before:EndTxn:3", "after:EndTxn:3", "after:EndTxn:3", "before:EndTxn:3"]
"""Each run goes on from the last, and first commits a barrier on each partition that it takes over. So these end it
with the parent frozen, the child's rows written, its record not committed and then committed, the parent's rows
deleted, and its record not committed."""


def subjects(partitions):
    """One of each partition, in order."""
    names = [f"customer-{number}" for number in range(200)]
    return [next(name for name in names if partition_of(name, partitions) == at) for at in range(partitions)]


def where(rig):
    return "--broker", rig.broker, "--prefix", rig.prefix


def succeeds(rig, *command, **options):
    done = run_cli(*command, *where(rig), **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refused(rig, *command, **options):
    done = run_cli(*command, *where(rig), **options)
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stderr


def test_the_first_releases_ids_limits_and_cases_survive_a_kill_at_each_stage(rig):
    shared = {"id": "company", "scope": "all", "window": "1h", "max_count": 20, "queue": "finance"}
    rig.policy["actions"]["refund"]["limits"][1] = shared
    rig.model.approve()
    old, names = rig.start(old=True, timeout="1m"), subjects(4)
    spent = rig.send([rig.refund(name, 200) for name in names])
    cases = rig.verdicts_on(rig.send([rig.refund(name, 250) for name in names]))
    assert rig.reasons(spent) == Counter(approved=4)
    old.stop()
    unread = rig.send([rig.refund(name, 50) for name in names])

    launcher = [sys.executable, "-P", Path(__file__).with_name("launcher.py")]
    rig.partitions = 4
    for stage, kill in enumerate(KILLS):
        with Process([*launcher, f"crash:{kill}", "grow", *where(rig), "--partitions", 4]) as killed:
            assert killed.wait(120) == -signal.SIGKILL, killed.output
        if stage == 3:
            assert "secondpass grow --partitions 4" in rig.refusal("gate")
            assert "partitions" in rig.refusal("gate", old=True)
    assert "divided partition 0 into 0, 2" in succeeds(rig, "grow", "--partitions", 4)
    assert "divided" not in succeeds(rig, "grow", "--partitions", 4)

    rig.start(timeout="1m")
    assert rig.reasons(unread) == Counter(approved=4)
    rig.send(spent)
    rig.wait_until(lambda history: sum(each["repeat"] for each in history["feedback"]) == 4)
    for case in cases:
        rig.resolve(case, "approve")
    rig.wait_until(lambda history: len(history["execute"]) == 12)
    assert rig.reasons(rig.send([rig.refund(name, 1) for name in names])) == Counter(limit=4), "each has had its 500"
    assert Counter(rig.decide(1).popitem()[0] for _ in range(9)) == Counter(approved=8, limit=1), "12 of 20 were taken"

    rig.stop_workers()
    history = rig.history
    assert not [found for found in rig.violations() if not found.startswith("place ")]
    assert Counter(each["partition"] for each in history["audit"] if each["event"] == "split") == Counter(range(4))
    for at, name in enumerate(names):
        assert {partition for partition, key in history.state if f'"{name}"'.encode() in key} == {at}
        assert {each.partition for each in history.topics["execute"] if each.key == name.encode()} == {at % 2}
    succeeds(rig, "audit", "export", "--output", export := rig.directory / "trail.jsonl")
    for command in ("verify", "replay"):
        succeeds(rig, "audit", command)
        succeeds(rig, "audit", command, "--from", export)


def test_programs_go_on_a_frozen_worker_decides_nothing_and_partitions_added_by_hand_are_rescued(rig):
    rig.partitions, names = 1, subjects(3)
    rig.policy["actions"]["refund"] |= {"critic": "none", "criticality": "low", "patterns": []}
    cluster = Cluster(rig.broker, Topics(rig.prefix))
    zombie = rig.start("gate", fault="split_brain")

    def push(limit):
        rig.policy["actions"]["refund"]["limits"].append({"window": "1h", "queue": "finance"} | limit)
        (path := rig.directory / "pushed.yaml").write_text(yaml.safe_dump(rig.policy))
        succeeds(rig, "policy", "push", path, "--by", "ann")

    def move():
        zombie.signal(signal.SIGSTOP)
        add_partitions(rig, [rig.topic("proposed")], 2)
        succeeds(rig, "grow", "--partitions", 3)
        rig.send(late := [rig.refund(names[2])])
        rig.policy, rig.partitions = file, 3
        zombie.signal(signal.SIGCONT)
        assert zombie.wait(90) == 2 and "secondpass grow" in zombie.output
        rig.start("gate")
        assert rig.reasons(late) == Counter(rules_passed=1)

    async def use():
        async with (
            AsyncClient(cluster) as agent,
            ReviewerClient(cluster) as reviewer,
            watch(cluster) as cases,
            following(cluster, rig.directory / "index") as trail,
        ):

            async def reason(name, amount=50):
                return (await agent.propose(rig.refund(name, amount))).reason

            assert [await reason(name) for name in names] == ["rules_passed"] * 3
            case = await agent.propose(rig.refund(names[1], 250))
            await reviewer.brake(Brake(request_id="one", brake="pause", subject=names[0], by="ann"))
            await asyncio.to_thread(move)

            assert await cases.until(lambda: [count for _, count in cases.pauses()] == [3], 60)
            for view in (cases, await snapshot(cluster)):
                assert await view.until(lambda: view.get(case.subject, case.id) is not None, 60)  # noqa: B023
            named = {"subject": case.subject, "id": case.id, "digest": case.digest, "revision": case.revision}
            receipt = await reviewer.resolve(Resolution(request_id="two", decision="approve", by="ann", **named))
            assert (receipt.status, receipt.partition) == ("applied", 1)
            assert await cases.until(lambda: cases.get(case.subject, case.id) is None, 60)
            assert await reason(names[2]) == "limit", "the pushed limit of two is in force, and counts both"

            # As a client from before the move writes it: to the one partition that it knows.
            produce(
                rig.broker, rig.topic("resolutions"), [{"request_id": "3", "brake": "pause", "by": "ann"}], partition=0
            )
            assert await cases.until(lambda: [count for _, count in cases.pauses()] == [3, 3], 60)
            assert "paused" in [finding.code for finding in (await agent.propose(rig.refund(names[1]))).findings]
            for order in ("pause", "resume"):
                assert len(await reviewer.brake(Brake(request_id=order, brake=order, by="ann"))) == 3

            await asyncio.to_thread(push, {"id": "company", "scope": "all", "sum": "args.amount", "max_sum": 500})
            assert [await reason("new", amount) for amount in (51, 50)] == ["limit", "rules_passed"], (
                "450 have executed"
            )

            await asyncio.to_thread(wait_for, lambda: len(trail.index.last_records()) == 3)
            assert await trail.catch_up(60)
            first = await trail.actions_of(names[1], limit=1)
            actions = [*first.actions, *(await trail.actions_of(names[1], before=first.next)).actions]
            assert [action.verdict.reason for action in actions] == ["limit", "human", "rules_passed"]
            assert actions[1].arguments["amount"] == 250
        return case

    file = yaml.safe_load(yaml.safe_dump(rig.policy))
    push({"id": "two", "max_count": 2})
    case = asyncio.run(use())
    story = succeeds(rig, "audit", "show", "--id", case.id)
    assert story.index("record 0:") < story.index("record 1:")
    assert "Stop every `secondpass run` first" in refused(rig, "grow", "--partitions", 6)
    rig.stop_workers()
    assert "unset it" in refused(rig, "grow", "--partitions", 6, env={"SECONDPASS_AUDIT_KEY": "another gate's"})
    assert "only to a multiple of 3" in refused(rig, "grow", "--partitions", 4)
    assert max(count for topic, count in partition_counts(rig.broker).items() if topic.startswith(rig.prefix)) == 3
    succeeds(rig, "audit", "replay")


@pytest.mark.long
def test_a_signed_sealed_and_archived_trail_a_disk_a_shadow_and_an_unread_push_all_move(rig, monkeypatch):
    key = {"SECONDPASS_AUDIT_KEY": "the workers' key"}
    monkeypatch.setattr("tests.faults.rig.Process", lambda command, env: Process(command, env=env | key))
    signed, archive = partial(succeeds, rig, env=key), rig.directory / "archive"
    rig.partitions, moved = 1, subjects(2)[1]

    def start():
        workers = [
            rig.launch("gate", "--erasable", "--state-dir", rig.directory / "disk"),
            rig.launch("gate", "--shadow"),
        ]
        for worker in workers:
            worker.wait_for_line(READY)

    start()
    [case] = rig.verdicts_on(rig.send([rig.refund(moved, 250)]))
    (path := rig.directory / "pushed.yaml").write_text(yaml.safe_dump(rig.policy | {"name": "first"}))
    signed("policy", "push", path, "--by", "ann")
    signed("pause", "--subject", moved, "--by", "ann", "--note", "a personal note")
    rig.stop_workers()
    signed("audit", "archive", archive)
    push = {"request_id": "unread", "step": "apply", "policy": rig.policy | {"name": "second"}, "by": "ann"}
    produce(rig.broker, rig.topic("policies"), [push])

    assert "Set SECONDPASS_AUDIT_KEY" in refused(rig, "grow", "--partitions", 2)
    assert "grow that to 2 first" in refused(rig, "grow", "--partitions", 2, "--shadow", env=key)
    signed("grow", "--partitions", 2)
    signed("grow", "--partitions", 2, "--shadow")
    assert "once its workers run again" in refused(rig, "audit", "archive", archive, env=key)
    rig.partitions = 2
    produce(rig.broker, rig.topic("proposed"), [watched := rig.refund(moved, 250)], partition=1)
    start()
    rig.wait_until(lambda history: sum(each.get("request_id") == "unread" for each in history["events"]) == 2)
    wait_for(
        lambda: any(each.json.get("id") == watched["id"] for each in read_all(rig.broker, rig.topic("shadow.audit")))
    )
    [(pause, partitions)] = asyncio.run(snapshot(Cluster(rig.broker, Topics(rig.prefix)))).pauses()
    assert (pause.note, partitions) == ("a personal note", 2)
    rig.resolve(case, "reject")
    rig.wait_until(lambda history: history.endings)
    signed("erase", "--subject", moved, "--by", "ann")
    rig.stop_workers()
    signed("audit", "archive", archive, "--delete-before", "1s")
    for command in ("verify", "replay"):
        signed("audit", command, "--archive", archive)


OLD_AGENT = """
import sys
from secondpass.streams.client import Client

with Client(sys.argv[1], prefix=sys.argv[2]) as client:
    for line in sys.stdin:
        proposal = {"id": line.split()[0], "subject": line.split()[1], "action": "refund"}
        print(client.propose(proposal | {"arguments": {"order_id": "1", "amount": 1}}, timeout=90).reason, flush=True)
"""


def test_old_agents_an_executor_and_a_checkpoint_go_through_two_moves_and_a_new_queue(rig):
    rig.partitions, names, ids, done = 1, subjects(4), itertools.count(), []
    shared = {"id": "company", "scope": "all", "window": "1h", "max_count": 15, "queue": "finance"}
    rig.policy["actions"]["refund"] |= {"critic": "none", "criticality": "low", "patterns": [], "limits": [shared]}

    def old_agent():
        command, pipes = (
            [sys.executable, "-P", "-c", OLD_AGENT, rig.broker, rig.prefix],
            {"stdin": PIPE, "stdout": PIPE},
        )
        return stack.enter_context(Popen(command, env=os.environ | {"PYTHONPATH": str(released())}, text=True, **pipes))

    def reasons(agent):
        print(*(f"{next(ids)} {name}" for name in names), sep="\n", file=agent.stdin, flush=True)
        return [agent.stdout.readline().strip() for _ in names]

    def use():
        before = old_agent()
        assert reasons(before) == ["rules_passed"] * 4
        succeeds(rig, "audit", "archive", archive := rig.directory / "archive")
        for rig.partitions in (2, 4):
            rig.stop_workers()
            succeeds(rig, "grow", "--partitions", rig.partitions)
            rig.start("gate")
            assert reasons(before) == ["rules_passed"] * 4
        rig.policy["queues"]["later"], shared["queue"] = rig.policy["queues"]["finance"], "later"
        (path := rig.directory / "pushed.yaml").write_text(yaml.safe_dump(rig.policy))
        succeeds(rig, "policy", "push", path, "--by", "ann")
        assert reasons(old_agent()) == ["rules_passed"] * 3 + ["limit"]
        assert [each.partition for each in read_all(rig.broker, rig.topic("escalate.later"))] == [0]
        wait_for(lambda: len(done) == 15)
        for command in ("verify", "replay"):
            succeeds(rig, "audit", command, "--checkpoint", archive / "000001")

    async def beside_an_executor():
        executor = Executor(
            rig.broker, {"refund": lambda action: done.append(int(action.verdict.id))}, prefix=rig.prefix
        )
        serving = asyncio.create_task(executor.serve(stop := asyncio.Event()))
        await asyncio.to_thread(use)
        stop.set()
        await serving

    rig.start("gate")
    with ExitStack() as stack:
        asyncio.run(beside_an_executor())
    assert sorted(done) == list(range(15))


def test_an_approval_that_was_taken_back_does_not_execute_when_both_were_passed_on_by_another_partition(rig):
    """As a moved subject's are, while its own worker is away. More lies between the two than one fetch holds."""
    rig.partitions = 1
    rig.start("gate")
    [case] = rig.verdicts_on(rig.send([rig.refund(amount=250)]))
    rig.stop_workers()
    about = {field: case[field] for field in ("subject", "id", "digest", "revision")} | {"by": "ann"}
    approval, rejection = (about | {"request_id": said, "decision": said} for said in ("approve", "reject"))
    between = [rig.refund(amount=250, metadata={"padding": "x" * 400_000}) for _ in range(4)]
    for event, records in ("resolution", [approval]), ("proposal", between), ("resolution", [rejection]):
        produce(rig.broker, rig.topic("rerouted"), records, headers={"event": event})
    rig.start("gate")
    rig.wait_until(lambda history: history.endings)
    assert [each["outcome"] for each in rig.history["feedback"] if each["id"] == case["id"]] == ["escalate", "reject"]
