"""The commands, on a trail that the real service wrote."""

import json

import pytest

from secondpass.ops.audit.replay import replay
from secondpass.ops.audit.source import open_trail
from secondpass.ops.audit.verify import verify
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import Topics, partition_of
from tests.ops.audit.commands import output_of
from tests.ops.audit.history import APPROVE, POLICY, a_day, refund, resealed
from tests.support.data import ROOT
from tests.support.kafka import Reader, Writer, create_topics, produce, read_all
from tests.support.model import ModelServer
from tests.support.processes import run_cli
from tests.support.service import service

KEY = {"SECONDPASS_AUDIT_KEY": "a key"}


def write_history(broker, prefix, folder, model):
    """Two runs with two policies, an approval, a timeout, a malformed record, and every proposal rerouted."""
    (folder / "first.yaml").write_text(POLICY)
    (folder / "second.yaml").write_text(POLICY.replace("> 500", "> 300"))

    def propose(feedback, *proposals):
        count = len(feedback.values()) + len(proposals)
        for one in proposals:
            wrong = 1 - partition_of(one["subject"], 2) if isinstance(one, dict) else 0
            produce(broker, f"{prefix}.proposed", [one], partition=wrong)
        feedback.wait_for_count(count)

    with service(broker, prefix, folder / "first.yaml", *model.flags, env=KEY) as gate:
        with Reader(broker, f"{prefix}.feedback") as feedback:
            propose(feedback, refund("fine", 400), refund("large", 600), b"{not json")
        gate.stop()
    flags = (*model.flags, "--critic-timeout", "1s")
    with service(broker, prefix, folder / "second.yaml", *flags, env=KEY) as gate:
        with Reader(broker, f"{prefix}.feedback") as feedback:
            feedback.wait_for_count(3)
            [case] = [verdict for verdict in feedback.values() if verdict["id"] == "large"]
            said = {"request_id": "q", "decision": "approve", "by": "reviewer"}
            said |= {name: case[name] for name in ("subject", "id", "digest")}
            produce(broker, f"{prefix}.resolutions", [said], partition=partition_of("c-large", 2))
            feedback.wait_for_count(4)
            model.hang()
            propose(feedback, refund("silent"), refund("stricter", 400))
        gate.stop()


async def test_the_real_gates_trail_verifies_replays_backtests_and_reports(broker, prefix, tmp_path, monkeypatch):
    def cli(*arguments, **options):
        return output_of(*arguments, "--broker", broker, "--prefix", prefix, env=KEY, **options)

    monkeypatch.chdir(tmp_path)
    with ModelServer() as model:
        write_history(broker, prefix, tmp_path, model)
        model.always(APPROVE)
        written = len(read_all(broker, prefix=prefix))
        assert json.loads(cli("audit", "verify", "--json"))["signed"]
        assert "the same" in cli("audit", "replay")
        differences = json.loads(cli("audit", "replay", "--policy", "second.yaml", "--json", code=1))["differences"]
        assert [difference["id"] for difference in differences] == ["fine"]
        tried = json.loads(cli("backtest", "--policy", "first.yaml", "--ask", *model.flags, "--json"))
    assert [(change["id"], change["after"]["outcome"]) for change in tried["changes"]] == [("stricter", "execute")]
    assert "critic_timeout" in cli("audit", "show", "--id", "silent")
    report = json.loads(cli("report", "--json", "--html", "report.html"))
    assert (report["actions"], report["automated"], report["endings"]) == (5, 1, {"open": 3, "approved": 1})
    assert "5 actions" in (tmp_path / "report.html").read_text()

    cli("audit", "export", "-o", "trail.jsonl")
    exported = (tmp_path / "trail.jsonl").read_bytes()
    assert sorted(exported.splitlines()[1:-1]) == sorted(record.value for record in read_all(broker, f"{prefix}.audit"))
    assert "is whole" in cli("audit", "verify", "--from", "-", input=exported)
    assert len(read_all(broker, prefix=prefix)) == written


LEDGER = """
def get(path):
    return {"total": 30000, "paid": False, "vendor_id": "v"} if "invoices" in path else {"iban": "X", "blocked": False}
"""


