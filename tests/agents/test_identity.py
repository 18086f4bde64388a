"""Repeats, conflicts, old records, giving up, and who acts."""

import pytest

from secondpass.agents.engine.events import Event
from secondpass.schemas.audit import Gap, Origin
from secondpass.schemas.proposal import action_digest
from tests.support.core import DAY, MINUTE, SECOND, Gate, found, policy, said, written


def test_a_repeat_is_answered_and_audited_but_never_executes_again():
    gate = Gate()
    first = gate.decide()
    gate.restart()
    again = gate.propose(amount=98.0, deadline=written(gate.now + SECOND), metadata={"try": 2})
    assert (first.repeat, again.repeat, again.outcome) == (False, True, "execute")
    assert (again.digest, again.idempotency_key) == (first.digest, first.idempotency_key)
    assert b'"try":2' in gate.audit[-1]
    assert len(gate.executed) == 1


def test_a_repeat_during_the_review_asks_no_second_time():
    gate = Gate()
    assert gate.propose() is None and gate.propose() is None
    assert sum(len(step.reviews) for step in gate.steps) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"amount": 980},
        {"facts": {"a": 1}},
        {"conversation": [{"role": "user"}]},
        {"stakes": "fast"},
        {"agent": "other"},
        {"confidence": 0.5},
        {"sources": [{"id": "x"}]},
        {"revises": "b"},
        {"expires_at": "2040-01-01T00:00:00Z"},
        {"proposed_at": "2040-01-01T00:00:00Z"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_conflict_has_its_own_id_and_never_answers_for_the_original(change):
    gate = Gate()
    gate.propose()
    conflict = gate.propose(**change)
    assert (*said(conflict), conflict.id, conflict.proposed_id) == ("escalate", "conflict", "@proposed:0:1", "a")
    assert gate.resolve("approve", conflict.id).refusal == "not_approvable"
    assert gate.resolve("review", conflict.id).refusal == "not_approvable"
    assert gate.resolve("reject", conflict.id).status == "applied"
    gate.hear()
    assert [(verdict.id, verdict.proposal["arguments"]) for verdict in gate.executed] == [("a", {"amount": 98})]


def test_one_id_under_two_subjects_is_two_actions():
    gate = Gate()
    assert gate.decide().idempotency_key != gate.decide(subject="t").idempotency_key
    assert len(gate.executed) == 2


def test_the_idempotency_key_depends_only_on_prefix_subject_and_id():
    key = Gate().decide().idempotency_key
    assert Gate(policy(critic="none")).decide(amount=5).idempotency_key == key
    assert Gate(prefix="other").decide().idempotency_key != key


def test_an_identity_is_remembered_from_its_final_outcome():
    gate = Gate()
    gate.decide(text="")
    gate.wait(DAY - SECOND)
    gate.resolve("approve")
    gate.wait(DAY - 1)
    assert gate.propose().repeat
    gate.wait(1)
    assert gate.standing() is None


@pytest.mark.parametrize("field", ["timestamp", "proposed_at"])
@pytest.mark.parametrize(("age", "reason"), [(15 * MINUTE, "approved"), (15 * MINUTE + 1, "stale")])
def test_age_runs_from_the_earlier_of_the_record_and_proposed_at(field, age, reason):
    gate = Gate()
    times = {"timestamp": gate.now + DAY, "proposed_at": gate.now + DAY, field: gate.now - age}
    assert gate.decide(timestamp=times["timestamp"], proposed_at=written(times["proposed_at"])).reason == reason


def test_a_record_older_than_memory_warns_that_it_may_have_run():
    gate = Gate()
    assert "may already have run" not in gate.propose("a", timestamp=gate.now - DAY).findings[0].claim
    assert "may already have run" in gate.propose("b", timestamp=gate.now - DAY - 1).findings[0].claim


def test_a_case_left_waiting_through_a_long_outage_does_not_take_the_fast_track():
    gate = Gate(policy(criticality="low", fast_track=True), subject_reviews=1)
    gate.propose("a")
    assert gate.propose("b", 5, stakes="fast") is None
    gate.now += DAY // 2
    gate.restart()
    assert said(gate.standing("b")) == ("escalate", "stale")


def test_a_callers_action_never_reaches_the_execute_topic():
    gate = Gate(policy(executed_by="caller"))
    verdict = gate.decide()
    gate.decide("b", 5, text="")
    gate.resolve("approve", "b")
    assert (verdict.outcome, verdict.executed_by, gate.standing("b").executed_by) == ("execute", "caller", "caller")
    assert gate.executed == []


def test_what_executes_is_the_whole_proposal_and_feedback_has_no_evidence():
    gate = Gate()
    fields = {"facts": {"order": {"total": 98.5}}, "metadata": {"trace": "\u0000é"}}
    assert gate.decide(**fields).proposal is None
    [record] = gate.executed
    assert record.proposal == {"id": "a", "subject": "s", "action": "refund", "arguments": {"amount": 98}} | fields
    assert record.digest == action_digest("refund", {"amount": 98.0})


@pytest.mark.parametrize(("asked", "given"), [(2 * SECOND, 2 * SECOND), (DAY, 10 * SECOND)])
def test_a_deadline_shortens_the_review_and_does_not_bind_a_person(asked, given):
    gate = Gate()
    gate.propose(deadline=written(gate.now + asked))
    gate.wait(given - 1)
    assert gate.standing() is None
    gate.wait(1)
    assert said(gate.standing()) == ("escalate", "critic_timeout")
    assert gate.resolve("approve").status == "applied"


def test_expires_at_bars_a_persons_approval():
    gate = Gate()
    gate.decide(text="", expires_at=written(gate.now + MINUTE))
    gate.wait(MINUTE)
    assert gate.resolve("approve").refusal == "ended"
    assert (gate.standing().outcome, gate.executed) == ("expired", [])


@pytest.mark.parametrize("time", ["2020-01-01T00:00:00Z", "0001-01-01T00:00:00Z", "0001-01-01T00:00:00+23:00"])
def test_what_has_already_expired_never_executes(time):
    gate = Gate(policy(critic="none"))
    assert said(gate.propose(expires_at=time)) == ("escalate", "stale")
    assert (gate.standing().outcome, gate.executed) == ("expired", [])


def test_a_withdrawn_proposal_ignores_its_approval():
    gate = Gate()
    gate.propose()
    assert said(gate.withdraw()) == ("reject", "withdrawn")
    assert (gate.hear(), gate.executed) == (None, [])


def test_a_withdrawal_that_overtakes_its_proposal_still_stops_it():
    gate = Gate(policy(critic="none"))
    gate.withdraw()
    assert (said(gate.propose()), gate.executed) == (("reject", "withdrawn"), [])


def test_a_withdrawal_after_execution_is_told_that_it_is_too_late():
    gate = Gate()
    gate.decide()
    verdict = gate.withdraw()
    assert (verdict.outcome, verdict.repeat) == ("execute", True)


def test_a_position_that_comes_twice_gets_two_cases():
    gate = Gate()
    origin = Origin(topic="proposed", partition=0, offset=0)
    lost = gate.apply(Event.of(Gap(topic="proposed", expected=7, resumed=0), origin))
    bad = gate.send("proposed", b"junk").verdict
    assert (lost.verdict.reason, lost.notice.event) == ("input_lost", "input_lost")
    assert (bad.reason, bad.repeat, found(bad)) == ("malformed", False, [])
    assert bad.id != lost.verdict.id
    assert bad.subject == lost.verdict.subject == origin.position, "both are on the partition of that subject"
