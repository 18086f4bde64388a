"""Each correction to aiokafka, proof that it is still needed, and that a user's own clients do not get it."""

import asyncio
import importlib
import logging
import subprocess
import sys

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import KafkaError, NotLeaderForPartitionError, OutOfOrderSequenceNumber

from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.logs import our_client
from tests.support.kafka import create_topics, produce
from tests.support.processes import wait_for


def test_fausts_kafka_driver_imports_with_the_pinned_aiokafka():
    assert importlib.import_module("faust.transport.drivers.aiokafka").Transport


USERS_PROGRAM = """
import asyncio, sys, aiokafka, aiokafka.admin

def snapshot():
    modules = [module for name, module in sys.modules.items() if name.startswith("aiokafka")]
    classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    return {(id(owner), name): value for owner in modules + classes for name, value in vars(owner).items()}

before = snapshot()
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.producer import Producer

async def main():
    async with Producer(Cluster(sys.argv[1])):
        pass

asyncio.run(main())
after = snapshot()
print([name for (owner, name), value in before.items() if callable(value) and after[owner, name] is not value])
"""


def test_using_our_clients_changes_nothing_in_aiokafka(broker):
    done = subprocess.run([sys.executable, "-P", "-c", USERS_PROGRAM, broker], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


def test_repeats_are_left_out_of_the_log_for_our_clients_alone(caplog):
    def fail(who):
        for _ in range(100):
            logging.getLogger("aiokafka.consumer.fetcher").error("%s failed", who)

    with our_client():
        fail("ours")
    fail("theirs")
    assert caplog.messages == ["ours failed"] + ["theirs failed"] * 100


async def test_an_empty_control_batch_is_no_abort_marker_and_no_crash(broker, prefix):
    with pytest.raises(KafkaError):  # If this stops raising, the correction can go.
        PartitionRecords._contains_abort_marker(None, iter(()))
    create_topics(broker, prefix)
    produce(broker, prefix, ["a"])
    async with running(Cluster(broker).consumer()) as consumer:
        consumer.assign([source := TopicPartition(prefix, 0)])
        fetched = await asyncio.to_thread(wait_for, lambda: consumer._fetcher._records.get(source))
        assert fetched._partition_records._contains_abort_marker(iter(())) is False


@pytest.mark.parametrize("corrected", [True, False])
async def test_a_partition_long_without_a_leader_does_not_break_the_producer(broker, prefix, monkeypatch, corrected):
    create_topics(broker, prefix)
    make = Cluster(broker).producer if corrected else AIOKafkaProducer
    async with running(make(bootstrap_servers=broker, enable_idempotence=True)) as producer:
        await producer.send_and_wait(prefix, b"before")
        with monkeypatch.context() as outage:
            asked = []
            outage.setattr(producer.client.cluster, "leader_for_partition", asked.append)
            during = await producer.send(prefix, b"during")
            producer._message_accumulator._batches[TopicPartition(prefix, 0)][0]._ctime -= 3600
            await asyncio.to_thread(wait_for, lambda: asked)
        if corrected:
            assert [(await during).offset, (await producer.send_and_wait(prefix, b"after")).offset] == [1, 2]
        else:
            assert isinstance(during.exception(), NotLeaderForPartitionError)
            with pytest.raises(OutOfOrderSequenceNumber):
                await producer.send_and_wait(prefix, b"after")


async def test_a_client_that_will_not_stop_is_abandoned():
    class Sender:
        async def retry(self):
            await asyncio.Event().wait()

    class Connection:
        closed = False

        async def close(self):
            self.closed = True

    class Stuck:
        _sender, client = Sender(), Connection()

        async def start(self):
            self.task = asyncio.create_task(self._sender.retry())

        async def stop(self):
            await asyncio.wait([self.task])

    async with running(Stuck(), patience=0.01) as client:
        await asyncio.sleep(0)
    await asyncio.wait([client.task], timeout=30)
    assert client.task.cancelled() and client.client.closed
