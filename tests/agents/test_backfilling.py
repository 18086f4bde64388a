"""A new window holds what it would have held had the policy always had it."""

import json

import pytest

from secondpass.agents.engine.backfilling import EarlierActions
from secondpass.agents.engine.events import Event
from secondpass.schemas.questions import LookupAnswer
from tests.support.core import DAY, HOUR, MINUTE, Gate, policy, replay

LARGE = [{"id": "large", "when": "args.amount > 100"}]


def capped(window="2h", **more):
    return policy(
        critic="none", rules=LARGE, limits=[{"id": "cap", "window": window, "sum": "args.amount", "max_sum": 0} | more]
    )


def switch(gate, rulebook):
    gate.restart(rulebook, backfill=True)
    earlier = EarlierActions(rulebook, gate.core.unfilled, gate.now)
    for line in list(gate.audit):
        earlier.follow(json.loads(line))
    for backfill in [*earlier.backfills(300)] * 2:
        gate.apply(Event.of(backfill))
    assert gate.core.unfilled == [] and replay(gate.audit) == gate.audit
    return earlier


def with_a_past(rulebook):
    gate = Gate(rulebook)
    for id, amount, pause in ("too old", 1, 2 * HOUR), ("old", 2, HOUR), ("failed", 4, 0), ("recent", 8, MINUTE):
        gate.propose(id, amount)
        gate.wait(pause)
    gate.report("failed", "failed")
    gate.propose("edited", 500)
    gate.resolve("approve", "edited", arguments={"amount": 16})
    gate.propose("rejected", 500)
    gate.resolve("reject", "rejected")
    return gate


@pytest.mark.parametrize("scope", ["subject", "all"])
@pytest.mark.parametrize("before", ["none", "shorter"])
def test_a_new_or_longer_limit_counts_each_execution_in_its_window_once(scope, before):
    gate = with_a_past(
        capped("30m", max_sum=9999, scope=scope) if before == "shorter" else policy(critic="none", rules=LARGE)
    )
    assert switch(gate, capped(scope=scope)).uncounted == 0
    assert "total 58 " in gate.propose("next", 32).findings[0].claim


def test_an_execution_that_lacks_what_the_limit_reads_is_reported():
    assert switch(with_a_past(policy(critic="none", rules=LARGE)), capped(sum="args.fee")).uncounted == 4


def test_a_new_history_has_the_past_in_order():
    gate = with_a_past(policy(critic="none", rules=LARGE))
    seen = "history.filter(past, past.outcome == 'execute').map(past, past.arguments.amount) == [2, 4, 8, 16]"
    switch(gate, policy({"history": {"window": "2h"}}, critic="none", rules=[{"id": "past", "when": seen}]))
    assert gate.propose("next").reason == "rule"


def test_a_limit_on_one_tool_of_a_family_counts_what_ran_under_the_family():
    plain = {"criticality": "low", "critic": "none"}
    gate = Gate(policy({"actions": {"ref*": plain}}))
    gate.propose("earlier")
    once = plain | {"limits": [{"id": "once", "window": "1h", "max_count": 1}]}
    switch(gate, policy({"actions": {"ref*": plain, "refund": once}}))
    assert gate.propose("next").reason == "limit"


def test_a_new_history_has_a_past_in_which_nothing_executed():
    gate = Gate(policy(critic="none", rules=LARGE))
    gate.propose("rejected", 500)
    gate.resolve("reject", "rejected")
    rules = [{"id": "past", "when": "history.exists(past, past.outcome == 'reject')"}]
    switch(gate, policy({"history": {"window": "2h"}}, critic="none", rules=rules))
    assert gate.propose("next").reason == "rule"


@pytest.mark.parametrize("scope", ["subject", "all"])
def test_a_failed_result_frees_a_backfilled_place(scope):
    gate = with_a_past(policy(critic="none", rules=LARGE))
    switch(gate, capped(scope=scope))
    gate.report("failed", "recent")
    assert "total 50 " in gate.propose("next", 32).findings[0].claim


LOOKED_UP = {"critic": "none", "executed_by": "caller", "lookups": {"order": {"service": "shop", "path": "/order"}}}


