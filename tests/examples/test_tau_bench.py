"""The retail and airline policies on write calls that real models made in Sierra Research's tau-bench."""

from collections import Counter

import pytest

from tests.support.checking import EXAMPLES, check, jsonl
from tests.support.data import as_proposal, tau_proposals, tau_rows
from tests.support.kafka import Reader, produce
from tests.support.model import ModelServer
from tests.support.service import service


def stopped_by_rules(domain):
    """For refused calls, accepted mistakes and good calls: how many the rules stop, and how many there are."""
    rows = tau_rows(domain)
    lines = jsonl(*map(as_proposal, rows))
    verdicts = check(EXAMPLES / domain / "policy.yaml", lines, "--rules-only", "--independent")
    kinds = {("escalate", True): "refused", ("escalate", False): "mistaken", ("approve", False): "good"}
    counts = Counter(
        (kinds.get((row["label"], row["tool_error"])), verdict["outcome"])
        for row, verdict in zip(rows, verdicts, strict=True)
    )
    return {
        kind: (counts[kind, "escalate"], counts[kind, "escalate"] + counts[kind, "review"]) for kind in kinds.values()
    }


@pytest.mark.parametrize(("domain", "refused", "tolerated"), [("retail", 231, 0.03), ("airline", 45, 0.05)])
def test_rules_stop_every_call_that_the_backend_refused_and_few_good_ones(domain, refused, tolerated):
    counts = stopped_by_rules(domain)
    assert counts["refused"] == (refused, refused)
    assert counts["good"][0] <= tolerated * counts["good"][1]
    readme = (EXAMPLES / "README.md").read_text()
    assert f"| {domain} | " + " | ".join(f"{part} of {whole}" for part, whole in counts.values()) in readme


def test_every_row_gets_one_verdict_on_kafka_and_none_executes_once_the_model_is_down(broker, prefix):
    with_model = tau_proposals()
    without = [proposal | {"id": f"{proposal['id']}-again"} for proposal in with_model]
    policy = EXAMPLES / "retail/policy.yaml"
    with (
        ModelServer() as model,
        service(broker, prefix, policy, *model.flags, "--critic-timeout", "60s") as gate,
        Reader(broker, f"{prefix}.feedback") as feedback,
    ):
        # librdkafka partitions by another hash than the gate, so about half of these are rerouted.
        produce(broker, f"{prefix}.proposed", with_model, key=lambda proposal: proposal["subject"])
        feedback.wait_for_count(len(with_model))
        model.down()
        produce(broker, f"{prefix}.proposed", without, key=lambda proposal: proposal["subject"])
        feedback.wait_for_count(len(with_model) + len(without))
        assert gate.stop() == 0
        verdicts = [record.json for record in feedback.read_to_end()]
    with Reader(broker, pattern=rf"{prefix}\.(execute|escalate\..*)") as outlets:
        routed = [(record.json["id"], record.topic == f"{prefix}.execute") for record in outlets.read_to_end()]

    assert len(with_model) == 1218
    assert Counter(verdict["id"] for verdict in verdicts) == Counter(p["id"] for p in with_model + without)
    assert sorted(routed) == sorted((verdict["id"], verdict["outcome"] == "execute") for verdict in verdicts)
    survivors = {v["id"] for v in check(policy, jsonl(*with_model), "--rules-only") if v["outcome"] == "review"}
    assert {id for id, executed in routed if executed} == survivors
    failed = {verdict["id"] for verdict in verdicts if verdict["reason"] == "critic_error"}
    assert failed == {f"{id}-again" for id in survivors}
