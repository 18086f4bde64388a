"""Reads tool definitions as OpenAI, Anthropic, Gemini, Bedrock, MCP and tau-bench write them."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from secondpass.ops.starter.gemini_schema import from_gemini
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire

_SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema", "args_schema"),
    *("parametersJsonSchema", "parameters_json_schema", "params_json_schema"),
)
_LISTS = ("tools", "functions", "functionDeclarations", "function_declarations")
_ENVELOPES = ("result", "toolConfig", "config")


@dataclass(frozen=True)
class Tool:
    name: str
    description: str | None
    schema: dict[str, Any] | None
    read_only: bool
    """By its own account, which nothing checks."""


def read_tools(path: Path) -> tuple[list[Tool], list[str]]:
    """The tools that can be read, and why each of the others cannot."""
    raw = path.read_bytes()
    try:
        entries = list(_entries(wire.loads(raw.decode(json.detect_encoding(raw)).encode())))
    except ValueError as error:
        raise Failure(f"{path}: {error}") from None
    tools, faults = [], []
    for number, entry in enumerate(entries, 1):
        try:
            tools.append(_tool(number, entry))
        except ValueError as error:
            faults.append(str(error))
    counts = Counter(tool.name for tool in tools)
    faults += [f"the file defines {name!r} twice" for name, count in counts.items() if count > 1]
    return [tool for tool in tools if counts[tool.name] == 1], faults


def _entries(document: Any) -> Iterator[Any]:
    if isinstance(document, list):
        for entry in document:
            if _inner(entry) is not None:
                yield from _entries(entry)
            elif not (isinstance(entry, dict) and entry.keys() == {"cachePoint"}):
                yield entry
    elif (inner := _inner(document)) is not None:
        yield from _entries(inner)
    elif isinstance(document, dict) and (isinstance(document.get("name"), str) or _wrapped(document)):
        yield document
    elif isinstance(document, dict) and all(map(_is_tau_bench, document.values())):
        yield from (_from_tau_bench(name, entry) for name, entry in document.items())
    else:
        raise ValueError(
            "expected a list of OpenAI, Anthropic, Gemini, Bedrock or MCP tools, or an object with one as `tools`"
        )


def _inner(document: Any) -> Any:
    """The list of tools inside a request, a response or one of Gemini's groups."""
    if not isinstance(document, dict):
        return None
    for key in _LISTS:
        if isinstance(document.get(key), list):
            return document[key]
    return next((found for key in _ENVELOPES if (found := _inner(document.get(key))) is not None), None)


def _wrapped(entry: dict[str, Any]) -> dict[str, Any] | None:
    return next((entry[key] for key in ("function", "toolSpec", "custom") if isinstance(entry.get(key), dict)), None)


def _is_tau_bench(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("arguments"), dict)


def _from_tau_bench(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "required": list(entry["arguments"]), "properties": entry["arguments"]}
    return {"name": name, "parameters": schema, "annotations": {"readOnlyHint": entry.get("kind") == "read"}}


def _tool(number: int, entry: Any) -> Tool:
    entry = (_wrapped(entry) or entry) if isinstance(entry, dict) else {}
    if not isinstance(name := entry.get("name"), str) or not name.strip():
        raise ValueError(f"tool {number} has no name; if the model's provider runs it, the gate never sees its calls")
    if "*" in name:
        raise ValueError(f"the name {name!r} would stand for other tools too")
    schema = next((entry[key] for key in _SCHEMA_KEYS if entry.get(key) is not None), None)
    if isinstance(schema, dict) and schema.keys() == {"json"}:  # Bedrock's, which its streaming API takes as text.
        schema = schema["json"]
    if isinstance(schema, str) and schema.lstrip().startswith("{"):
        try:
            schema = wire.loads(schema.encode())
        except wire.NotJson as error:
            raise ValueError(f"the parameters of {name!r} are {error}") from None
    if schema is not None and not isinstance(schema, dict):
        raise ValueError(f"the parameters of {name!r} are not a JSON Schema")
    if schema and schema.get("type") == "OBJECT":
        schema = from_gemini(schema)
    description, hints = entry.get("description"), entry.get("annotations")
    read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    return Tool(name, description if isinstance(description, str) else None, schema, read_only)
