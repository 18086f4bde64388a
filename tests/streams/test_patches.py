"""Each patch to a library, and proof that it is still needed."""

import asyncio
import importlib

import pytest
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import KafkaError

from secondpass.streams.kafka import patches


def test_fausts_kafka_driver_imports_with_the_pinned_aiokafka():
    assert importlib.import_module("faust.transport.drivers.aiokafka").Transport


def test_an_empty_control_batch_is_no_abort_marker_and_no_crash():
    patches.apply()
    with pytest.raises(KafkaError):  # If this stops raising, the patch can go.
        patches.original_contains_abort_marker(None, iter(()))
    assert PartitionRecords._contains_abort_marker(None, iter(())) is False


async def test_a_client_that_will_not_stop_is_abandoned():
    from secondpass.streams.kafka.cluster import running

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
