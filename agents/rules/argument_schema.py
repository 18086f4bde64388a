"""An action's JSON Schema for its arguments, read as tools' own servers read it, and checked at a bounded cost."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import jsonschema_rs

from secondpass.agents.rules import cost
from secondpass.agents.rules.cel_types import resolve
from secondpass.schemas.audit import CORE_VERSION
from secondpass.schemas.policy import Path

_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")
_ITEMS = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_FIELDS = ("patternProperties", "additionalProperties", "unevaluatedProperties")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
"""Keywords whose value is an object of schemas."""
_HOLDS_SCHEMAS = {*_SAME_VALUE, *_ITEMS, *_FIELDS, *_NAMED, "propertyNames"}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_BACKTRACKS = re.compile(r"\(\?<?[=!]|\\[1-9bBk]")
_MOST_BACKTRACKS, _FEWEST_BACKTRACKS = 1_000_000, 1000
_LIMIT = cost.LIMIT // 2
_VISIT, _CHECK = 500, 8
"""Steps for our own look at one value, and for the validator's check of one value against one schema."""
_EXPLAINS_UP_TO = 500_000
"""Steps. The validator gathers every error before it gives the first, at many times the cost of finding one."""


class Violation(NamedTuple):
    instance_path: list[str | int]
    schema_path: list[str | int]
    message: str


class TooCostly(ValueError):
    def __init__(self) -> None:
        super().__init__(f"checking the arguments against their schema would pass the limit of {_LIMIT:,} steps")


class ArgumentSchema:
    """Raises ValueError or ReferencingError if it is no schema."""

    def __init__(self, schema: Mapping[str, Any], core_version: int = CORE_VERSION) -> None:
        self._validators = {_MOST_BACKTRACKS: _validator(schema, _MOST_BACKTRACKS)}
        self.schema = schema
        self._rate, self._knows_defaults = 0.0, core_version > 1
        if core_version > 1:
            if (read := _with_nulls(schema, is_root=True)) != schema:
                self.schema, self._validators = read, {_MOST_BACKTRACKS: _validator(read, _MOST_BACKTRACKS)}
            self._all = [part for _, part in subschemas(self.schema)]
            self._rates: dict[int, float] = {}
            self._rate = self._steps_per_byte(self.schema)

    def errors(self, arguments: dict[str, Any], defaults: object = None) -> list[Violation]:
        """Up to ten. Raises TooCostly.

        A schema leaves a parameter out so that the model cannot set it, which the tool's own default does not offend.
        So the paths in `defaults` are never additional properties, though they must fit the schema where it has them.
        """
        steps, backtracks = self._rate * len(cost.as_json(arguments)), _MOST_BACKTRACKS
        if steps > _LIMIT:
            steps, backtracks = self._measure(arguments)
        if backtracks not in self._validators:
            self._validators[backtracks] = _validator(self.schema, backtracks)
        validator = self._validators[backtracks]
        if validator.is_valid(arguments):
            return []
        if steps > _EXPLAINS_UP_TO or not (errors := list(validator.iter_errors(arguments))):
            return [Violation([], [], "The arguments do not fit the schema, and are too large to say where.")]
        excused = set(map(repr, defaults)) if self._knows_defaults and isinstance(defaults, list) else set()
        real = (error for error in errors if not _only_about(error, excused))
        return [Violation(error.instance_path, error.schema_path, error.message) for error in islice(real, 10)]

    def _applied(self, schema: dict[str, Any]) -> Iterator[Any]:
        """The other schemas that are checked against the same value."""
        for keyword in schema.keys() & _REFERENCES:
            target = resolve(self.schema, schema[keyword])
            yield from [target] if target is not None else filter(_has_anchor, self._all)
        yield from _under(schema, _SAME_VALUE)

    def _steps_per_byte(self, schema: Any) -> float:
        """Infinite where that depends on more than size: for a schema that refers to itself, or may backtrack."""
        if not isinstance(schema, dict):
            return 0
        if id(schema) not in self._rates:
            self._rates[id(schema)] = math.inf
            rate = self._steps_per_byte
            backtracks = any(map(_BACKTRACKS.search, _patterns(schema)))
            own = math.inf if backtracks else _own_steps(schema, 2) / 2  # A value takes two bytes, with its comma.
            named = max(map(rate, _under(schema, ("properties",))), default=0)
            rest = sum(map(rate, (*self._applied(schema), *_under(schema, (*_ITEMS, *_FIELDS, "propertyNames")))))
            self._rates[id(schema)] = own + named + _repeats(schema) * rest
        return self._rates[id(schema)]

    def _measure(self, arguments: dict[str, Any]) -> tuple[float, int]:
        """The most steps that these arguments can take, and how often each pattern may backtrack within the limit."""
        known: dict[tuple[int, int], complex] = {}
        risky: dict[str, set[str]] = defaultdict(set)

        # The real part is steps, and the imaginary part is the further steps for each backtrack that is allowed.
        def steps(schema: Any, value: Any) -> complex:
            if not isinstance(schema, dict):
                return 0
            if (key := (id(schema), id(value))) in known:
                return known[key]
            known[key] = 0  # The validator too goes round a circle of references only once.
            if len(known) * _VISIT > _LIMIT:
                raise TooCostly
            if isinstance(value, list) and len(value) > 100 and math.isfinite(rate := self._steps_per_byte(schema)):
                known[key] = rate * len(cost.as_json(value))
                return known[key]
            texts = [value] if isinstance(value, str) else list(value) if isinstance(value, dict) else []
            length = sum(map(len, texts))
            whole = isinstance(value, list | dict) and not schema.keys().isdisjoint(("uniqueItems", "enum", "const"))
            total: complex = _own_steps(schema, 1 + (len(cost.as_json(value)) if whole else length))
            for pattern in filter(_BACKTRACKS.search, _patterns(schema)):
                risky[pattern].update(texts)
                total += 1j * (5 * len(texts) + length / 10 * bool(re.search(r"[*+]|,}", pattern)))
            rest = sum(steps(other, value) for other in self._applied(schema))
            rest += sum(steps(*pair) for pair in _parts(schema, value))
            known[key] = total + _repeats(schema) * rest
            return known[key]

        total = complex(steps(self.schema, arguments))
        for backtracks in (_MOST_BACKTRACKS, 100_000, 10_000, _FEWEST_BACKTRACKS):
            if total.real + total.imag * backtracks <= _LIMIT:
                for pattern, texts in risky.items():
                    _require_an_answer(pattern, list(texts), backtracks)
                return total.real, backtracks
        raise TooCostly


