"""Whatever becomes of the critic or its model, proposals escalate, and approvals resume when it is back."""

from collections import Counter

import pytest

from tests.faults.checker import millis
from tests.faults.scenarios import start_all
from tests.support.processes import wait_for

pytestmark = pytest.mark.timeout(600)


def recovers(rig):
    rig.model.approve()
    wait_for(lambda: rig.decide(10) == Counter(approved=10), 120, "approvals to resume")


def test_with_every_critic_dead_proposals_escalate_at_their_deadlines(rig):
    critic, _ = start_all(rig, "critic", "gate", timeout="2s")
    critic.kill()
    assert rig.decide(100) == Counter(critic_timeout=100)
    rig.start("critic")
    recovers(rig)
    audit = rig.check(replay=False)["audit"]
    deadlines = {record["id"]: record["asked"][0]["deadline"] for record in audit if "asked" in record}
    timed_out = [record for record in audit if record.get("verdict", {}).get("reason") == "critic_timeout"]
    assert all(millis(record["at"]) >= deadlines[record["id"]] for record in timed_out if record["event"] == "timer")


def test_a_model_that_hangs_trickles_or_refuses_all_approves_nothing(rig):
    rig.start(timeout="2s")
    for fail in (rig.model.hang, rig.model.trickle):
        fail()
        assert rig.decide(30).keys() <= {"critic_timeout", "critic_error"}
        recovers(rig)

    def spared():
        asked = len(rig.model.requests)
        reasons = rig.decide(100)
        assert reasons.keys() <= {"critic_timeout", "critic_error"}
        return reasons == Counter(critic_error=100) and len(rig.model.requests) - asked < 20

    rig.model.rate_limit()
    wait_for(spared, 120, "the circuit breaker to open")
    recovers(rig)
    rig.check(replay=False)
