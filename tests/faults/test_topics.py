"""Topics that are too small, lose input, gain partitions or vanish."""

from collections import Counter
from itertools import product
from secrets import token_urlsafe

import pytest
from confluent_kafka.admin import NewPartitions

from secondpass.streams.kafka.topics import partition_of
from tests.faults.scenarios import takeovers
from tests.support.kafka import admin, create_topics, delete_records, delete_topic, partition_counts, produce, read_all
from tests.support.processes import wait_for

pytestmark = pytest.mark.timeout(600)


def test_an_output_too_large_for_its_topic_escalates_and_blocks_nothing(rig):
    def bulky(size):
        return {"metadata": {"padding": token_urlsafe(size)[:size]}}  # Random, or it would fit once compressed.

    rig.model.approve()
    create_topics(rig.broker, rig.topic("execute"), partitions=2, settings={"max.message.bytes": 200_000})
    rig.start(timeout="1m")
    assert rig.decide(2, **bulky(300_000)) == Counter(too_large=2)
    assert rig.decide(4, **bulky(60_000)) == Counter(approved=4)

    rig.model.delay(2)
    under_review = rig.send([rig.refund(**bulky(60_000)) for _ in range(4)])
    wait_for(lambda: rig.model.in_flight)
    rig.configure("execute", {"max.message.bytes": 30_000})
    assert rig.reasons(under_review).keys() <= {"too_large", "approved"}
    rig.model.delay(0)
    wait_for(lambda: rig.decide(4, **bulky(60_000)) == Counter(too_large=4))
    assert rig.decide(100) == Counter(approved=100)
    rig.check()


def test_input_that_expired_unread_raises_an_alarm(rig):
    rig.partitions = 1
    rig.model.approve()
    rig.start("gate").stop()
    produce(rig.broker, rig.topic("proposed"), [rig.refund() for _ in range(7)])
    kept = rig.send([rig.refund() for _ in range(3)])
    delete_records(rig.broker, rig.topic("proposed"), before=7)
    rig.start(timeout="1m")
    assert rig.reasons(kept) == Counter(approved=3)
    [alarm] = [event for event in rig.check()["events"] if event["event"] == "input_lost"]
    assert "had read to offset 0, and went on from 7" in alarm["verdict"]["detail"]


def test_a_case_about_lost_input_can_be_dismissed_whichever_partition_lost_it(rig):
    rig.partitions = 3
    rig.start("gate").stop()
    places = product(("proposed", "results", "opinions", "resolutions", "rerouted"), range(3))
    topic, at = next((name, at) for name, at in places if partition_of(f"@{rig.topic(name)}:{at}:0", 3) != at)
    produce(rig.broker, rig.topic(topic), [{}], partition=at)
    delete_records(rig.broker, rig.topic(topic), partition=at)
    rig.start("gate")
    rig.wait_until(lambda history: history["events"])
    rig.resolve(rig.history["events"][0]["verdict"], "reject")
    rig.wait_until(lambda history: len(history["events"]) == 2)
    assert [event["status"] for event in rig.history["events"] if "status" in event] == ["applied"]


def test_an_input_topic_made_anew_raises_an_alarm_each_time_and_none_of_it_is_skipped(rig):
    rig.partitions = 1
    for generation in range(3):
        if generation:
            rig.workers[-1].stop()
            delete_topic(rig.broker, rig.topic("proposed"))
            rig.reconnect()
        create_topics(rig.broker, rig.topic("proposed"))
        sent = rig.send([rig.refund(amount=250) for _ in range(3)])  # As long as the last, so the offset is in range.
        rig.start("gate")
        assert rig.reasons(sent) == Counter(rule=3)
    assert [event["event"] for event in rig.check()["events"]].count("input_lost") == 2


def grow(rig, topics, count):
    client = admin(rig.broker)
    for grown in client.create_partitions([NewPartitions(topic, count) for topic in topics]).values():
        grown.result(60)
    wait_for(lambda: all(partition_counts(rig.broker)[topic] == count for topic in topics))


def test_a_changed_partition_count_is_refused_before_any_new_partition_decides(rig):
    rig.partitions = 1
    rig.start("gate").stop()
    grow(rig, [rig.topic("proposed")], 3)
    assert "proposed has 3" in rig.refusal("gate")

    others = [
        topic for topic, count in partition_counts(rig.broker).items() if topic.startswith(rig.prefix) and count < 3
    ]
    grow(rig, others, 3)
    rig.partitions = 3
    # The old partition is the one that knows, and with much state it is the last to be restored.
    said = rig.refusal("gate", fault="slow_partition:0")
    assert "had 1 partitions and now have 3" in said
    assert "new --prefix" in said
    assert takeovers(rig.workers[-1]) == 0


def test_a_deleted_state_topic_is_refused_while_running_and_at_the_next_start(rig):
    rig.partitions = 1
    worker = rig.start("gate")
    rig.decide(3, amount=250)
    delete_topic(rig.broker, rig.topic("state"))
    # As another worker would on starting. Written to, it would pass for the whole state.
    create_topics(rig.broker, rig.topic("state"), settings={"cleanup.policy": "compact"})
    rig.send([rig.refund(amount=250)])
    assert worker.wait(60) == 2
    assert "has an audit trail but" in worker.output
    delete_topic(rig.broker, rig.topic("state"))
    assert "has an audit trail but" in rig.refusal("gate")
    assert len(read_all(rig.broker, rig.topic("feedback"))) == 3
