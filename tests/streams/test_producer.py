"""The shared producer heals itself. tests/faults/test_outage.py puts it through a real outage."""

import asyncio

import pytest
from aiokafka import TopicPartition
from aiokafka.errors import MessageSizeTooLargeError, ProducerClosed

from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.producer import Producer
from secondpass.streams.kafka.topics import Topics
from tests.support.kafka import create_topics, read_all


@pytest.fixture
def cluster(broker, prefix):
    create_topics(broker, f"{prefix}.results", settings={"max.message.bytes": 20_000})
    return Cluster(broker, Topics(prefix))


async def test_a_record_that_the_broker_refuses_does_not_fail_those_after_it(cluster):
    async with Producer(cluster) as producer:
        sends = [producer.send("results", value, b"k", 0) for value in (b"1", b"x" * 30_000, b"2")]
        await sends[0]
        refused, stored = await asyncio.gather(*sends[1:], return_exceptions=True)
        assert isinstance(refused, MessageSizeTooLargeError) and stored.offset == 1
        assert producer.trouble is None
    assert [record.value for record in read_all(cluster.brokers, cluster.topics["results"])] == [b"1", b"2"]


async def test_a_broken_sequence_is_mended_and_each_record_is_stored_once_in_order(cluster):
    async with Producer(cluster) as producer:
        await producer.send("results", b"first", b"k", 0)
        producer._current._txn_manager.increment_sequence_number(TopicPartition(cluster.topics["results"], 0), 5)
        stored = await asyncio.gather(*(producer.send("results", b"%999d" % n, b"k", 0) for n in range(50)))
    assert [each.offset for each in stored] == list(range(1, 51))


async def test_closing_releases_those_who_wait_and_says_what_was_not_stored(cluster, monkeypatch, caplog):
    async with Producer(cluster) as producer:
        await producer.send("results", b"first", b"k", 0)
        monkeypatch.setattr(producer._current.client.cluster, "leader_for_partition", lambda _: -1)
        waiting = asyncio.create_task(producer.send("results", b"1", b"k", 0))
        await asyncio.sleep(0)
        producer.send_in_background("results", b"2", b"k", 0)
    with pytest.raises(ProducerClosed):
        await waiting
    assert "confirmed 2 records" in caplog.text


async def test_a_cancelled_record_that_has_not_left_is_dropped(cluster):
    async with Producer(cluster) as producer:
        sends = [producer.send_in_background("results", value, b"k", 0) for value in (b"1", b"2", b"3")]
        sends[1].cancel()
        assert (await sends[2]).offset == 1
