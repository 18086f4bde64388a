"""The functions that we add to CEL, among them exact arithmetic that treats 98 and 98.0 alike."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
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


def _not_a_number() -> float:
    raise ValueError("the result is not a number")


def _commands(line: str, cwd: str, home: str) -> object:
    budget = cost.current.get()
    if (line, cwd, home) not in budget.paid:
        budget.require(min(30_000_000, 3_000_000 + 10_000 * len(line)))  # Its parser has a bound of its own.
        budget.paid.add((line, cwd, home))
    budget.require(cost.weight(found := shell.commands(line, cwd, home)))
    return found


def _declare(name: str, function: Callable[..., Any], signatures: Iterable[tuple[Any, ...]], returns: Any) -> Any:
    overloads = [cel.Overload(f"{name}_{n}", returns, list(types), impl=function) for n, types in enumerate(signatures)]
    return cel.FunctionDecl(name, overloads)


def declarations() -> list[Any]:
    arithmetic = (EXACT.add, EXACT.subtract, EXACT.multiply, EXACT.divide, EXACT.remainder)
    text, items, boolean = _T.STRING, _T.LIST, _T.BOOL
    return [
        _declare("sum", _sum, [(items,)], _T.DYN),
        _declare("round", _round, product(_NUMBER, [_T.INT]), _T.DYN),
        _declare("subset", _subset, [(items, items)], boolean),
        _declare("indexes", lambda items: list(range(len(items))), [(items,)], items),
        _declare("mentions", words.mentions, [(text, items)], boolean),
        _declare("origin", lambda value: origin.current.get().of(value), product((text, *_NUMBER)), items),
        _declare("commands", _commands, [(text, text, text)], items),
        _declare("normal_path", paths.normal_path, [(text, text, text)], text),
        _declare("path_within", paths.path_within, [(text, items)], boolean),
        _declare("path_matches", paths.path_matches, [(text, items)], boolean),
        _declare("url_host", paths.url_host, [(text,)], text),
        _declare("host_within", paths.host_within, [(text, items)], boolean),
        # The rest are for rewritten expressions. No parameter can be of any type, so some take their values in a list.
        *(_declare(operation.__name__, _arithmetic(operation), _NUMBERS, _T.DYN) for operation in arithmetic),
        _declare("_mismatch", comparison.mismatch, [(items,)], boolean),
        _declare("_absent", comparison.absent, [(items, boolean)], boolean),
        _declare("_item_kind", comparison.item_kind, [(items,)], text),
        _declare("_whole", wire.whole_numbers, [(items,)], items),
        _declare("_fraction", float, product(_NUMBER), _T.DOUBLE),
        _declare("_keys", sorted, [(_T.MAP,)], items),
        _declare("_ranks", _ranks, [(items,)], items),
        _declare("_not_a_number", _not_a_number, [()], _T.DOUBLE),
        _declare("_pay", cost.pay, [(text, items)], boolean),
        _declare("_spend", cost.spend, [(_T.INT,)], boolean),
        _declare("_too_long", cost.too_long, [()], items),
        _declare("_mentions_v1", words.mentions_in_ascii, [(text, items)], boolean),
        _declare("_subset_v1", _within, [(items, items)], boolean),
    ]
