"""A policy that cannot be used stops start-up, naming the file, the line and the nearest valid spelling."""

import codecs

import pytest

from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas import wire
from secondpass.schemas.policy_file import PolicyError
from tests.support.data import contract

POLICY = """\
version: 1
name: test
queues:
  general: {sla: 1h}
default_queue: general
actions:
  refund:
    criticality: high
    arguments: {properties: {amount: {type: number}}}
    rules:
      - id: large
        when: args.amount > 5000
        queue: general
    patterns:
      - {id: wrong, check: It is wrong.}
"""
FAULTS = [
    ("    rules:", "    rulez:", 10, "did you mean 'rules'"),
    ("when:", "whenn:", 12, "did you mean 'when'"),
    ("{sla: 1h}", "{sla: 1h, aprovers: 2}", 4, "did you mean 'approvers'"),
    ("        queue: general", "        queue: genral", 13, "did you mean 'general'"),
    ("args.amount", "args.ammount", 12, "did you mean 'amount'"),
    ("args.amount", "arg.amount", 12, "did you mean 'args'"),
    ("> 5000", ">", 12, "does not compile"),
    ("args.amount > 5000", "'1 + 1'", 12, "true or false"),
    ("name: test", "name: test\nname: again", 3, "duplicate key"),
    ("sla: 1h", "sla: 60", 4, "not a duration"),
    ("{sla: 1h}", "{sla: 1h, on_breach: general}", 4, "circle"),
    ("high", "severe", 8, "'high'"),
    ("type: number", "type: money", 9, "JSON Schema"),
    ("id: wrong", "id: large", 15, "twice"),
    ("    patterns:\n      - {id: wrong, check: It is wrong.}\n", "", 7, "critic: none"),
    ("    rules:", "\trules:", 10, "\\t"),
    ("type: number", "maximum: .inf", 9, "finite"),
    ("name: test", "name: test\nlists: {cards: [123456789012345678901234]}", 3, "64 bits"),
    ("name: test", "name: test\nlists: &loop {a: *loop}", 3, "nested"),
    ("name: test", "name: test\nremember: 1m", 3, "execute twice"),
    ("high", "high\n    fast_track: true", 9, "fast track"),
    ("high", "high\n    thresholds: {failed: flag}", 9, "always escalates"),
    ("high", "high\n    thresholds: {doubtful: execute}", 9, "out of order"),
    ("high", "high\n    bands: {flag_below: 0.5, clarify_below: 0.7, escalate_below: 0.9}", 9, "out of order"),
    ("high", "high\n    limits: [{id: cap, window: 1h}]", 9, "max_count"),
    ("high", "high\n    context: {guidance_file: absent.txt}", 9, "absent.txt"),
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "policy.yaml"


@pytest.mark.parametrize(("old", "new", "line", "words"), FAULTS, ids=[fault[3] for fault in FAULTS])
def test_a_fault_is_named_with_its_file_and_line(file, old, new, line, words):
    file.write_text(POLICY.replace(old, new))
    with pytest.raises(PolicyError) as error:
        Rulebook.load(file)
    first = str(error.value).splitlines()[0]
    assert first.startswith(f"{file}:{line}: ") and words in first


@pytest.mark.parametrize("content", [None, b"", b"- a", b"\xff\xfe\xfd", b"a: 1\n---\nb: 2", b"[" * 1000])
def test_a_file_that_is_no_policy_is_named(file, content):
    if content is not None:
        file.write_bytes(content)
    with pytest.raises(PolicyError, match=r"policy\.yaml"):
        Rulebook.load(file)


def test_a_policy_as_people_save_it_has_the_same_digest(file):
    file.write_bytes(codecs.BOM_UTF8 + f"# A comment.\n\n{POLICY}".replace("\n", "\r\n").encode())
    assert Rulebook.load(file).policy.digest == Rulebook.parse(POLICY).policy.digest


@pytest.mark.parametrize("name", ["refunds.yaml", "support.yaml"])
def test_a_reference_policy_loads_unchanged_and_survives_the_audit(name):
    policy = Rulebook.load(contract(name)).policy
    assert Rulebook.parse(wire.dumps(policy).decode()).policy.digest == policy.digest
