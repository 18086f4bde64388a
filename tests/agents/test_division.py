"""Dividing a partition's state: in the seeded cluster, which grows twice in mid-flight, and row by row."""

import asyncio
import io
import json
from collections import Counter
from functools import cache
from unittest.mock import AsyncMock

import pytest

from secondpass.agents.engine import shared_limits
from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.core import Core, Incompatible
from secondpass.agents.engine.events import Event, Step
from secondpass.agents.store import division
from secondpass.agents.store.division import divide, freeze, meta_of
from secondpass.ops.audit.backtest import backtest
from secondpass.ops.audit.replay import replay
from secondpass.ops.audit.source import FileSource
from secondpass.ops.audit.verify import verify
from secondpass.schemas.audit import Configuration, Settings, Split
from secondpass.schemas.resolution import Brake
from secondpass.schemas.state import LogMeta, Table
from secondpass.streams.gate.outbox import Outbox
from secondpass.streams.kafka.topics import partition_of
from tests.agents.simulation.cluster import RULEBOOK, Cluster, Partition
from tests.support.core import DAY, START, seeds


class Child(Partition):
    def __init__(self, parent, number):
        self.world, self.settings, self.rulebook = parent.world, parent.settings, parent.rulebook
        self.log, self.committed, self.audit, self.trail, self.frozen_until = [], 0, [], Trail(number), 0


class GrowingCluster(Cluster):
    """It doubles after each of these numbers of proposals. All that was not committed by then is lost."""

    def __init__(self, seed, grows_after=(20, 45), **options):
        super().__init__(seed, **options)
        self.grows_after = grows_after

    def propose(self, *arguments, **options):
        super().propose(*arguments, **options)
        if len(self.proposals) in self.grows_after:
            self.grow()

    def grow(self):
        before = len(self.partitions)
        self.partitions += [Child(parent, before + number) for number, parent in enumerate(self.partitions)]
        for number, parent in enumerate(self.partitions[:before]):
            head = {"seq": parent.trail.seq, "hash": parent.trail.hash}
            freeze(parent.stored, Split(parent=number, before=before, partitions=2 * before, **head), self.now)
            for at, rows in divide(parent.stored, partition_of).items():
                member, meta = self.partitions[at], meta_of(rows)
                member.stored = rows
                member.settings = member.settings.model_copy(update={"partition": at, "partitions": 2 * before})
                step = Step(meta.clock, meta.policy, Event.of(meta.splits[-1]), core_version=meta.core_version)
                member.audit.append(member.trail.append(step))
                self.seen["open cases moved"] += sum(key[:2] == b"c/" for key in rows) * (at != number)
            unread, parent.log[parent.committed :] = parent.log[parent.committed :], []
            for event in unread:
                (self._home(event.subject) if event.subject else parent).log.append(event)
                self.seen[f"{event.kind} in flight"] += 1
        for partition in self.partitions:
            partition.start()

    def trail(self, partitions=None):
        lines = [line for partition in partitions or self.partitions for line in partition.audit]
        return FileSource("trail", io.BytesIO(b"\n".join(lines)))

    def _home(self, subject):
        return self.partitions[partition_of(subject, len(self.partitions))]

    def _check_the_end(self):
        self._check_caps()
        assert self.verdicts.keys() == self.proposals.keys(), "a proposal has no verdict"
        assert self.receipts == Counter(self.approvals.keys()), "a resolution has no receipt, or two"
        self.settle(40 * DAY)
        assert {key[:2] for each in self.partitions for key in each.stored} == {b"m/"}, "the state does not drain"
        replayed = asyncio.run(replay(self.trail()))
        assert (replayed.differences, replayed.faults) == ([], [])


@cache
def grown(seed):
    world = GrowingCluster(seed)
    world.run(1200)
    return world


@pytest.mark.parametrize("seed", seeds(8))
def test_no_cap_is_exceeded_no_place_leaks_and_the_trail_replays_across_two_splits(seed):
    assert len(grown(seed).partitions) == 12


def test_the_splits_meet_open_cases_and_messages_in_flight():
    seen = +sum((grown(seed).seen for seed in range(8)), Counter())
    assert {f"{kind} in flight" for kind in ("proposal", "place_request", "place", "resolution")} <= seen.keys()
    assert seen["open cases moved"] > 20


