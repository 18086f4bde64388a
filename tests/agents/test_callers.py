"""The gate names one runner for an action that its caller runs."""

import pytest

from secondpass.agents.engine.events import Event
from secondpass.schemas.base import to_time
from secondpass.schemas.questions import LookupAnswer
from secondpass.streams.client.errors import Stopped, refusal
from tests.agents.test_backfilling import switch
from tests.support.core import HOUR, Gate, policy, replay, said, written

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


OPEN, CLOSED = ({"/order": {"open": is_open}} for is_open in (True, False))


def with_look_ups(**more):
    rules = [
        {"id": "large", "when": "args.amount > 100"},
        {"id": "closed", "when": "!facts.order.open"},
        {"id": "twice", "when": "history.exists(past, past.outcome == 'execute')"},
    ]
    order = {"order": {"service": "shop", "path": "/order"}}
    return policy({"history": {"window": "1d"}}, executed_by="caller", lookups=order, rules=rules, **more)


@pytest.fixture
def approved():
    """A person has approved past `large`, and nobody has collected it."""
    gate = Gate(with_look_ups())
    gate.propose(amount=500, caller=FIRST, deadline=written(gate.now + 1000))
    gate.look_up(OPEN)
    gate.resolve("approve")
    gate.look_up(OPEN)
    yield gate
    assert [step.verdict.outcome for step in gate.steps if step.verdict and not step.verdict.repeat] == [
        "escalate",
        "execute",
    ]
    assert replay(gate.audit) == gate.audit


def test_an_approval_on_fresh_facts_is_collected_with_no_look_up(approved):
    assert (collect(approved, SECOND).runner, approved.lookups) == (SECOND, [])


def test_a_late_caller_runs_it_only_once_the_rules_have_passed_new_facts(approved):
    approved.wait(HOUR)
    assert approved.propose(amount=500, caller=SECOND) is None
    approved.restart()
    reply = approved.look_up(OPEN).verdict
    assert (reply.caller, reply.runner, reply.reason) == (SECOND, SECOND, "human")
    assert (collect(approved, THIRD).runner, approved.lookups) == (SECOND, [])


@pytest.mark.parametrize("reason", ["stale", "lookup_failed"])
def test_a_new_finding_or_a_failed_look_up_holds_a_late_approval_back_and_loses_nothing(approved, reason):
    approved.wait(HOUR)
    collect(approved, SECOND)
    approved.wait(HOUR if reason == "lookup_failed" else 0)
    reply = approved.look_up(CLOSED if reason == "stale" else OPEN).verdict
    assert (reply.caller, reply.runner, reply.reason) == (SECOND, None, reason)
    why = refusal(reply)
    assert (type(why), why.pending) == (Stopped, reason == "lookup_failed")
    assert ("closed: " if reason == "stale" else "order: Could not be looked up") in str(why)
    assert [action.collected_at for action in approved.core.statistics.unfinished()] == [None]
    collect(approved, THIRD)
    assert approved.look_up(OPEN).verdict.runner == THIRD


def test_of_two_late_callers_the_first_runs_it_however_often_they_ask(approved):
    approved.wait(HOUR)
    replies = [collect(approved, caller) for caller in (SECOND, THIRD, SECOND, THIRD)]
    collect(approved, THIRD, collect=False)
    replies.append(approved.look_up(OPEN).verdict)
    assert [(each.caller, each.runner) for each in replies if each] == [(THIRD, None), (THIRD, None), (SECOND, SECOND)]


def test_a_late_caller_that_has_stopped_waiting_is_not_named(approved):
    approved.wait(HOUR)
    collect(approved, SECOND)
    collect(approved, SECOND, collect=False)
    assert (approved.look_up(OPEN).verdict, approved.standing().runner) == (None, None)


def test_lost_answers_do_not_stop_the_next_caller(approved):
    approved.wait(HOUR)
    collect(approved, SECOND)
    approved.lookups.clear()
    approved.wait(HOUR)
    collect(approved, THIRD)
    assert approved.look_up(OPEN).verdict.runner == THIRD


def test_a_pause_during_a_late_look_up_holds_the_approval_back(approved):
    approved.wait(HOUR)
    collect(approved, SECOND)
    approved.brake("pause")
    reply = approved.look_up(OPEN).verdict
    assert (reply.caller, reply.runner, reply.reason) == (SECOND, None, "paused")


def test_a_change_of_policy_during_a_late_look_up_asks_anew(approved):
    approved.wait(HOUR)
    collect(approved, SECOND)
    approved.restart(with_look_ups(votes=2))
    approved.apply(Event.of(LookupAnswer.to(approved.lookups.pop(), "found", value=OPEN["/order"])))
    assert approved.look_up(CLOSED).verdict.reason == "stale"


