"""A first policy and sample proposals for some tools. Nothing in it executes without the critic's approval."""

import io
import re
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.starter.tools import Tool
from secondpass.schemas import wire
from secondpass.schemas.policy_file import PolicyError

_HEAD = """\
# A draft, from tool definitions. Every action is of high criticality and goes to the critic until you say otherwise.
# Add rules and limits for what data can settle, and patterns for the mistakes that your agent makes:
#
#   rules:
#     - {id: too-much, when: args.amount > 500, message: Above 500 a person decides.}
#   limits:
#     - {id: burst, window: 5m, max_count: 3}
version: 1
name: draft

queues:
  general: {sla: 1h}
default_queue: general

"""
_READ_ONLY = "It says that it only reads. If so: criticality low, and `critic: none` in place of its patterns."
_PATTERNS = {
    "not-asked-for": "The user never asked for this action, or took the request back.",
    "wrong-arguments": "An argument contradicts what the user said or what the facts show.",
}
_COMBINERS = {"allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas", "unevaluatedProperties"}
_SAMPLES = {"string": "example", "integer": 1, "number": 1, "boolean": False}


def fault_of(tool: Tool) -> str | None:
    """Why a policy with this tool in it would not load."""
    try:
        Rulebook.parse(draft_policy([tool]))
    except PolicyError as error:
        # Its line is in a file that nobody will see.
        return re.sub(r"^\S*:\d+: ", "", str(error).splitlines()[0])
    return None


def draft_policy(tools: list[Tool], left_out: Sequence[str] = ()) -> str:
    actions = CommentedMap((tool.name, _action(tool)) for tool in tools)
    for tool in tools:
        actions.yaml_set_comment_before_after_key(tool.name, f"\n{_READ_ONLY}" if tool.read_only else "\n", indent=2)
    yaml, text = YAML(), io.StringIO()
    yaml.width = 120
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump({"actions": actions}, text)
    notes = "".join(f"# Left out, so that its calls escalate: {ascii(fault)[1:-1]}\n" for fault in left_out)
    return _HEAD + notes + text.getvalue()


def _action(tool: Tool) -> dict[str, Any]:
    action: dict[str, Any] = {"criticality": "high"}
    if tool.description:
        action["description"] = tool.description
    if schema := tool.schema:
        # An argument that the model made up would otherwise reach the executor unchecked.
        closable = "properties" in schema and not schema.keys() & {"additionalProperties", *_COMBINERS}
        action["arguments"] = schema | {"additionalProperties": False} if closable else schema
    return action | {"patterns": [{"id": id, "check": check} for id, check in _PATTERNS.items()]}


def draft_proposals(tools: list[Tool]) -> str:
    """One for each tool, with placeholders for its required arguments."""
    lines = []
    for number, tool in enumerate(tools, 1):
        proposal = {"id": f"sample-{number}", "subject": "user-1", "action": tool.name}
        arguments = _sample((tool.schema or {}) | {"type": "object"})
        lines.append(wire.dumps(proposal | {"arguments": arguments if isinstance(arguments, dict) else {}}))
    return "".join(f"{line.decode()}\n" for line in lines)


def _sample(schema: Any) -> Any:
    match schema:
        case {"const": value} | {"enum": [value, *_]} | {"examples": [value, *_]} | {"minimum": value}:
            return value
        case {"type": [kind, *_]}:
            return _sample(schema | {"type": kind})
        case {"type": "object", "required": list(names), "properties": dict(properties)}:
            return {name: _sample(properties.get(name)) for name in names}
        case {"type": "object"}:
            return {}
        case {"type": "array"}:
            return [_sample(schema.get("items"))]
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
            return _sample(first)
        case {"type": str(kind)}:
            return _SAMPLES.get(kind)
    return "example"
