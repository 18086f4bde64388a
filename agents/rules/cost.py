"""Bounds the work of checking one proposal, in steps that depend on the proposal and the policy alone.

A step is roughly 10 ns. Counting takes a call into Python for each operation, so most proposals are not counted:
`bound` proves from the expression that an input of a given weight, with loops of a given length, is well within the
limit. Only where that fails does the `counted` form of the expression run. Both take their prices from `_PRICES`.
"""

import math
import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import orjson

from secondpass.agents.rules import cel_tree
from secondpass.agents.rules.cel_tree import INDEXING, Call, Constant, Expr, ListOf, Loop, MapOf, Name, Select

LIMIT = 100_000_000
MAX_ITERATIONS = 10_000
"""The library's own bound on one evaluation."""
OVER_LIMIT = f"it would take more than its share of the limit of {LIMIT:,} steps for one proposal"
_VALUE, _NODE, _PYTHON_CALL = 25, 5, 250


class Budget:
    """The steps that are left for one proposal."""

    __slots__ = ("left", "paid", "too_long")

    def __init__(self) -> None:
        self.left: float = LIMIT
        self.too_long = False
        """Whether an uncounted evaluation met a longer loop than its bound allowed for."""
        self.paid: set[object] = set()
        """Work whose result is cached, and that is charged once."""

    def spend(self, steps: float) -> bool:
        self.left -= steps
        return self.left >= 0

    def require(self, steps: float) -> None:
        if not self.spend(steps):
            raise ValueError(OVER_LIMIT)


current: ContextVar[Budget] = ContextVar("budget")


def as_json(value: object) -> bytes:
    return orjson.dumps(value, str, orjson.OPT_NON_STR_KEYS)


def weight_of_json(text: bytes) -> int:
    """The steps that it takes to copy a value."""
    return len(text) // 8 + _VALUE * (1 + len(text) - len(text.translate(None, b",:[{")))


def weight(value: object) -> int:
    if isinstance(value, list | dict):
        return weight_of_json(as_json(value))
    if isinstance(value, str | bytes | bytearray):
        return _VALUE + len(value) // (8 if value.isascii() else 2)
    return _VALUE


@dataclass(frozen=True, slots=True)
class Size:
    weight: float
    value: Any = None
    """The value itself, where it is known."""
    largest_part: "Size | None" = None

    @property
    def part(self) -> "Size":
        return self.largest_part or Size(self.weight)


@lru_cache(maxsize=256)
def regex_size(pattern: str) -> tuple[float, float]:
    """The steps to compile a pattern, and at worst to match one byte with it."""
    groups = [[0.0, 0.0]]
    last = [0.0, 0.0]
    for token in re.findall(
        r"\\[pP](?:\{\w*\}|.)|\\.|\[\^?\]?(?:\\.|[^\]\\]){0,999}\]|\{\d{1,4},?\d{0,4}\}|(?s:.)", pattern
    ):
        if token == "(":
            groups.append([0.0, 0.0])
            continue
        if token == ")" and len(groups) > 1:
            last = groups.pop()
        elif token[0] == "{" and len(token) > 1:
            last = [part * min(1000, max(map(int, re.findall(r"\d+", token)))) for part in last]
        elif "\\p" in token.lower():
            last = [160_000 * token.lower().count("\\p"), 2]
        else:
            last = [100 * len(token), 1 if len(token) > 1 or token == "." else 1 / 8]
        groups[-1] = [total + part for total, part in zip(groups[-1], last, strict=True)]
    return sum(group[0] for group in groups), sum(group[1] for group in groups)


def _matches(text: Size, pattern: Size) -> float:
    if not isinstance(pattern.value, str) or len(pattern.value) > 20_000:
        return math.inf
    to_compile, for_each_byte = regex_size(pattern.value)
    return to_compile + 8 * text.weight * (1 + for_each_byte)


def _search(text: Size, wanted: Size, *_: Size) -> float:
    return text.weight * (4 + wanted.weight / 8)


def _distinct(items: Size) -> float:
    hashable = isinstance(items.value, list) and {type(item) for item in items.value} in ({str}, {int})
    return 4 * items.weight if hashable else items.weight * items.weight / 300


def _linear(factor: float) -> Callable[..., float]:
    return lambda *operands: factor * sum(operand.weight for operand in operands)


def _range(length: Size) -> float:
    return _VALUE * (1 + max(0, length.value)) if isinstance(length.value, int | float) else math.inf


