"""Bad input never stops a partition, never executes, and is kept in the audit."""

import base64
import codecs
import json

import pytest

from secondpass.schemas.wire import MAX_DEPTH, MAX_RECORD_BYTES
from tests.support.core import Gate, answer, nested, policy, replay, said

HEAD = b'{"id":"a","subject":"s","action":"refund",'
GOOD = HEAD + b'"arguments":{"amount":98}}'
MALFORMED = {
    "tombstone": (None, "tombstone"),
    "empty": (b"", "JSON"),
    "cut off": (GOOD[:-2], "JSON"),
    "two objects": (GOOD + GOOD, "JSON"),
    "a list": (b"[" + GOOD + b"]", "object"),
    "repeated key": (HEAD + b'"arguments":{"amount":1,"amount":9999}}', "amount"),
    "escaped repeated key": (HEAD + b'"arguments":{"amount":1,"\\u0061mount":9999}}', "amount"),
    "NaN": (HEAD + b'"arguments":{"amount":NaN}}', "JSON"),
    "overflow": (HEAD + b'"arguments":{"amount":1e999}}', "range"),
    "underflow": (HEAD + b'"arguments":{"amount":1e-999}}', "digits"),
    "wide integer": (HEAD + b'"arguments":{"amount":18446744073709551616}}', "64 bits"),
    "rounded": (HEAD + b'"arguments":{"amount":5000.0000000000000001}}', "digits"),
    "null arguments": (HEAD + b'"arguments":null}', "arguments"),
    "list arguments": (HEAD + b'"arguments":[]}', "arguments"),
    "misspelt safeguard": (HEAD + b'"arguments":{},"expire_at":"2020-01-01T00:00:00Z"}', "expire_at"),
    "naive time": (HEAD + b'"arguments":{},"deadline":"2040-01-01T00:00:00"}', "deadline"),
    "numeric time": (HEAD + b'"arguments":{},"deadline":1900000000}', "deadline"),
    "confidence": (HEAD + b'"arguments":{},"confidence":93}', "confidence"),
    "later version": (HEAD + b'"arguments":{},"schema_version":2}', "schema_version"),
    "blank subject": (GOOD.replace(b'"s"', b'" "'), "subject"),
    "position as id": (GOOD.replace(b'"a"', b'"@proposed:0:9"'), "id"),
    "lone surrogate": (HEAD + b'"arguments":{"a":"\\ud800"}}', "JSON"),
    "latin-1": (HEAD + b'"arguments":{"a":"caf\xe9"}}', "JSON"),
    "utf-16": (GOOD.decode().encode("utf-16"), "JSON"),
    "very deep": (b"[" * 100_000, f"deeper than {MAX_DEPTH}"),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_what_is_not_a_proposal_escalates_under_its_position_and_is_kept(name):
    raw, cause = MALFORMED[name]
    gate = Gate(policy(critic="none"))
    verdict = gate.send("proposed", raw).verdict
    assert (said(verdict), verdict.id) == (("escalate", "malformed"), "@proposed:0:0")
    assert cause in verdict.detail
    kept = json.loads(gate.audit[-1])["input"]
    assert (base64.b64decode(kept["base64"]) if "base64" in kept else kept.get("text", "").encode()) == (raw or b"")
    gate.restart()
    assert gate.send("proposed", GOOD).verdict.outcome == "execute"
    assert replay(gate.audit) == gate.audit


@pytest.mark.parametrize("raw", [codecs.BOM_UTF8 + GOOD, b"\r\n" + GOOD + b"\r\n", GOOD[:-1] + b',"facts":null}'])
def test_a_record_as_people_save_it_reads_the_same(raw):
    gate = Gate(policy(critic="none"))
    gate.send("proposed", GOOD)
    assert gate.send("proposed", raw).verdict.repeat


@pytest.mark.parametrize("channel", ["opinions", "resolutions", "results"])
def test_junk_on_an_internal_topic_is_audited_and_decides_nothing(channel):
    gate = Gate()
    gate.propose()
    step = gate.send(channel, {"subject": "s", "id": "a", "verdict": "approve"})
    assert (step.verdict, gate.standing()) == (None, None) and step.note.startswith("Ignored")


def test_a_proposal_too_large_for_the_topics_is_answered_under_its_own_id():
    gate = Gate(max_bytes=50_000)
    first, again = (gate.propose(facts={"a": "x" * 50_000}) for _ in range(2))
    assert (said(first), first.id, again.repeat) == (("escalate", "too_large"), "a", True)
    assert gate.resolve("approve").refusal == "not_approvable"


def test_a_record_beyond_the_limit_is_refused_unread():
    verdict = Gate(max_bytes=50_000).send("proposed", b" " * MAX_RECORD_BYTES + GOOD).verdict
    assert verdict.reason == "malformed" and f"{MAX_RECORD_BYTES:,}" in verdict.detail


@pytest.mark.parametrize("filler", [b"\0", b"\xff", b'"', "😀".encode()])
def test_junk_that_grows_when_escaped_still_fits_every_topic(filler):
    gate = Gate(max_bytes=400_000)
    assert gate.send("proposed", filler * (400_000 // len(filler))).verdict.reason == "malformed"


def test_an_edit_that_would_not_fit_is_refused():
    gate = Gate(max_bytes=400_000)
    gate.decide(text="")
    assert gate.resolve("approve", arguments={"a": "x" * 200_000}).refusal == "invalid"
    assert gate.resolve("approve", arguments={"a": "x" * 130_000}).status == "applied"


def test_nesting_at_the_limit_passes_through_every_output_and_a_restore():
    rules = [{"id": "deep", "when": "has(args.stop) && size(args.amount) > 0"}]
    gate = Gate(policy(queue="treasury", rules=rules, context={"hide": ["facts.a.b"]}))
    deep = nested(MAX_DEPTH - 2)
    assert gate.decide("flagged", deep, answer("approve", 0.9, "wordy"), facts={"a": deep}).flagged
    gate.propose("a", arguments={"amount": deep, "stop": True})
    assert gate.resolve("approve", arguments={"amount": deep}).status == "needs_approver"
    gate.restart()
    assert gate.resolve("approve", by="bob").status == "applied"
    assert gate.propose("a", arguments={"amount": deep, "stop": True}).repeat
    assert len(gate.executed) == 2 and replay(gate.audit) == gate.audit
    assert f"deeper than {MAX_DEPTH}" in gate.propose("deeper", [deep]).detail


@pytest.mark.parametrize(("room", "cut"), [(12_000, True), (100_000, False)])
def test_findings_that_would_outgrow_a_small_topic_are_cut_short_and_none_is_dropped(room, cut):
    gate = Gate(policy(arguments={"additionalProperties": {"const": "€" * 600}}), max_bytes=room * 4 // 9, room=room)
    step = gate.send("proposed", json.loads(GOOD) | {"arguments": dict.fromkeys("abcdefghij", 1)})
    assert (step.verdict.reason, len(step.verdict.findings)) == ("invalid_arguments", 10)
    assert ("cut to fit" in (step.verdict.detail or "")) == cut
    assert max(map(len, [step.outlet_record(), *gate.stored.values(), *gate.audit])) < room


def test_a_plan_whose_findings_were_cut_short_can_still_be_approved():
    gate = Gate(policy(plan={"steps": "args.steps"}), max_bytes=5300, room=12_000)
    steps = [{"id": f"{number}" * 400, "action": "ship", "risk": "high"} for number in range(3)]
    assert "cut to fit" in gate.propose(arguments={"steps": steps}).detail
    assert gate.resolve("approve").status == "applied" and len(gate.executed) == 1
    assert max(map(len, gate.audit)) < 12_000


@pytest.mark.parametrize(
    "arguments",
    [
        b'{"amount":1,"amount":9999}',
        b'{"amount":123456789012345678901234567890}',
        b'{"amount":0.10000000000000000001}',
        b'{"amount":1e999}',
        b'{"amount":%s}' % (b"[" * MAX_DEPTH + b"]" * MAX_DEPTH),
    ],
)
def test_a_long_compact_record_is_read_as_strictly_as_a_short_one(arguments):
    record = HEAD + b'"metadata":{"padding":"%s"},"arguments":%%s}' % (b"x" * 2000)
    assert Gate().send("proposed", record % b'{"amount":0.1}').reviews
    assert said(Gate().send("proposed", record % arguments).verdict) == ("escalate", "malformed")
