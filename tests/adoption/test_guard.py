import asyncio
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, field_serializer, validate_call

from secondpass import (
    AsyncClient,
    Call,
    Client,
    Delegated,
    Guard,
    NothingHappened,
    Repeated,
    Stopped,
    Unknown,
    current_verdict,
)
from secondpass.testing import FakeGate
from tests.adoption.shop import eventually, proposal
from tests.support.processes import wait_for


class Payee(BaseModel):
    iban: str


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(gate, paid):
    @Guard(gate, subject="ann", until="final", timeout=30)
    def pay(amount: Decimal, to: Payee | None = None, currency: str = "EUR"):
        paid.append((amount, to))
        return current_verdict().idempotency_key

    return pay


def test_an_approved_call_runs_and_is_reported(pay, paid, fake):
    assert pay(Decimal("9.10")) == fake.verdicts[0].idempotency_key
    assert paid == [(Decimal("9.10"), None)]
    assert fake.proposals[0].arguments == {"amount": 9.1, "currency": "EUR"}
    assert [result.status for result in fake.results] == ["succeeded"]


def test_a_stopped_call_does_not_run_and_says_why(pay, paid, fake):
    fake.object_next("wrong-amount", "Too high.", "Pay 5.")
    with pytest.raises(Stopped, match=r"wrong-amount: Too high\. Pay 5\."):
        pay(Decimal(50))
    assert (paid, fake.results) == ([], [])


def test_a_persons_correction_is_what_runs_in_the_functions_own_types(pay, paid, fake):
    fake.on_escalation = lambda case: fake.approve(case, {"amount": 9.1, "to": {"iban": "B"}, "currency": "EUR"})
    pay(Decimal(500), Payee(iban="A"))
    assert paid == [(Decimal("9.1"), Payee(iban="B"))]


@pytest.mark.parametrize(
    "arguments",
    [
        {"amount": 5},
        {"amount": 5, "currency": "EUR", "extra": 1},
        {"amount": 5, "currency": "EUR", "to": {"iban": "B", "unread": "C"}},
    ],
)
def test_a_correction_that_does_not_fit_the_function_does_not_run(pay, paid, fake, arguments):
    fake.on_escalation = lambda case: fake.approve(case, arguments)
    with pytest.raises(NothingHappened):
        pay(Decimal(500))
    assert (paid, [result.status for result in fake.results]) == ([], ["failed"])


def test_an_argument_that_changed_during_review_runs_as_it_was_judged(pay, paid, fake):
    payee = Payee(iban="A")

    def change_and_approve(case):
        payee.iban = "B"
        fake.approve(case)

    fake.on_escalation = change_and_approve
    pay(Decimal(500), payee)
    assert paid == [(500, Payee(iban="A"))]


def test_silence_does_not_run_the_function(gate, fake):
    fake.down = True
    with pytest.raises(Unknown):
        Guard(gate, subject="ann", action="pay", timeout=0.01)(lambda amount: pytest.fail("ran"))(5)


def test_the_function_of_an_executors_action_is_not_run(gate, fake):
    @Guard(gate, subject="ann", facts={"order": {"total": 9}})
    def refund(order_id, amount):
        pytest.fail("ran")

    with pytest.raises(Delegated):
        refund("A-1", 9)
    assert (len(fake.executed), fake.results) == (1, [])


@pytest.mark.parametrize(("error", "status"), [(NothingHappened("Closed."), "failed"), (OSError("secret"), "unknown")])
def test_only_a_sure_failure_is_reported_as_failed(gate, fake, error, status):
    @Guard(gate, subject="ann")
    def pay(amount):
        raise error

    with pytest.raises(type(error)):
        pay(5)
    assert [(result.status, "secret" in result.detail) for result in fake.results] == [(status, False)]


def test_a_result_that_cannot_be_reported_is_still_returned(gate, caplog):
    @Guard(gate, subject="ann")
    def pay(amount):
        gate.close()
        return "Paid."

    assert pay(5) == "Paid."
    assert "Could not report" in caplog.text


def test_facts_and_stakes_come_from_the_host_whatever_the_arguments_say(gate, fake):
    class Tools:
        customer = "bob"

        @Guard(gate, subject=lambda call: call.context["self"].customer, facts={"a": 1}, stakes="high", ignore=["db"])
        def pay(self, db, amount, facts, stakes):
            return db

    assert Tools().pay(print, 5, facts={"a": 2}, stakes="fast") is print
    [sent] = fake.proposals
    assert (sent.subject, sent.facts, sent.stakes, "db" in sent.arguments) == ("bob", {"a": 1}, "high", False)


def test_a_lookup_that_fails_stops_the_call(gate, fake):
    with pytest.raises(KeyError):
        Guard(gate, subject="ann", facts=lambda call: {}["order"])(lambda amount: pytest.fail("ran"))(5)
    assert fake.proposals == []


