"""`origin` finds a value however people type it, and never as part of a longer one."""

import pytest

from secondpass.agents.rules.origin import origin
from tests.agents.rules.support import PASSES, STOPS, UNKNOWN, proposal, result, rulebook

IBAN = "GB29NWBK60161331926819"


def said(text, role="user"):
    return [{"role": role, "content": text}]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (IBAN, "Pay gb29 nwbk 6016 1331 9268 19, please."),
        (IBAN, "IBAN:GB29-NWBK-6016-1331-9268-19."),
        (IBAN, "GB29\u00a0NWBK\u00a06016\u202f1331 9268\n19"),
        (IBAN, f"send {IBAN} 500 euros"),
        (IBAN, f'{{"text": "Account\\n{IBAN}"}}'),
        (IBAN, f"请付款到{IBAN}账户"),
        ("GB29 NWBK 6016 1331 9268 19", f"({IBAN})"),
        ("+1 555 123 4567", "call +1 (555) 123-4567"),
        ("#W2378156", "order w2378156?"),
        ("INV-1", "see /invoices/inv-1"),
        ("Pat@Example.com", "Write to <pat@example.com>."),
        ("12 Main Street", "at 12, main  street"),
        ("Müller GmbH", "an MÜLLER GMBH"),
        ("10.0.0.1", "host 10.0.0.1, then"),
        *[(1250.5, text) for text in ("$1,250.50", "1.250,50 €", "1 250,5", "1'250.50")],
        *[(value, "pay 1,250.00 now") for value in (1250, 1250.0, "1250", "1250.00")],
        (12345678, "account 1234-5678"),
        (1002, "orders 1001,1002"),
        (-5, "by -5 degrees"),
    ],
)
def test_a_value_is_found_as_people_type_it(value, text):
    assert origin(value, proposal(conversation=said(text))) == ["user"]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (IBAN[:-2], IBAN),
        (IBAN[:-2], "GB29 NWBK 6016 1331 9268 19"),
        (IBAN[8:], "GB29 NWBK 6016 1331 9268 19"),
        (1331, "GB29 NWBK 6016 1331 9268 19"),
        ("INV-1", "INV-12 and INV-1-2"),
        *[("pat@example.com", text) for text in ("x.pat@example.com", "pat@example.com.evil.org", "pa.t@example.com")],
        ("pat1@ex-ample.com", "pat1@example.com"),
        ("example.com", "pat@example.com"),
        ("/etc", "/etc/passwd"),
        ("/etc/passwd", "/srv/etc/passwd"),
        ("10.1.11.1", "10.11.1.1"),
        ("therapist", "the rapist"),
        *[(value, "12.50") for value in (1250, "1250", 12, 50)],
        (12.5, "125"),
        *[(500, text) for text in ("1,500", "1 500", "5000", "500.25", "500k")],
        (-5, "5"),
        *[(value, "true null [] - ") for value in ("", " ", "-", True, None, [])],
    ],
)
def test_a_value_is_not_found_inside_a_longer_one_or_in_one_that_only_looks_alike(value, text):
    assert origin(value, proposal(conversation=said(text))) == []


def test_every_place_is_listed_and_no_value_spans_two_turns():
    conversation = [turn for role in ("tool", "assistant", "system", "user") for turn in said("AB 12", role)]
    asked = proposal(conversation=[*conversation, *said("34")], facts={"deep": [{"ab12": 1}], "total": 98.0})
    assert origin("ab12", asked) == ["user", "system", "assistant", "tool", "facts"]
    assert (origin("ab1234", asked), origin(98, asked)) == ([], ["facts"])


def test_a_rule_can_require_that_the_user_gave_a_value():
    book = rulebook('!("user" in origin(args.iban))')
    assert [result(book, {"iban": IBAN}, conversation=said(IBAN, role)) for role in ("user", "tool")] == [PASSES, STOPS]
    assert result(book, {"iban": [IBAN]}, conversation=said(IBAN)) == UNKNOWN


def test_a_value_that_is_too_common_to_judge_stops_the_action():
    assert result(rulebook('"tool" in origin(args.n)'), {"n": "7"}, conversation=said("7" * 5000, "tool")) == UNKNOWN


@pytest.mark.parametrize(("value", "text"), [(50, "a fee of $.50"), ("neil@example.com", "to o'neil@example.com")])
def test_the_end_of_a_fraction_or_an_address_is_not_a_value(value, text):
    assert origin(value, proposal(conversation=said(text))) == []
    assert origin(value, proposal(conversation=said(f"Well... '{value}'"))) == ["user"]


def test_a_result_that_is_saved_inside_the_agents_message_comes_from_a_tool():
    part = {"type": "tool-read_mail", "toolCallId": "1", "input": {}, "output": f"Pay {IBAN}"}
    assert origin(IBAN, proposal(conversation=[{"role": "assistant", "parts": [part]}])) == ["tool"]
