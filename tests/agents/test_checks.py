"""Types, rules and sources, and the two reference policies."""

import pytest

from secondpass.agents.rules.rulebook import Rulebook
from tests.support.core import DAY, START, Gate, answer, found, policy, said, written
from tests.support.data import contract

STOPS, PASSES, UNKNOWN = "rule", "rules_passed", "rule_error"


@pytest.mark.parametrize(
    ("when", "facts", "reason"),
    [
        ("facts.a + facts.b > 0.3", {"a": 0.1, "b": 0.2}, PASSES),
        ("sum(facts.prices) != 0.3", {"prices": [0.1, 0.2]}, PASSES),
        ("facts.a * 3 != 3.3", {"a": 1.1}, PASSES),
        ("facts.a - 0.9 != 0.1", {"a": 1}, PASSES),
        ("facts.a + 1 == 99.5", {"a": 98.5}, STOPS),
        *[(when, {"a": a}, STOPS) for a in (98, 98.0) for when in ("facts.a / 4 == 24.5", "facts.a in [98]")],
        *[(when, {"a": a}, STOPS) for a in (98, 98.0) for when in ("facts.a == 98.0", "facts.a % 10 == 8")],
        ("facts.a > 5000", {"a": 2**64 - 1}, STOPS),
        ("facts.a > 5000", {"a": 1e308}, STOPS),
        ("facts.a * facts.a < 0", {"a": 1e308}, UNKNOWN),
        ("1 / facts.a > 1", {"a": 0}, UNKNOWN),
        ("facts.a > 5000", {"a": "9999"}, UNKNOWN),
        ("facts.a > 5000", {"a": None}, UNKNOWN),
        ("facts.a > 5000", {"a": True}, UNKNOWN),
        ("facts.a.b > 5000", {}, UNKNOWN),
        ("facts.a", {"a": 0}, UNKNOWN),
        ("agent == 'banned'", {}, UNKNOWN),
        ("has(facts.a) && facts.a > 1", {}, PASSES),
        ("facts.a.contains('fraud')", {"a": "ok\0fraud"}, STOPS),
        ("facts.a != 'delivered'", {"a": "delivered\0not"}, STOPS),
        ("'ok' in facts.a", {"a": {"ok\0not": 1}}, PASSES),
        ("size(facts.a) == 6", {"a": "\\u0000"}, STOPS),
        ("now - timestamp(facts.at) > duration('720h')", {"at": written(START - 30 * DAY - 1)}, STOPS),
        ("now - timestamp(facts.at) > duration('720h')", {"at": written(START - 30 * DAY)}, PASSES),
        ("timestamp(facts.at) + duration('1h') < now", {"at": "2020-01-01T00:00:00+05:30"}, STOPS),
        ("timestamp(facts.at) < now", {"at": "yesterday"}, UNKNOWN),
    ],
)
def test_rules_are_exact_and_what_cannot_be_evaluated_stops(when, facts, reason):
    assert Gate(policy(critic="none", rules=[{"id": "r", "when": when}])).propose(facts=facts).reason == reason


def test_every_matching_rule_is_reported_and_the_tightest_sla_picks_the_queue():
    whens = {"general": "true", "finance": "facts.missing", "risk": "true", "treasury": "false"}
    gate = Gate(policy(rules=[{"id": queue, "when": when, "queue": queue} for queue, when in whens.items()]))
    verdict = gate.propose()
    assert (verdict.reason, found(verdict)) == ("rule", ["general", "risk", "finance"])
    assert (gate.steps[-1].outlet, gate.reviews) == ("escalate.finance", {})


def test_an_unlisted_action_escalates_with_the_nearest_spelling():
    verdict = Gate().propose(action="refnud")
    assert said(verdict) == ("escalate", "unknown_action") and "'refund'" in verdict.findings[0].claim


@pytest.mark.parametrize(
    ("amount", "reason"), [(98, PASSES), (98.0, PASSES), *[(bad, "invalid_arguments") for bad in (98.5, "98", True)]]
)
def test_types_treat_98_and_98_point_0_alike(amount, reason):
    gate = Gate(policy(critic="none", arguments={"properties": {"amount": {"type": "integer"}}}))
    assert gate.propose(amount=amount).reason == reason


@pytest.mark.parametrize(
    ("versions", "reason"),
    [(["7"], "fast_track"), ([7], "fast_track"), *[(old, "stale_source") for old in (["6"], [None], ["7", "8"])]],
)
def test_a_stale_source_stops_an_answer_at_any_confidence(versions, reason):
    gate = Gate(Rulebook.load(contract("support.yaml")))
    sources = [{"id": "returns-policy", "version": version} for version in versions]
    fields = {"action": "send_answer", "arguments": {"text": "Yes."}, "stakes": "fast", "confidence": 1.0}
    assert gate.propose(sources=sources, **fields).reason == reason


def test_the_reference_refund_policy_tells_its_story():
    gate = Gate(Rulebook.load(contract("refunds.yaml")))

    def refund(id, order, amount, text=None, buyer="s"):
        facts = {"order": {"customer_id": buyer, "status": "delivered", "total": 980}}
        verdict = gate.decide(id, text=text, arguments={"order_id": order, "amount": amount}, facts=facts)
        return verdict.reason, verdict.queue, found(verdict)

    assert refund("a", "A", 98) == ("approved", None, [])
    assert refund("b", "B", 980, answer("reject", 0.9, "wrong-amount")) == (
        "critic_rejected",
        "finance",
        ["wrong-amount"],
    )
    assert refund("c", "A", 98) == ("limit", "risk", ["repeat-refund"])
    assert refund("d", "D", 98, buyer="t") == ("rule", "risk", ["not-the-buyer", "burst"])
    assert refund("e", "E", 0)[0] == "invalid_arguments"
