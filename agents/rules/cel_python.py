"""Evaluates the everyday part of CEL as Python, which takes a fraction of a call into the library.

The library remains the reference. This gives its value or none at all: a missing key, an unusual type, a long loop or a
function that is not here leaves the expression UNDECIDED, and the library then says what it is, or why it is nothing.
A policy's own words are never part of the generated code, which refers to them by number.
"""

import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property, reduce
from typing import Any, NoReturn

from secondpass.agents.rules.cel_functions import FUNCTIONS
from secondpass.agents.rules.cel_tree import Call, Constant, Expr, ListOf, Loop, MapOf, Name, Select, is_call

UNDECIDED = object()
_MOST_ITERATIONS = 2000
"""In all. It is well within the library's limit, which therefore never has to be copied."""
_EXACT_AS_DOUBLE = 2**53
_KINDS = (str, int, float, bool, type(None), list, dict)
_UTC = re.compile(r"[1-9]\d{3}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d(\.\d{6})?\+00:00", re.ASCII)
_UNSIGNED = b"\x20"
"""How the encoding of a constant such as `1u` begins."""


class _Variables(dict[str, Any]):
    """Works out each named value when it is first read."""

    __slots__ = ("iterations", "longest", "named")
    iterations: int
    longest: int
    named: Mapping[str, Callable[["_Variables"], Any]]

    def __missing__(self, name: str) -> Any:
        self[name] = value = self.named[name](self)
        return value

    def listed(self, items: object) -> list[Any]:
        if type(items) is not list or len(items) > self.longest or len(items) > self.iterations:
            _give_up()
        self.iterations -= len(items)
        return items


class PythonProgram:
    def __init__(self, tree: Expr) -> None:
        """`tree` is a list of expressions, with or without a block of named values around it."""
        self._names: dict[str, Any] = {"__builtins__": {}, **_HELPERS}
        values, tree = tree.operands if is_call(tree, "cel.@block") else (ListOf(()), tree)
        self._values = {f"@index{n}": self._compile(each) for n, each in enumerate(values.operands)}
        self._tree, self._together = tree, self._compile(tree)

    @cached_property
    def _apart(self) -> list[Callable[[_Variables], Any]]:
        return [self._compile(each) for each in self._tree.operands]

    def evaluate(self, data: Mapping[str, Any], longest: int) -> list[Any]:
        variables = _Variables(data)
        variables.named, variables.longest, variables.iterations = self._values, longest, _MOST_ITERATIONS
        try:
            return self._together(variables)  # type: ignore[no-any-return]
        except Exception:
            return [_value(expression, variables) for expression in self._apart]

    def _compile(self, expr: Expr) -> Callable[[_Variables], Any]:
        with suppress(SyntaxError, RecursionError, MemoryError):  # Python's parser has limits of its own.
            return eval(f"lambda v: {self._code(expr, {})}", self._names)  # type: ignore[no-any-return]
        return _give_up

    def _named(self, value: object) -> str:
        self._names[name := f"n{len(self._names)}"] = value
        return name

    def _code(self, node: Expr, local: Mapping[str, str]) -> str:
        if isinstance(node, Loop):
            return self._loop(node, local)
        if is_call(node, "_==_", "_!=_"):
            return f"({'not ' * is_call(node, '_!=_')}({self._equality(node.operands, local)}))"
        parts = [self._code(operand, local) for operand in node.operands]
        match node:
            case Constant() if _is_plain(node):
                return self._named(node.value)
            case Name():
                return local.get(node.name) or f"v[{self._named(node.name)}]"
            case Select():
                key = self._named(node.field)
                return f"has({parts[0]}, {key})" if node.test_only else f"{parts[0]}[{key}]"
            case ListOf() if not node.optional:
                return f"[{', '.join(parts)}]"
            case MapOf():
                return self._map(node, parts, local)
            case Call():
                return self._call(node, parts)
        return "give_up()"

    def _call(self, node: Call, parts: list[str]) -> str:
        function, operands = node.function, node.operands
        if function in ("_&&_", "_||_"):
            return f"({(' and ' if function == '_&&_' else ' or ').join(map(_as_test, operands, parts))})"
        if function == "!_":
            return f"(not {_as_test(operands[0], parts[0])})"
        if function == "_?_:_":
            return f"({parts[1]} if {_as_test(operands[0], parts[0])} else {parts[2]})"
        known = (_METHODS if node.method else _GLOBAL).get(function, _give_up)
        return f"{self._named(known)}({', '.join(parts)})"

    def _equality(self, operands: tuple[Expr, ...], local: Mapping[str, str]) -> str:
        if all(is_call(each, "type") and len(each.operands) == 1 for each in operands):
            return " is ".join(self._type(each.operands[0], local) for each in operands)
        one, other = (self._code(each, local) for each in operands)
        with_text = any(isinstance(each, Constant) and type(each.value) is str for each in operands)
        return f"{one} == {other}" if with_text else f"equal({one}, {other})"

    def _type(self, node: Expr, local: Mapping[str, str]) -> str:
        unsigned = isinstance(node, Constant) and node.encoded.startswith(_UNSIGNED)
        return self._named(_UNSIGNED) if unsigned else f"kind({self._code(node, local)})"

    def _map(self, node: MapOf, parts: list[str], local: Mapping[str, str]) -> str:
        keys = {key.value for key in node.operands[::2] if isinstance(key, Constant) and type(key.value) is str}
        if len(keys) != len(node.optional):
            return "give_up()"
        entries, sources = [], node.operands[1::2]
        for key, value, source, optional in zip(parts[::2], parts[1::2], sources, node.optional, strict=True):
            if optional and is_call(source, "_?._") and isinstance(source.operands[0], Name):  # It is written twice.
                whole, field = (self._code(each, local) for each in source.operands)
                entries.append(f"**({{{key}: {whole}[{field}]}} if has({whole}, {field}) else {{}})")
            else:
                entries.append(f"{key}: {'give_up()' if optional else value}")
        return f"{{{', '.join(entries)}}}"

    def _loop(self, node: Loop, local: Mapping[str, str]) -> str:
        items, start, _, step, result = node.operands
        total, item = self._named(None), self._named(None)
        after = {**local, node.total: total}
        inside, value = {**after, node.variable: item}, self._code(start, local)
        if not node.is_bind:  # Each of our loops runs to its end, so its condition plays no part.
            listed = f"v.listed({self._code(items, local)})"
            if node.appended:
                test = step.operands[0] if is_call(step, "_?_:_") else None
                kept = f" if {_as_test(test, self._code(test, inside))}" if test else ""
                return f"[{self._code(node.appended, inside)} for {item} in {listed}{kept}]"
            value = f"reduce(lambda {total}, {item}: {self._code(step, inside)}, {listed}, {value})"
        return f"(lambda {total}: {self._code(result, after)})({value})"


