"""Which worker gets which partition."""

import random
from collections import Counter
from itertools import product

import pytest

from secondpass.streams.gate.assignment import Holdings, assign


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
