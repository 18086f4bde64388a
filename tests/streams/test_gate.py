"""The service on a real broker, fed and read by a client library that is not its own."""

import json
import time
from collections import Counter

import psutil
import pytest

from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.proposal import action_digest
from secondpass.streams.kafka.topics import partition_of
from tests.support.data import contract
from tests.support.kafka import Reader, Writer, produce, read_all
from tests.support.model import ModelServer
from tests.support.processes import run_cli
from tests.support.service import service

POLICY = contract("refunds.yaml")


def refund(id, amount=98, subject=None, **more):
    subject = subject or f"customer-{id}"
    facts = {"order": {"customer_id": subject, "status": "delivered", "total": 980}}
    arguments = {"order_id": f"order-{id}", "amount": amount}
    return {"id": id, "subject": subject, "action": "refund", "arguments": arguments, "facts": facts, **more}


def verdicts(broker, prefix, count):
    with Reader(broker, f"{prefix}.feedback") as reader:
        reader.wait_for_count(count)
        return [record.json for record in reader.read_to_end()]


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


def test_each_verdict_reaches_its_topics_with_its_audit_record(broker, prefix, model):
    proposals = [refund("good", metadata={"ticket": 7}), refund("big", 5001)]
    with service(broker, prefix, POLICY, *model.flags) as process:
        produce(broker, f"{prefix}.proposed", proposals)
        feedback = {verdict["id"]: verdict for verdict in verdicts(broker, prefix, 2)}
        listening = [c for c in psutil.Process(process.popen.pid).net_connections() if c.status == psutil.CONN_LISTEN]
        assert process.stop() == 0
    assert not listening, "Faust's web server, or anything else, must not listen unasked"
    [executed] = read_all(broker, f"{prefix}.execute")
    assert executed.key == b"customer-good"
    assert executed.json == feedback["good"] | {"proposal": proposals[0]}
    assert executed.json["digest"] == action_digest("refund", proposals[0]["arguments"])
    [escalated] = read_all(broker, f"{prefix}.escalate.finance")
    assert escalated.json == feedback["big"] | {"proposal": proposals[1]}
    audit = [AuditRecord.model_validate(record.json) for record in read_all(broker, f"{prefix}.audit")]
    proposed, heard = (record for record in audit if record.id == "good")
    assert proposed.input == proposals[0]
    assert json.loads(heard.input["answer"])["verdict"] == "approve"
    assert (heard.input["model"], heard.verdict.outcome) == ("canned", "execute")
    assert {record.input["policy"]["name"] for record in audit if record.event == "policy"} == {"refunds"}


def test_bad_records_escalate_by_position_and_never_stop_the_partition(broker, prefix, model):
    sound = json.dumps(refund("x"))
    bad = [
        None,
        b"",
        b"\xff\xfe\x00",
        sound[:-9],
        sound.replace("98,", "NaN,").replace("98}", "NaN}"),
        sound.replace('"amount": 98', '"amount": 9800, "amount": 98'),
        refund("x") | {"arguments": None},
        refund("x") | {"arguments": [98]},
        "[" * 100_000,
        refund("x", metadata={"padding": "x" * 5_000_000}),
    ]
    with service(broker, prefix, POLICY, *model.flags):
        produce(broker, f"{prefix}.proposed", [*bad, refund("after")], partition=0)
        found = {verdict["id"]: verdict["reason"] for verdict in verdicts(broker, prefix, len(bad) + 1)}
    assert found == {f"@{prefix}.proposed:0:{n}": "malformed" for n in range(len(bad))} | {"after": "approved"}
    kept = {
        r.json["origin"]["offset"]: r.json["input"]
        for r in read_all(broker, f"{prefix}.audit")
        if "origin" in r.json and r.json["event"] == "unreadable"
    }
    assert kept[3]["text"] == bad[3]
    assert kept[9]["clipped"]


def test_a_subject_has_one_limit_and_one_memory_on_whatever_partition_it_lands(broker, prefix, model):
    hour_ago = int(time.time() * 1000) - 3_600_000
    with service(broker, prefix, POLICY, *model.flags, partitions=4):
        for partition, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
            with Writer(broker, codec=codec) as writer:
                writer.send(f"{prefix}.proposed", refund(f"r{partition}", subject="one"), partition=partition)
        first = verdicts(broker, prefix, 4)
        elsewhere = (partition_of("one", 4) + 1) % 4
        produce(broker, f"{prefix}.proposed", [refund("r0", subject="one")], partition=elsewhere)
        produce(
            broker, f"{prefix}.proposed", [refund("old", subject="one")], partition=elsewhere, timestamp_ms=hour_ago
        )
        repeat, old = verdicts(broker, prefix, 6)[4:]
    assert Counter(verdict["reason"] for verdict in first) == {"approved": 3, "limit": 1}
    assert (repeat["id"], repeat["repeat"]) == ("r0", True)
    assert old["reason"] == "stale"
    assert len(read_all(broker, f"{prefix}.execute")) == 3


def test_with_no_model_start_up_says_so_and_survivors_escalate(broker, prefix):
    with service(broker, prefix, POLICY) as process:
        produce(broker, f"{prefix}.proposed", [refund("a")])
        [verdict] = verdicts(broker, prefix, 1)
        assert "no model is set" in process.output
    assert (verdict["outcome"], verdict["reason"], verdict["findings"]) == ("escalate", "critic_error", [])


def test_a_shadow_records_what_it_would_do_and_writes_nothing_live(broker, prefix, model, tmp_path):
    stricter = tmp_path / "stricter.yaml"
    stricter.write_text(POLICY.read_text().replace("> 5000", "> 50"))
    with service(broker, prefix, POLICY, *model.flags):
        produce(broker, f"{prefix}.proposed", [refund("before")])
        verdicts(broker, prefix, 1)
        with (
            service(broker, prefix, stricter, *model.flags, "--shadow"),
            Reader(broker, f"{prefix}.shadow.audit") as audit,
        ):
            produce(broker, f"{prefix}.proposed", [refund("a"), refund("b", 10)])
            audit.wait_until(lambda records: sum("verdict" in record.json for record in records) == 2)
            would = {value["id"]: value["verdict"]["reason"] for value in audit.values() if "verdict" in value}
        live = verdicts(broker, prefix, 3)
    assert would == {"a": "rule", "b": "approved"}
    assert [verdict["reason"] for verdict in live] == ["approved"] * 3
    assert read_all(broker, pattern=rf"{prefix}\.shadow\.(execute|feedback|escalate\..*)") == []


def test_a_faulty_policy_stops_start_up_with_its_line(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(POLICY.read_text().replace("args.amount > 5000", "args.amuont > 5000"))
    result = run_cli("run", "--policy", policy)
    assert result.returncode == 2
    assert "policy.yaml:25" in result.stderr and "did you mean 'amount'" in result.stderr
