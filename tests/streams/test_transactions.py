"""The gate's own requests, on a real broker, with answers lost or refused on the way back."""

import random
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaClient
from aiokafka.errors import KafkaConnectionError, KafkaError, NotCoordinatorError, NotLeaderForPartitionError

from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.fetcher import open_fetchers
from secondpass.streams.kafka.topics import Topics
from secondpass.streams.kafka.transactions import Batch, fence
from tests.support.kafka import create_topics, read_all

NAMES = ["state", "rerouted"]


@pytest.fixture
def cluster(broker, prefix):
    for name in NAMES:
        create_topics(broker, f"{prefix}.{name}", partitions=1, settings={"max.message.bytes": 2000})
    return Cluster(broker, Topics(prefix))


@pytest.fixture
def once(monkeypatch):
    """Has the next request of a kind meet `mishap(deliver)`. Returns the list of that kind's requests."""

    def plan(kind, mishap):
        send, seen = AIOKafkaClient.send, []

        async def sending(self, node, request, **options):
            if type(request).__name__ == f"{kind}Request":
                seen.append(request)
                if len(seen) == 1:
                    return await mishap(lambda: send(self, node, request, **options))
            return await send(self, node, request, **options)

        monkeypatch.setattr(AIOKafkaClient, "send", sending)
        return seen

    return plan


async def unanswered(deliver):
    await deliver()
    raise KafkaConnectionError("cut")


def answered(**fields):
    async def mishap(deliver):
        return SimpleNamespace(**fields)

    return mishap


def batch(*values):
    batch = Batch()
    for name in NAMES:
        for value in values:
            batch.add(name, 0, b"key", value)
    return batch


def committed(cluster):
    first, second = ([record.value for record in read_all(cluster.brokers, cluster.topics[name])] for name in NAMES)
    assert first == second
    return first


@pytest.mark.parametrize(
    ("kind", "mishap"),
    [
        ("AddPartitionsToTxn", unanswered),
        ("AddPartitionsToTxn", answered(errors=[("topic", [(0, NotCoordinatorError.errno)])])),
        ("Produce", unanswered),
        ("Produce", answered(topics=[("topic", [(0, NotLeaderForPartitionError.errno, -1)])])),
        ("EndTxn", answered(error_code=NotCoordinatorError.errno)),
    ],
)
async def test_a_request_that_is_safe_to_repeat_is_repeated_and_each_record_is_written_once(
    cluster, once, kind, mishap
):
    values = [b"%d" % number * 600 for number in range(10)]  # Several record batches, on these small topics.
    async with fence(cluster, 0, NAMES, 2000) as writer:
        once(kind, mishap)
        assert await writer.commit(batch(*values)) == 0
        assert await writer.commit(batch(b"next")) == len(values) + 1, "the offset of its first state record"
        async with open_fetchers(cluster, ["state"], 0, {}) as inputs:
            while b"next" not in [record.value for record in await inputs["state"].poll()]:
                pass
    assert committed(cluster) == [*values, b"next"]


async def test_a_commit_that_got_no_answer_is_never_sent_again(cluster, once):
    async with fence(cluster, 0, NAMES, 2000) as writer:
        commits = once("EndTxn", unanswered)
        with pytest.raises(KafkaConnectionError):
            await writer.commit(batch(b"one"))
    assert len(commits) == 1


async def test_a_refused_record_fails_its_whole_batch_and_a_feed_passes_over_it(cluster, once):
    async with fence(cluster, 0, NAMES, 2000) as writer:
        refused = batch(b"aborted")
        refused.add("state", 0, b"key", b"x" * 3000)
        with pytest.raises(KafkaError, match="MessageSizeTooLarge"):
            await writer.commit(refused)
    async with fence(cluster, 0, NAMES, 2000) as writer, open_fetchers(cluster, ["rerouted"], 0, {}) as inputs:
        await writer.commit(batch(b"kept"))
        once("Fetch", unanswered)
        while not (records := await inputs["rerouted"].poll()):
            pass
    assert [(record.offset, record.value) for record in records] == [(2, b"kept")]
    assert inputs["rerouted"].position == 4, "it stopped before the marker"


async def test_a_feed_that_only_fails_gives_up_so_that_its_owner_reports_it(cluster, once, monkeypatch):
    monkeypatch.setattr("secondpass.streams.kafka.fetcher._PATIENCE", 0)
    async with open_fetchers(cluster, ["rerouted"], 0, {}) as inputs:
        once("Fetch", answered(error_code=NotLeaderForPartitionError.errno))
        with pytest.raises(NotLeaderForPartitionError):
            await inputs["rerouted"].poll()


@pytest.mark.parametrize("size", [5000, 200_000], ids=["on the loop", "in a thread"])
async def test_large_batches_are_compressed_and_another_library_reads_them(cluster, size):
    large = b"x" * size  # These topics would refuse it uncompressed.
    async with fence(cluster, 0, NAMES, 2000) as writer, open_fetchers(cluster, ["state"], 0, {}) as inputs:
        await writer.commit(batch(b"small", large))
        while large not in [record.value for record in await inputs["state"].poll()]:
            pass
    assert committed(cluster) == [b"small", large]


async def test_compression_never_takes_a_batch_past_the_topics_limit(broker, prefix):
    noise = random.Random(1).randbytes(6000)
    create_topics(broker, f"{prefix}.state", settings={"max.message.bytes": len(noise) + 70})  # Kafka's own framing.
    one = Batch()
    one.add("state", 0, None, noise)
    async with fence(Cluster(broker, Topics(prefix)), 0, ["state"], len(noise)) as writer:
        await writer.commit(one)


async def test_a_transaction_that_was_begun_early_takes_topics_that_came_later(cluster, once):
    async with fence(cluster, 0, NAMES, 2000) as writer, open_fetchers(cluster, ["rerouted"], 0, {}) as inputs:
        await writer.begin([("state", 0)])
        await writer.commit(batch(b"one"))
        await writer.begin([(name, 0) for name in NAMES])
        additions = once("AddPartitionsToTxn", unanswered)
        await writer.commit(batch(b"two"))
        while b"two" not in [record.value for record in await inputs["rerouted"].poll()]:
            pass
    assert not additions
    assert committed(cluster) == [b"one", b"two"]


async def test_a_fenced_writer_commits_nothing(cluster):
    async with fence(cluster, 0, NAMES, 2000) as old, fence(cluster, 0, NAMES, 2000):
        with pytest.raises(KafkaError):
            await old.commit(batch(b"late"))
    assert committed(cluster) == []
