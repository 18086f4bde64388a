"""What can be known of an expression's value before it runs, from its literals and the schemas of its variables."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import reduce
from typing import Any

from secondpass.agents.rules.cel_tree import INDEXING, Call, Constant, Expr, ListOf, Loop, MapOf, Name, Select, key_of

TEXT, NUMBER, BOOL, NULL, LIST, OBJECT = "text", "a number", "a boolean", "null", "a list", "an object"
OPTIONAL, TYPE = "an optional", "a type"
KINDS: dict[type, str] = {str: TEXT, int: NUMBER, float: NUMBER, bool: BOOL, type(None): NULL, list: LIST, dict: OBJECT}
KINDS |= {datetime: "a timestamp", timedelta: "a duration", bytes: "bytes", bytearray: "bytes"}
"""Values of two different kinds are never equal. The names are worded for messages."""
_JSON_KINDS = {"string": TEXT, "number": NUMBER, "integer": NUMBER, "boolean": BOOL, "null": NULL}
_JSON_KINDS |= {"array": LIST, "object": OBJECT}


@dataclass(frozen=True)
class Type:
    kinds: frozenset[str] | None = None
    """None where it could be anything, and empty where it cannot exist."""
    values: tuple[Any, ...] | None = None
    """All that it can be, where that is known."""
    literal: bool = False
    """Whether `values` were written in an expression or a list, and not in a schema."""
    list_name: str | None = None
    from_args: bool = False
    child: Callable[[str | None], "Type"] = field(default=lambda _: ANY, repr=False)
    """An object's field by name or, for None, a list's items or what an optional holds."""
    keys: "Type | None" = None
    """Those of a map that is written in the expression. Unlike JSON's, they need not be text."""

    @property
    def kind(self) -> str | None:
        """Its one kind apart from null, if it has just one."""
        kinds = (self.kinds or frozenset()) - {NULL}
        return min(kinds) if len(kinds) == 1 else None

    def is_only(self, kind: str) -> bool:
        return self.kinds == frozenset({kind})

    def may_be(self, *kinds: str) -> bool:
        return self.kinds is None or not self.kinds.isdisjoint(kinds)

    def lacks(self, key: str) -> bool:
        return self.kind == OBJECT and self.child(key).kinds == frozenset()

    def part(self, key: str | None) -> "Type":
        part = self.child(key)
        return replace(part, from_args=True) if self.from_args else part

    @property
    def item(self) -> "Type":
        """What a loop or `in` meets in it."""
        if self.keys:
            return self.keys
        return of(TEXT) if self.kind == OBJECT else self.part(None) if self.kind == LIST else self.unknown_part

    @property
    def unknown_part(self) -> "Type":
        return Type(from_args=self.from_args)


ANY: Type = Type()
NOTHING: Type = Type(frozenset(), (), literal=True, child=lambda _: NOTHING)


def of(kind: str, inner: Type = ANY) -> Type:
    return Type(frozenset({kind}), child=lambda key: inner if key is None else ANY)


def one_of(values: Iterable[Any], **fields: Any) -> Type:
    values = tuple(values)
    return Type(frozenset(KINDS[type(value)] for value in values), values, **fields)


def union(one: Type, other: Type) -> Type:
    if one.kinds is None or other.kinds is None:
        return Type(from_args=one.from_args or other.from_args)
    return Type(
        one.kinds | other.kinds,
        None if one.values is None or other.values is None else one.values + other.values,
        one.literal and other.literal,
        one.list_name or other.list_name,
        one.from_args or other.from_args,
        lambda key: union(_child_if_any(one, key), _child_if_any(other, key)),
    )


def _child_if_any(whole: Type, key: str | None) -> Type:
    return whole.child(key) if whole.may_be(LIST, OBJECT, OPTIONAL) else NOTHING


def from_schema(schema: Any, root: Mapping[str, Any] | None = None, depth: int = 0) -> Type:
    """May allow more than the schema does, and never less."""
    root = schema if root is None else root
    if not isinstance(schema, dict) or depth > 8:
        return ANY
    if "$ref" in schema:
        return from_schema(resolve(root, schema["$ref"]), root, depth + 1)
    if not schema.keys() & {"type", "enum", "const", "properties"}:
        if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]:
            return reduce(union, (from_schema(choice, root, depth + 1) for choice in choices))
        return ANY

    def child(key: str | None) -> Type:
        if key is None:
            return ANY if "prefixItems" in schema else from_schema(schema.get("items"), root)
        if key in schema.get("properties", ()):
            return from_schema(schema["properties"][key], root)
        closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
        return NOTHING if closed else ANY

    if "enum" in schema or ("const" in schema and "draft-04" not in root.get("$schema", "")):
        return one_of(schema["enum"] if "enum" in schema else [schema["const"]], child=child)
    names = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type")
    if names == ["null"]:  # So that an optional enum, which is `anyOf` the two, keeps its values.
        return one_of([None])
    return Type(frozenset(_JSON_KINDS[name] for name in names) if names else None, child=child)


