"""Turns Gemini's own schema dialect into JSON Schema, whether its REST API or its Python SDK wrote it."""

import re
from typing import Any

from pydantic.alias_generators import to_camel

_RENAMED = {"ref": "$ref", "defs": "$defs", "type_": "type", "format_": "format"}
_COUNTS = re.compile("(?:min|max)(?:Items|Length|Properties)")


def from_gemini(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    result: dict[str, Any] = {}
    for key, value in schema.items():
        key = _RENAMED.get(key) or (to_camel(key) if "_" in key else key)
        if value is not None and key != "propertyOrdering" and value not in ("TYPE_UNSPECIFIED", []):
            result[key] = _converted(key, value)
    if result.get("type") == "integer" and isinstance(result.get("enum"), list):  # Gemini's enums are always text.
        result["enum"] = [_whole(value) for value in result["enum"]]
    if result.get("format") == "enum":
        del result["format"]
    return result


def _converted(key: str, value: Any) -> Any:
    match key, value:
        case "type", str():
            return value.lower()
        case "$ref", str():
            return value.replace("#/defs/", "#/$defs/")
        case "properties" | "$defs", dict():
            return {name: from_gemini(item) for name, item in value.items()}
        case "anyOf", list():
            return [from_gemini(item) for item in value]
        case "items" | "additionalProperties", _:
            return from_gemini(value)
    return _whole(value) if _COUNTS.fullmatch(key) else value  # The REST API writes 64-bit integers as text.


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, str) and re.fullmatch("-?[0-9]{1,18}", value) else value