def amounts(earlier):
    return [place.amount for each in earlier.backfills(9999) for action in each.actions for place in action.places]


def test_an_id_that_is_used_again_counts_as_itself_and_not_as_a_late_repeat_of_the_first():
    gate = Gate(policy(**LOOKED_UP))
    gate.propose("a", 1, caller="a" * 32, peek=True)
    gate.look_up({"/order": {}})
    gate.wait(HOUR)
    assert gate.propose("a", 1, caller="b" * 32) is None, "its facts are looked up again"
    gate.look_up({"/order": {}})
    gate.wait(40 * DAY)
    gate.propose("a", 900, caller="c" * 32)
    gate.look_up({"/order": {}})
    limit = {"id": "cap", "window": "1h", "sum": "args.amount", "max_sum": 1000}
    assert amounts(switch(gate, policy(**LOOKED_UP, limits=[limit]))) == ["900"]


def test_an_answer_that_the_gate_ignored_is_no_fact_for_a_new_limit():
    reviewed = {"lookups": LOOKED_UP["lookups"]}
    gate = Gate(policy(**reviewed))
    gate.propose("a")
    [request] = gate.lookups
    gate.look_up({"/order": {"total": 900}})
    gate.apply(Event.of(LookupAnswer.to(request, "found", value={"total": 1})))
    assert gate.hear().outcome == "execute"
    limit = {"id": "cap", "window": "1h", "sum": "facts.order.total", "max_sum": 1000}
    assert amounts(switch(gate, policy(**reviewed, limits=[limit]))) == ["900"]


def test_the_agents_own_word_does_not_stand_in_for_a_fact_that_was_not_found():
    gate = Gate(policy(**LOOKED_UP))
    gate.propose("a", facts={"order": {"total": 1}})
    assert gate.look_up({}).verdict.outcome == "execute"
    limit = {"id": "cap", "window": "1h", "sum": "facts.order.total", "max_sum": 1000}
    earlier = switch(gate, policy(**LOOKED_UP, limits=[limit]))
    assert (amounts(earlier), earlier.uncounted) == ([], 1)


def test_a_case_that_was_too_large_to_keep_is_not_searched_for_further_back():
    gate = Gate(policy(critic="none"), max_bytes=20_000)
    assert gate.propose("a", metadata={"padding": "x" * 30_000}).reason == "too_large"
    gate.withdraw("a")
    earlier = switch(gate, policy({"history": {"window": "1h"}}, critic="none"))
    assert (earlier.unread, earlier.uncounted) == (False, 0)


SUM = {"id": "cap", "window": "7d", "sum": "args.amount", "max_sum": 1000}


def test_a_failure_under_an_id_that_is_used_again_does_not_take_back_its_first_use():
    def with_mail(**refund):
        plain = {"criticality": "low", "critic": "none"}
        return policy({"remember": "1d", "actions": {"refund": plain | refund, "mail": plain}})

    gate = Gate(with_mail())
    gate.propose("a", 900)
    gate.wait(2 * DAY)
    gate.propose("a", 1, action="mail")
    gate.report("failed")
    assert amounts(switch(gate, with_mail(limits=[SUM]))) == ["900"]


def test_an_action_counts_although_the_new_schema_would_not_have_let_it_run():
    gate = Gate(policy(critic="none"))
    gate.propose("a", 900)
    schema = {"type": "object", "properties": {"amount": {"type": "number", "maximum": 500}}, "required": ["amount"]}
    assert amounts(switch(gate, policy(critic="none", arguments=schema, limits=[SUM]))) == ["900"]


def test_facts_that_an_edit_outdated_are_not_counted():
    rules = [{"id": "large", "when": "facts.order.total > 5"}]
    gate = Gate(policy(critic="none", rules=rules))
    gate.propose("a", arguments={"order_id": "A"}, facts={"order": {"total": 10}})
    gate.resolve("approve", arguments={"order_id": "B"})
    assert gate.resolve("approve").verdict.outcome == "execute"
    earlier = switch(gate, policy(critic="none", rules=rules, limits=[SUM | {"sum": "facts.order.total"}]))
    assert (amounts(earlier), earlier.uncounted) == ([], 1)
