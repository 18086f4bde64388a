"""What a reviewer is shown first, and the fields that they edit through."""

import pytest

from secondpass.agents.rules import checks
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.console.screen import lay_out
from secondpass.schemas import wire
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.verdict import Finding
from tests.ops.people import shop
from tests.support.core import policy
from tests.support.data import ROOT, tau_proposals

NAMES = {"id": "a", "subject": "s", "action": "refund"}


def screen(*findings, rulebook=None, original=None, **proposal):
    return lay_out(NAMES | proposal, findings, original, rulebook and rulebook.policy)


def test_each_finding_marks_the_field_that_it_points_at():
    places = ["args.items[0].price", "/conversation/0", "arguments", "arguments.gone"]
    findings = [Finding(id="x", claim="", location=place) for place in places]
    arguments, said = {"items": [{"price": 2**63 + 1}], "a.b": 1}, [{"role": "user", "content": "Hi"}]
    laid_out = screen(*findings, arguments=arguments, conversation=said, original={"a.b": True, "old": 2})
    assert [{key: row[key] for key in row if key != "origin"} for row in laid_out["arguments"]] == [
        {"label": "items[0].price", "json": "9223372036854775809", "findings": [0], "edited": True, "was": None},
        {"label": '["a.b"]', "json": "1", "findings": [], "edited": True, "was": "true"},
        {"label": "old", "json": None, "findings": [], "edited": True, "was": "2"},
    ]
    assert laid_out["conversation"][0]["findings"] == [1]


@pytest.mark.parametrize(
    ("arguments", "facts", "names"),
    [
        ({"card": "c_1"}, {"cards": {"c_1": {"brand": "visa"}}}, "brand visa"),
        ({"invoice_id": 7}, {"invoice": {"id": 7, "total": 5}}, "total 5"),
        ({"itemId": "x"}, {"items": [{"itemId": "x", "name": "Rug"}]}, "Rug"),
        ({"sku": "v1"}, {"p": {"name": "Boot", "kinds": {"v1": {"options": {"size": "12"}}}}}, "Boot · size 12"),
        ({"amount": 7}, {"invoice": {"id": 7, "total": 5}}, None),
        ({"field": "address"}, {"user": {"address": {"city": "Oslo"}}}, None),
        ({"payment_id": "c_1"}, {"payment_history": [{"payment_id": "c_1", "amount": 5}]}, None),
    ],
)
def test_an_id_is_resolved_to_the_record_that_it_names_and_to_nothing_else(arguments, facts, names):
    assert screen(arguments=arguments, facts=facts)["arguments"][0].get("names") == names


def test_a_rules_facts_are_those_that_it_reads_through_named_values():
    rules = [{"id": "late", "when": 'order.status != "delivered"'}]
    rulebook = policy(critic="none", values={"order": "facts.orders[args.order_id]"}, rules=rules)
    found = Finding(id="late", kind="rule", claim="", location="facts.orders")
    [row] = screen(found, rulebook=rulebook, **shop.exchange() | NAMES)["bearing"]["facts"]
    assert (row["label"], row["json"]) == ('orders["#W108"].status', '"in transit"')


def test_the_critics_facts_and_turns_are_those_that_it_points_at_or_speaks_of():
    found = Finding(id="wrong", claim="The price is that of 108017.", location="conversation[3]")
    laid_out = screen(found, **shop.exchange())
    prices = [row["label"] for row in laid_out["bearing"]["facts"]]
    assert prices == ['orders["#W108"].items[2].price', 'orders["#W108"].items[3].price']
    assert [turn["at"] for turn in laid_out["bearing"]["turns"]] == [3, 12, 23, 24]
    assert laid_out["mentioned"] == [[{"id": "108017", "names": "Lamp · price 11.5 · teal, L"}]]


def test_fields_follow_the_schema_through_references_and_nulls():
    properties = {
        "to": {"$ref": "#/$defs/Payee"},
        "amount": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"enum": ["a", 1]}},
        "either": {"anyOf": [{"type": "number"}, {"type": "string"}]},
    }
    payee = {"type": "object", "properties": {"name": {"type": "string"}, "parent": {"$ref": "#/$defs/Payee"}}}
    schema = {"type": "object", "required": ["to"], "properties": properties, "$defs": {"Payee": payee}}
    rulebook = policy(arguments=schema, editable=["amount", "tags"])
    fields = screen(rulebook=rulebook, arguments={"to": {"name": "x"}, "amount": "98", "extra": [1]})["editable"]
    assert [(one["name"], one["kind"], one["json"], one["optional"], one["locked"]) for one in fields] == [
        ("to", "object", '{"name":"x"}', False, True),
        ("amount", "number", '"98"', True, False),
        ("extra", "list", "[1]", True, True),
        ("tags", "list", None, True, False),
        ("either", "json", None, True, True),
    ]
    assert fields[3]["blank"]["choices"] == ['"a"', "1"]
    assert [member["name"] for member in fields[0]["members"]] == ["name", "parent"]


def test_a_schema_that_branches_into_itself_gives_a_small_form():
    node = {"type": "object", "properties": {f"child{number}": {"$ref": "#"} for number in range(20)}}
    assert len(wire.dumps(screen(rulebook=policy(arguments=node), arguments={})["editable"])) < 100_000


def test_on_real_retail_cases_every_order_and_item_on_file_is_resolved():
    rulebook, resolved = Rulebook.load(ROOT / "examples/retail/policy.yaml"), 0
    for proposal in tau_proposals()[::10]:
        findings = checks.inspect(rulebook, Proposal(**proposal), 0).findings
        rows = lay_out(proposal, findings, None, rulebook.policy)["arguments"]
        order = proposal["facts"]["orders"].get(proposal["arguments"].get("order_id"), {})
        items = {f'"{item["item_id"]}"': item["name"] for item in order.get("items", ())}
        for row in rows:
            if row["label"].startswith("item_ids") and row["json"] in items:
                assert row["names"].startswith(items[row["json"]])
                resolved += 1
            elif row["label"] == "order_id" and order:
                assert order["status"] in row["names"]
    assert resolved > 20
