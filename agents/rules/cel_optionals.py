"""Keeps CEL's optionals out of Python. The library cannot convert one, and crashes the process when it tries.

No input holds an optional, so the expression alone shows where one can arise. A call of one of our functions that could
be given one, or a result that could hold one, becomes an error.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from secondpass.agents.rules.cel_functions import FUNCTIONS
from secondpass.agents.rules.cel_tree import Call, Expr, ListOf, Loop, MapOf, Name, Select, is_call
from secondpass.agents.rules.cel_types import RESULTS

_ERROR = Call((), "_optional")


class _Optionals(NamedTuple):
    outer: bool = False
    """Whether the value itself may be one."""
    inner: int = 0
    """How deeply they may be nested in its parts."""

    @property
    def part(self) -> "_Optionals":
        return _Optionals(self.inner > 0, self.inner)


def guarded(expr: Expr) -> Expr:
    expr, found = _visit(expr, {})
    return _ERROR if any(found) else expr


def _visit(node: Expr, scope: Mapping[str, _Optionals]) -> tuple[Expr, _Optionals]:
    if isinstance(node, Name):
        return node, scope.get(node.name, _Optionals())
    if is_call(node, "cel.@block"):
        values = []
        for index, value in enumerate(node.operands[0].operands):
            value, found = _visit(value, scope)
            values.append(value)
            scope = {**scope, f"@index{index}": found}
        body, found = _visit(node.operands[1], scope)
        return replace(node, operands=(ListOf(tuple(values)), body)), found
    if isinstance(node, Loop):
        visited = [_visit(operand, scope) for operand in node.operands[:2]]
        inside = {**scope, node.variable: visited[0][1].part, node.total: visited[1][1]}
        visited += [_visit(operand, inside) for operand in node.operands[2:4]]
        visited.append(_visit(node.operands[4], {**scope, node.total: visited[3][1]}))
        return replace(node, operands=tuple(each for each, _ in visited)), visited[4][1]
    visited = [_visit(operand, scope) for operand in node.operands]
    given = [found for _, found in visited]
    if isinstance(node, Call) and node.function in FUNCTIONS and any(map(any, given)):
        return _ERROR, _Optionals()
    return replace(node, operands=tuple(each for each, _ in visited)), _result(node, given)


def _result(node: Expr, given: list[_Optionals]) -> _Optionals:
    if isinstance(node, ListOf | MapOf):
        # An entry that is marked `?` is unwrapped.
        marked = node.optional if isinstance(node, ListOf) else [2 * n + 1 for n, on in enumerate(node.optional) if on]
        depths = (each.inner + (each.outer and index not in marked) for index, each in enumerate(given))
        return _Optionals(False, max(depths, default=0))
    outer, inner = any(each.outer for each in given), max((each.inner for each in given), default=0)
    if isinstance(node, Select) or is_call(node, "_[_]"):
        return _Optionals() if isinstance(node, Select) and node.test_only else _Optionals(outer or inner > 0, inner)
    if not isinstance(node, Call) or node.function in RESULTS:
        return _Optionals()
    if node.function in ("_?._", "_[?_]", "first", "last", "optional.none"):
        return _Optionals(True, inner)
    if node.function in ("optional.of", "optional.ofNonZeroValue"):
        return _Optionals(True, inner + outer)
    if node.function in ("value", "orValue"):
        return _Optionals(inner > 0 or any(each.outer for each in given[1:]), inner)
    return _Optionals(outer, inner)
