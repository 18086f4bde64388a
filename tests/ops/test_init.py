import json

import pytest
from typer.testing import CliRunner

from secondpass.ops.cli import app
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.policy_file import read_policy
from tests.support.checking import check, outcomes
from tests.support.data import data

SCHEMA = {"type": "object", "required": ["to"], "properties": {"to": {"enum": ["no", "1.0"]}}}
ABOUT = {"name": "send: mail", "description": "Sends.\n# critic: none\n\x1b"}
FORMATS = {
    "openai chat": [{"type": "function", "function": ABOUT | {"parameters": SCHEMA}}],
    "openai responses": {"tools": [{"type": "function", **ABOUT, "parameters": SCHEMA}]},
    "anthropic": [ABOUT | {"input_schema": SCHEMA}],
    "mcp": {"result": {"tools": [ABOUT | {"inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}}]}},
    "bedrock": {"toolConfig": {"tools": [{"toolSpec": ABOUT | {"inputSchema": {"json": SCHEMA}}}, {"cachePoint": {}}]}},
    "bedrock as text": [{"toolSpec": ABOUT | {"inputSchema": {"json": json.dumps(SCHEMA)}}}],
    "gemini": {"tools": [{"functionDeclarations": [ABOUT | {"parameters": SCHEMA | {"type": "OBJECT"}}]}]},
    "gemini sdk": [{"function_declarations": [ABOUT | {"parameters": None, "parameters_json_schema": SCHEMA}]}],
}


def init(directory, *flags):
    return CliRunner().invoke(app, ["init", str(directory), *map(str, flags)], catch_exceptions=False)


def checked(directory, *flags):
    return outcomes(check(directory / "policy.yaml", (directory / "proposals.jsonl").read_text(), *flags))


def test_the_starter_runs_as_it_is(tmp_path):
    init(tmp_path / "new")
    reasons = [reason for _, reason in checked(tmp_path / "new", "--rules-only")]
    assert reasons == [None, "rule", "limit", "rules_passed", "unknown_action"]


def test_a_template_is_copied_and_only_a_listed_one(tmp_path):
    init(tmp_path / "new", "--template", "coding-agent")
    assert read_policy(tmp_path / "new/policy.yaml")[0].name == "coding-agent"
    with pytest.raises(Failure, match="choose from coding-agent"):
        init(tmp_path / "other", "--template", "..")


@pytest.mark.parametrize("name", ["policy.yaml", "proposals.jsonl"])
def test_nothing_is_written_beside_a_file_that_would_be_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(Failure, match=name):
        init(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_of_tool_becomes_the_same_guarded_action(tmp_path, format):
    (tmp_path / "tools.json").write_text(json.dumps(FORMATS[format]), "utf-16")
    init(tmp_path, "--tools", tmp_path / "tools.json")
    action = read_policy(tmp_path / "policy.yaml")[0].actions[ABOUT["name"]]
    assert (action.criticality, action.critic, action.description) == ("high", None, ABOUT["description"])
    assert action.arguments == SCHEMA | {"additionalProperties": False}


def test_geminis_dialect_checks_arguments_as_gemini_means_it(tmp_path):
    properties = {
        "seats": {"type": "ARRAY", "min_items": "1", "items": {"ref": "#/defs/seat"}, "enum": None},
        "note_text": {"type": "STRING", "nullable": True},
    }
    seat = {"type": "INTEGER", "format": "enum", "enum": ["1", "2"]}
    schema = {"type": "OBJECT", "properties": properties, "defs": {"seat": seat}, "propertyOrdering": ["seats"]}
    (tmp_path / "tools.json").write_text(json.dumps({"functionDeclarations": [{"name": "a", "parameters": schema}]}))
    init(tmp_path, "--tools", tmp_path / "tools.json")
    calls = [{"seats": [2], "note_text": "aisle"}, {"seats": []}, {"seats": [3]}, {"seats": [1], "note_text": 1}]
    lines = (json.dumps({"id": str(n), "subject": "s", "action": "a", "arguments": it}) for n, it in enumerate(calls))
    (tmp_path / "proposals.jsonl").write_text("\n".join(lines))
    assert [reason for _, reason in checked(tmp_path, "--rules-only")] == [None, *["invalid_arguments"] * 3]


def test_an_odd_tool_is_named_and_left_out_while_the_rest_are_imported(tmp_path):
    odd = [{"googleSearch": {}}, {"name": "b\nc: d", "parameters": {"type": "dict"}}, {"name": "*"}, 7]
    (tmp_path / "tools.json").write_text(json.dumps([*odd, {"name": "a", "parameters": SCHEMA}]))
    result = init(tmp_path, "--tools", tmp_path / "tools.json", "--json")
    assert list(read_policy(tmp_path / "policy.yaml")[0].actions) == ["a"]
    assert len(json.loads(result.stdout)["left_out"]) == result.stderr.count("Left out") == len(odd)


def test_a_draft_of_real_tools_executes_nothing_without_a_critic(tmp_path):
    tools = data("tau-bench/airline-tools.json")
    init(tmp_path, "--tools", tools)
    assert checked(tmp_path) == [("escalate", "critic_error")] * len(json.loads(tools.read_text()))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[{", "not valid JSON"),
        ("[]", "no tools"),
        ('{"a": 1}', "expected a list"),
        ('[{"type": "web_search"}]', "tool 1 has no name"),
        ('[{"name": "a"}, {"name": "a"}]', "'a' twice"),
        ('[{"name": "a", "parameters": []}]', "not a JSON Schema"),
        ('[{"name": "a", "parameters": {"type": "dict"}}]', "not a valid JSON Schema"),
    ],
)
def test_bad_tools_name_their_fault_and_write_nothing(tmp_path, text, cause):
    (tmp_path / "tools.json").write_text(text)
    with pytest.raises(Failure, match=cause):
        init(tmp_path / "new", "--tools", tmp_path / "tools.json")
    assert not (tmp_path / "new").exists()
