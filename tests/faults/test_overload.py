"""A healthy model with little capacity, and more work than it can do within one timeout."""

import asyncio
from collections import Counter

import pytest

from tests.faults.scenarios import start_all
from tests.support.model import approval

pytestmark = pytest.mark.timeout(600)


def limit_capacity(rig, slots, seconds):
    capacity = asyncio.Semaphore(slots)

    async def respond(request):
        async with capacity:
            await asyncio.sleep(seconds)
        return approval()

    rig.model.respond(respond)


@pytest.mark.parametrize("roles", [["all"], pytest.param(["critic", "gate"], marks=pytest.mark.long)])
def test_a_cold_backlog_on_a_small_slow_model_is_no_flood_of_timeouts(rig, roles):
    limit_capacity(rig, slots=16, seconds=1.5)
    start_all(rig, *roles, timeout="4s")
    # All are let in before the first answer, and the model can answer a quarter of them in one timeout.
    assert rig.decide(120)["approved"] >= 110
    assert any(record.get("input", {}).get("deferred") for record in rig.check()["audit"])


def test_reviews_beyond_a_low_concurrency_are_deferred_and_not_left_to_time_out_in_kafka(rig):
    limit_capacity(rig, slots=1000, seconds=1)
    rig.start("all", "--critic-concurrency", "8", timeout="3s")
    assert rig.decide(70) == Counter(approved=70)


def test_one_noisy_subject_does_not_starve_the_others(rig):
    rig.partitions = 1
    del rig.policy["actions"]["refund"]["limits"][:]
    limit_capacity(rig, slots=8, seconds=0.1)
    rig.start(timeout="1m")
    noisy, quiet = [rig.refund("noisy") for _ in range(300)], [rig.refund() for _ in range(10)]
    assert rig.reasons(rig.send(noisy + quiet)) == Counter(approved=310)
    order = [verdict["subject"] for verdict in rig.check(replay=False).verdicts]
    assert order[-150:] == ["noisy"] * 150, "the others, who came last, were made to wait their turn"
