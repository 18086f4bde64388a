"""A healthy model with little capacity, and more work than it can do within one timeout."""

import asyncio
from collections import Counter

import pytest

from tests.support.model import approval
from tests.support.processes import wait_for

pytestmark = pytest.mark.timeout(600)


def limit_capacity(rig, slots, seconds):
    capacity = asyncio.Semaphore(slots)

    async def respond(request):
        async with capacity:
            await asyncio.sleep(seconds)
        return approval()

    rig.model.respond(respond)


def test_a_backlog_waits_in_kafka_and_not_against_its_deadlines(rig):
    limit_capacity(rig, slots=4, seconds=0.2)
    rig.start(timeout="6s")
    rig.send([rig.refund() for _ in range(20)])
    wait_for(lambda: len(rig.model.requests) > rig.model.in_flight, what="the model to show that it is healthy")
    # Over two timeouts' worth. Let in at once, more than half would fail.
    assert rig.decide(260)["approved"] >= 240
    rig.check(replay=False)


def test_one_noisy_subject_does_not_starve_the_others(rig):
    rig.partitions = 1
    del rig.policy["actions"]["refund"]["limits"][:]
    limit_capacity(rig, slots=8, seconds=0.1)
    rig.start(timeout="1m")
    noisy, quiet = [rig.refund("noisy") for _ in range(300)], [rig.refund() for _ in range(10)]
    assert rig.reasons(rig.send(noisy + quiet)) == Counter(approved=310)
    order = [verdict["subject"] for verdict in rig.check(replay=False).verdicts]
    assert order[-150:] == ["noisy"] * 150, "the others, who came last, were made to wait their turn"
