import pytest

from secondpass.agents.engine.core import Incompatible
from secondpass.schemas.audit import Settings
from tests.support.core import HOUR, MINUTE, Gate, answer, found, policy, said


def capped(cap=500, **keys):
    return {"limits": [{"id": "total", "window": "1h", "sum": "args.amount", "max_sum": cap} | keys]}


def once(**keys):
    return {"limits": [{"id": "once", "window": "1h", "max_count": 1} | keys]}


@pytest.mark.parametrize("order", [range(5), range(4, -1, -1)])
def test_ten_concurrent_refunds_of_90_under_500_execute_five(order):
    gate = Gate(policy(**capped()))
    verdicts = [gate.propose(str(n), 90, facts={"n": n}) for n in range(10)]
    assert [said(verdict) for verdict in verdicts] == [None] * 5 + [("escalate", "limit")] * 5
    gate.restart()
    for n in order:
        gate.hear(str(n))
    assert len(gate.executed) == 5


def test_money_sums_exactly():
    gate = Gate(policy(critic="none", **capped(0.3)))
    reasons = [gate.propose(str(n), amount).reason for n, amount in enumerate([0.1, 0.2, 1e-9])]
    assert reasons == ["rules_passed", "rules_passed", "limit"]


@pytest.mark.parametrize("amount", [-1, "5", None, True, [1]])
def test_an_amount_that_cannot_be_counted_stops_the_action(amount):
    assert Gate(policy(critic="none", **capped())).propose(amount=amount).reason == "rule_error"


@pytest.mark.parametrize(("later", "reason"), [(HOUR - 1, "limit"), (HOUR, "rules_passed")])
def test_a_window_slides_to_the_millisecond(later, reason):
    gate = Gate(policy(critic="none", **once()))
    gate.propose("a")
    gate.wait(later)
    gate.restart()
    assert gate.propose("b").reason == reason


def test_per_narrows_a_window_and_98_is_98_point_0():
    gate = Gate(policy(critic="none", **once(per="args.amount")))
    reasons = [gate.propose(str(n), amount).reason for n, amount in enumerate([98, 99, 98.0, None])]
    assert reasons == ["rules_passed", "rules_passed", "limit", "rule_error"]
    assert gate.propose("other", 98, subject="t").outcome == "execute"


def test_a_case_waiting_for_a_person_keeps_its_place_and_is_counted_from_execution():
    gate = Gate(policy(**once()))
    gate.decide("a", 1, "")
    gate.wait(2 * HOUR)
    assert gate.decide("b", 2).reason == "limit"
    gate.withdraw("b")
    assert gate.resolve("approve", "a").status == "applied"
    gate.wait(HOUR - 1)
    assert gate.decide("c", 3).reason == "limit"


@pytest.mark.parametrize("ending", ["reject", "withdraw", "expire", "revise"])
def test_what_ends_without_executing_gives_its_place_back(ending):
    gate = Gate(policy(revise={}, **once(window="30d")))
    gate.decide("a", 1, answer("reject", 0.9, "wrong") if ending == "revise" else "")
    endings = {"reject": lambda: gate.resolve("reject"), "withdraw": gate.withdraw}
    endings.get(ending, lambda: gate.wait(24 * HOUR if ending == "expire" else 0))()
    assert gate.decide("b", 2).outcome == "execute"


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        (["failed"], "rules_passed"),
        (["unknown"], "limit"),
        (["unknown", "failed"], "rules_passed"),
        (["succeeded", "failed"], "limit"),
    ],
)
def test_only_a_definite_failure_frees_the_place(results, reason):
    gate = Gate(policy(critic="none", **once()))
    gate.propose("a")
    gate.report("failed", digest="another")
    for status in results:
        gate.report(status)
        gate.restart()
    assert gate.propose("b").reason == reason


def test_an_edit_replaces_its_own_place():
    gate = Gate(policy(**capped()))
    gate.decide("a", 400, "")
    assert gate.resolve("approve", arguments={"amount": 450}).status == "applied"
    assert [gate.decide("b", 50).outcome, gate.decide("c", 1).reason] == ["execute", "limit"]


def test_an_override_during_a_review_stops_what_no_longer_fits():
    gate = Gate(policy(**capped()))
    gate.propose("a", 300)
    gate.propose("b", 301)
    gate.resolve("approve", "b")
    assert said(gate.hear("a")) == ("escalate", "limit")


def test_a_breach_that_the_reviewer_did_not_see_escalates_again():
    gate = Gate(policy(**capped(queue="risk")))
    gate.decide("a", 300, "")
    gate.propose("b", 301)
    gate.resolve("approve", "b")
    receipt = gate.resolve("approve", "a")
    assert (receipt.status, receipt.verdict.queue, found(receipt.verdict)) == ("escalated", "risk", ["total"])
    assert gate.resolve("approve", "a").status == "applied"


def test_an_edit_into_another_full_window_is_a_new_breach():
    gate = Gate(policy(critic="none", **once(per="args.amount")))
    for id, amount in ("a", 1), ("b", 2), ("c", 1):
        gate.propose(id, amount)
    assert gate.resolve("approve", "c", arguments={"amount": 2}).status == "escalated"


@pytest.mark.parametrize("change", [once(), capped(window="2h"), capped(per="args.amount")])
def test_a_new_or_changed_limit_never_starts_empty_unless_accepted(change):
    gate = Gate(policy(**capped()))
    gate.decide()
    gate.wait(MINUTE)
    with pytest.raises(Incompatible, match=r"refund/.*--accept-empty-windows"):
        gate.restart(policy(**change))
    gate.restart(policy(**change), accept_empty_windows=True)
    gate.restart()
    assert gate.decide("b", 1).outcome == "execute"


def test_a_changed_cap_keeps_its_window():
    gate = Gate(policy(**capped()))
    gate.decide()
    gate.restart(policy(**capped(100)))
    assert gate.decide("b", 3).reason == "limit"


def test_a_changed_partition_count_is_refused():
    gate = Gate()
    gate.settings = Settings(partitions=2)
    with pytest.raises(Incompatible, match="--prefix"):
        gate.restart()


def test_a_policy_too_large_for_the_audit_is_refused():
    with pytest.raises(Incompatible, match=r"max\.message\.bytes"):
        Gate(policy(context={"guidance": "x" * 60_000}), max_bytes=10_000)
