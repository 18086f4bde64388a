"""The functions that we add to CEL, among them exact arithmetic that treats 98 and 98.0 alike."""

import math
from collections import Counter
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal, DecimalException
from functools import reduce
from itertools import product
from typing import Any

from cel_expr_python import cel

from secondpass.agents.rules import comparison, cost, origin, paths, shell, words
from secondpass.schemas import wire

EXACT = Context(prec=1000)
"""Wide enough to add any two doubles without rounding."""

_T = cel.Type
_NUMBER = (_T.INT, _T.UINT, _T.DOUBLE)
_TEXT, _LIST, _BOOL = _T.STRING, _T.LIST, _T.BOOL
_ARITHMETIC = (EXACT.add, EXACT.subtract, EXACT.multiply, EXACT.divide, EXACT.remainder)
_NUMBERS = list(product(_NUMBER, _NUMBER))


def exact(number: object) -> Decimal:
    """The number as it was written: 0.1 is one tenth."""
    if type(number) is int and -(2**64) < number < 2**64:
        return Decimal(number)
    if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
        raise TypeError(f"{number!r:.40} is not a number")
    return Decimal(repr(number))


def _plain(number: Decimal) -> int | float:
    if number == number.to_integral_value() and abs(number) < 2**63:
        return int(number)
    if math.isinf(nearest := float(number)):
        raise OverflowError("the result is out of range")
    return nearest


def _arithmetic(operation: Callable[[Decimal, Decimal], Decimal]) -> Callable[[object, object], int | float]:
    def calculate(left: object, right: object) -> int | float:
        try:
            return _plain(operation(exact(left), exact(right)))
        except DecimalException:
            raise ArithmeticError("division by zero") from None

    return calculate


def _sum(numbers: list[object]) -> int | float:
    return _plain(reduce(EXACT.add, map(exact, numbers), Decimal()))


def _round(number: object, places: int) -> int | float:
    return _plain(exact(number).quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP, EXACT))


def _tally(items: list[object]) -> Counter[object]:
    return Counter(item if type(item) is str else (wire.digest(wire.whole_numbers(item)),) for item in items)


def _within(part: list[object], whole: list[object]) -> bool:
    available = _tally(whole)
    return all(count <= available.get(item, 0) for item, count in _tally(part).items())


def _subset(part: list[object], whole: list[object]) -> bool:
    if not (within := _within(part, whole)):
        comparison.check_subset(part, whole)
    return within


def _ranks(keys: list[Any]) -> list[Any]:
    """Keys that sort as these do, and that are all of one type if these are all numbers."""
    if not all(type(key) in (int, float) for key in keys):
        return keys
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return sorted(range(len(keys)), key=order.__getitem__)


def _refuse(cause: str) -> Callable[[], None]:
    def refuse() -> None:
        raise ValueError(cause)

    return refuse


def _commands(line: str, cwd: str, home: str) -> object:
    budget = cost.current.get()
    if (line, cwd, home) not in budget.paid:
        budget.require(min(30_000_000, 3_000_000 + 10_000 * len(line)))  # Its parser has a bound of its own.
        budget.paid.add((line, cwd, home))
    budget.require(cost.weight(found := shell.commands(line, cwd, home)))
    return found


FUNCTIONS: dict[str, tuple[Callable[..., Any], list[tuple[Any, ...]], Any]] = {
    "sum": (_sum, [(_LIST,)], _T.DYN),
    "round": (_round, [*product(_NUMBER, [_T.INT])], _T.DYN),
    "subset": (_subset, [(_LIST, _LIST)], _BOOL),
    "indexes": (lambda values: list(range(len(values))), [(_LIST,)], _LIST),
    "mentions": (words.mentions, [(_TEXT, _LIST)], _BOOL),
    "origin": (lambda value: origin.current.get().of(value), [(_TEXT,), *product(_NUMBER)], _LIST),
    "commands": (_commands, [(_TEXT, _TEXT, _TEXT)], _LIST),
    "normal_path": (paths.normal_path, [(_TEXT, _TEXT, _TEXT)], _TEXT),
    "path_within": (paths.path_within, [(_TEXT, _LIST)], _BOOL),
    "path_matches": (paths.path_matches, [(_TEXT, _LIST)], _BOOL),
    "url_host": (paths.url_host, [(_TEXT,)], _TEXT),
    "host_within": (paths.host_within, [(_TEXT, _LIST)], _BOOL),
    # The rest are for rewritten expressions. No parameter can be of any type, so some take their values in a list.
    **{each.__name__: (_arithmetic(each), _NUMBERS, _T.DYN) for each in _ARITHMETIC},
    "_optional": (_refuse("an optional stands where a value is needed; add .orValue(...)"), [()], _T.DYN),
    "_mismatch": (comparison.mismatch, [(_LIST,)], _BOOL),
    "_absent": (comparison.absent, [(_LIST, _BOOL)], _BOOL),
    "_item_kind": (comparison.item_kind, [(_LIST,)], _TEXT),
    "_whole": (wire.whole_numbers, [(_LIST,)], _LIST),
    "_fraction": (float, [*product(_NUMBER)], _T.DOUBLE),
    "_keys": (sorted, [(_T.MAP,)], _LIST),
    "_ranks": (_ranks, [(_LIST,)], _LIST),
    "_not_a_number": (_refuse("the result is not a number"), [()], _T.DOUBLE),
    "_pay": (cost.pay, [(_TEXT, _LIST)], _BOOL),
    "_spend": (cost.spend, [(_T.INT,)], _BOOL),
    "_too_long": (cost.too_long, [()], _LIST),
    "_mentions_v1": (words.mentions_in_ascii, [(_TEXT, _LIST)], _BOOL),
    "_subset_v1": (_within, [(_LIST, _LIST)], _BOOL),
}
"""By name, each function with the types that it takes, and the type that it gives."""


def declarations() -> list[Any]:
    return [
        cel.FunctionDecl(name, [cel.Overload(f"{name}_{n}", gives, [*each], impl=call) for n, each in enumerate(takes)])
        for name, (call, takes, gives) in FUNCTIONS.items()
    ]
