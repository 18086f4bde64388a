"""Samples of each stored format, as released. They are never regenerated: a new format version gets a new folder."""

import json
from pathlib import Path

import pytest

from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.state import LogMeta, Table
from tests.ops.audit.commands import output_of
from tests.support.core import SECOND, START, Gate, answer, said

V1 = Path(__file__).with_name("v1")
AUDIT = [AuditRecord.model_validate_json(line) for line in (V1 / "audit.jsonl").read_bytes().splitlines()[1:-1]]
STATE = {
    row["key"].encode(): row["value"].encode()
    for row in map(json.loads, (V1 / "state.jsonl").read_bytes().splitlines())
}


@pytest.fixture
def gate():
    gate = Gate(Rulebook.load(V1 / "policy.yaml"))
    gate.stored, gate.now = dict(STATE), START + 12 * SECOND
    gate.restart()
    return gate


def test_the_policy_keeps_its_digest():
    assert {record.policy for record in AUDIT} == {Rulebook.load(V1 / "policy.yaml").policy.digest}


def test_the_state_sample_has_every_table_and_the_trails_head():
    assert {key[:1].decode() for key in STATE} == set("cbpmesrxft") <= set(Table)
    head = LogMeta.model_validate_json(STATE[b"m/log"])
    assert (head.seq, head.hash) == (AUDIT[-1].seq, AUDIT[-1].hash)


def test_remembered_identities_still_answer(gate):
    repeat = gate.propose("paid", 98.5, agent="bot")
    assert (repeat.outcome, repeat.repeat, repeat.result.status) == ("execute", True, "succeeded")
    assert gate.standing("corrected").arguments == {"amount": 98}
    assert said(gate.propose("gone")) == ("reject", "withdrawn")
    assert gate.executed == []


def test_open_cases_carry_on(gate):
    [(_, reviews)] = gate.core.outstanding()
    assert reviews[0].token == AUDIT[-1].asked[0].token
    gate.reviews["pending"] = reviews
    assert said(gate.hear("pending")) == ("execute", "approved")
    assert gate.resolve("approve", "large", by="bob").verdict.by == ["ann", "bob"]


def test_limits_rounds_stopped_actions_and_pauses_still_bind(gate):
    assert said(gate.propose("again", 980)) == ("escalate", "resubmitted")
    assert gate.decide("second", 2, answer("reject", 0.9, "wrong"), action="report").reason == "revisions_exhausted"
    assert gate.propose("held", 1, agent="runaway").reason == "paused"
    assert "total 6410.5" in gate.propose("more", 4000).findings[-1].claim


@pytest.mark.parametrize(("command", "says"), [("verify", "is whole"), ("replay", "the same")])
def test_the_exported_audit_verifies_and_replays(command, says):
    assert says in output_of("audit", command, "--file", V1 / "audit.jsonl")


def test_the_exported_audit_backtests_and_reports():
    tried = json.loads(output_of("backtest", "--policy", V1 / "policy.yaml", "--file", V1 / "audit.jsonl", "--json"))
    assert tried["changes"] == []
    report = json.loads(output_of("report", "--file", V1 / "audit.jsonl", "--json"))
    assert report["actions"] == sum(bool(r.verdict and r.verdict.revision == 1 and not r.verdict.repeat) for r in AUDIT)


def test_the_eval_set_is_graded():
    report = json.loads(output_of("eval", "--policy", V1 / "policy.yaml", V1 / "eval.jsonl", "--json", code=1))
    assert (report["miss_rate"], report["over_escalation_rate"], report["failure_rate"]) == (0, 1, 1)
