"""The checker can fail: on gates that are really broken, and on each kind of doctored history."""

import json
import signal
from collections import Counter
from dataclasses import replace
from uuid import uuid4

import pytest

from tests.faults.checker import violations
from tests.faults.rig import Rig
from tests.faults.scenarios import start_all

pytestmark = pytest.mark.timeout(600)


def kinds(found):
    return {violation.partition(":")[0] for violation in found}


def test_a_gate_without_transactions_is_caught(rig):
    rig.model.approve()
    broken = rig.start(fault="no_transactions,crash_half_written,split_brain", timeout="2m")
    rig.send([rig.refund() for _ in range(10)])
    assert broken.wait() == -signal.SIGKILL
    rig.start(timeout="2m")
    rig.wait_until(lambda _: {"executed twice", "several verdicts", "audit broken"} <= kinds(rig.violations()))


def test_a_gate_without_fencing_is_caught(rig):
    rig.model.approve()
    start_all(rig, "all", "all", fault="split_brain,no_fencing", timeout="2m")
    rig.send([rig.refund() for _ in range(10)])
    rig.wait_until(lambda _: {"executed twice", "several verdicts", "audit broken"} <= kinds(rig.violations()))


@pytest.fixture(scope="module")
def duel(broker, tmp_path_factory):
    """The same two workers, each sure that it owns everything, but with fencing."""
    directory = tmp_path_factory.mktemp("duel")
    with Rig(broker, f"duel-{uuid4().hex[:12]}", directory) as rig:
        workers = start_all(rig, "all", "all", fault="split_brain")
        with rig.traffic():
            rig.wait_for_progress(30)
            rig.wait_until(lambda history: any(each["reason"] == "human" for each in history["execute"]))
        rig.check()
        assert any("will be taken over again" in worker.output for worker in workers)
    return rig


def test_fencing_alone_keeps_two_owners_of_one_partition_to_one_verdict(duel):
    assert max(Counter(verdict["id"] for verdict in duel.history.verdicts).values()) == 1


def dropped(record):
    return []


def doubled(record):
    return [record, record]


def changed(change):
    def doctor(record):
        message = json.loads(record.value)
        change(message)
        return [replace(record, value=json.dumps(message, separators=(",", ":")).encode())]

    return doctor


def shorten_deadline(record):
    for asked in record.get("asked", ()):
        asked["deadline"] = 0


def inflate(executed):
    executed["proposal"]["arguments"]["amount"] = 501


@pytest.mark.parametrize(
    ("topic", "doctor", "kind"),
    [
        ("feedback", dropped, "no verdict"),
        ("feedback", doubled, "ended twice"),
        ("feedback", changed(lambda verdict: verdict.update(id="invented")), "never proposed"),
        ("feedback", changed(lambda verdict: verdict.update(expires_at="2001-01-01T00:00:00Z")), "never expired"),
        ("execute", dropped, "execute and feedback differ"),
        ("execute", changed(inflate), "limit exceeded"),
        ("execute", changed(inflate), "not as proposed"),
        ("resolutions", changed(lambda resolution: resolution.update(decision="reject")), "no approval in time"),
        ("audit", changed(shorten_deadline), "no approval in time"),
        ("audit", dropped, "no audit record"),
        ("audit", dropped, "audit and feedback differ"),
        ("audit", changed(lambda record: record.update(note="added later")), "audit broken"),
        ("audit", changed(lambda record: record.update(at="1969-01-01T00:00:00Z")), "time ran backwards"),
        ("escalate.finance", dropped, "queue and feedback differ"),
        ("state", dropped, "escalation forgotten"),
        ("state", dropped, "audit and state differ"),
        ("state", lambda record: [record] if record.value else [], "open though ended"),
        ("events", doubled, "not one receipt"),
    ],
)
def test_a_doctored_history_is_caught(duel, topic, doctor, kind):
    history = duel.history
    history.topics[topic] = [each for record in history.topics[topic] for each in doctor(record)]
    assert kind in kinds(violations(history, duel.policy))


def test_an_approval_that_the_model_never_gave_is_caught(duel):
    history = duel.history
    history.logs["model"] = []
    assert "no approval in time" in kinds(violations(history, duel.policy))
