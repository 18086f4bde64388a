import signal
import uuid

import pytest

from tests.support.checking import EXAMPLES, jsonl, outcomes, printed, refund
from tests.support.kafka import create_topics, produce, read_all
from tests.support.model import ModelServer
from tests.support.processes import run_cli, start_cli
from tests.support.service import service


@pytest.fixture(scope="module")
def gate(broker):
    """The flags that reach a running gate whose critic approves."""
    prefix = f"test-{uuid.uuid4().hex[:12]}"
    with ModelServer() as model, service(broker, prefix, EXAMPLES / "refunds/policy.yaml", *model.flags):
        yield "--broker", broker, "--prefix", prefix


@pytest.fixture
def no_gate(broker, prefix):
    create_topics(broker, f"{prefix}.proposed", f"{prefix}.feedback", settings={"max.message.bytes": "100000"})
    return "--broker", broker, "--prefix", prefix


def test_each_line_gets_its_own_verdict_in_order(gate):
    sound, stopped = refund("a"), refund("b", amount=9000)
    withdrawal = {"withdraw": True, "id": "b", "subject": stopped["subject"]}
    lines = jsonl(sound, sound, refund("a", amount=1), '{"id": "cut', stopped, withdrawal)
    verdicts = printed(run_cli("propose", *gate, "--wait", input=lines))
    reasons = [reason for _, reason in outcomes(verdicts)]
    assert reasons == ["approved", "approved", "conflict", "malformed", "rule", "withdrawn"]
    assert [verdict["repeat"] for verdict in verdicts[:2]] == [False, True]


def test_tail_follows_from_the_end_unless_told_otherwise(gate):
    printed(run_cli("propose", *gate, "--wait", input=jsonl(refund("before"))))
    with start_cli("tail", *gate, "--text") as tail:
        tail.wait_for_line("Following")
        printed(run_cli("propose", *gate, input=jsonl(refund("after"))))
        tail.wait_for_line("execute +after +refund for customer-after +approved")
        assert tail.stop(signal.SIGINT) == 130
    assert "before" not in tail.output
    [executed] = printed(run_cli("tail", "execute", *gate, "--no-follow", "--subject", "customer-before"))
    assert executed["proposal"] == refund("before")


def test_lines_go_as_they_are_and_one_that_kafka_refuses_stops_no_other(broker, prefix, no_gate):
    lines = ['{"subject":  "c", "amount": 98.0}', '"' + "x" * 200_000 + '"', "not json"]
    result = run_cli("propose", *no_gate, input=jsonl(*lines))
    assert result.returncode == 2
    assert "Line 2 was not sent" in result.stderr
    records = read_all(broker, f"{prefix}.proposed")
    assert [(record.key, record.value) for record in records] == [(b"c", lines[0].encode()), (None, b"not json")]


def test_silence_is_reported_as_unknown(no_gate):
    result = run_cli("propose", *no_gate, "--wait", "--timeout", "1s", input=jsonl(refund("a")))
    assert (result.returncode, result.stdout) == (2, "")
    assert "line 1" in result.stderr
    assert "unknown" in result.stderr


def test_tail_shows_records_that_are_not_json(broker, prefix, no_gate):
    produce(broker, f"{prefix}.proposed", [b"\xff\x1b", None, '{\n"a": 1}'])
    records = printed(run_cli("tail", f"{prefix}.proposed", *no_gate, "--no-follow"))
    assert [record.get("unreadable", record) for record in records] == ["\ufffd\x1b", None, {"a": 1}]


def test_a_callers_repeat_with_other_evidence_gets_its_reply(gate):
    first = refund("called", amount=9000) | {"caller": "a" * 16}
    again = first | {"caller": "b" * 16, "conversation": []}
    verdicts = printed(run_cli("propose", *gate, "--wait", input=jsonl(first, again)))
    assert [(verdict["reason"], verdict["repeat"]) for verdict in verdicts] == [("rule", False), ("rule", True)]
