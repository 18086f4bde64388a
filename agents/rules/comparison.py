"""Tells a comparison that is false from one that could never have been true, such as text with a number."""

from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from itertools import product
from typing import Any

from secondpass.agents.rules.cel_types import KINDS, NULL, TEXT, TYPE


def mismatch(pair: list[Any]) -> bool:
    """For two values that are not equal. False, unless they or their parts differ in kind: then it raises."""
    pending = [(pair[0], pair[1])]
    while pending:
        one, other = pending.pop()
        if one is None or other is None:
            continue
        if kind_of(one) != kind_of(other):
            raise TypeError(f"it compares {kind_of(one)} with {kind_of(other)}")
        if isinstance(one, list) and len(one) == len(other):
            pending += zip(one, other, strict=True)
        elif isinstance(one, dict) and one.keys() == other.keys():
            pending += ((one[key], other[key]) for key in sorted(one, key=str))
    return False


def absent(pair: list[Any], written: bool) -> bool:
    """For a value that is not in a list or an object. False, unless an item differs in kind: then it raises.

    A list that is `written` in the policy may mix kinds on purpose, as `[true, "true"]` does.
    """
    value, items = pair
    if value is None or not isinstance(items, list | dict):
        return False
    if written and kind_of(value) in _kinds(items):
        items = [item for item in items if kind_of(item) == kind_of(value) or reads_alike(item, value)]
    if others := _kinds(items) - {kind_of(value)}:
        raise TypeError(f"it compares {kind_of(value)} with {min(others)}")
    if isinstance(value, list | dict):
        for item in items:
            mismatch([value, item])
    return False


def item_kind(wrapped: list[Any]) -> str:
    """The one kind of a list's items or an object's keys, or nothing."""
    kinds = _kinds(wrapped[0]) or {TEXT}
    return kinds.pop() if len(kinds) == 1 else ""


def check_subset(part: list[Any], whole: list[Any]) -> None:
    """For a `subset` that is false."""
    for kind, other in product(sorted(_kinds(part)), sorted(_kinds(whole))):
        if kind != other:
            raise TypeError(f"it compares {kind} with {other}")


def kind_of(value: object) -> str:
    return KINDS.get(type(value), TYPE)


def reads_alike(one: object, other: object) -> bool:
    """Whether two values of different kinds are spelt alike, as "0012" and 12 are, or "true" and true."""
    first, second = (str(value).strip().lower() for value in (one, other))
    try:
        return first == second or Decimal(first) == Decimal(second)
    except InvalidOperation:
        return False


def _kinds(items: Iterable[Any]) -> set[str]:
    return {KINDS.get(each, TYPE) for each in set(map(type, items))} - {NULL}
