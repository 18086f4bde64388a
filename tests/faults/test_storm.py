"""The long run at its smallest, so that it keeps working. Its history then shows that the newer checks can fail."""

import json

import pytest

from tests.faults.checker import violations
from tests.faults.checker.spool import Record, Spool
from tests.faults.storm.run import Plan, Storm
from tests.faults.test_checker import kinds

pytestmark = [pytest.mark.kafka, pytest.mark.timeout(900)]

FAULTS = dict.fromkeys(["delete_state", "crash_around_a_commit", "push_policy", "kill_client", "kill_executor"], 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("storm") / "run"


@pytest.fixture(scope="module")
def report(folder):
    return Storm(Plan(1500, FAULTS, rate=300, brokers=1, seconds=600), folder).run()


def test_the_guarantee_holds_with_every_part_in_play(report):
    assert (report["failures"], report["violations"], report["faults"]) == ([], [], FAULTS)
    paths = "looked up", "reviewed", "resolved by people", "repeats", "rerouted", "verdict escalate/conflict"
    ends = "executed by caller", "executed by executor", "stopped by uses", "stopped by total", "result failed"
    assert [way for way in paths + ends if not report["mix"].get(way)] == []


def one(topic, chosen, change=None):
    """Doctors the first record that is `chosen`: changes its message or, with no `change`, drops it."""

    def doctor(history):
        records = history.topics[topic]
        at, record = next((at, each) for at, each in enumerate(records) if each.json and chosen(each.json))
        value = change and json.dumps(record.json | change(record.json), separators=(",", ":")).encode()
        records[at : at + 1] = [Record(record.partition, record.offset, record.key, value)] if change else []

    return doctor


def logged(log, change):
    def doctor(history):
        history.logs[log] = [doctored for entry in history.logs[log] for doctored in change(entry)]

    return doctor


def drop_an_input(history):
    del history.topics["proposed"][0]


def repeat_an_input(history):
    history.topics["audit"].append(next(each for each in history.topics["audit"] if each.json["event"] == "result"))


def share_a_key(history):
    first = history["execute"][0]
    one("execute", lambda each: each != first, lambda _: {"idempotency_key": first["idempotency_key"]})(history)


def forget_the_unfinished(history):
    history.topics["state"] = [record for record in history.topics["state"] if record.key[:2] != b"u/"]
    logged("runs", lambda run: [run] * (run["by"] != "caller"))(history)


def give_every_voucher_to_one_claim(history):
    for record in history.topics["execute"]:
        if record.json["action"] == "voucher":
            record.json["proposal"]["arguments"]["voucher"] = "the same"


def age_the_facts(history):
    for record in history.topics["audit"]:
        if record.json["event"] == "lookup" and "verdict" not in record.json:
            record.json["at"] = "2001-01-01T00:00:00Z"


def is_conflict(record):
    return record.get("verdict", {}).get("reason") == "conflict"


def has_verdict(record):
    return "verdict" in record and not record["verdict"]["repeat"]


@pytest.mark.parametrize(
    ("doctor", "kind"),
    [
        (drop_an_input, "input not counted once"),
        (repeat_an_input, "input not counted once"),
        (one("feedback", lambda each: each["repeat"], lambda _: {"outcome": "clarify"}), "repeat differs"),
        (
            one("audit", is_conflict, lambda each: {"verdict": each["verdict"] | {"reason": "rule"}}),
            "conflict misjudged",
        ),
        (
            one("audit", has_verdict, lambda each: {"verdict": each["verdict"] | {"policy": "0"}}),
            "not the policy in force",
        ),
        (one("audit", lambda each: each["event"] == "policy"), "not the policy in force"),
        (one("audit", lambda each: each["seq"] == 100), "audit broken"),
        (logged("model", lambda entry: [entry | {"checklist": "price list 99"}]), "no approval in time"),
        (logged("service", lambda _: []), "not on the service's facts"),
        (age_the_facts, "not on the service's facts"),
        (logged("runs", lambda run: [run] * (1 + (run["by"] == "caller"))), "run twice"),
        (logged("runs", lambda run: [run, run | {"key": "another"}] * (run["by"] == "executor")), "run twice"),
        (logged("runs", lambda run: [run] * (run["by"] == "caller")), "action lost"),
        (forget_the_unfinished, "action lost"),
        (logged("runs", lambda run: [run | {"id": "invented"}]), "run without approval"),
        (logged("runs", lambda run: [run | {"arguments": {}}]), "run without approval"),
        (logged("runs", lambda run: [run | {"paid": True}]), "result untrue"),
        (share_a_key, "idempotency key shared"),
        (give_every_voucher_to_one_claim, "limit exceeded"),
    ],
)
def test_a_doctored_history_is_caught(report, folder, doctor, kind):
    history = Spool(folder / "history").whole()
    doctor(history)
    assert kind in kinds(violations(history, *policies_of(folder)))


def policies_of(folder):
    return [json.loads(path.read_text()) for path in folder.glob("policy-*.json")]


@pytest.mark.parametrize(
    ("given", "believed", "kind"),
    [
        ('"max_count": 3,', '"max_count": 2,', "limit exceeded"),
        ('"max_count": 3,', '"max_count": 4,', "refused with room"),
        ("args.amount > 2", "args.amount > ", "against its policy's rules"),
        ("args.amount > 2", "args.amount > 9", "stopped by another policy's rule"),
        ("storm-1", "storm-99", "not the policy in force"),
        ("", "", None),
    ],
)
def test_a_gate_that_judged_by_another_policy_than_it_was_given_is_caught(report, folder, given, believed, kind):
    policies = json.loads(json.dumps(policies_of(folder)).replace(given, believed))
    found = kinds(violations(Spool(folder / "history").whole(), *policies))
    assert kind in found if kind else not found
