"""Limits across partitions, and look-ups, while workers die, freeze and come back."""

from collections import Counter
from uuid import uuid4

import pytest

from tests.faults.checker import violations
from tests.faults.rig import Rig
from tests.faults.scenarios import PLACE_STEPS, crash_at_each_step, freeze, kill_at_random, start_all
from tests.faults.test_checker import changed, kinds
from tests.support.kafka import produce

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def storm(broker, tmp_path_factory):
    with Rig(broker, f"storm-{uuid4().hex[:12]}", tmp_path_factory.mktemp("storm"), partitions=3) as rig:
        rig.share_limits()
        _, gate = start_all(rig, "critic", "gate")
        gate.stop()
        with rig.traffic(rate=20):
            crash_at_each_step(rig, PLACE_STEPS)
            first, second = start_all(rig, "all", "gate")
            rig.wait_for_progress()
            freeze(rig, kill_at_random(rig, first, "all"), second)
            rig.wait_until(lambda history: any(each["reason"] == "human" for each in history["execute"]))
        rig.check()
    return rig


def test_no_cap_is_exceeded_and_no_place_leaks_through_a_crash_at_each_message_a_kill_and_a_freeze(storm):
    history = storm.history
    stopped_by = {finding["id"] for verdict in history.verdicts for finding in verdict["findings"]}
    orders = {record["input"]["order"] for record in history["audit"] if record["event"] == "place_request"}
    assert stopped_by >= {"company", "shop", "blocked"}, "the checker had too little to find"
    assert orders == {"reserve", "count", "spend", "release"}


def block(executed):
    executed["proposal"]["facts"]["order"]["blocked"] = True


def at_once(executed):
    executed["decided_at"] = "2001-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("topic", "doctor", "breach"),
    [
        ("execute", changed(at_once), "limit exceeded: company"),
        ("execute", changed(at_once), "limit exceeded: shop"),
        ("execute", changed(block), "not on the service's facts"),
        ("state", lambda record: [record] if record.value or not record.key.startswith(b"p/") else [], "place leaked"),
    ],
)
def test_a_doctored_history_is_caught(storm, topic, doctor, breach):
    history = storm.history
    history.topics[topic] = [each for record in history.topics[topic] for each in doctor(record)]
    assert any(found.startswith(breach) for found in violations(history, storm.policy))


def only_shared_limits(rig, *limits):
    rig.partitions = 4
    rig.policy["actions"]["refund"] |= {"rules": [], "limits": []}
    rig.policy["limits"] = [{"actions": ["refund"], "scope": "all", "window": "24h", **limit} for limit in limits]


def test_ten_payments_of_30000_for_ten_subjects_under_a_cap_of_100000_execute_three_even_across_a_kill(rig):
    only_shared_limits(rig, {"id": "company", "sum": "args.amount", "max_sum": 100_000})
    rig.model.hang()
    workers = start_all(rig, "all", "all", timeout="2m")
    payments = rig.send([rig.refund(amount=30_000) for _ in range(10)])
    rig.wait_until(lambda history: len(history.verdicts) == 7)
    rig.model.approve()
    for worker in workers:
        worker.kill()
    rig.start(timeout="2m")
    assert rig.reasons(payments) == Counter(approved=3, limit=7)
    assert rig.decide(1, amount=10_001) == Counter(limit=1)
    assert rig.decide(1, amount=10_000) == Counter(approved=1), "those that did not fit hold a place"
    history = rig.check()
    history.topics["state"] = [record for record in history.topics["state"] if not record.key.startswith(b"p/")]
    assert "place lost" in kinds(violations(history, rig.policy))


@pytest.mark.long
def test_two_limits_on_different_partitions_never_wait_for_each_other(rig):
    only_shared_limits(rig, {"id": "company", "max_count": 12}, {"id": "shop", "per": "args.shop", "max_count": 5})
    rig.model.approve()
    start_all(rig, "all", "all", timeout="10m")  # So that no deadline could be what frees them.
    assert rig.decide(200).keys() == {"approved", "limit"}
    # Some were refused a place that another held for a moment and gave back. None of those is still held.
    for _ in range(15):
        rig.decide(1)
    history = rig.check()
    assert len(history["execute"]) == 12
    assert len({record["partition"] for record in history["audit"] if record["event"] == "place_request"}) > 1


def test_what_other_partitions_have_sent_goes_before_a_backlog_of_proposals(rig):
    rig.partitions = 1
    rig.policy["actions"]["refund"]["rules"][0] = {"id": "large", "when": "args.amount > 200", "then": "deny"}
    rig.start("gate").stop()
    backlog, passed_on = ([rig.refund(amount=250) for _ in range(count)] for count in (3000, 1000))
    produce(rig.broker, rig.topic("rerouted"), passed_on)
    rig.send(backlog)
    rig.start("gate")
    rig.verdicts_on(backlog + passed_on)
    ids = {each["id"] for each in passed_on}
    turns = [turn for turn, verdict in enumerate(rig.history.verdicts) if verdict["id"] in ids]
    assert turns[-1] - turns[0] < 1200, "they took only every other turn"


def test_a_silent_model_and_a_silent_service_hold_up_neither_rule_only_actions_nor_withdrawals(rig):
    rig.policy["actions"] |= {
        "note": {"criticality": "low", "critic": "none"},
        "ship": {"criticality": "low", "critic": "none", "lookups": {"order": {"service": "orders", "path": "/1"}}},
    }
    rig.model.hang()
    rig.orders.answering.clear()
    rig.start("all", "--max-reviews", "8", timeout="10m")
    stuck = rig.send([rig.refund(action=action) for action in ("refund", "ship") for _ in range(300)])
    notes = rig.send([rig.refund(each["subject"], action="note") for each in stuck[::30]] + [rig.refund(action="note")])
    last = {field: stuck[299][field] for field in ("subject", "id")}
    produce(rig.broker, rig.topic("proposed"), [last | {"withdraw": True}], key=last["subject"])
    assert [verdict["outcome"] for verdict in rig.verdicts_on(notes)] == ["execute"] * 21
    assert rig.reasons([last]) == Counter(withdrawn=1)
    assert len(rig.history.verdicts) == 22
