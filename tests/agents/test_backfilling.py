"""A new window holds what it would have held had the policy always had it."""

import json

import pytest

from secondpass.agents.engine.backfilling import EarlierActions
from secondpass.agents.engine.events import Event
from tests.support.core import HOUR, MINUTE, Gate, policy, replay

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
