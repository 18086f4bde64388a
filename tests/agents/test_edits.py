"""What a person's correction can and cannot get past."""

import pytest

from secondpass.agents.rules.rulebook import Rulebook
from tests.support.core import Gate, found, policy
from tests.support.data import contract

LARGE = [{"id": "large", "when": "args.amount > 5000"}]
ORDER = {"order": {"customer_id": "s", "status": "delivered", "total": 9000}}
REFUND = {"order_id": "A-1", "amount": 6000, "reason": "Broken."}


def test_a_finding_whose_figures_have_changed_has_not_been_seen():
    gate = Gate(policy(rules=LARGE))
    gate.propose(amount=74_000)
    assert (gate.resolve("approve", arguments={"amount": 740_000}).status, gate.executed) == ("escalated", [])


def test_a_preview_changes_nothing_and_lets_a_person_override_exactly_what_it_showed():
    gate = Gate(policy(rules=LARGE))
    gate.propose(amount=74_000)
    [finding] = gate.resolve("preview", arguments={"amount": 7400}).findings
    assert (gate.standing().revision, gate.standing().arguments) == (1, None)
    assert gate.resolve("approve", arguments={"amount": 7400}, seen=[finding.key]).status == "applied"
    gate.propose("b", 74_000)
    assert gate.resolve("approve", "b", arguments={"amount": 7401}, seen=[finding.key]).status == "escalated"


def test_a_previewed_finding_needs_rights_on_its_queue_and_reaches_the_second_approver():
    gate = Gate(policy(rules=[*LARGE, {"id": "huge", "when": "args.amount > 9000", "queue": "treasury"}]))
    gate.propose(amount=6000)
    edit = {"arguments": {"amount": 9500}}
    edit["seen"] = [finding.key for finding in gate.resolve("preview", **edit).findings]
    assert gate.resolve("approve", **edit, rights=["general"]).refusal == "forbidden"
    assert gate.resolve("approve", **edit, note="Checked with the bank.").status == "needs_approver"
    assert found(gate.standing()) == ["large", "huge"] and b"Checked with the bank." in gate.stored[b'c/["s","a"]']
    assert gate.resolve("approve", by="bob").verdict.by == ["ann", "bob"]


@pytest.fixture
def refunds():
    gate = Gate(Rulebook.load(contract("refunds.yaml")))
    assert gate.propose(arguments=REFUND, facts=ORDER).reason == "rule"
    return gate


def test_an_edit_to_another_order_is_never_passed_on_the_first_orders_facts(refunds):
    other = REFUND | {"order_id": "B-2", "amount": 10}
    assert "facts_of_another_record" in found(refunds.resolve("approve", arguments=other).verdict)
    assert (refunds.resolve("approve").refusal, refunds.executed) == ("not_approvable", [])
    assert refunds.resolve("approve", arguments=REFUND | {"amount": 10}).status == "applied"


def test_an_amount_or_a_reason_can_be_corrected_on_the_hosts_facts(refunds):
    assert refunds.resolve("approve", arguments=REFUND | {"amount": 10, "reason": "Scratched."}).status == "applied"
    assert refunds.executed[0].proposal["facts"] == ORDER


@pytest.mark.parametrize(
    ("before", "after", "trusted"),
    [
        ({"order": 17}, {"order": 18}, False),
        ({"invoiceNumber": 17}, {"invoiceNumber": 18}, False),
        ({"payee": "Ann Lee"}, {"payee": "Bo Wu"}, False),
        ({"items": ["a"]}, {"items": ["b"]}, False),
        ({"items": ["a", "b"]}, {"items": ["b"]}, True),
        ({"quantity": 3, "notify": True}, {"quantity": 2, "notify": False}, True),
    ],
)
def test_the_hosts_facts_are_withheld_after_any_edit_that_could_name_another_record(before, after, trusted):
    gate = Gate(policy(rules=[{"id": "risky", "when": "facts.?risky.orValue(false)"}]))
    gate.propose(arguments=before, facts={"risky": True})
    preview = gate.resolve("preview", arguments=after)
    assert found(preview) == (["risky"] if trusted else ["facts_of_another_record"])
    gate.resolve("approve", arguments=after, seen=[finding.key for finding in preview.findings])
    assert gate.executed[0].proposal["facts"] == ({"risky": True} if trusted else {})


@pytest.mark.parametrize(
    ("also", "trusted"),
    [
        ({"user_id": "u", "user": None}, True),
        ({"current_id": "A"}, False),
        ({"order": {"total": 9}}, False),
        ({"chosen": {"id": "A"}}, False),
        ({"total": 9}, False),
    ],
)
def test_an_edit_may_pick_another_record_that_the_host_supplied_unless_some_fact_is_about_the_first(also, trusted):
    gate = Gate(policy(rules=[{"id": "late", "when": "facts.orders[args.order_id].late"}]))
    gate.propose(arguments={"order_id": "A"}, facts={"orders": {"A": {"late": True}, "B": {"late": False}}} | also)
    assert (gate.resolve("approve", arguments={"order_id": "B"}).status == "applied") == trusted
