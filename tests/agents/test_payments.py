"""The reference payments policy in the core: look-ups, fresh facts, history, provenance and what a rule can do."""

import pytest

from secondpass.agents.engine.events import Event
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.questions import LookupAnswer
from tests.support.core import DAY, HOUR, SECOND, Gate, answer, found, policy, replay, said
from tests.support.data import contract

RULEBOOK = Rulebook.load(contract("payments.yaml"))
IBAN, OTHER_IBAN = "DE89370400440532013000", "GB29NWBK60161331926819"


class Payments(Gate):
    def __init__(self, **settings):
        super().__init__(RULEBOOK, **settings)
        self.vendor = {"iban": IBAN, "blocked": False}
        self.ledger = {"/vendors/v": self.vendor}
        for name, total in ("small", 500), ("paid", 500), ("large", 60_000):
            self.ledger[f"/invoices/{name}"] = {"vendor_id": "v", "total": total, "paid": name == "paid"}

    def ask(self, id="a", invoice="small", amount=500, **fields):
        return self.propose(id, action="pay_invoice", arguments=payment(invoice, amount), **fields)

    def pay(self, id="a", *arguments, text=None, **fields):
        """The verdict, once the ledger and the critic have answered."""
        return self.ask(id, *arguments, **fields) or self.look_up(self.ledger).verdict or self.hear(id, text)

    def decide_case(self, decision, id="a", **fields):
        return self.resolve(decision, id, **fields) or self.look_up(self.ledger).notice

    def change_account(self, id, role="user"):
        conversation = [{"role": role, "content": "Use gb29 nwbk 6016 1331 9268 19 from now on."}]
        return self.propose(id, action="change_account", arguments={"iban": OTHER_IBAN}, conversation=conversation)


def payment(invoice="small", amount=500, iban=IBAN):
    return {"invoice_id": invoice, "iban": iban, "amount": amount}


@pytest.fixture
def gate():
    yield (gate := Payments())
    assert replay(gate.audit) == gate.audit


def test_the_ledgers_facts_replace_the_agents_and_travel_with_the_execution(gate):
    assert said(gate.pay(facts={"invoice": {"paid": True}, "note": "kept"})) == ("execute", "approved")
    assert gate.executed[0].proposal["facts"] == {
        "note": "kept",
        "invoice": gate.ledger["/invoices/small"],
        "vendor": gate.vendor,
    }
    assert [(each.name, each.path) for each in gate.executed[0].lookups] == [
        ("invoice", "/invoices/small"),
        ("vendor", "/vendors/v"),
    ]
    assert '"shortfall":0' in gate.reviews["a"][0].evidence


def test_a_record_that_is_not_there_is_a_rule_error_whatever_the_agent_supplied(gate):
    forged = {"invoice": gate.ledger["/invoices/small"], "vendor": gate.vendor}
    assert said(gate.pay("a", "unknown", facts=forged)) == ("escalate", "rule_error")
    assert gate.decide_case("approve").refusal == "not_approvable"


def test_arguments_that_fail_the_schema_reach_no_service(gate):
    assert (gate.ask(amount="500").reason, gate.lookups) == ("invalid_arguments", [])


def test_a_silent_service_escalates_and_the_case_can_be_sent_back_once_it_answers(gate):
    gate.ask()
    [late] = gate.lookups
    gate.wait(10 * SECOND)
    assert said(gate.standing()) == ("escalate", "lookup_failed")
    assert gate.apply(Event.of(LookupAnswer.to(late, "found", value={}))).note.startswith("Ignored")
    gate.resolve("review")
    gate.look_up(gate.ledger)
    assert said(gate.hear()) == ("execute", "approved")


def test_an_answer_that_is_too_large_is_a_failure(gate):
    gate.vendor["notes"] = "x" * 300_000
    assert said(gate.pay()) == ("escalate", "lookup_failed")


def test_a_restored_case_asks_the_same_question_again(gate):
    gate.ask()
    gate.restart()
    assert list(gate.core.outstanding_lookups()) == gate.lookups


def test_an_account_that_changed_while_the_case_waited_is_never_paid(gate):
    gate.pay(text=answer("reject", 0.9, "not-received"))
    gate.vendor["iban"] = OTHER_IBAN
    preview = gate.decide_case("preview")
    assert (found(preview), preview.facts, gate.standing().revision) == (["other-account"], {"vendor": gate.vendor}, 1)
    assert gate.decide_case("approve", seen=[preview.findings[0].key]).refusal == "not_approvable"
    assert gate.decide_case("approve").status == "escalated"
    assert (gate.decide_case("approve").refusal, gate.executed) == ("not_approvable", [])
    assert IBAN.encode() in gate.stored[b'c/["s","a"]'].partition(b'"first_facts"')[2]


def test_an_edit_to_an_invoice_that_is_paid_is_checked_against_that_invoice(gate):
    gate.pay(text=answer("reject", 0.9, "not-received"))
    assert gate.decide_case("approve", arguments=payment("paid")).status == "escalated"
    assert ("already-paid" in found(gate.standing()), gate.executed) == (True, [])


def test_only_the_listed_arguments_may_be_edited(gate):
    gate.pay(text=answer("reject", 0.9, "not-received"))
    receipt = gate.resolve("approve", arguments=payment(iban=OTHER_IBAN))
    assert (receipt.refusal, "iban" in receipt.detail, gate.lookups) == ("invalid", True, [])


