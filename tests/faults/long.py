"""The long run, which pytest collects only when it is named: `pytest tests/faults/long.py -s`.

Three brokers, and every fault of process and broker in a seeded order. FAULT_SEEDS=4,5,6 chooses other seeds.
Then one broker, stopped for longer than any timeout of the clients.
"""

import os
import signal
import time
from collections import Counter

import pytest
from confluent_kafka import Producer

from secondpass.ops.local import LocalCluster, LocalKafka
from tests.faults.outage import everything_comes_back
from tests.faults.rig import Rig
from tests.faults.scenarios import PLACE_STEPS, STEPS, crash_at_each_step, freeze, kill_at_random, start_all
from tests.support.kafka import admin
from tests.support.processes import wait_for

pytestmark = [pytest.mark.kafka, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster() as cluster:
        yield cluster


class Storm:
    """Each public method is one fault, and leaves two gates, a critic and three brokers running."""

    def __init__(self, rig, cluster):
        self._rig, self._cluster = rig, cluster
        self._critic, *self._gates = start_all(rig, "critic", "gate", "all")

    def kill_gate(self):
        self._gates.append(kill_at_random(self._rig, self._gates.pop(0), self._either_role()))

    def kill_critic(self):
        self._critic = kill_at_random(self._rig, self._critic, "critic")

    def freeze_gate(self):
        freeze(self._rig, *self._gates)

    def replace_gate(self):
        self._gates.append(self._rig.start(self._either_role()))
        assert self._gates.pop(0).stop(signal.SIGTERM) == 0

    def crash_at_each_step(self):
        assert [gate.stop() for gate in self._gates] == [0, 0]
        crash_at_each_step(self._rig, STEPS + PLACE_STEPS)
        self._gates = start_all(self._rig, "gate", "all")

    def lose_leader(self):
        self._lose(self._partitions("state")[0].leader)

    def lose_group_coordinator(self):
        client, group = admin(self._rig.broker), self._rig.topic("gate")
        self._lose(client.describe_consumer_groups([group])[group].result(60).coordinator.id)

    def lose_transaction_coordinator(self):
        # It is the leader of the partition that Java's hash of the transactional id picks.
        hashed = 0
        for character in self._rig.topic("gate.0"):
            hashed = (31 * hashed + ord(character)) % 2**32
        partitions = self._topics()["__transaction_state"].partitions
        self._lose(partitions[min(hashed, 2**32 - hashed) % len(partitions)].leader)

    def _either_role(self):
        """So that opinions come both through Kafka and from a critic in the gate's own process."""
        return self._rig.random.choice(["gate", "all"])

    def _topics(self):
        return Producer({"bootstrap.servers": self._rig.broker, "log_level": 0}).list_topics(timeout=60).topics

    def _partitions(self, short):
        return self._topics()[self._rig.topic(short)].partitions

    def _lose(self, node_id):
        node = self._cluster.nodes[node_id]
        node.kill()
        self._rig.wait_for_progress()  # On two brokers.
        node.start()

        def whole():
            time.sleep(0.5)
            return all(len(each.isrs) == 3 for topic in self._topics().values() for each in topic.partitions.values())

        wait_for(whole, 180, "every replica to catch up")


@pytest.mark.parametrize("seed", [int(seed) for seed in os.environ.get("FAULT_SEEDS", "1,2,3").split(",")])
def test_one_verdict_through_every_fault_on_three_brokers(cluster, prefix, tmp_path, seed):
    with Rig(cluster.address, prefix, tmp_path, partitions=3, seed=seed) as rig:
        rig.share_limits()
        storm = Storm(rig, cluster)
        faults = [name for name in vars(Storm) if not name.startswith("_")] + ["kill_gate"] * 2
        rig.random.shuffle(faults)
        with rig.traffic(rate=20):
            for fault in faults:
                print(time.strftime("%X"), fault, flush=True)
                getattr(storm, fault)()
                rig.wait_for_progress()
        history = rig.check()
    endings = Counter(f"{ending['outcome']}/{ending['reason']}" for ending in history.endings)
    print(
        f"seed {seed}: {len(history.verdicts)} proposals, {len(history['resolutions'])} resolutions, "
        f"{len(history['audit'])} audit records, {len(history.open_cases)} open, endings {dict(endings)}, no violation"
    )


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_clients_serve_executors_and_the_console_come_back_after_a_long_outage(prefix, how):
    with LocalKafka() as node:
        everything_comes_back(node, prefix, getattr(node, how), seconds=int(os.environ.get("OUTAGE", 70)))
