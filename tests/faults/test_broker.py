"""The broker restarts, compacts, and is cut off in the middle of commits. These tests have one of their own."""

import os
from collections import Counter

import pytest

from secondpass.ops.local import LocalKafka
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.fetcher import open_fetchers
from secondpass.streams.kafka.topics import Topics
from tests.faults.outage import everything_comes_back
from tests.faults.proxy import Proxy
from tests.faults.rig import Rig
from tests.streams.test_fetcher import read_through
from tests.support.kafka import FAST_CLEANING, create_topics, produce, read_all
from tests.support.processes import free_port, wait_for
from tests.support.service import READY

pytestmark = [pytest.mark.kafka, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def proxied():
    port = free_port()
    # Producers that expire let the cleaner empty and drop their transaction markers, as a week would.
    forgetful = {"producer.id.expiration.ms": 1000, "producer.id.expiration.check.interval.ms": 200}
    with (
        LocalKafka(advertised_port=port, properties=FAST_CLEANING | forgetful) as node,
        Proxy({port: node.port}) as proxy,
    ):
        yield node, proxy, f"127.0.0.1:{port}"


@pytest.fixture
def rig(proxied, prefix, tmp_path):
    node, _, through_proxy = proxied
    with Rig(node.internal_address, prefix, tmp_path, partitions=1) as rig:
        rig.gate_broker = through_proxy
        yield rig


@pytest.mark.long
def test_one_verdict_when_the_connection_is_cut_during_a_commit(rig, proxied):
    _, proxy, _ = proxied
    rig.start()
    with rig.traffic():
        for how in ("lost", "unanswered") * 2:
            rig.wait_for_progress(2)
            proxy.cut(how)
            wait_for(lambda: proxy.done)
        rig.wait_for_progress()
    rig.check()


def test_a_commit_that_arrives_late_cannot_commit_half_of_the_next_batch(rig, proxied):
    _, proxy, _ = proxied
    rig.start().stop()
    rig.configure("audit", {"max.message.bytes": 32_000})  # So that a batch takes several requests to write.
    rig.start("gate")
    proxy.cut("late")
    wait_for(lambda: rig.decide(200, amount=250) and proxy.done)
    rig.check()


def test_a_worker_that_starts_while_the_cluster_names_a_dead_broker_waits_for_it(rig, proxied):
    node, proxy, _ = proxied
    rig.gate_broker, proxy.refusing = node.address, True  # It can bootstrap, and is then sent to the proxy.
    try:
        worker = rig.launch("gate")
        worker.wait_for_line("does not answer at its advertised address")
    finally:
        proxy.refusing = False
    worker.wait_for_line(READY)
    assert rig.decide(1, amount=250) == Counter(rule=1)


def test_workers_clients_serve_executors_and_the_console_outlive_a_broker_that_crashes(rig, proxied):
    node, _, _ = proxied
    worker = rig.start()
    with rig.traffic(rate=10):
        rig.wait_for_progress()
        everything_comes_back(node, f"users-{rig.prefix}", node.kill)
        rig.wait_for_progress()
    assert worker.running
    rig.check()


def test_limits_identities_and_open_cases_are_restored_from_a_compacted_topic(rig):
    rig.model.approve()
    rig.start(timeout="1m").stop()
    rig.configure("state", {"segment.ms": 200, "delete.retention.ms": 500, "min.cleanable.dirty.ratio": 0})
    # It leaves an aborted transaction for the cleaner to deal with.
    crashing = rig.start(fault="split_brain,crash_half_written", timeout="1m")
    spent = rig.send([rig.refund("regular", 90) for _ in range(5)])
    crashing.wait()
    worker = rig.start(timeout="1m")
    assert rig.reasons(spent) == Counter(approved=5)
    [waiting] = rig.verdicts_on(rig.send([rig.refund(amount=250)]))
    written = len(rig.history.topics["state"])
    last = rig.history.topics["state"][-1].offset

    def compacted():
        rig.decide(1)  # Only a write rolls a segment.
        old = [record for record in read_all(rig.broker, rig.topic("state")) if record.offset <= last]
        return len(old) < written and not any(record.key == b"m/log" or record.value is None for record in old)

    wait_for(compacted, 120)
    worker.stop()
    rig.start(timeout="1m")
    rig.send(spent)
    assert rig.decide(1, subject="regular", amount=90) == Counter(limit=1)
    rig.resolve(waiting, "approve")
    executed = Counter(each["subject"] for each in rig.check()["execute"])
    assert (executed["regular"], executed[waiting["subject"]]) == (5, 1)


async def test_a_truncated_input_topic_is_read_on_from_the_cut_even_if_it_has_grown_again(proxied, prefix):
    node, _, _ = proxied
    broker, topic, log_ids = node.internal_address, f"{prefix}.proposed", {}
    cluster, segment = Cluster(broker, Topics(prefix)), node.directory / f"kafka-data/{topic}-0/{0:020}.log"
    create_topics(broker, topic)
    produce(broker, topic, ["a", "b"])
    kept = segment.stat().st_size
    produce(broker, topic, ["c", "d"])
    async with open_fetchers(cluster, ["proposed"], 0, {}, log_ids) as fetchers:
        await read_through(fetchers["proposed"], b"d")
    node.stop()
    os.truncate(segment, kept)  # As a power cut would, or the election of a replica that was behind.
    (node.directory / "kafka-data/.kafka_cleanshutdown").unlink()
    (node.directory / "kafka-data/recovery-point-offset-checkpoint").unlink()
    node.start()
    produce(broker, topic, ["e", "f", "g"])
    async with open_fetchers(cluster, ["proposed"], 0, {topic: 4}, log_ids) as fetchers:
        assert await read_through(fetchers["proposed"], b"g") == [(4, 2), b"e", b"f", b"g"]
