"""A review that only queued gets a new deadline. Nothing else does, and never without end."""

import pytest

from secondpass.agents.engine.events import Event
from tests.support.core import MINUTE, SECOND, Gate, answer, opinion, policy, said, written

QUEUED = {"status": "timeout", "answer": None, "deferred": True}


def send(gate, review, text=None, **fields):
    return gate.apply(Event.of(opinion(review, text, **fields)))


def asked(rules=None, **fields):
    gate = Gate(rules or policy())
    gate.propose(**fields)
    return gate, gate.reviews["a"]


def test_the_new_question_counts_after_the_old_deadline_and_the_old_one_no_longer_does():
    gate, [first] = asked()
    gate.now += 9 * SECOND
    [second] = send(gate, first, **QUEUED).reviews
    assert (second.seen, second.evidence, second.deadline) == (first.seen, first.evidence, gate.now + 10 * SECOND)
    assert send(gate, first).verdict is None and send(gate, first, **QUEUED).reviews == []
    gate.now += 9 * SECOND
    gate.restart()
    assert [reviews for _, reviews in gate.core.outstanding()] == [[second]]
    assert said(send(gate, second).verdict) == ("execute", "approved")


@pytest.mark.parametrize("status", ["answered", "truncated"])
def test_an_answer_cannot_be_thrown_back(status):
    gate, [review] = asked()
    assert (
        send(gate, review, answer("reject", 0.9, "wrong"), status=status, deferred=True).verdict.outcome == "escalate"
    )


def test_a_critic_that_always_defers_is_cut_off_at_max_age():
    gate, [review] = asked(policy({"max_age": "1m"}))
    began = gate.now
    while True:
        gate.now += 9 * SECOND
        if (step := send(gate, review, **QUEUED)).verdict:
            break
        [review] = step.reviews
    assert said(step.verdict) == ("escalate", "critic_timeout") and gate.now - began < MINUTE + 10 * SECOND


@pytest.mark.parametrize("bound", ["deadline", "expires_at"])
def test_the_agents_own_bound_is_never_moved(bound):
    gate = Gate(policy())
    gate.propose(**{bound: written(until := gate.now + 12 * SECOND)})
    gate.now += 9 * SECOND
    [first] = gate.reviews["a"]
    [last] = send(gate, first, **QUEUED).reviews
    assert (first.deferrable, last.deferrable, last.deadline) == (True, False, until)
    assert said(send(gate, last, **QUEUED).verdict) == ("escalate", "critic_timeout")


def test_a_spent_budget_pays_for_no_second_call():
    gate, [review] = asked(policy({"budget": {"max_cost": 2}}))
    [review] = send(gate, review, cost=1.0, **QUEUED).reviews
    step = send(gate, review, cost=1.0, **QUEUED)
    assert (said(step.verdict), step.reviews) == (("escalate", "budget"), [])


def test_no_vote_is_asked_again_once_another_has_timed_out():
    gate, [first, _] = asked(policy(votes=2))
    gate.now += 9 * SECOND
    [again] = send(gate, first, **QUEUED).reviews
    gate.now += 9 * SECOND
    assert send(gate, again, **QUEUED).reviews == []
    gate.wait(SECOND)
    assert said(gate.standing("a")) == ("escalate", "critic_timeout")


def test_one_votes_new_deadline_is_not_the_others():
    gate, [first, other] = asked(policy(votes=2))
    gate.now += 9 * SECOND
    [again] = send(gate, first, **QUEUED).reviews
    gate.now += 2 * SECOND
    assert send(gate, other).note == "Ignored: it came after the deadline."
    assert send(gate, again).verdict is None
    assert said(gate.core.tick(again.deadline).verdict) == ("escalate", "critic_timeout")