def resolve(root: Any, reference: object) -> Any:
    """The part of a schema that a `$ref` such as `#/$defs/Item` names, or None for any other form."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    for part in reference.split("/")[1:]:
        keyed = {str(index): item for index, item in enumerate(root)} if isinstance(root, list) else root
        root = keyed.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(keyed, dict) else None
    return root


_RESULT_KINDS = {
    BOOL: "_==_ _!=_ _<_ _<=_ _>_ _>=_ _&&_ _||_ !_ @in bool contains startsWith endsWith matches hasValue "
    "mentions subset path_within path_matches host_within",
    NUMBER: "_*_ _/_ _%_ size int uint double indexOf lastIndexOf sum round math.@max math.@min math.abs math.ceil "
    "math.floor math.round getFullYear getMonth getDate getDayOfWeek getHours getMinutes",
    TEXT: "string lowerAscii upperAscii trim substring charAt replace join format normal_path url_host",
    "a timestamp": "timestamp",
    "a duration": "duration",
    TYPE: "type",
}
RESULTS = {function: of(kind) for kind, functions in _RESULT_KINDS.items() for function in functions.split()}
RESULTS |= {"split": of(LIST, of(TEXT)), "indexes": of(LIST, of(NUMBER)), "lists.range": of(LIST, of(NUMBER))}
RESULTS["origin"] = of(LIST, one_of(["user", "system", "assistant", "tool", "facts"]))
_TYPE_NAMES = dict.fromkeys(("bool", "bytes", "double", "int", "list", "map", "null_type", "string", "uint"), of(TYPE))


def infer(expr: Expr, names: Mapping[str, Type]) -> dict[Expr, Type]:
    """The type of each node."""
    types: dict[Expr, Type] = {}

    def visit(node: Expr, scope: Mapping[str, Type]) -> Type:
        if isinstance(node, Loop):
            items, start = (visit(operand, scope) for operand in node.operands[:2])
            inside = {**scope, node.variable: items.item, node.total: start}
            *_, result = [visit(operand, inside) for operand in node.operands[2:]]
            if node.appended:
                result = of(LIST, types[node.appended])
        elif isinstance(node, Name):
            result = scope.get(node.name, ANY)
        else:
            result = _result(node, [visit(operand, scope) for operand in node.operands])
        types[node] = result
        return result

    visit(expr, {**_TYPE_NAMES, **names})
    return types


def _result(node: Expr, operands: list[Type]) -> Type:
    if isinstance(node, Constant):
        return one_of([node.value], literal=True)
    if isinstance(node, ListOf):
        return of(LIST, ANY if node.optional else reduce(union, operands, NOTHING))
    if isinstance(node, MapOf):
        return Type(keys=reduce(union, operands[::2]) if operands else None)
    if isinstance(node, Select):
        return of(BOOL) if node.test_only else _part(node, operands[0])
    assert isinstance(node, Call)
    function, first = node.function, operands[0] if operands else ANY
    if function in INDEXING:
        return _part(node, first)
    if function == "_?_:_":
        return union(operands[1], operands[2])
    if function in ("value", "orValue") and first.kind == OPTIONAL:
        return union(first.part(None), operands[1]) if operands[1:] else first.part(None)
    if function in ("optional.of", "optional.ofNonZeroValue", "optional.none", "or"):
        return of(OPTIONAL, first if function == "optional.of" else ANY)
    if function in ("_+_", "_-_", "-_") and first.kind in (NUMBER, TEXT):
        return of(first.kind)
    if function in ("sort", "distinct", "slice", "@sortByAssociatedKeys") and first.kind == LIST:
        return of(LIST, first.item)
    if function in ("lowerAscii", "upperAscii") and first.kind == TEXT and first.values and not first.literal:
        change = bytes.lower if function == "lowerAscii" else bytes.upper
        return one_of(change(value.encode()).decode() for value in first.values if isinstance(value, str))
    return RESULTS.get(function, ANY)


def _part(node: Expr, whole: Type) -> Type:
    optional = whole.kind == OPTIONAL or (isinstance(node, Call) and node.function != "_[_]")
    whole = whole.part(None) if whole.kind == OPTIONAL else whole
    key = key_of(node)
    part = whole.part(key) if key is not None or whole.kind == LIST else whole.unknown_part
    return replace(of(OPTIONAL, part), from_args=part.from_args) if optional else part