def _format(text: Size, values: Size) -> float:
    places = sum(map(int, re.findall(r"%\.(\d{1,4})", text.value))) if isinstance(text.value, str) else math.inf
    return 8 * (text.weight + values.weight) + places


_PRICES: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("_==_", "_<_", "_<=_", "_>_", "_>=_", "_+_", "size", "dyn"), _linear(1)),
    **dict.fromkeys(("contains", "indexOf", "lastIndexOf"), _search),
    **dict.fromkeys(("sort", "@sortByAssociatedKeys", "_ranks", "strings.quote"), _linear(16)),
    **dict.fromkeys(("sum", "_mismatch", "_absent", "_item_kind", "_whole"), _linear(6)),
    **dict.fromkeys(("subset", "normal_path", "url_host", "origin"), _linear(30)),
    **dict.fromkeys(("path_within", "path_matches", "host_within"), lambda one, many: one.weight * many.weight / 2),
    "split": lambda text, wanted, *_: _search(text, wanted) + 8 * _VALUE * text.weight,
    "replace": lambda text, old, new, *_: _search(text, old) + 8 * text.weight * (4 + new.weight - _VALUE + 1),
    "join": lambda items, *between: items.weight * (4 + sum(each.weight for each in between) / _VALUE),
    "mentions": lambda text, phrases: 60 * (text.weight + phrases.weight) + text.weight * phrases.weight / 40,
    "commands": lambda line, *_: _VALUE if line.value is not None else math.inf,  # It charges for itself.
    "matches": _matches,
    "distinct": _distinct,
    "lists.range": _range,
    "format": _format,
}
"""By function, the steps for given operands. No result weighs more than its price. The rest cost `_linear(4)`."""
_PASS_ON = {"_?_:_", "cel.@block", "value", "orValue", "or", "optional.of", "optional.ofNonZeroValue", "optional.none"}
_ARITHMETIC = {"add", "subtract", "multiply", "divide", "remainder", "round", "_fraction", "_not_a_number"}
_FREE = {"_&&_", "_||_", "!_", "-_", "_-_", "_*_", "_/_", "_%_", "type", "hasValue"} | _ARITHMETIC
_COMPARISONS = ("_==_", "_<_", "_<=_", "_>_", "_>=_")
_SMALL_RESULT = {*_COMPARISONS, *_FREE, "@in", "size", "sum", "subset", "mentions", "matches", "contains", "int"}
_SMALL_RESULT |= {"double", "timestamp", "duration", "startsWith", "endsWith", "indexOf", "_mismatch", "_absent"}
_SMALL_RESULT |= {"_item_kind", "path_within", "path_matches", "host_within"}


def _price(function: str, operands: list[Size]) -> float:
    return _PYTHON_CALL + _PRICES.get(function, _linear(4))(*operands)


def _is_priced(call: Call) -> bool:
    if call.function in _PASS_ON or call.function in _FREE:
        return False
    if call.function in (*_COMPARISONS, "_!=_"):
        return not any(isinstance(each, Constant) or cel_tree.is_call(each, "type") for each in call.operands)
    if call.function in INDEXING:
        return not isinstance(call.operands[1], Constant)
    if call.function == "@in":
        return not cel_tree.is_call(call.operands[0], "type")
    # What `map` and `filter` do to their total takes no time. The library knows them by this very form.
    return not (call.function == "_+_" and cel_tree.as_reference(call.operands[0]) in cel_tree.TOTALS)


def _copies(loop: Loop) -> Expr | None:
    """What a loop adds to its list, unless that is part of the item, so that the result is no larger than the input."""
    reference = loop.appended and cel_tree.as_reference(loop.appended)
    return None if reference and reference[0] == loop.variable else loop.appended


