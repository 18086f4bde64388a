"""The broker restarts, compacts, and is cut off in the middle of commits. These tests have one of their own."""

from collections import Counter

import pytest

from secondpass.ops.local import LocalKafka
from tests.faults.proxy import Proxy
from tests.faults.rig import Rig
from tests.support.kafka import FAST_CLEANING, read_all
from tests.support.processes import free_port, wait_for

pytestmark = [pytest.mark.kafka, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def proxied():
    port = free_port()
    # Producers that expire let the cleaner empty and drop their transaction markers, as a week would.
    forgetful = {"producer.id.expiration.ms": 1000, "producer.id.expiration.check.interval.ms": 200}
    with (
        LocalKafka(advertised_port=port, properties=FAST_CLEANING | forgetful) as node,
        Proxy(port, node.port) as proxy,
    ):
        yield node, proxy, f"127.0.0.1:{port}"


@pytest.fixture
def rig(proxied, prefix, tmp_path):
    node, _, through_proxy = proxied
    with Rig(node.internal_address, prefix, tmp_path, partitions=1) as rig:
        rig.gate_broker = through_proxy
        yield rig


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


def test_gate_and_faust_critic_outlive_a_broker_that_crashes_and_restarts(rig, proxied):
    node, _, _ = proxied
    worker = rig.start()
    with rig.traffic():
        rig.wait_for_progress()
        node.kill()
        node.start()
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
