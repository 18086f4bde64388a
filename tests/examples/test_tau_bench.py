"""The retail and airline policies on write calls that real models made in Sierra Research's tau-bench."""

import asyncio
from collections import Counter

import pytest

from bench import tau_bench
from secondpass.schemas.policy_file import read_policy
from tests.support.checking import EXAMPLES, check, finding_ids, jsonl, outcomes
from tests.support.data import data, tau_proposals
from tests.support.kafka import Reader, produce
from tests.support.model import ModelServer
from tests.support.service import service

both_domains = pytest.mark.parametrize("domain", tau_bench.SERVICES)


@both_domains
def test_a_variant_differs_only_in_where_its_records_come_from(domain):
    plain, variant = (read_policy(EXAMPLES / domain / name)[0].on_wire() for name in tau_bench.POLICIES)
    assert plain.pop("values").keys() == variant.pop("values").keys()
    for policy in (plain, variant):
        policy["actions"] = {name: dict(action) | {"lookups": None} for name, action in policy["actions"].items()}
    assert plain == variant | {"name": domain}


def test_the_shop_sends_a_mistake_back_and_remembers_what_it_let_through():
    lamp = {"item_id": "1", "product_id": "9", "name": "Lamp", "price": 20, "options": {}}
    order = {"user_id": "pat", "status": "delivered", "items": [lamp], "payment_history": [{"payment_method_id": "c"}]}

    def a_return(id, item, orders):
        arguments = {"order_id": "A", "item_ids": [item], "payment_method_id": "c"}
        facts = {"authenticated_user_id": "pat", "user": None, "orders": orders, "products": {}}
        call = {"action": "return_delivered_order_items", "arguments": arguments, "facts": facts}
        return {"id": id, "subject": "pat", **call}

    known = {"A": order}
    calls = [a_return("1", "1", {}), a_return("2", "2", known), a_return("3", "1", known), a_return("4", "1", known)]
    with ModelServer() as model:
        verdicts = check(EXAMPLES / "retail/policy.yaml", jsonl(*calls), *model.flags, "--critic-concurrency", "1")
    assert [outcome for outcome, _ in outcomes(verdicts)] == ["revise", "revise", "execute", "revise"]
    assert list(map(finding_ids, verdicts)) == [["unknown-order"], ["item-not-in-order"], [], ["order-already-changed"]]
    assert model.requests[0].evidence["values"]["old_items"] == [lamp]


@both_domains
@pytest.mark.parametrize("policy", tau_bench.POLICIES)
def test_the_readme_gives_what_the_rules_do_on_the_reporting_tasks(domain, policy):
    folder = data(f"tau-bench/{domain}-dev.jsonl").parent
    results = asyncio.run(tau_bench.judge(folder, domain, policy, "reporting"))
    assert not [call["id"] for call, judged in results if tau_bench.kind_of(call) == "refused" and judged.sent]
    assert tau_bench.table_line(f"{domain}/{policy}", results) in (EXAMPLES / "README.md").read_text()


def test_every_row_gets_one_verdict_on_kafka_and_none_executes_once_the_model_is_down(broker, prefix):
    with_model = tau_proposals()
    without = [proposal | dict.fromkeys(("id", "subject"), f"{proposal['id']}-again") for proposal in with_model[::4]]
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
    passed_on = [verdict for verdict in verdicts if verdict["outcome"] != "revise"]
    assert sorted(routed) == sorted((verdict["id"], verdict["outcome"] == "execute") for verdict in passed_on)
    survivors = {v["id"] for v in check(policy, jsonl(*with_model), "--rules-only") if v["outcome"] == "review"}
    assert {id for id, executed in routed if executed} == survivors
    failed = {verdict["id"] for verdict in verdicts if verdict["reason"] == "critic_error"}
    assert failed == {f"{id}-again" for id in survivors} & {proposal["id"] for proposal in without} != set()
