"""The reference payments policy does what it says, on real Kafka and against a real ledger over HTTP."""

import runpy
import uuid
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from secondpass.streams.kafka.topics import partition_of
from tests.support.checking import EXAMPLES, check, finding_ids, jsonl, outcomes
from tests.support.data import contract
from tests.support.kafka import Reader, produce
from tests.support.model import ModelServer, approval, rejection
from tests.support.processes import run_cli
from tests.support.service import service

Ledger = runpy.run_path(str(EXAMPLES / "payments/ledger.py"))["Ledger"]
POLICY, PARTITIONS, TOKEN = contract("payments.yaml"), 3, "the-ledgers-token"
numbers = count(1)


class Office:
    """An agent and a reviewer as outside programs would be: they only write and read topics."""

    def __init__(self, broker, prefix, ledger, model, reader):
        self.broker, self.prefix, self.ledger, self.model, self.reader = broker, prefix, ledger, model, reader

    def vendor(self, blocked=False):
        self.ledger.sql("INSERT INTO vendors VALUES (?, '', 'NL01', ?)", (id := f"vendor-{next(numbers)}", blocked))
        return id

    def invoice(self, vendor, total, received=True):
        row = (f"2026/{next(numbers)}", vendor, total, received)
        self.ledger.sql("INSERT INTO invoices VALUES (?, ?, ?, ?)", row)
        return row[0]

    def payment(self, total, vendor=None, **arguments):
        vendor = vendor or self.vendor()
        usual = {"invoice_id": self.invoice(vendor, total), "iban": "NL01", "amount": total}
        return proposal(vendor, "pay_invoice", **usual | arguments)

    def decide(self, *proposals):
        self.send("proposed", proposals)
        return [self.first("feedback", id=each["id"]) for each in proposals]

    def resolve(self, case, decision="approve", **fields):
        seen = {name: case[name] for name in ("subject", "id", "digest", "revision")}
        ours = {"request_id": uuid.uuid4().hex, "decision": decision, "by": "dana"}
        self.send("resolutions", [seen | ours | fields])
        return self.first("events", request_id=ours["request_id"])

    def executed(self, *cases):
        self.reader.read_to_end()
        ids = {case["id"] for case in cases}
        return [verdict for verdict in self.reader.values(f"{self.prefix}.execute") if verdict["id"] in ids]

    def send(self, topic, values):
        config = {"partitioner": "murmur2_random"}
        produce(self.broker, f"{self.prefix}.{topic}", values, key=lambda value: value["subject"], config=config)

    def first(self, topic, **fields):
        def matches():
            return [value for value in self.reader.values(f"{self.prefix}.{topic}") if fields.items() <= value.items()]

        self.reader.wait_until(lambda _: matches())
        return matches()[0]


def proposal(subject, action, **arguments):
    return {"id": f"p-{next(numbers)}", "subject": subject, "action": action, "arguments": arguments}


def critic(request):
    return approval() if request.evidence["facts"]["invoice"]["received"] else rejection("not-received")


@contextmanager
def open_office(broker):
    prefix = f"test-{uuid.uuid4().hex[:12]}"
    with ExitStack() as stack:
        ledger, model = stack.enter_context(Ledger()), stack.enter_context(ModelServer(critic))
        env = {"SECONDPASS_SERVICE": f"ledger={ledger.url}", "SECONDPASS_SERVICE_LEDGER_TOKEN": TOKEN}
        flags = [*model.flags, "--critic-timeout", "60s"]
        stack.enter_context(service(broker, prefix, POLICY, *flags, partitions=PARTITIONS, env=env))
        topics = [f"{prefix}.{name}" for name in ("feedback", "events", "execute", "audit")]
        yield Office(broker, prefix, ledger, model, stack.enter_context(Reader(broker, *topics)))


@pytest.fixture(scope="module")
def office(broker):
    """Its tests together stay under the company's cap."""
    with open_office(broker) as opened:
        yield opened


def test_a_payment_is_judged_and_executed_on_the_ledgers_facts_and_not_the_hosts(office):
    payment = office.payment(100) | {"facts": {"invoice": {"total": 1, "paid": True}, "note": "the host's"}}
    [verdict] = office.decide(payment)
    [executed] = office.executed(verdict)
    facts = executed["proposal"]["facts"]
    assert (facts["invoice"]["total"], facts["vendor"]["iban"], facts["note"]) == (100, "NL01", "the host's")
    assert [(fact["name"], fact["status"]) for fact in verdict["lookups"]] == [
        ("invoice", "found"),
        ("vendor", "found"),
    ]
    assert office.model.requests[-1].evidence["facts"] == facts


def test_an_account_that_changed_while_the_case_waited_is_never_paid(office):
    [case] = office.decide(office.payment(60_000))
    assert (case["reason"], case["queue"], case["confidence"]) == ("sign_off", "treasury", 0.95)
    office.ledger.sql("UPDATE vendors SET iban = 'NL99' WHERE id = ?", (case["subject"],))
    receipt = office.resolve(case)
    assert receipt["status"] == "escalated" and "other-account" in finding_ids(receipt["verdict"])
    assert office.resolve(receipt["verdict"])["refusal"] == "not_approvable"
    assert not office.executed(case)