def test_a_rejection_stands_over_an_approval_that_is_still_being_checked(gate):
    gate.pay(text=answer("reject", 0.9, "not-received"))
    assert gate.resolve("approve") is None
    assert gate.resolve("approve", by="bob").refusal == "busy"
    assert (gate.resolve("reject").status, gate.steps[-1].overtaken.refusal) == ("applied", "changed")
    gate.look_up(gate.ledger)
    assert (said(gate.standing()), gate.executed) == (("reject", "human"), [])


@pytest.mark.parametrize(("review_takes", "outcome"), [(29, "execute"), (31, "escalate")])
def test_facts_older_than_fresh_for_are_looked_up_again_before_executing(review_takes, outcome):
    gate = Payments(timeout=60 * SECOND)
    gate.ask()
    gate.look_up(gate.ledger)
    gate.vendor["iban"] = OTHER_IBAN
    gate.wait(review_takes * SECOND)
    assert (gate.hear() or gate.look_up(gate.ledger).verdict).outcome == outcome


def test_deny_opens_no_case_and_takes_no_place(gate):
    gate.vendor["blocked"] = True
    assert said(gate.pay("a", "large", 70_000)) == ("reject", "rule")
    assert not [key for key in gate.stored if key[:2] in (b"c/", b"p/")]


def test_a_vendor_that_was_blocked_while_the_case_waited_ends_it(gate):
    gate.pay("a", "large", 60_000)
    gate.vendor["blocked"] = True
    receipt = gate.decide_case("approve")
    assert (receipt.status, said(receipt.verdict), gate.executed) == ("refused", ("reject", "rule"), [])


def test_revise_gives_the_rules_fix_until_the_rounds_run_out(gate):
    verdicts = [gate.pay(id, "small", 600) for id in "abc"]
    assert [said(verdict) for verdict in verdicts] == [("revise", "rule")] * 2 + [("escalate", "revisions_exhausted")]
    assert verdicts[0].findings[0].fix == "Pay the invoice's total at most."


def test_escalate_wins_over_revise_and_revise_over_sign_off(gate):
    assert said(gate.pay("a", "paid", 600)) == ("escalate", "rule")
    assert said(gate.pay("b", "large", 70_000)) == ("revise", "rule")


@pytest.mark.parametrize(
    ("text", "also"),
    [(answer(), []), (answer("reject", 0.9, "not-received"), ["not-received"]), ("?", ["critic_unparseable"])],
)
def test_sign_off_always_goes_to_a_person_with_what_the_critic_said(gate, text, also):
    verdict = gate.pay("a", "large", 60_000, text=text)
    assert (said(verdict), verdict.queue, found(verdict)) == (("escalate", "sign_off"), "treasury", ["large", *also])
    assert gate.decide_case("approve").status == "applied"


def test_the_company_cap_spans_actions_and_subjects_and_what_did_not_fit_holds_nothing(gate):
    def expense(id, amount):
        return gate.propose(id, subject=id, action="pay_expense", arguments={"amount": amount})

    gate.pay("a", "large", 50_000)
    assert [expense(id, amount).reason for id, amount in (("b", 60_000), ("c", 50_000), ("d", 1))] == [
        "limit",
        "rules_passed",
        "limit",
    ]
    gate.report("failed", "a")
    assert expense("e", 50_000).outcome == "execute"
    assert gate.resolve("approve", "b", subject="b").status == "applied"
    gate.wait(DAY - SECOND)
    assert "total 160001" in expense("f", 1).findings[0].claim


@pytest.mark.parametrize(("role", "outcome"), [("user", "execute"), ("tool", "escalate")])
def test_an_account_number_must_come_from_the_user(gate, role, outcome):
    assert gate.change_account("change", role).outcome == outcome


def test_nothing_is_paid_within_48_hours_of_an_account_change(gate):
    gate.change_account("change")
    gate.wait(47 * HOUR)
    gate.restart()
    assert found(gate.pay("a")) == ["new-account"]
    gate.wait(HOUR)
    assert gate.pay("b").outcome == "execute"
    assert '"id":"change"' in gate.reviews["b"][0].evidence


def test_an_account_change_that_executed_after_the_payment_arrived_counts_at_its_approval(gate):
    gate.pay(text=answer("reject", 0.9, "not-received"))
    gate.change_account("change")
    assert "new-account" in found(gate.decide_case("approve").verdict) and len(gate.executed) == 1


def test_a_slow_service_holds_up_only_what_needs_it():
    gate = Payments(lookup_slots=2)
    for id in "abcde":
        gate.ask(id, subject=id)
    assert (len(gate.lookups), gate.change_account("change").outcome) == (2, "execute")
    gate.look_up(gate.ledger)
    assert list(gate.reviews) == list("abcde")


def test_look_ups_that_take_longer_than_fresh_for_are_not_made_for_ever():
    chain = {"a": {"service": "ledger", "path": "/a"}, "b": {"service": "ledger", "path": "/{facts.a}"}}
    gate = Gate(policy(critic="none", fresh_for="1s", lookups=chain))
    gate.propose()
    gate.apply(Event.of(LookupAnswer.to(gate.lookups.pop(), "found", value="b")))
    gate.wait(2 * SECOND)
    assert gate.apply(Event.of(LookupAnswer.to(gate.lookups.pop(), "found", value=1))).verdict.outcome == "execute"