def test_a_late_approval_is_not_stuck_when_the_policy_drops_its_look_ups_meanwhile(approved):
    approved.wait(HOUR)
    collect(approved, SECOND)
    approved.restart(policy(executed_by="caller", critic="none"))
    assert approved.look_up(OPEN).verdict.runner == SECOND


def test_an_action_that_the_policy_has_dropped_does_not_run_on_its_old_facts(approved):
    approved.wait(HOUR)
    approved.restart(policy({"actions": {"other": {"criticality": "low", "critic": "none"}}}))
    reply = collect(approved, SECOND)
    assert (reply.runner, reply.reason) == (None, "stale")
    assert "The policy does not list 'refund'" in reply.detail


def test_a_failed_look_up_that_a_person_approved_past_does_not_hold_it_back_for_ever():
    order = {"order": {"service": "shop", "path": "/order/{args.order}"}}
    gate = Gate(policy(executed_by="caller", lookups=order))
    assert said(gate.propose(caller=FIRST)) == ("escalate", "lookup_failed")
    assert gate.resolve("approve").status == "applied"
    gate.wait(HOUR)
    assert collect(gate, SECOND).runner == SECOND


def capped(scope, window="1h", **action):
    cap = {"id": "cap", "window": window, "sum": "args.amount", "max_sum": 100, "scope": scope}
    return policy(executed_by="caller", critic="none", **({"limits": [cap]} | action))


@pytest.mark.parametrize("scope", ["subject", "all"])
@pytest.mark.parametrize("how", ["never collected", "given back", "before the limit"])
def test_approvals_cannot_be_saved_up_to_run_together_past_a_cap(scope, how):
    gate = Gate(capped(scope, limits=[]) if how == "before the limit" else capped(scope))
    gate.propose(amount=100, caller=FIRST, peek=how != "given back")
    if how == "given back":
        collect(gate, FIRST, False)
    elif how == "before the limit":
        gate.wait(2 * HOUR)
        switch(gate, capped(scope))

    def fits(id):
        fitted = gate.propose(id, 1, caller=THIRD).outcome == "execute"
        gate.withdraw(id)
        return fitted

    gate.wait(5 * HOUR)
    assert not fits("while it waits")
    assert collect(gate, SECOND).runner == SECOND
    gate.report("succeeded")
    gate.wait(HOUR - 1)
    assert not fits("within a window of its run")
    gate.wait(1)
    assert fits("afterwards") and replay(gate.audit) == gate.audit


@pytest.mark.parametrize("scope", ["subject", "all"])
@pytest.mark.parametrize("end", ["withdraw", "clear", "unknown"])
def test_an_approval_that_can_no_longer_be_collected_lets_its_place_go(scope, end):
    gate = Gate(capped(scope))
    gate.propose(amount=100, caller=FIRST, peek=True)
    if end == "withdraw":
        gate.withdraw()
    else:
        gate.resolve("clear") if end == "clear" else gate.report("unknown")
        gate.wait(HOUR)
    assert gate.propose("b", 100).outcome == "execute"


@pytest.mark.parametrize("scope", ["subject", "all"])
def test_a_longer_window_counts_a_finished_action_from_its_collection(scope):
    gate = Gate(capped(scope))
    gate.propose(amount=100, caller=FIRST, peek=True)
    gate.wait(5 * HOUR)
    collect(gate, SECOND)
    gate.report("succeeded")
    switch(gate, capped(scope, "2h"))
    gate.wait(2 * HOUR - 1)
    assert gate.propose("b", 1).reason == "limit"
    gate.withdraw("b")
    gate.wait(1)
    assert gate.propose("c", 100).outcome == "execute"


@pytest.mark.parametrize("how", ["cleared after it expired", "collected while the limit was gone"])
def test_an_approval_keeps_no_place_beyond_its_time(how):
    gate = Gate(capped("all"))
    expiry = {"expires_at": to_time(gate.now + HOUR).isoformat()} if "expired" in how else {}
    gate.propose(amount=100, caller=FIRST, peek=True, **expiry)
    if not expiry:
        gate.restart(capped("all", limits=[]))
        collect(gate, SECOND)
    gate.wait(5 * HOUR)
    gate.resolve("clear") if expiry else switch(gate, capped("all"))
    assert gate.propose("b", 100).outcome == "execute"


@pytest.mark.parametrize(("total", "runner"), [(50, SECOND), (60, SECOND), (61, None)])
def test_a_late_collection_may_not_outgrow_its_place_in_a_limit(total, runner):
    cap = {"id": "cap", "window": "1h", "sum": "facts.order.total", "max_sum": 100}
    gate = Gate(capped("subject", limits=[cap], lookups={"order": {"service": "shop", "path": "/order"}}))
    gate.propose(caller=FIRST, peek=True)
    gate.look_up({"/order": {"total": 60}})
    gate.wait(HOUR)
    collect(gate, SECOND)
    assert gate.look_up({"/order": {"total": total}}).verdict.runner == runner
