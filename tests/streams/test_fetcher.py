"""An input topic that is no longer the log that was read. Truncation needs a broker to stop: see tests/faults."""

import asyncio

import pytest
from aiokafka.errors import NotLeaderForPartitionError
from aiokafka.record.util import calc_crc32c

from secondpass.schemas.audit import Gap
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.fetcher import open_fetchers
from secondpass.streams.kafka.topics import Topics
from secondpass.streams.kafka.transactions import Batch, fence
from tests.support.kafka import create_topics, delete_topic, produce


async def read_through(fetcher, last):
    """The gaps, as (expected, resumed), and the values, up to `last`."""
    seen = []
    while last not in seen:
        polled = await fetcher.poll()
        seen += [(polled.expected, polled.resumed)] if isinstance(polled, Gap) else [each.value for each in polled]
    return seen


@pytest.mark.parametrize("count", [1, 2, 5], ids=["shorter", "as long", "longer"])
@pytest.mark.parametrize("running", [True, False], ids=["while it is read", "between two owners"])
async def test_a_recreated_topic_is_reported_and_read_from_its_start(broker, prefix, count, running):
    cluster, topic, log_ids = Cluster(broker, Topics(prefix)), f"{prefix}.proposed", {}
    new = [b"new %d" % number for number in range(count)]

    def recreate():
        delete_topic(broker, topic)
        create_topics(broker, topic)
        produce(broker, topic, new)

    create_topics(broker, topic)
    produce(broker, topic, ["a", "b"])
    async with open_fetchers(cluster, ["proposed"], 0, {}, log_ids) as fetchers:
        assert await read_through(fetchers["proposed"], b"b") == [b"a", b"b"]
        if running:
            seen, _ = await asyncio.gather(read_through(fetchers["proposed"], new[-1]), asyncio.to_thread(recreate))
    if not running:
        recreate()
        async with open_fetchers(cluster, ["proposed"], 0, {topic: 2}, log_ids) as fetchers:
            seen = await read_through(fetchers["proposed"], new[-1])
    assert seen == [(2, 0), *new]


async def test_an_offset_past_the_end_of_the_same_topic_does_not_read_it_again(broker, prefix):
    cluster, topic, log_ids = Cluster(broker, Topics(prefix)), f"{prefix}.proposed", {}
    create_topics(broker, topic)
    produce(broker, topic, ["a", "b"])
    async with open_fetchers(cluster, ["proposed"], 0, {}, log_ids) as fetchers:
        await read_through(fetchers["proposed"], b"b")
    async with open_fetchers(cluster, ["proposed"], 0, {topic: 7}, log_ids) as fetchers:
        gap = await fetchers["proposed"].poll()
        produce(broker, topic, ["c"])
        assert ((gap.expected, gap.resumed), await read_through(fetchers["proposed"], b"c")) == ((7, 2), [b"c"])


async def test_a_deposed_leader_that_lacks_our_latest_records_is_not_taken_for_a_cut_log(broker, prefix, monkeypatch):
    cluster, topic, log_ids = Cluster(broker, Topics(prefix)), f"{prefix}.proposed", {}
    create_topics(broker, topic)
    produce(broker, topic, ["a", "b"])
    async with open_fetchers(cluster, ["proposed"], 0, {}, log_ids) as fetchers:
        await read_through(fetchers["proposed"], b"b")
    id, epoch = log_ids[topic]
    monkeypatch.setattr("secondpass.streams.kafka.fetcher._PATIENCE", 0)
    # As if we had read five more from this broker's successor.
    async with open_fetchers(cluster, ["proposed"], 0, {topic: 7}, {topic: (id, epoch + 1)}) as fetchers:
        with pytest.raises(NotLeaderForPartitionError, match="is behind"):
            await fetchers["proposed"].poll()
        assert fetchers["proposed"].position == 7


@pytest.mark.parametrize("value", [b"a", b"a" * 9999], ids=["plain", "compressed"])
async def test_a_header_whose_name_is_not_text_does_not_stop_the_partition(broker, prefix, value):
    """No Python producer will write such a name, so it is put into the packed batch."""

    def misspelt(pack):
        body = pack[21:].replace(b"cafe", b"caf\xe9")
        return pack[:17] + calc_crc32c(body).to_bytes(4) + body

    cluster, batch = Cluster(broker, Topics(prefix)), Batch()
    create_topics(broker, f"{prefix}.proposed")
    batch.add("proposed", 0, None, value, [("cafe", None), ("traceparent", b"\xe9")])
    batch.add("proposed", 0, b"key", b"next")
    async with fence(cluster, 0, ["proposed"], 1 << 20) as writer:
        pack = writer._pack
        writer._pack = lambda *arguments: [misspelt(each) for each in pack(*arguments)]
        await writer.commit(batch)
    async with open_fetchers(cluster, ["proposed"], 0, {}) as fetchers:
        records = await fetchers["proposed"].poll()
    assert [(each.value, each.headers) for each in records] == [
        (value, (("caf?", None), ("traceparent", b"\xe9"))),
        (b"next", ()),
    ]