def _validator(schema: Mapping[str, Any], backtracks: int) -> Any:
    def refuse(uri: str) -> Any:
        raise ValueError("a policy cannot refer to a schema elsewhere")

    options = jsonschema_rs.FancyRegexOptions(backtrack_limit=backtracks)
    return jsonschema_rs.validator_for(dict(schema), validate_formats=True, retriever=refuse, pattern_options=options)


def _require_an_answer(pattern: str, texts: list[str], backtracks: int) -> None:
    """The validator takes a pattern that gave up for one that did not match, which under `not` lets the text pass."""
    for error in _matcher(pattern, backtracks).iter_errors(texts):
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.BacktrackLimitExceeded):
            raise TooCostly


@lru_cache(maxsize=256)
def _matcher(pattern: str, backtracks: int) -> Any:
    return _validator({"items": {"pattern": pattern}}, backtracks)


def _only_about(error: Any, paths: set[str]) -> bool:
    additional = isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AdditionalProperties)
    return additional and all(repr([*error.instance_path, name]) in paths for name in error.kind.unexpected)


def _own_steps(schema: dict[str, Any], size: int) -> float:
    listed = sum(len(value) for keyword in ("enum", "required") if isinstance(value := schema.get(keyword), list))
    per_byte = sum(cost.regex_size(pattern)[1] for pattern in _patterns(schema)) + 1
    per_byte += 30 * ("multipleOf" in schema) + 10 * ("uniqueItems" in schema or "format" in schema)
    return _CHECK + listed / 2 + per_byte * size


def _repeats(schema: dict[str, Any]) -> int:
    """To learn what is unevaluated, the validator goes through the rest of the schema again."""
    return 2 if "unevaluatedProperties" in schema or "unevaluatedItems" in schema else 1


def _patterns(schema: dict[str, Any]) -> list[str]:
    return [*schema.get("patternProperties", ()), *([schema["pattern"]] if "pattern" in schema else [])]


def _has_anchor(schema: dict[str, Any]) -> bool:
    return not schema.keys().isdisjoint(("$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor"))


def _parts(schema: dict[str, Any], value: Any) -> Iterator[tuple[Any, Any]]:
    """Each schema that may be checked against a part of the value, with that part."""
    if isinstance(value, list):
        yield from ((each, item) for each in _under(schema, _ITEMS) for item in value)
    elif isinstance(value, dict):
        yield from ((each, value[key]) for key, each in schema.get("properties", {}).items() if key in value)
        yield from ((each, item) for each in _under(schema, _FIELDS) for item in value.values())
        yield from ((each, key) for each in _under(schema, ("propertyNames",)) for key in value)


def _children(schema: dict[str, Any], keyword: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    value = schema.get(keyword)
    if isinstance(value, list) or (isinstance(value, dict) and keyword in _NAMED):
        items = enumerate(value) if isinstance(value, list) else value.items()
        yield from (((keyword, key), item) for key, item in items if isinstance(item, dict))
    elif isinstance(value, dict):
        yield (keyword,), value


def _under(schema: dict[str, Any], keywords: tuple[str, ...]) -> list[dict[str, Any]]:
    return [child for keyword in keywords if keyword in schema for _, child in _children(schema, keyword)]


def subschemas(schema: Any, path: Path = ()) -> Iterator[tuple[Path, dict[str, Any]]]:
    yield path, schema
    for keyword in filter(_HOLDS_SCHEMAS.__contains__, schema):
        for steps, child in _children(schema, keyword):
            yield from subschemas(child, (*path, *steps))


def _with_nulls(schema: Any, is_root: bool = False) -> Any:
    """OpenAPI and Gemini write `nullable: true` where JSON Schema has a type `null`."""
    if isinstance(schema, list):
        return [_with_nulls(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    read = dict(schema)
    for keyword in _HOLDS_SCHEMAS & schema.keys():
        value = schema[keyword]
        named = keyword in _NAMED and isinstance(value, dict)
        read[keyword] = {key: _with_nulls(item) for key, item in value.items()} if named else _with_nulls(value)
    if schema.get("nullable") is not True or is_root:
        return read
    if not schema.keys().isdisjoint(("const", *_REFERENCES, *_SAME_VALUE)):
        return {"anyOf": [read, {"type": "null"}]}
    if "type" in read:
        read["type"] = list(
            dict.fromkeys([*([read["type"]] if isinstance(read["type"], str) else read["type"]), "null"])
        )
    if "enum" in read and None not in read["enum"]:
        read["enum"] = [*read["enum"], None]
    return read
