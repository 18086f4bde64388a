"""Nothing is done twice or undone by a repeat, and no record can stop a partition."""

from contextlib import suppress

import pytest

from secondpass.agents.engine import outcomes, pipeline, resolutions
from secondpass.agents.engine.events import Event, read_record
from secondpass.agents.rules import checks
from secondpass.schemas import wire
from secondpass.schemas.audit import Capacity, Origin
from secondpass.streams.gate.inputs import mark_superseded
from tests.support import core
from tests.support.core import DAY, HOUR, MINUTE, SECOND, Gate, opinion, policy, said


def test_a_redelivered_resume_does_not_lift_a_later_pause():
    gate = Gate()
    gate.brake("pause")
    gate.brake("resume", request_id="once")
    gate.brake("pause")
    gate.restart()
    assert (gate.brake("resume", request_id="once").refusal, gate.propose().reason) == ("changed", "paused")


def test_a_pause_of_one_subject_stops_no_other_and_its_cases_cannot_be_sent_back_meanwhile():
    gate = Gate()
    gate.brake("pause", subject="s")
    assert (gate.propose().reason, gate.propose(subject="other")) == ("paused", None)
    assert gate.resolve("review").refusal == "busy"


def test_a_case_that_comes_back_unjudged_keeps_its_sla():
    gate = Gate()
    gate.propose()
    gate.wait(2 * HOUR)
    due = gate.standing().due_at
    gate.resolve("review")
    gate.wait(MINUTE)
    assert (gate.standing().revision, gate.standing().due_at) == (2, due)


def test_a_copy_of_an_opinion_is_charged_once():
    gate = Gate(policy({"budget": {"max_cost": 1}}))
    gate.propose()
    for _ in range(3):
        gate.apply(Event.of(opinion(gate.reviews["a"][0], cost=0.5)))
    assert gate.propose("b", 2) is None


def test_a_shortened_window_counts_only_its_own_length_and_can_be_changed_back():
    def within(window):
        return policy(critic="none", limits=[{"id": "one", "window": window, "max_count": 1}])

    gate = Gate(within("30d"))
    gate.propose("old")
    gate.wait(5 * DAY)
    gate.restart(within("1h"))
    assert [gate.propose(id).reason for id in "ab"] == ["rules_passed", "limit"]
    gate.withdraw("b")
    gate.wait(2 * HOUR)
    gate.restart(within("30d"))
    assert "make 3" in gate.propose("c").findings[0].claim


def test_a_persons_later_decision_stands_over_their_earlier_one_while_neither_was_applied():
    gate = Gate(policy(rules=[{"id": "always", "when": "true"}]))
    about = {"subject": "s", "id": "a", "digest": gate.propose().digest}
    said_by = [("approve", "ann"), ("claim", "ann"), ("reject", "ann"), ("release", "ann")]
    records = [about | {"request_id": decision, "decision": decision, "by": by} for decision, by in said_by]
    origin = Origin(topic="resolutions", partition=0, offset=0)
    waiting = mark_superseded([read_record("resolutions", wire.dumps(record), origin) for record in records])
    assert [gate.apply(event).notice.status for [event] in waiting[:3]] == ["refused", "applied", "applied"]
    assert said(gate.standing()) == ("reject", "human")


def test_cases_wait_for_the_critic_in_order_with_no_deadline_running_while_the_rest_go_on():
    gate = Gate(policy(rules=[{"id": "large", "when": "args.amount > 100"}]))
    gate.apply(Event.of(Capacity(reviews=1)))
    assert [gate.propose(id, subject=id) for id in "abc"] == [None] * 3
    assert (gate.propose("d", 500).reason, list(gate.reviews)) == ("rule", ["a"])
    gate.restart()
    gate.wait(19 * SECOND)
    assert (gate.standing("a", "a").reason, gate.hear("b").outcome, list(gate.reviews)) == (
        "critic_timeout",
        "execute",
        list("abc"),
    )


@pytest.mark.parametrize(("padding", "checked"), [(0, 1), (300_000, 2)])
def test_only_a_short_line_keeps_its_cases_checked_for_their_turn(padding, checked, monkeypatch):
    gate, inspect, seen = Gate(), checks.inspect, []
    monkeypatch.setattr(checks, "inspect", lambda *given: seen.append(given[1].id) or inspect(*given))
    gate.apply(Event.of(Capacity(reviews=1)))
    gate.propose("a", subject="a")
    gate.propose("b", subject="b", metadata={"padding": "x" * padding})
    assert [gate.hear(id).outcome for id in "ab"] == ["execute"] * 2
    assert seen.count("b") == checked


def broken(*_, **__):
    raise ZeroDivisionError("a bug")


@pytest.fixture
def buggy(monkeypatch):
    check_outputs = core.check_outputs

    def check_but_for_the_error(*arguments):
        with suppress(ZeroDivisionError):
            check_outputs(*arguments)

    monkeypatch.setattr(core, "check_outputs", check_but_for_the_error)
    return monkeypatch


@pytest.mark.parametrize("where", [(pipeline, "proceed"), (pipeline, "_count_votes"), (outcomes, "_execute")])
def test_a_bug_in_the_core_escalates_that_one_record(buggy, where):
    gate = Gate()
    with buggy.context() as patch:
        patch.setattr(*where, broken)
        verdict = gate.decide()
    assert (said(verdict), "a bug" in verdict.detail, gate.executed) == (("escalate", "rule_error"), True, [])
    assert gate.decide("b", 2).outcome == "execute"


def test_a_timer_that_meets_a_bug_does_not_fire_for_ever(buggy):
    gate = Gate(policy(rules=[{"id": "always", "when": "true"}]))
    gate.propose()
    buggy.setattr(resolutions, "on_timer", broken)
    gate.wait(HOUR + 10 * MINUTE)
    assert len(gate.steps) < 15 and gate.standing().outcome == "escalate"


def test_a_repeat_that_is_too_large_to_name_its_caller_is_not_answered_to_the_first_one():
    gate = Gate(policy(rules=[{"id": "large", "when": "args.amount > 50"}]), max_bytes=20_000)
    assert gate.propose(caller="a" * 32).caller == "a" * 32
    reply = gate.propose(caller="b" * 32, metadata={"padding": "x" * 30_000})
    assert (reply.outcome, reply.repeat, reply.caller) == ("escalate", True, None)
