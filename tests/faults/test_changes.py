"""The policy or the clock changes under a gate that has work in hand."""

import asyncio
import signal
from collections import Counter

import pytest

from tests.support.model import approval
from tests.support.processes import wait_for

pytestmark = pytest.mark.timeout(600)


@pytest.mark.long
def test_pending_reviews_are_judged_by_the_new_policy(rig):
    refund = rig.policy["actions"]["refund"]
    rig.partitions = 1
    rig.model.approve()
    rig.start("critic")
    gate = rig.start("gate", timeout="2m")
    assert rig.decide(1) == Counter(approved=1)

    async def approve_once_the_gate_is_gone(request):
        while gate.running:
            await asyncio.sleep(0.05)
        return approval()

    rig.model.respond(approve_once_the_gate_is_gone)
    pending = rig.send([rig.refund(amount=amount) for amount in (20, 20, 150, 150)])
    wait_for(lambda: rig.model.in_flight == 4)
    gate.stop()
    # The old policy's approvals are in Kafka, waiting for the next gate.
    rig.wait_until(lambda history: sum(len(pack["opinions"]) for pack in history["opinions"]) == 5)
    rig.model.reject("wrong-amount")
    refund["rules"][0]["when"] = "args.amount > 100"
    refund["limits"].append({"id": "hourly", "window": "1h", "max_count": 9})

    rig.start("gate", timeout="2m")
    assert [verdict["reason"] for verdict in rig.verdicts_on(pending)] == ["critic_rejected"] * 2 + ["rule"] * 2
    rig.check()


def test_a_clock_that_steps_back_frees_no_limit_and_stops_no_timer(rig):
    rig.model.approve()
    worker = rig.start(fault="clock:0", timeout="1m")
    assert rig.decide(5, subject="regular", amount=90) == Counter(approved=5)
    worker.signal(signal.SIGUSR1)
    assert rig.decide(5) == Counter(approved=5)
    worker.stop()

    rig.start(fault="clock:7200")
    assert rig.decide(1, subject="regular", amount=90) == Counter(limit=1)
    wait_for(lambda: rig.decide(5) == Counter(approved=5))
    rig.model.hang()
    assert rig.decide(5) == Counter(critic_timeout=5)
    expired = [ending for ending in rig.check().endings if ending["outcome"] == "expired"]
    assert len(expired) >= 5