def test_a_race_for_a_shared_limit_replays_and_backtests_with_every_service_off(broker, prefix, tmp_path):
    def cli(*arguments):
        return output_of(*arguments, "--broker", broker, "--prefix", prefix)

    (tmp_path / "ledger.py").write_text(LEDGER)
    policy, subjects = ROOT / "tests/contract/payments.yaml", {f"p{number}": f"v{number}" for number in range(10)}
    with ModelServer() as model:
        model.always(APPROVE)
        flags = (*model.flags, "--service", "ledger=ledger:get", "--critic-timeout", "60s")
        with service(broker, prefix, policy, *flags, partitions=3, env={"PYTHONPATH": tmp_path}) as gate:
            with Reader(broker, f"{prefix}.feedback") as feedback, Writer(broker) as writer:
                for id, subject in subjects.items():
                    arguments = {"invoice_id": id, "iban": "X", "amount": 30_000}
                    proposal = {"id": id, "subject": subject, "action": "pay_invoice", "arguments": arguments}
                    writer.send(f"{prefix}.proposed", proposal, key=subject)
                feedback.wait_for_count(10)
            gate.stop()
    assert "the same" in cli("audit", "replay")
    for cap, changed in ((100_001, 0), (60_000, 1)):
        (tried := tmp_path / "tried.yaml").write_text(policy.read_text().replace("100000", str(cap)))
        result = json.loads(cli("backtest", "--policy", tried, "--json"))
        assert (result["actions"], result["changed"], result["unanswered"]) == (10, changed, 0)
    stories = "".join(cli("audit", "show", "--id", id) for id in ("p0", "p1", "p2", "p3"))
    assert stories.count("looked up    facts.vendor") == 4 and "it asks for a place of 30000" in stories
    assert json.loads(cli("report", "--json"))["automated"] == 3


def stage(broker, prefix, records, head):
    create_topics(broker, f"{prefix}.audit", f"{prefix}.state")
    produce(broker, f"{prefix}.audit", records)
    if head:
        commit_head(broker, prefix, head)
    return Cluster(broker, Topics(prefix))


def commit_head(broker, prefix, record):
    with Writer(broker) as writer:
        writer.send(f"{prefix}.state", {name: json.loads(record)[name] for name in ("seq", "hash")}, key="m/log")
        for number in range(200):
            writer.send(f"{prefix}.state", b"[0,0]", key=f"e/{number}")


RECORDS = a_day().records
FORGED = resealed(RECORDS[-1], seq=len(RECORDS) + 1, prev=json.loads(RECORDS[-1])["hash"])


@pytest.mark.parametrize(
    ("records", "head", "kinds"),
    [
        (RECORDS[:-1], RECORDS[-1], ["cut_tail"]),
        ([*RECORDS, None, FORGED], RECORDS[-1], ["unreadable", "appended"]),
        ([], None, ["empty"]),
    ],
    ids=["cut", "appended", "empty"],
)
async def test_the_topics_end_is_checked_against_the_gates_state(broker, prefix, records, head, kinds, monkeypatch):
    monkeypatch.setattr("secondpass.ops.audit.source._SETTLING", (0.01,))
    async with open_trail(stage(broker, prefix, records, head), with_ends=True) as trail:
        assert [fault.kind for fault in (await verify(trail)).faults] == kinds


@pytest.mark.parametrize("behind", ["audit", "state"])
async def test_a_commit_that_shows_on_one_topic_first_is_no_alarm(broker, prefix, behind):
    records, head = (RECORDS[:-1], RECORDS[-1]) if behind == "audit" else (RECORDS, RECORDS[-2])
    async with open_trail(stage(broker, prefix, records, head), with_ends=True) as trail:
        if behind == "audit":
            produce(broker, f"{prefix}.audit", RECORDS[-1:])
        else:
            commit_head(broker, prefix, RECORDS[-1])
        assert (await verify(trail)).faults == []


def test_a_missing_trail_is_an_error_and_not_whole(broker, prefix):
    result = run_cli("audit", "verify", "--broker", broker, "--prefix", prefix)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"no topic {prefix}.audit" in result.stderr


async def test_a_running_shadow_verifies_replays_and_compares(broker, prefix, tmp_path):
    live = a_day()
    stage(broker, prefix, live.records, live.records[-1])
    create_topics(broker, f"{prefix}.proposed")
    (policy := tmp_path / "stricter.yaml").write_text(POLICY.replace("> 500", "> 300"))
    with service(broker, prefix, policy, "--shadow", "--role", "gate", partitions=1):
        produce(broker, f"{prefix}.proposed", [refund("harmful", 400), refund("needless", 600)])
        with Reader(broker, f"{prefix}.shadow.audit") as audit:
            audit.wait_for_count(3)
        produce(broker, f"{prefix}.proposed", [refund(f"busy{number}", 600) for number in range(500)])
        async with open_trail(Cluster(broker, Topics(f"{prefix}.shadow")), with_ends=True) as trail:
            assert (await verify(trail)).faults == []
            assert (await replay(trail)).same
    result = json.loads(output_of("audit", "compare", "--broker", broker, "--prefix", prefix, "--json"))
    assert (result["compared"], [(c["id"], c["said"]) for c in result["changes"]]) == (2, [("harmful", "incident")])
