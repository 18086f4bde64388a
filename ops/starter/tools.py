"""Reads tool definitions as OpenAI, Anthropic, MCP and tau-bench write them."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


@dataclass(frozen=True)
class Tool:
    name: str
    description: str | None
    schema: dict[str, Any] | None
    read_only: bool
    """By its own account, which nothing checks."""


def read_tools(path: Path) -> list[Tool]:
    raw = path.read_bytes()
    try:
        document = wire.loads(raw.decode(json.detect_encoding(raw)).encode())
        tools = [_tool(number, entry) for number, entry in enumerate(_entries(document), 1)]
    except ValueError as error:
        raise Failure(f"{path}: {error}") from None
    if not tools:
        raise Failure(f"{path} defines no tools")
    if repeated := [name for name, count in Counter(tool.name for tool in tools).items() if count > 1]:
        raise Failure(f"{path} defines the tool {repeated[0]!r} twice")
    return tools


def _entries(document: object) -> list[Any]:
    match document:
        case list():
            return document
        case {"result": {"tools": list(tools)}} | {"tools": list(tools)} | {"functions": list(tools)}:
            return tools
        case {"name": str()} | {"type": "function"}:
            return [document]
        case dict() if all(isinstance(v, dict) and isinstance(v.get("arguments"), dict) for v in document.values()):
            return [_from_tau_bench(name, entry) for name, entry in document.items()]
    raise ValueError("expected a list of OpenAI, Anthropic or MCP tool definitions, or an object with one as `tools`")


def _from_tau_bench(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "required": list(entry["arguments"]), "properties": entry["arguments"]}
    return {"name": name, "parameters": schema, "annotations": {"readOnlyHint": entry.get("kind") == "read"}}


def _tool(number: int, entry: Any) -> Tool:
    if isinstance(entry, dict) and isinstance(entry.get("function"), dict):
        entry = entry["function"]
    if not isinstance(entry, dict) or not isinstance(name := entry.get("name"), str) or not name.strip():
        raise ValueError(f"tool {number} has no name; leave out tools that the model's provider runs itself")
    schema = next((entry[key] for key in _SCHEMA_KEYS if entry.get(key) is not None), None)
    if schema is not None and not isinstance(schema, dict):
        raise ValueError(f"the parameters of {name!r} are not a JSON Schema")
    description, hints = entry.get("description"), entry.get("annotations")
    read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    return Tool(name, description if isinstance(description, str) else None, schema, read_only)
