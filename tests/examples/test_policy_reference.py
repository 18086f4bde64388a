"""docs/policy.md says all that the policy's models accept, and its examples work."""

import re
from datetime import UTC, datetime

import pytest

from secondpass.agents.rules.expressions import Expressions, Unknown
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas import policy
from tests.support.data import ROOT

PAGE = (ROOT / "docs/policy.md").read_text()
SECTIONS = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", PAGE, re.MULTILINE))
MODELS = {
    "Top level": [policy.Policy],
    "Queues": [policy.Queue],
    "Actions": [policy.Action],
    "Rules": [policy.Rule],
    "Look-ups": [policy.Lookup],
    "History": [policy.History],
    "Limits": [policy.Limit, policy.PolicyLimit],
    "Patterns": [policy.Pattern],
    "Precedents": [policy.Precedent],
    "Thresholds": [policy.Thresholds, policy.ActionThresholds, policy.Row, policy.Cuts],
    "Calibration": [policy.Calibration],
    "Bands": [policy.Bands],
    "Revisions": [policy.Revise],
    "Sources": [policy.CurrentSource],
    "Plans": [policy.Plan],
    "Context": [policy.Context],
    "Budget": [policy.Budget],
}
PREAMBLE = "version: 1\nname: example\nqueues: {general: {sla: 1h}}\ndefault_queue: general\n"


def quoted(text, heading):
    """What is in backticks in the first column of the tables whose first heading is this."""
    tables = re.findall(rf"^\| {heading} \|.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [word for row in "".join(tables).splitlines() for word in re.findall("`(.+?)`", row.split("|")[1])]


def test_every_part_of_the_policy_has_a_section():
    models = {model for model in vars(policy).values() if isinstance(model, type) and issubclass(model, policy.Section)}
    assert models - {policy.Section} == {model for listed in MODELS.values() for model in listed}


@pytest.mark.parametrize("section", MODELS)
def test_each_section_lists_exactly_its_keys(section):
    keys = {key for model in MODELS[section] for key in model.model_fields}
    assert set(quoted(SECTIONS[section], "key")) == keys | ({"guidance_file"} if "guidance" in keys else set())


def test_every_example_loads():
    blocks = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    assert blocks
    for block in blocks:
        assert Rulebook.parse(block if block.startswith("version") else PREAMBLE + block).warnings == []


def test_every_expression_said_to_be_true_is():
    sources = quoted(PAGE, "expression")
    assert sources
    values = Expressions(sources, {}).evaluate({"now": datetime.now(UTC)})
    assert dict(zip(sources, values, strict=True)) == dict.fromkeys(sources, True)


def test_the_bound_on_iterations_is_as_stated():
    search = Expressions(["args.items.exists(x, x < 0)"], {})
    within, beyond = (search.evaluate({"args": {"items": [1] * n}})[0] for n in (9_999, 10_001))
    assert within is False
    assert isinstance(beyond, Unknown)