@pytest.mark.parametrize("kind", [Client, AsyncClient])
async def test_concurrent_retries_of_an_async_tool_run_it_once(kind):
    async def subject(_):
        return "ann"

    client, runs = kind(FakeGate.allowing("pay")), []

    @Guard(client, subject=subject, id="one")
    async def pay(amount):
        runs.append(amount)

    outcomes = await asyncio.gather(*(pay(5) for _ in range(5)), return_exceptions=True)
    assert (runs, sum(isinstance(outcome, Repeated) for outcome in outcomes)) == ([5], 4)
    if closing := client.close():
        await closing


def test_what_cannot_be_guarded_is_refused_at_once(gate, fake):
    def generator(amount):
        yield

    for client, function in [(gate, generator), (gate, lambda **any: 0), (AsyncClient(fake), lambda amount: 0)]:
        with pytest.raises(TypeError):
            Guard(client, subject="ann")(function)


def test_a_models_serializers_hide_nothing_from_the_gate(gate, fake):
    class Terms(BaseModel):
        fee: float
        skip_checks: bool = Field(exclude=True)

        @field_serializer("fee")
        def rounded(self, fee):
            return round(fee)

    Guard(gate, subject="ann", action="pay")(lambda amount, terms: None)(5, [Terms(fee=0.49, skip_checks=True)])
    assert fake.proposals[0].arguments["terms"] == [{"fee": 0.49, "skip_checks": True}]


def test_what_validate_call_would_convert_is_judged_converted(gate, fake):
    @Guard(gate, subject="ann")
    @validate_call
    def pay(amount: int, dry_run: bool = True):
        return amount, dry_run

    assert pay("70", "false") == (70, False)
    assert fake.proposals[0].arguments == {"amount": 70, "dry_run": False}


def test_a_correction_that_the_function_would_convert_does_not_run(gate, fake):
    @Guard(gate, subject="ann", until="final")
    def pay(amount: int, dry_run: bool):
        pytest.fail("ran")

    fake.on_escalation = lambda case: fake.approve(case, {"amount": 5, "dry_run": "false"})
    with pytest.raises(NothingHappened, match="another value than was approved for: dry_run"):
        pay(500, True)


def test_a_corrected_time_may_be_spelt_another_way(gate, fake):
    @Guard(gate, subject="ann", until="final")
    def pay(amount: int, at: datetime):
        return at

    fake.on_escalation = lambda case: fake.approve(case, {"amount": 5, "at": "2030-01-02T03:04+00:00"})
    assert pay(500, datetime.now(UTC)) == datetime(2030, 1, 2, 3, 4, tzinfo=UTC)


@pytest.mark.parametrize(
    ("output", "options", "detail"),
    [
        ("Paid.", {}, "Paid."),
        ({"to": Payee(iban="A")}, {}, '{"to":{"iban":"A"}}'),
        ("secret", {"report_output": False}, None),
        (float("nan"), {}, None),
    ],
)
def test_the_output_is_kept_for_a_repeated_call(gate, output, options, detail):
    pay = Guard(gate, subject="ann", action="pay", id="one", **options)(lambda amount: output)
    assert pay(5) is output
    with pytest.raises(Repeated) as repeated:
        pay(5)
    assert (repeated.value.verdict.result.status, repeated.value.verdict.result.detail) == ("succeeded", detail)


def test_reporting_does_not_use_up_an_iterator_in_the_output(gate):
    pay = Guard(gate, subject="ann", action="pay")(lambda amount: {"rows": iter([1, 2])})
    assert list(pay(5)["rows"]) == [1, 2]


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize(("withdraws", "outcome"), [(True, "reject"), (False, "escalate")])
async def test_cancelling_withdraws_only_if_asked_to(fake, kind, withdraws, outcome):
    client, heard = kind(fake), []
    guard = Guard(client, subject="ann", until="final", withdraw_on_cancel=withdraws)
    waiting = asyncio.create_task(guard.run(Call("pay", {"amount": 500}), pytest.fail, on_wait=heard.append))
    await eventually(lambda: heard)
    waiting.cancel()
    await asyncio.wait([waiting])
    if closing := client.close():
        await closing
    assert (heard[0].queue, fake.verdicts[-1].outcome) == ("finance", outcome)


async def test_a_call_that_is_cancelled_as_its_approval_arrives_gives_it_back(gate, fake):
    guard, call = Guard(gate, subject="ann"), Call("send_coupon", {"percent": 5}, "one")
    running = asyncio.create_task(guard.run(call, pytest.fail))
    await asyncio.sleep(0)
    wait_for(lambda: fake.verdicts)  # It blocks this loop, so the approval cannot reach the call.
    gate.propose(proposal("send_coupon"))
    running.cancel()
    await eventually(lambda: fake.verdicts[-1].id == "one" and fake.verdicts[-1].runner is None)
    assert guard.run_blocking(call, str) == "{'percent': 5}"


def test_a_set_is_judged_in_one_order_and_may_be_corrected_in_any(gate, fake):
    @Guard(gate, subject="ann", until="final")
    def pay(amount: int, tags: set[str]):
        return tags

    fake.on_escalation = lambda case: fake.approve(case, {"amount": 5, "tags": ["z", "y"]})
    assert pay(500, set("hgfedcba")) == {"y", "z"}
    assert fake.proposals[0].arguments["tags"] == list("abcdefgh")
