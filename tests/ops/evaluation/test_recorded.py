"""Rows and test cases that carry look-up answers and history."""

import pytest

from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire
from secondpass.schemas.evaluation import EvalRow
from tests.ops.evaluation.conftest import invoke
from tests.support.data import contract

IBAN = "NL01"
ACME = {"iban": IBAN, "blocked": False}


def ledger(path):
    """A live service."""
    return {"/invoices/I-1": {"vendor_id": "acme", "total": 100, "paid": True}, "/vendors/acme": ACME}.get(path)


def broken(path):
    return b""


def row(label, amount=100, total=100, paid=False, **fields):
    arguments = {"invoice_id": "I-1", "iban": IBAN, "amount": amount}
    invoice = {"vendor_id": "acme", "total": total, "paid": paid}
    facts = {"invoice": invoice, "vendor": ACME}  # The host's, which must never stand in for an answer.
    proposal = {"id": "p", "subject": "acme", "action": "pay_invoice", "arguments": arguments, "facts": facts}
    lookups = {"ledger": {"/invoices/I-1": invoice, "/vendors/acme": ACME}}
    return {"proposal": proposal, "label": label, "lookups": lookups} | fields


@pytest.fixture
def policy():
    return contract("payments.yaml")


@pytest.fixture
def model(model):
    model.approve()
    return model


def test_rows_are_judged_on_their_answers_and_their_history(grade, model):
    then = {"at": "2020-01-10T00:00:00Z"}
    rows = [
        row("approve"),
        row("escalate", paid=True),
        row("escalate", lookups={"ledger": {"/invoices/I-1": None}}),
        row("approve", history=[{"action": "change_account", "ago": "49h"}]),
        row("escalate", history=[{"action": "change_account", "ago": "47h"}], **then),
        row("approve", history=[{"action": "change_account", "at": "2020-01-07T23:00:00Z"}], **then),
        row("escalate", history=[{"action": "change_account", "at": "2020-01-08T01:00:00Z"}], **then),
    ]
    report = grade(rows, *model.flags)
    assert report["passed"] and report["reasons"] == {"approved": 3, "rule": 3, "rule_error": 1}


def test_what_a_row_lacks_is_asked_of_the_live_service_also_for_an_old_row(grade, model):
    rows = [row("approve"), row("escalate", lookups={}, at="2020-01-01T00:00:00Z")]
    report = grade(rows, *model.flags, "--service", f"ledger={__name__}:ledger")
    assert report["passed"] and report["reasons"] == {"approved": 1, "rule": 1}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [([], "nothing answers ledger /invoices/I-1"), (["--service", f"ledger={__name__}:broken"], "type bytes")],
)
def test_a_failed_look_up_is_no_catch(grade, model, flags, cause):
    report = grade([row("approve"), row("escalate", paid=True), row("escalate", lookups={})], *model.flags, *flags)
    [fault] = report["missed_targets"]
    assert report["overall"]["misses"]["of"] == 1 and "(line 3) is not counted" in fault and cause in fault


def test_a_sign_off_is_no_false_escalation_and_hides_no_failure_of_the_critic(grade, model):
    rows = [row("approve", 60_000, 60_000), row("escalate", 60_000, 60_000, incident=True)]
    report = grade(rows, *model.flags)
    assert report["passed"] and report["reasons"] == {"sign_off": 2} and not report["over_escalated"]
    report = grade(rows)
    assert (report["failure_rate"], report["incidents"]["unjudged"]) == (1, 1)


def test_a_seeded_error_is_never_judged_on_another_records_answers(grade, model):
    good = row("approve")
    good["proposal"] |= {"facts": {}, "conversation": [{"role": "user", "content": "Pay I-1."}]}
    report = grade([good, row("escalate", paid=True)], *model.flags, "--seed-errors")
    assert report["passed"] and report["seeded_by_kind"]["extra_digit"]["caught"]["count"] == 1
    assert "swapped_id" not in report["seeded_by_kind"] and "/invoices/I-2" in str(report["notes"])


def test_a_row_with_history_gives_the_same_prompt_in_each_run_or_is_refused(grade, tmp_path):
    earlier = row("approve", history=[{"action": "pay_expense", "ago": "1h", "arguments": None}])
    with pytest.raises(Failure, match=r"rows.jsonl:1: .*needs `at`"):
        grade([earlier], "--export", tmp_path / "none", "--batch-model", "m")
    timed = earlier | {"at": "2020-01-01T00:00:00Z"}
    for name, each in (("first", timed), ("rewritten", wire.loads(wire.dumps(EvalRow.model_validate(timed))))):
        grade([each], "--export", tmp_path / name, "--batch-model", "m")
    assert (tmp_path / "first").read_text() == (tmp_path / "rewritten").read_text()


def test_a_case_whose_look_up_has_no_answer_fails_though_it_escalates(policy, tmp_path):
    (cases := tmp_path / "cases.yaml").write_text("""\
cases:
  - name: forgotten
    proposal: {action: pay_invoice, arguments: {invoice_id: I 1, iban: NL01, amount: 1}}
    expect: {outcome: escalate, reason: lookup_failed}
""")
    printed = invoke("lint", "--policy", policy, "--cases", cases).stdout
    assert "nothing answers ledger /invoices/I%201" in printed and "0 of 1 cases" in printed
