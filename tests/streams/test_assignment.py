"""Which worker gets which partition."""

import asyncio
import random
from collections import Counter
from itertools import product

import pytest

from secondpass.agents.critic import CriticSettings
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.audit import Settings
from secondpass.streams.gate.assignment import Holdings, assign
from secondpass.streams.gate.options import GateOptions
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import Topics
from secondpass.streams.observer import Observer
from secondpass.streams.service import Service
from tests.support.data import contract
from tests.support.kafka import produce


def random_group(seed, most_partitions, most_members):
    chance = random.Random(seed)
    count, names = chance.randint(1, most_partitions), [f"w{n}" for n in range(chance.randint(1, most_members))]
    owners = {partition: chance.choice([*chance.sample(names, 1), names[0], None]) for partition in range(count)}
    return count, {
        name: Holdings(
            running=[partition for partition in owners if owners[partition] == name],
            stored=chance.sample(range(count + 2), chance.randint(0, count)),
        )
        for name in names
    }


def loads(given, members):
    counts = Counter(given.values())
    return [counts[name] for name in members]


def kept(given, members):
    return sum(partition in members[name].running for partition, name in given.items())


def warm(given, members):
    return sum(partition in (*members[name].running, *members[name].stored) for partition, name in given.items())


def shares(given):
    return {name: sorted(each for each in given if given[each] == name) for name in given.values()}


def test_every_partition_gets_one_worker_evenly_and_a_second_rebalance_moves_nothing():
    for seed in range(200):
        count, members = random_group(seed, 64, 20)
        given = assign(count, members)
        assert sorted(given) == list(range(count)), seed
        assert max(loads(given, members)) - min(loads(given, members)) <= 1, seed
        again = {name: Holdings(running=shares(given).get(name, []), stored=members[name].stored) for name in members}
        assert assign(count, again) == given, seed


def test_no_even_assignment_moves_fewer_and_none_with_the_same_loads_restores_fewer():
    for seed in range(200):
        count, members = random_group(seed, 6, 3)
        given = assign(count, members)
        every = (dict(enumerate(names)) for names in product(members, repeat=count))
        even = [each for each in every if sorted(loads(each, members)) == sorted(loads(given, members))]
        assert kept(given, members) == max(kept(each, members) for each in even), seed
        alike = [each for each in even if loads(each, members) == loads(given, members)]
        best = max((kept(each, members), warm(each, members)) for each in alike)
        assert (kept(given, members), warm(given, members)) == best, seed


@pytest.mark.parametrize(("count", "workers"), [(4, 2), (12, 3), (16, 5), (3, 5), (64, 10)])
def test_a_rolling_restart_moves_only_the_partitions_of_the_worker_that_is_away(count, workers):
    disks = {f"w{number}": [] for number in range(workers)}
    given = {}

    def rebalance(names):
        before = dict(given)
        given.update(assign(count, {n: Holdings(running=shares(before).get(n, []), stored=disks[n]) for n in names}))
        for name, share in shares(given).items():
            disks[name] = list(dict.fromkeys(share + disks[name]))
        return {partition for partition in given if given[partition] != before.get(partition)}

    rebalance(disks)
    for name in list(disks):
        had, on_disk = set(shares(given).get(name, [])), set(disks[name])
        assert rebalance(disks.keys() - {name}) == had
        back = rebalance(disks)
        assert back == set(shares(given).get(name, [])) and back <= on_disk
        assert count % workers or back == had


def test_a_worker_that_was_frozen_does_not_take_back_what_it_thinks_it_runs():
    members = {"awake": Holdings(running=[0], generation=7), "frozen": Holdings(running=[0], generation=6)}
    assert assign(1, members) == assign(1, dict(reversed(members.items()))) == {0: "awake"}


class Gate(Observer):
    """A worker in this process, with a disk of its own."""

    def __init__(self, cluster, state_dir):
        rulebook = Rulebook.load(contract("refunds.yaml"))
        self.options = GateOptions(cluster, rulebook, Settings(), session_timeout=30, state_dir=state_dir)
        self.taken, self.durable = [], []

    def committed(self, partition, steps, seconds):
        self.durable += steps

    def took_over(self, partition, seconds):
        self.taken.append(partition)

    async def start(self):
        self.stopping = asyncio.Event()
        self.service = Service(self.options, CriticSettings(), "gate", partitions=6, observer=self)
        self.running = asyncio.create_task(self.service.run(self.stopping))
        await self.service.started.wait()

    async def stop(self):
        self.stopping.set()
        await self.running


async def taken_once_even(gates):
    while not all(gate.service.ready and len(gate.service.gate.statistics()) == 6 / len(gates) for gate in gates):
        await asyncio.sleep(0.02)
    taken = {gate: sorted(gate.taken) for gate in gates if gate.taken}
    for gate in gates:
        gate.taken.clear()
    return taken


async def test_a_rolling_restart_on_kafka_moves_each_partition_away_once_and_back_to_its_disk(broker, prefix, tmp_path):
    gates, homes = [Gate(Cluster(broker, Topics(prefix)), tmp_path / name) for name in "abc"], {}
    try:
        for gate in gates:
            gate.options.state_dir.mkdir()
            await gate.start()
        await taken_once_even(gates)
        for gate in gates:
            await gate.stop()
            away = await taken_once_even([each for each in gates if each is not gate])
            homes[gate] = sorted(partition for taken in away.values() for partition in taken)
            await gate.start()
            assert await taken_once_even(gates) == {gate: homes[gate]}
    finally:
        await asyncio.gather(*(gate.stop() for gate in gates))
    assert sorted(partition for home in homes.values() for partition in home) == list(range(6))


async def test_an_observer_written_for_the_first_release_is_given_each_committed_step(broker, prefix):
    gate = Gate(Cluster(broker, Topics(prefix)), None)
    await gate.start()
    try:
        produce(broker, f"{prefix}.proposed", [{"id": "a", "subject": "s", "action": "other", "arguments": {}}])
        while not gate.durable:
            await asyncio.sleep(0.02)
    finally:
        await gate.stop()
    assert [(step.id, step.verdict.reason) for step in gate.durable] == [("a", "unknown_action")]
