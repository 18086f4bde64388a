"""Workers die, freeze, come and go, while agents propose and people race to resolve."""

from collections import Counter

import pytest

from tests.faults.scenarios import crash_at_each_step, freeze, kill_at_random, start_all, takeovers
from tests.support.processes import wait_for

pytestmark = pytest.mark.timeout(600)


def test_one_verdict_through_a_crash_at_each_step_of_a_batch(rig):
    _, gate = start_all(rig, "critic", "gate")
    gate.stop()
    with rig.traffic():
        crash_at_each_step(rig)
        rig.start("gate")
        rig.wait_for_progress()
    rig.check()


@pytest.mark.long
def test_one_verdict_and_one_ending_through_kills_and_freezes(rig):
    critic, first, second = start_all(rig, "critic", "all", "gate")
    with rig.traffic():
        rig.wait_for_progress()
        first = kill_at_random(rig, first, "all")
        kill_at_random(rig, critic, "critic")
        freeze(rig, first, second)
        rig.wait_for_progress()
    history = rig.check()
    assert {"approved", "human"} == {executed["reason"] for executed in history["execute"]}
    assert {"execute", "reject", "expired"} == {ending["outcome"] for ending in history.endings}
    assert any(event.get("refusal") == "ended" for event in history["events"]), "nobody lost a race"


def test_sigterm_hands_over_at_once_and_slow_reviews_survive_it(rig):
    # Far longer than any wait below, so neither a session nor a review can have timed out.
    patient = {"session": "10m", "timeout": "10m"}
    rig.model.approve()
    rig.model.delay(3)
    first = rig.start(**patient)
    second = rig.launch(**patient)
    sent = []

    def joined():
        if rig.model.in_flight < 10:
            sent.extend(rig.send([rig.refund()]))
        return takeovers(second) and "ready: role" in second.output

    wait_for(joined)
    sent += rig.send([rig.refund() for _ in range(20)])
    wait_for(lambda: rig.model.in_flight)
    assert first.stop() == 0
    assert rig.reasons(sent) == Counter(approved=len(sent))
    rig.check()


def test_sigterm_ends_a_worker_even_as_it_commits_the_groups_offsets(rig):
    assert rig.start("gate", fault="sigterm_as_a_commit_ends").wait() == 0


def test_ten_refunds_of_90_under_a_cap_of_500_execute_five_even_across_a_kill(rig):
    rig.model.hang()
    worker = rig.start(timeout="2m")
    refunds = rig.send([rig.refund("one-customer", 90) for _ in range(10)])
    rig.wait_until(lambda history: len(history.verdicts) == 5)
    worker.kill()
    rig.model.approve()
    rig.start(timeout="2m")
    assert rig.reasons(refunds) == Counter(approved=5, limit=5)
    assert rig.decide(1, subject="one-customer", amount=90) == Counter(limit=1)
    assert len(rig.check()["execute"]) == 5