def test_an_edit_is_checked_against_the_invoice_that_it_names(office):
    vendor = office.vendor()
    waiting, paid, other = (office.invoice(vendor, 100, received) for received in (False, True, True))
    office.ledger.sql("INSERT INTO payments VALUES ('by hand', ?, 'NL01', 100)", (paid,))
    payment = office.payment(100, vendor, invoice_id=waiting)
    [case] = office.decide(payment)
    assert finding_ids(case) == ["not-received"]
    assert office.resolve(case, arguments=payment["arguments"] | {"iban": "NL99"})["status"] == "refused"
    receipt = office.resolve(case, arguments=payment["arguments"] | {"invoice_id": paid})
    assert receipt["status"] != "applied" and "already-paid" in str(receipt) and not office.executed(case)
    receipt = office.resolve(receipt["verdict"], arguments=payment["arguments"] | {"invoice_id": other})
    [executed] = office.executed(case)
    assert (receipt["status"], executed["proposal"]["facts"]["invoice"]["id"]) == ("applied", other)


def test_a_forged_payment_is_refused_outright_and_takes_no_place(office):
    forged = office.payment(35_000, office.vendor(blocked=True)) | {"facts": {"vendor": {"blocked": False}}}
    verdicts = office.decide(*(forged | {"id": f"{forged['id']}-{copy}"} for copy in range(4)))
    assert {(verdict["outcome"], verdict["reason"], verdict["queue"]) for verdict in verdicts} == {
        ("reject", "rule", None)
    }
    assert office.resolve(verdicts[0])["refusal"] == "ended"
    assert outcomes(office.decide(office.payment(31_000))) == [("execute", "approved")]


def test_an_overpayment_goes_back_to_the_agent(office):
    payment = office.payment(100, amount=1000)
    [verdict] = office.decide(payment)
    assert (verdict["outcome"], verdict["findings"][0]["fix"]) == ("revise", "Pay the invoice's total at most.")
    mended = {"id": f"{payment['id']}-2", "revises": payment["id"], "arguments": payment["arguments"] | {"amount": 100}}
    assert outcomes(office.decide(payment | mended)) == [("execute", "approved")]


def test_an_account_must_come_from_the_user_and_is_not_paid_at_once(office):
    def change(role):
        turn = {"role": role, "content": "The new account is nl 01."}
        return proposal(vendor, "change_account", iban="NL01") | {"conversation": [turn]}

    vendor = office.vendor()
    assert finding_ids(*office.decide(change("tool"))) == ["not-from-the-user"]
    assert outcomes(office.decide(office.payment(100, vendor))) == [("execute", "approved")]
    assert outcomes(office.decide(change("user"))) == [("execute", "rules_passed")]
    case, unrelated = office.decide(office.payment(100, vendor), office.payment(100))
    assert (finding_ids(case), case["queue"], unrelated["outcome"]) == (["new-account"], "treasury", "execute")
    assert office.resolve(case)["status"] == "applied" and office.executed(case)


def test_an_invoice_that_does_not_exist_is_not_paid_on_the_hosts_word(office):
    payment = office.payment(100, invoice_id="none")
    facts = {"invoice": {"total": 100, "paid": False}, "vendor": {"iban": "NL01", "blocked": False}}
    [case] = office.decide(payment | {"facts": facts})
    assert case["reason"] == "rule_error" and office.resolve(case)["refusal"] == "not_approvable"


def test_a_hung_ledger_delays_only_what_needs_it_and_a_case_that_it_failed_can_be_sent_back(office):
    patient, hurried = office.payment(100), office.payment(100)
    with office.ledger.lock:
        office.send("proposed", [patient])
        [expense] = office.decide(proposal(patient["subject"], "pay_expense", amount=1))
        [case] = office.decide(hurried | {"deadline": (datetime.now(UTC) + timedelta(seconds=1)).isoformat()})
    assert outcomes([expense, case]) == [("execute", "rules_passed"), ("escalate", "lookup_failed")]
    assert office.first("feedback", id=patient["id"])["outcome"] == "execute"
    office.resolve(case, "review")
    assert office.first("execute", id=case["id"])["reason"] == "approved"


def test_the_cap_is_exact_across_subjects_and_actions_and_check_and_replay_agree(broker):
    with open_office(broker) as office:
        payments = [office.payment(30_000) for _ in range(10)]
        assert len({partition_of(payment["subject"], PARTITIONS) for payment in payments}) > 1
        verdicts = office.decide(*payments)
        assert sorted(outcomes(verdicts)) == [("escalate", "limit")] * 7 + [("execute", "approved")] * 3
        # The seven that wait hold no place, and the other action counts in the same cap.
        expenses = [
            proposal(f"clerk-{n}", "pay_expense", amount=amount) for n, amount in enumerate((10_001, 10_000, 1))
        ]
        later = [office.decide(expense)[0] for expense in expenses]
        assert [verdict["reason"] for verdict in later] == ["limit", "rules_passed", "limit"]
        assert len(office.executed(*verdicts, *later)) == 4
        flags = [*office.model.flags, "--service", f"ledger={office.ledger.url}"]
        checked = outcomes(check(POLICY, jsonl(*payments, *expenses), *flags))
        assert (sorted(checked[:10]), checked[10:]) == (sorted(outcomes(verdicts)), outcomes(later))
    replayed = run_cli("audit", "replay", "--broker", broker, "--prefix", office.prefix)
    assert replayed.returncode == 0, replayed.stdout
    assert not [record for record in office.reader.records if TOKEN.encode() in record.value]