BROKEN = {
    "renames the holders": (shared_limits, "_holder", lambda state, number: f"{state.settings.partition}.{number}"),
    "moves the owners": (
        shared_limits,
        "_owner",
        lambda state, window: shared_limits.owner_of(window, state.settings.partitions),
    ),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_the_simulation_catches_a_broken_split(fault, monkeypatch):
    monkeypatch.setattr(*BROKEN[fault])
    with pytest.raises(AssertionError):
        for seed in range(30):
            GrowingCluster(seed).run(1200)


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("seed", seeds(2))
def test_a_backtest_of_the_same_policy_changes_nothing_across_a_split(seed, cut):
    """A trail whose start is cut is begun under today's settings."""
    world = GrowingCluster(seed, grows_after=(6,), unreliable=False)
    for number in range(12):
        world.propose(amount=30 + number, subject=f"s{number % 9}")
        for _ in range(30):
            world.work()
            world.commit()
    world.settle()
    trail, cores = world.trail(), enumerate(each.driver.core for each in world.partitions)
    today = {at: Configuration(policy=RULEBOOK.policy, settings=core.settings) for at, core in cores}
    trail.cut, trail.setups = cut, AsyncMock(return_value=today)
    result = asyncio.run(backtest(trail, RULEBOOK))
    assert (result.actions, result.changes) == (12, [])
    assert world.seen["escalate/limit"] and world.seen["execute/approved"]


def test_a_child_is_not_said_to_replay_or_verify_without_its_parent():
    world = grown(0)
    [first, *_] = asyncio.run(replay(world.trail(world.partitions[3:4]))).differences
    assert "starts from partition 0" in first.replayed
    stranger = grown(1).partitions[3]
    kinds = Counter(fault.kind for fault in asyncio.run(verify(world.trail([*world.partitions[:3], stranger]))).faults)
    assert kinds["unlinked"], "a child of another trail passed for this one's"
    assert {fault.kind for fault in asyncio.run(verify(world.trail())).faults} == {"no_head"}


def test_a_partition_that_no_worker_has_run_replays_through_two_splits():
    rows, trail, lines = {}, Trail(0), []
    for before in (1, 2):
        freeze(rows, Split(parent=0, before=before, partitions=2 * before, seq=trail.seq, hash=trail.hash), START)
        rows = divide(rows, partition_of)[0]
        lines.append(trail.append(Step(START, "", Event.of(meta_of(rows).splits[-1]))))
    assert asyncio.run(replay(FileSource("trail", io.BytesIO(b"\n".join(lines))))).same


def test_a_pause_that_is_on_its_way_during_a_second_split_reaches_every_partition_once():
    def passed_on(partition, *befores):
        splits = [Split(parent=partition % each, before=each, partitions=2 * each, seq=0, hash="") for each in befores]
        outbox = Outbox(partition, 2 * befores[-1], LogMeta(), None, splits=splits)
        outbox.add([Step(START, "", Event.of(Brake(request_id="one", brake="pause", by="ann")))])
        return [at for topic, at in outbox.targets if topic == "rerouted"]

    assert passed_on(0, 1) == [1]
    assert passed_on(1, 1, 2) == [3], "it reads the pause only now, and 3 has its state from before"
    assert sorted(at for partition in range(4) for at in passed_on(partition, 1, 2)) == [1, 2, 3]


STAYS, MOVES = (next(name for name in "abcdefgh" if partition_of(name, 2) == at) for at in (0, 1))


def shares(rows):
    rows = {key.encode(): json.dumps(value).encode() for key, value in rows.items()}
    freeze(rows, Split(parent=0, before=1, partitions=2, seq=1, hash="h"), START)
    return [
        {key.decode(): json.loads(value) for key, value in share.items() if key != b"m/gate"}
        for share in divide(rows, partition_of).values()
    ]


def ended(number, forget_at):
    return [forget_at, [number, None, "refund", "execute", "approved", "digest", "policy", START, 1, {}]]


def test_a_place_goes_with_its_id_and_to_both_sides_once_that_is_forgotten():
    place = [["window", "5", START + DAY, True]]
    ids = {f'e/["{STAYS}","1"]': ended(1, START + 1), f'e/["{MOVES}","2"]': ended(2, START + 1)}
    ids[f'e/["{MOVES}","3"]'] = ended(3, START)
    parent, child = shares(ids | dict.fromkeys(["p/1", "p/2", "p/3", "p/4", "p/0.2/window"], place))
    assert {key for key in parent if key[0] == "p"} == {"p/1", "p/3", "p/4", "p/0.2/window"}
    assert {key for key in child if key[0] == "p"} == {"p/2", "p/3", "p/4"}


def test_what_was_spent_and_counted_adds_up_to_the_same():
    parent, child = shares({"t/0": [START + DAY, 3.0], 'x/["agent","refund/large"]': [START + DAY, {"count": 7}]})
    assert child == {"t/0": [START + DAY, 1.5]}
    assert parent == child | {'x/["agent","refund/large"]': [START + DAY, {"count": 7}]}


def test_every_table_has_been_thought_about():
    """A new one goes to every partition unless `divide` says otherwise."""
    rest = set(Table) - set(division._BY_SUBJECT) - {Table.DROPPED, Table.EXPERIENCE, Table.PLACES, Table.SPENT}
    assert "".join(sorted(rest)) == "gmnqs"


@pytest.mark.parametrize("partitions", [1, 2])
def test_no_worker_runs_a_frozen_partition(partitions):
    freeze(rows := {}, Split(parent=0, before=1, partitions=2, seq=0, hash=""), START)
    with pytest.raises(Incompatible, match="secondpass grow --partitions 2"):
        Core(rows).configure(RULEBOOK, Settings(partitions=partitions), START)
