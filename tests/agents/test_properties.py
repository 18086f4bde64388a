"""Seeded properties: no answer overrides a check, and no bytes go unanswered."""

import json
import random

import pytest

from tests.support.core import DAY, Gate, answer, nested, policy, replay, seeds

STEP = {"id": "ship", "action": "deploy", "verify": "Smoke test.", "rollback": "Redeploy."}
SOUND = {"arguments": {"amount": 98, "steps": [STEP]}, "facts": {"banned": False}}
DEFECTS = {
    "unknown_action": {"action": "other"},
    "invalid_arguments": {"arguments": {"amount": "98", "steps": [STEP]}},
    "rule": {"facts": {"banned": True}},
    "rule_error": {"facts": {}},
    "limit": {"arguments": {"amount": 501, "steps": [STEP]}},
    "stale_source": {"sources": [{"id": "terms", "version": 6}]},
    "plan": {"arguments": {"amount": 98, "steps": [STEP | {"rollback": " "}]}},
}
CHECKS = {
    "arguments": {"properties": {"amount": {"type": "number"}, "steps": {}}},
    "rules": [{"id": "banned", "when": "facts.banned"}],
    "limits": [{"id": "cap", "window": "1h", "sum": "args.amount", "max_sum": 500}],
    "plan": {"steps": "args.steps", "risky": "step.action == 'deploy'"},
}
MANNERS = [
    {},
    {"votes": 2},
    {"revise": {}},
    {"criticality": "low", "fast_track": True, "thresholds": {"failed": "flag", "doubtful": "execute"}},
    {"bands": {"flag_below": 0.9, "clarify_below": 0.7, "escalate_below": 0.5}},
]
SOURCES = {"sources": {"terms": {"current": 7}}}
CONVERSATION = [
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "refund"}}]},
    {"role": "tool", "tool_call_id": "1"},
    {"role": "user", "content": [{"tool_use_id": "1"}, "Hi"]},
]
ODD = [
    *(None, True, False, 0, -1, -0.0, 1.5, 2**63, 2**64 - 1, -(2**63), 1e308, 5e-324, [], {}, [[]], [{}], [None]),
    *("", " ", "\0", "😀" * 256, "x" * 3000, "fast", "approve", "wrong", "wordy", "arguments.amount", {"": {"\0": 1}}),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2027-01-15T08:00:00.0000001Z", nested(95), [STEP] * 2),
]


def mangled(rng, value):
    """The value with one part, at any depth, dropped or replaced by something odd."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(ODD)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.2:
        del copy[key]
    else:
        copy[key] = mangled(rng, copy[key])
    return copy


def damaged(rng, value):
    for _ in range(rng.choice([0, 1, 1, 2])):
        value = mangled(rng, value)
    raw = json.dumps(value).encode()
    if rng.random() < 0.2:
        at = rng.randrange(len(raw))
        raw = (
            raw[:at]
            + rng.choice([b"", b'"', b"\\", b"9" * 30, b"e999", rng.randbytes(2)])
            + raw[at + rng.randrange(3) :]
        )
    return raw


def any_opinion(rng):
    finding = {"id": rng.choice(["wrong", "wordy", "banned", "cap"]), "severity": "low", "location": "args", "fix": "x"}
    findings = [finding] * (rng.random() < 0.4)
    text = answer(
        rng.choice(["approve", "approve", "reject"]), rng.choice([1, 1, 0.6, 0]), *findings, candidates=["a", "b"]
    )
    status = rng.choice(["answered"] * 6 + ["error", "timeout", "truncated"])
    return {"text": damaged(rng, json.loads(text)).decode(errors="replace"), "status": status}


def answer_everything(rng, gate):
    for id, reviews in list(gate.reviews.items()):
        for vote in range(len(reviews)):
            gate.hear(id, vote=vote, **any_opinion(rng))


@pytest.mark.parametrize("manner", MANNERS)
def test_the_proposal_that_the_defects_are_planted_in_executes(manner):
    gate = Gate(policy(SOURCES, **CHECKS | manner))
    gate.propose(**SOUND)
    assert [gate.hear(vote=review.vote) for review in gate.reviews["a"]][-1].outcome == "execute"


@pytest.mark.parametrize("seed", seeds(40))
def test_whatever_the_model_answers_nothing_that_a_check_stops_executes(seed):
    """Half the time the checks arrive with a new policy, while the model is being asked."""
    rng = random.Random(seed)
    manner = rng.choice(MANNERS)
    gate = Gate(policy(SOURCES, **CHECKS | manner) if seed % 2 else policy(**manner))
    for reason, defect in DEFECTS.items():
        stakes = rng.choice(["standard", "high"] + ["fast"] * (seed % 2))
        gate.propose(reason, subject=reason, stakes=stakes, **SOUND | defect)
    gate.restart(policy(SOURCES, **CHECKS | manner))
    for _ in range(3):
        answer_everything(rng, gate)
    assert [gate.standing(reason, reason).reason for reason in DEFECTS] == list(DEFECTS)
    gate.wait(2 * DAY)
    assert gate.executed == []


@pytest.mark.parametrize("seed", seeds(30))
def test_any_bytes_get_exactly_one_verdict(seed):
    rng = random.Random(seed)
    gate = Gate(policy(SOURCES, **CHECKS | rng.choice(MANNERS)), max_bytes=5000)
    soon = "2027-01-15T08:05:00Z"
    extras = {"deadline": soon, "expires_at": soon, "proposed_at": soon, "stakes": "high", "agent": "bot"}
    extras |= {"sources": [{"id": "terms", "version": 7}], "conversation": CONVERSATION}
    answered = []
    for n in range(25):
        step = gate.send(
            "proposed", damaged(rng, {"id": f"p{n}", "subject": f"s{n}", "action": "refund"} | SOUND | extras)
        )
        answered.append((step.subject, step.id))
    answer_everything(rng, gate)
    gate.restart()
    for subject, id in answered:
        seen = gate.standing(id, subject)
        edit = {"request_id": id[:99], "decision": "approve", "by": "ann", "arguments": SOUND["arguments"]}
        gate.send("resolutions", damaged(rng, edit | {"subject": subject, "id": id, "digest": seen and seen.digest}))
    gate.wait(2 * DAY)
    verdicts = [step.verdict for step in gate.steps if step.verdict and not step.verdict.repeat]
    assert sorted((v.subject, v.id) for v in verdicts if v.revision == 1) == sorted(answered)
    assert sorted((v.subject, v.id) for v in verdicts if v.final) == sorted(answered)
    assert replay(gate.audit) == gate.audit
