"""The gate names one runner for an action that its caller runs."""

import pytest

from tests.support.core import HOUR, Gate, policy, said, written

FIRST, SECOND, THIRD = (letter * 16 for letter in "abc")


@pytest.fixture
def gate():
    return Gate(policy(executed_by="caller", rules=[{"id": "large", "when": "args.amount > 100"}]))


def collect(gate, caller, collect=True):
    return gate.send("proposed", {"collect": collect, "id": "a", "subject": "s", "caller": caller}).verdict


def test_of_those_who_ask_during_the_review_only_the_latest_runs_it(gate):
    gate.propose(caller=FIRST)
    gate.propose(caller=SECOND, facts={"moved": "on"})
    gate.propose(caller=THIRD, peek=True)
    assert (gate.hear().runner, gate.propose(caller=THIRD).runner) == (SECOND, SECOND)


def test_an_edited_approval_goes_to_the_first_who_asks_again_whatever_their_facts(gate):
    gate.propose(amount=500, caller=FIRST)
    assert gate.resolve("approve", arguments={"amount": 50}).verdict.runner is None
    assert [action.collected_at for action in gate.core.statistics.unfinished()] == [None]
    gate.restart()
    answers = [gate.propose(amount=500, caller=caller, facts={"by": caller}) for caller in (SECOND, THIRD)]
    assert [(each.caller, each.runner, each.arguments) for each in answers] == [
        (caller, SECOND, {"amount": 50}) for caller in (SECOND, THIRD)
    ]
    gate.report("succeeded", detail="receipt 7")
    assert (gate.propose(amount=500, caller=THIRD).result.detail, gate.core.statistics.unfinished()) == (
        "receipt 7",
        [],
    )


def test_a_rejection_is_told_with_its_note(gate):
    gate.propose(amount=500, caller=FIRST)
    gate.resolve("reject", note="Paid by hand.")
    assert gate.propose(amount=500, caller=SECOND, facts={"new": 1}).detail == "Paid by hand."


@pytest.mark.parametrize(
    "other", [{"amount": 501, "caller": SECOND}, {"agent": "other", "caller": SECOND}, {"facts": {"new": 1}}]
)
def test_other_arguments_another_agent_or_new_facts_with_no_token_are_a_conflict(gate, other):
    gate.propose(amount=500, caller=FIRST)
    assert gate.propose(**{"amount": 500} | other).reason == "conflict"


def test_an_action_that_its_sender_may_have_run_is_never_handed_to_anyone_else(gate):
    gate.decide()
    assert gate.propose(caller=FIRST).runner == collect(gate, FIRST).runner == "sender"


def test_an_approval_is_not_handed_out_during_a_pause_or_after_it_has_expired(gate):
    gate.propose(amount=500, caller=FIRST, expires_at=written(gate.now + HOUR))
    gate.resolve("approve")
    gate.brake("pause", subject="s")
    assert (collect(gate, FIRST).reason, gate.standing().runner) == ("paused", None)
    gate.brake("resume", subject="s")
    gate.wait(HOUR)
    assert (collect(gate, FIRST).reason, gate.standing().runner) == ("expired", None)


def test_only_the_runner_can_give_an_action_back(gate):
    gate.decide(caller=FIRST)
    collect(gate, SECOND, collect=False)
    assert collect(gate, SECOND).runner == FIRST
    collect(gate, FIRST, collect=False)
    assert collect(gate, SECOND).runner == SECOND


def test_an_approval_that_is_withdrawn_before_it_is_collected_never_runs(gate):
    gate.propose(amount=500, caller=FIRST)
    gate.resolve("approve")
    assert gate.withdraw().result.status == "failed"
    assert collect(gate, FIRST).runner != FIRST


def test_executors_are_never_sent_the_token():
    gate = Gate()
    assert said(gate.decide(caller=FIRST, peek=True)) == ("execute", "approved")
    assert gate.executed[0].proposal.keys() == {"id", "subject", "action", "arguments"}