def _value(expression: Callable[[_Variables], Any], variables: _Variables) -> Any:
    try:
        return expression(variables)
    except Exception:
        return UNDECIDED


def _is_plain(constant: Constant) -> bool:
    value = constant.value
    return not (
        constant.encoded.startswith(_UNSIGNED) or type(value) is bytes or (type(value) is str and "\0" in value)
    )


def _as_test(node: Expr, code: str) -> str:
    is_boolean = is_call(node, "_&&_", "_||_", "!_", "_==_", "_!=_", "@in", *_ORDERS)
    return code if is_boolean else f"boolean({code})"


def _give_up(*_: object) -> NoReturn:
    raise LookupError


def _boolean(value: object) -> bool:
    return value if type(value) is bool else _give_up()


def _kind(value: Any) -> type:
    """Whole numbers that a double cannot hold are left to the library, which may take them for unsigned."""
    kind = type(value)
    return kind if kind in _KINDS and (kind is not int or abs(value) < _EXACT_AS_DOUBLE) else _give_up()


def _equal(one: Any, other: Any) -> bool:
    if (kind := type(one)) is str or other is None:
        return bool(one == other)
    if kind is list and type(other) is list:
        return len(one) == len(other) and all(map(_equal, one, other))
    if kind is dict and type(other) is dict:
        return one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    return (_kind(one) is bool) == (_kind(other) is bool) and one == other  # To Python, True is 1.


def _ordered(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def ordered(one: Any, other: Any) -> bool:
        if (kind := type(one)) is type(other) and (kind is int or kind is float or kind is str):
            return compare(one, other)
        return compare(one, other) if {_kind(one), _kind(other)} == {int, float} else _give_up()

    return ordered


def _within(value: Any, whole: Any) -> bool:
    if type(value) is str and type(whole) in (list, dict):
        return value in whole
    is_short = type(whole) is list and len(whole) <= 30  # The library searches a longer one faster.
    return any(_equal(value, item) for item in whole) if is_short else _give_up()


def _index(whole: Any, key: Any) -> Any:
    fits = type(key) is str if type(whole) is dict else type(whole) is list and type(key) is int and key >= 0
    return whole[key] if fits else _give_up()


def _joined(one: Any, other: Any) -> Any:
    return one + other if _kind(one) is _kind(other) in (str, list, int) else _give_up()


def _size(value: Any) -> int:
    return len(value) if type(value) in (str, list, dict) else _give_up()


def _taking(function: Callable[..., Any], *types: type) -> Callable[..., Any]:
    return lambda *given: function(*given) if tuple(map(type, given)) == types else _give_up()


_ORDERS = {"_<_": operator.lt, "_<=_": operator.le, "_>_": operator.gt, "_>=_": operator.ge}
_HELPERS = {
    "boolean": _boolean,
    "equal": _equal,
    "give_up": _give_up,
    "has": dict.__contains__,
    "kind": _kind,
    "reduce": reduce,
}
_METHODS: dict[str, Callable[..., Any]] = {
    "size": _size,
    "startsWith": _taking(str.startswith, str, str),
    "endsWith": _taking(str.endswith, str, str),
    "contains": _taking(operator.contains, str, str),
}
_GLOBAL: dict[str, Callable[..., Any]] = {
    **{name: _ordered(compare) for name, compare in _ORDERS.items()},
    **{name: FUNCTIONS[name][0] for name in ("add", "subtract", "multiply", "divide", "remainder")},
    **{name: _taking(FUNCTIONS[name][0], list) for name in ("sum", "indexes", "_mismatch", "_item_kind", "_whole")},
    "subset": _taking(FUNCTIONS["subset"][0], list, list),
    "mentions": _taking(FUNCTIONS["mentions"][0], str, list),
    "_absent": _taking(FUNCTIONS["_absent"][0], list, bool),
    "timestamp": lambda text: datetime.fromisoformat(text) if _UTC.fullmatch(text) else _give_up(),
    "size": _size,
    "@in": _within,
    "_[_]": _index,
    "_+_": _joined,
}
