"""The fields through which a person corrects arguments, made from the action's JSON Schema and the values."""

from typing import Any

from secondpass.ops.console.screen.records import Records
from secondpass.ops.console.screen.rows import Path, as_json
from secondpass.schemas.policy import Action

Field = dict[str, Any]
"""`kind` is text, number, boolean, choice, list, object or json. `json` is the value, or None where there is none."""
_ABSENT: Any = object()
_DEPTH, _WIDTH, _MOST = 5, 100, 500
"""What is deeper or wider, or comes after so many fields, is edited as JSON. A schema may hold itself."""
_BY_SCHEMA = {"string": "text", "number": "number", "integer": "number", "array": "list", "object": "object"}
_BY_VALUE = {str: "text", int: "number", float: "number", list: "list", dict: "object", bool: "boolean"}


def form(arguments: dict[str, Any], action: Action | None, records: Records) -> list[Field]:
    """One field for each argument, and for each that the schema allows and the proposal left out."""
    root = (action.arguments if action else None) or {}
    fields = _Builder(root, records).members(arguments, root, ())
    editable = action.editable if action else None
    return [field | {"locked": editable is not None and field["name"] not in editable} for field in fields]


class _Builder:
    def __init__(self, root: dict[str, Any], records: Records) -> None:
        self._root, self._records, self._made = root, records, 0

    def members(self, value: dict[str, Any], schema: Any, path: Path) -> list[Field]:
        schema = self._resolved(schema)
        known, required = schema.get("properties", {}), schema.get("required", ())
        # Without a schema nothing says that an argument may go, so only the JSON view can take one away.
        return [
            self._field(value.get(name, _ABSENT), known.get(name), (*path, name))
            | {"name": name, "optional": bool(known) and name not in required}
            for name in value | known
        ]

    def _field(self, value: Any, schema: Any, path: Path) -> Field:
        schema = self._resolved(schema)
        kind, self._made = _kind(value, schema), self._made + 1
        if kind in ("list", "object") and (len(path) > _DEPTH or self._made > _MOST):
            kind = "json"
        field = {"kind": kind, "json": None if value is _ABSENT else as_json(value), "hint": schema.get("description")}
        if kind in ("choice", "boolean"):
            return field | {"choices": [as_json(choice) for choice in schema.get("enum", (True, False))]}
        if kind == "object":
            return field | {"members": self.members({} if value is _ABSENT else value, schema, path)}
        if kind == "list":
            values, each = [] if value is _ABSENT else value, schema.get("items")
            items = [self._field(item, each, (*path, str(at))) for at, item in enumerate(values)]
            blank = self._field(_ABSENT, each, (*path, "0"))
            if items and (each is None or "suggestions" in items[0]):
                blank = _emptied(items[0])
            return field | {"members": items, "blank": blank}
        return field | {"suggestions": self._records.alternatives(path, value)}

    def _resolved(self, schema: Any) -> dict[str, Any]:
        """Follows local references, and reads "this or null" as "this"."""
        for _ in range(_DEPTH):
            if not isinstance(schema, dict):
                return {}
            options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf") or ()
            if len(real := [option for option in options if option != {"type": "null"}]) == 1:
                schema = real[0]
            elif str(schema.get("$ref")).startswith("#"):
                steps, schema = schema["$ref"].split("/")[1:], self._root
                for step in steps:
                    schema = schema.get(step) if isinstance(schema, dict) else None
            else:
                return schema
        return {}


def _kind(value: Any, schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return "choice"
    types = schema.get("type")
    types = [name for name in (types if isinstance(types, list) else [types]) if name not in (None, "null")]
    actual = _BY_VALUE.get(type(value), "json")
    kind: str = _BY_SCHEMA.get(types[0], types[0]) if len(types) == 1 else actual
    if kind in ("list", "object") and value is not _ABSENT and (kind != actual or len(value) > _WIDTH):
        return "json"
    return kind


def _emptied(field: Field) -> Field:
    members = [_emptied(member) for member in field.get("members", ())] if field["kind"] == "object" else []
    return field | {"json": None, "members": members}
