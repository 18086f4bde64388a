"""What we add to CEL: exact arithmetic that treats 98 and 98.0 alike, and helpers for lists and text."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import ROUND_HALF_UP, Context, Decimal, DecimalException
from functools import reduce
from itertools import product
from typing import Any

from cel_expr_python import cel

from secondpass.agents.rules import origin
from secondpass.schemas import wire

EXACT = Context(prec=1000)
"""Wide enough to add any two doubles without rounding."""

OPERATORS = {
    f"_{sign}_": "cel.bind(_l, LEFT, cel.bind(_r, RIGHT, "
    f"type(_l) == double || type(_l) == int || type(_l) == uint ? {name}(_l, _r) : _l {sign} _r))"
    for sign, name in {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "%": "remainder"}.items()
}
"""CEL's own would refuse `98.5 + 1`, and make `0.1 + 0.2` more than `0.3`."""

_T = cel.Type
_NUMBER = (_T.INT, _T.UINT, _T.DOUBLE)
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


def _tally(items: list[object]) -> Counter[str]:
    return Counter(wire.digest(wire.whole_numbers(item)) for item in items)


def _fold(text: str) -> str:
    visible = (char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")
    return " ".join("".join(visible).casefold().split())


def _mentions(text: str, phrases: list[str]) -> bool:
    text = _fold(text)
    return any(re.search(rf"(?<![a-z0-9]){re.escape(_fold(phrase))}(?![a-z0-9])", text) for phrase in phrases)


def _declare(name: str, function: Callable[..., Any], signatures: Iterable[tuple[Any, ...]], returns: Any) -> Any:
    overloads = [cel.Overload(f"{name}_{n}", returns, list(types), impl=function) for n, types in enumerate(signatures)]
    return cel.FunctionDecl(name, overloads)


def declarations() -> list[Any]:
    arithmetic = (EXACT.add, EXACT.subtract, EXACT.multiply, EXACT.divide, EXACT.remainder)
    return [
        *(_declare(operation.__name__, _arithmetic(operation), _NUMBERS, _T.DYN) for operation in arithmetic),
        _declare("sum", _sum, [(_T.LIST,)], _T.DYN),
        _declare("round", _round, product(_NUMBER, [_T.INT]), _T.DYN),
        _declare("subset", lambda part, whole: _tally(part) <= _tally(whole), [(_T.LIST, _T.LIST)], _T.BOOL),
        _declare("indexes", lambda items: list(range(len(items))), [(_T.LIST,)], _T.LIST),
        _declare("origin", origin.in_current_proposal, [(_T.STRING,), *product(_NUMBER)], _T.LIST),
        _declare("mentions", _mentions, [(_T.STRING, _T.LIST)], _T.BOOL),
    ]