def bound(expr: Expr, input_weight: float, longest: int) -> float:
    """The most steps that an expression can take, if none of its loops has more than `longest` items."""
    total = 0.0
    sizes: dict[Expr, Size] = {}

    def visit(node: Expr, scope: Mapping[str, Size], times: int) -> Size:
        nonlocal total
        total += _NODE * times
        if isinstance(node, Constant):
            size = Size(weight(node.value), node.value)
        elif isinstance(node, Name):
            size = scope.get(node.name, Size(input_weight))
        elif isinstance(node, Loop):
            size = loop(node, scope, times)
        elif cel_tree.is_call(node, "cel.@block"):
            for index, value in enumerate(node.operands[0].operands):
                scope = {**scope, f"@index{index}": visit(value, scope, times)}
            size = visit(node.operands[1], scope, times)
        else:
            operands = [visit(operand, scope, times) for operand in node.operands]
            steps, size = _step(node, operands)
            total += steps * times
        sizes[node] = size
        return size

    def loop(node: Loop, scope: Mapping[str, Size], times: int) -> Size:
        items, start = (visit(operand, scope, times) for operand in node.operands[:2])
        inside = {**scope, node.variable: items.part, node.total: start}
        if not node.is_bind:
            visit(node.operands[3], inside, min(MAX_ITERATIONS, times * longest))
        if copied := _copies(node):
            return Size(_VALUE + longest * sizes[copied].weight, None, sizes[copied])
        return replace(items, value=None) if node.appended else visit(node.operands[4], inside, times)

    result = visit(expr, {}, 1)
    return total + result.weight


def _step(node: Expr, operands: list[Size]) -> tuple[float, Size]:
    largest = Size(max((operand.weight for operand in operands), default=_VALUE))
    if isinstance(node, ListOf | MapOf):
        return 0, Size(_VALUE + sum(operand.weight for operand in operands), None, largest)
    if isinstance(node, Select):
        return 0, Size(_VALUE) if node.test_only else operands[0].part
    assert isinstance(node, Call)
    if node.function in INDEXING:
        return operands[1].weight, operands[0].part
    if not _is_priced(node):
        steps = _PYTHON_CALL if node.function in _ARITHMETIC else 0.0
    else:
        steps = 2 * sum(each.weight for each in operands) if node.function == "@in" else _price(node.function, operands)
    if node.function in _SMALL_RESULT or node.function == "_!=_":
        return steps, Size(_VALUE)
    return steps, largest if node.function in _PASS_ON else Size(
        steps, None, Size(_VALUE) if node.function == "indexes" else None
    )


def with_short_loops(expr: Expr, template: Callable[..., Expr]) -> Expr:
    """Sets `too_long` on the budget, and skips the loop, where one is longer than the variable `_longest`."""

    def change(_: Expr, node: Expr) -> Expr:
        if not isinstance(node, Loop) or node.is_bind:
            return node
        items = template("size(A) <= _longest || _too_long() ? A : []", node.operands[0])
        return replace(node, operands=(items, *node.operands[1:]))

    return cel_tree.transform(expr, change)


def counted(expr: Expr, template: Callable[..., Expr]) -> Expr:
    """Pays for each operation before it runs. Once the budget is spent, none runs, and the result means nothing."""
    copied = {_copies(node) for node in cel_tree.walk(expr) if isinstance(node, Loop)}

    def change(before: Expr, node: Expr) -> Expr:
        if isinstance(node, Loop) and not node.is_bind:
            items, start, _, step, result = node.operands
            nodes = [*cel_tree.walk(before.operands[3])]
            steps = _NODE * len(nodes) + _PYTHON_CALL * (1 + sum(cel_tree.is_call(n, *_ARITHMETIC) for n in nodes))
            node = replace(node, operands=(items, start, template(f"_spend({steps})"), step, result))
        elif isinstance(node, Call) and _is_priced(node):
            names = "ABCDEFGH"[: len(node.operands)]
            weighed = _WEIGHED.get(node.function, ", ".join(names))
            call = replace(node, operands=tuple(Name((), name) for name in names))
            paid = template(f"_pay('{node.function}', [{weighed}]) ? A : null")
            paid = replace(paid, operands=(paid.operands[0], call, paid.operands[2]))
            node = cel_tree.fill(paid, dict(zip(names, node.operands, strict=True)))
        return template("_pay('dyn', [A]) ? A : null", node) if before in copied else node

    return cel_tree.transform(expr, change)


_WEIGHED = {
    "@in": "A, type(B) == type([]) ? size(B) : 1",
    "size": "type(A) == type('') || type(A) == type(b'') ? A : 0",
    **dict.fromkeys(INDEXING, "B"),
}
"""Operands that are not passed to `pay` whole, since that would cost more than the operation does."""


def pay(function: str, operands: list[Any]) -> bool:
    sizes = [Size(weight(operand), operand) for operand in operands]
    copying = sum(size.weight for size in sizes)
    steps = operands[1] * sizes[0].weight / 12 if function == "@in" else _price(function, sizes)
    return current.get().spend(copying + steps)


def spend(steps: int) -> bool:
    return current.get().spend(steps)


def too_long() -> bool:
    current.get().too_long = True
    return False
