"""The embedded gates on the reference payments policy, and what an agent's model is told of each consequence."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from secondpass import AsyncClient, Client, Embedded, FunctionCritic, Guard, Stopped
from secondpass.agents.lookups import ServiceError
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.testing import FakeGate
from tests.adoption.shop import ROOT

PAYMENTS = (
    (ROOT / "tests/contract/payments.yaml")
    .read_text()
    .replace("  pay_invoice:\n", "  pay_invoice:\n    executed_by: caller\n")
)


@pytest.fixture
def ledger():
    return {
        "/invoices/i1": {"vendor_id": "v1", "total": 60_000, "paid": False},
        "/vendors/v1": {"iban": "DE1", "blocked": False},
    }


@pytest.fixture
def fake(ledger):
    return FakeGate(Rulebook.parse(PAYMENTS), services={"ledger": ledger})


@pytest.fixture
def pay(gate):
    @Guard(gate, subject="acme", id="one")
    def pay_invoice(amount, invoice_id="i1", iban="DE1"):
        return f"Paid {amount}."

    return pay_invoice


def told(pay, *arguments):
    with pytest.raises(Stopped) as stopped:
        pay(*arguments)
    return stopped.value


def test_a_denied_action_is_not_to_be_tried_another_way(pay, ledger):
    ledger["/vendors/v1"]["blocked"] = True
    why = told(pay, 100)
    assert (why.pending, "no person can approve it" in str(why), "blocked-vendor" in str(why)) == (False, True, True)


def test_a_rule_that_asks_for_a_revision_gives_its_fix(pay):
    text = str(told(pay, 60_001))
    assert "Correct it and try again." in text and "Pay the invoice's total at most." in text


def test_a_sign_off_blames_nobody_and_runs_once_it_is_given(pay, fake):
    why = told(pay, 55_000)
    assert why.pending and "No fault was found in the call itself.\nThe policy always asks a person" in str(why)
    fake.approve(why.verdict)
    assert pay(55_000) == "Paid 55000."


def test_a_service_that_fails_is_named_and_not_blamed_on_the_call(pay, ledger):
    ledger["/invoices/i1"] = OSError()
    why = told(pay, 100)
    assert (why.verdict.reason, why.pending) == ("lookup_failed", True)
    assert "No fault was found in the call itself." in str(why) and "ledger" in str(why)


def test_a_missing_record_stops_the_action(pay):
    assert told(pay, 100, "i2").verdict.reason == "rule_error"


def test_an_approval_meets_the_facts_of_its_own_time(pay, fake, ledger):
    escalation = told(pay, 55_000).verdict
    ledger["/vendors/v1"]["iban"] = "XX9"
    with pytest.raises(AssertionError, match="did not take"):
        fake.approve(escalation)
    assert "other-account" in str(told(pay, 55_000))


@pytest.mark.parametrize("kind", ["url", "function"])
async def test_an_embedded_gate_asks_real_services(ledger, kind):
    async def answer(request):
        return web.json_response(ledger[request.path])

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    critic = FunctionCritic(lambda *_: {"verdict": "approve", "confidence": 0.99, "findings": []})
    asked = {"id": "1", "subject": "acme", "action": "pay_invoice"}
    async with TestServer(app) as server:
        service = str(server.make_url("")) if kind == "url" else ledger.get
        async with AsyncClient(Embedded(Rulebook.parse(PAYMENTS), critic, services={"ledger": service})) as client:
            verdict = await client.propose(asked | {"arguments": {"invoice_id": "i1", "iban": "DE1", "amount": 5}})
    assert (verdict.outcome, verdict.repeat) == ("execute", False)
    assert sorted(each.path for each in verdict.lookups) == sorted(ledger)


def test_a_service_that_was_not_given_is_named_at_once():
    with pytest.raises(ServiceError, match="ledger"):
        Embedded(Rulebook.parse(PAYMENTS))


def test_an_embedded_gate_logs_what_is_wrong_with_its_policy(caplog):
    policy = "{version: 1, name: t, queues: {q: {sla: 1h}}, default_queue: q, actions: {act: {criticality: high, "
    policy += "critic: none, arguments: {type: object, properties: {env: {enum: [staging, production]}}},"
    policy += " rules: [{id: live, when: 'args.env == \"prod\"'}]}}}"
    Client(Embedded(Rulebook.parse(policy))).close()
    assert "prod" in caplog.text
