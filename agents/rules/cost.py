"""The limit on the work of checking one proposal, in steps that depend on the proposal and the policy alone.

A step is roughly 10 ns. `cel_cost` applies these prices to expressions, and `argument_schema` has its own.
"""

import math
import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

LIMIT = 100_000_000
MAX_ITERATIONS = 10_000
"""The library's own bound on one evaluation."""
OVER_LIMIT = f"it would take more than its share of the limit of {LIMIT:,} steps for one proposal"
VALUE, PYTHON_CALL = 25, 250
"""The steps to copy one small value, and to call one of our functions."""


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
    try:
        return orjson.dumps(value, str)
    except TypeError:  # Only a map that an expression made has such keys, and allowing for them slows every object.
        return orjson.dumps(value, str, orjson.OPT_NON_STR_KEYS)


def weight_of_json(text: bytes) -> int:
    """The steps that it takes to copy a value."""
    return len(text) // 8 + VALUE * (1 + len(text) - len(text.translate(None, b",:[{")))


def weight(value: object) -> int:
    if isinstance(value, list | dict):
        return weight_of_json(as_json(value))
    if isinstance(value, str | bytes | bytearray):
        return VALUE + len(value) // (8 if value.isascii() else 2)
    return VALUE


class Operand(NamedTuple):
    weight: float
    value: Any = None
    """None where it is not known."""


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


def _matches(text: Operand, pattern: Operand) -> float:
    if not isinstance(pattern.value, str) or len(pattern.value) > 20_000:
        return math.inf
    to_compile, for_each_byte = regex_size(pattern.value)
    return to_compile + 8 * text.weight * (1 + for_each_byte)


def _search(text: Operand, wanted: Operand, *_: Operand) -> float:
    return text.weight * (1 + wanted.weight / 25)


def _distinct(items: Operand) -> float:
    hashable = isinstance(items.value, list) and set(map(type, items.value)) in ({str}, {int})
    return items.weight * (4 if hashable else 4 + items.weight / 300)


def _range(length: Operand) -> float:
    return VALUE * (1 + max(0, length.value)) if isinstance(length.value, int | float) else math.inf


def _format(text: Operand, values: Operand) -> float:
    places = sum(map(int, re.findall(r"%\.(\d{1,4})", text.value))) if isinstance(text.value, str) else math.inf
    return 8 * (text.weight + values.weight) + places


def _replace(text: Operand, old: Operand, new: Operand, *_: Operand) -> float:
    count = text.value.count(old.value) if type(text.value) is type(old.value) is str else 8 * text.weight
    return _search(text, old) + count * (4 + new.weight - VALUE)


def _split(text: Operand, between: Operand, *_: Operand) -> float:
    count = text.value.count(between.value) if type(text.value) is type(between.value) is str else 8 * text.weight
    return _search(text, between) + count * VALUE


def _by_factor(factor: float, functions: str) -> dict[str, float]:
    return dict.fromkeys(functions.split(), factor)


LINEAR = {
    **_by_factor(1, "_==_ _!=_ _<_ _<=_ _>_ _>=_ _+_ _[_] _[?_] _?._"),
    **_by_factor(1, "size dyn startsWith endsWith lowerAscii upperAscii"),
    **_by_factor(2, "sum indexes _item_kind"),
    **_by_factor(12, "sort @sortByAssociatedKeys _ranks strings.quote subset"),
    **_by_factor(100, "normal_path url_host origin"),
}
"""By function, the steps for each unit of its operands' weight. It is 4 for one that is in neither table."""
SPECIAL: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("contains", "indexOf", "lastIndexOf"), _search),
    **dict.fromkeys(("path_within", "path_matches", "host_within"), lambda one, many: one.weight * many.weight / 2),
    "join": lambda items, *between: items.weight * (1 + sum(each.weight for each in between) / VALUE),
    "mentions": lambda text, phrases: 60 * (text.weight + phrases.weight) + text.weight * phrases.weight / 40,
    "commands": lambda line, *_: math.inf if line.value is None else VALUE,  # It charges for itself as it runs.
    "replace": _replace,
    "split": _split,
    "matches": _matches,
    "distinct": _distinct,
    "lists.range": _range,
    "format": _format,
}


def price(function: str, operands: list[Operand]) -> float:
    """No function's result weighs more than its price."""
    if special := SPECIAL.get(function):
        return special(*operands)
    return LINEAR.get(function, 4) * sum(operand.weight for operand in operands)


def pay(function: str, values: list[Any]) -> bool:
    """Charges the current budget for a call, and for having copied its operands here."""
    operands = [Operand(weight(value), value) for value in values]
    steps = values[1] * operands[0].weight / 12 if function == "@in" else price(function, operands)
    return current.get().spend(2 * PYTHON_CALL + steps + sum(operand.weight for operand in operands))


def spend(steps: int) -> bool:
    return current.get().spend(steps)


def too_long() -> list[object]:
    current.get().too_long = True
    return []
