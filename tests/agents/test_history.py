"""What rules see of a subject's earlier actions."""

import pytest

from secondpass.agents.engine.core import Incompatible
from tests.support.core import HOUR, MINUTE, Gate, policy, said


def remembering(when, window="1h", **more):
    return policy({"history": {"window": window, "max_actions": 3}}, rules=[{"id": "past", "when": when}], **more)


def test_an_open_duplicate_stops_the_later_one_and_not_the_earlier():
    gate = Gate(remembering("history.exists(past, past.outcome == 'open' && past.arguments == args)"))
    assert (gate.propose("a"), gate.propose("b").reason, gate.propose("c", subject="other")) == (None, "rule", None)
    assert gate.hear("a").outcome == "execute"


def test_an_approval_meets_the_history_as_it_is_when_the_opinion_comes():
    gate = Gate(remembering("history.exists(past, past.result == 'failed')"))
    gate.propose("a")
    assert gate.hear("a").outcome == "execute"
    assert gate.propose("b") is None
    gate.report("failed", "a")
    assert said(gate.hear("b")) == ("escalate", "rule")


def test_entries_come_oldest_first_with_their_results_and_leave_with_the_window():
    gate = Gate(
        remembering(
            "history.map(past, [past.id, past.agent, past.result]) == [['a', 'bot', 'failed'], ['b', null, null]]",
            critic="none",
        )
    )
    gate.propose("a", agent="bot")
    gate.report("failed", "a")
    gate.wait(MINUTE)
    gate.propose("b")
    assert gate.propose("c").reason == "rule"
    gate.withdraw("c")
    gate.wait(HOUR)
    assert gate.propose("d").outcome == "execute"


def test_a_rule_that_might_have_needed_what_was_dropped_is_an_error_until_that_has_left_the_window():
    gate = Gate(remembering("args.amount > 10 && history.exists(past, past.id == 'x')", critic="none"))
    for id in "abcd":
        gate.propose(id, 1)
        gate.wait(MINUTE)
    gate.restart()
    assert said(gate.propose("e", 11)) == ("escalate", "rule_error")
    gate.withdraw("e")
    gate.wait(HOUR - 2 * MINUTE)
    assert gate.propose("f", 11).outcome == "execute"


def test_arguments_too_large_to_keep_are_an_error_for_a_rule_that_reads_them():
    gate = Gate(remembering("history.exists(past, past.arguments.amount > 5)", critic="none"))
    gate.propose("a", arguments={"amount": 9, "text": "x" * 5000})
    assert gate.propose("b").reason == "rule_error"


def test_a_history_that_would_start_empty_must_be_accepted():
    gate = Gate(policy(critic="none"))
    gate.propose()
    with pytest.raises(Incompatible, match="history"):
        gate.restart(remembering("history.size() > 0", critic="none"))
