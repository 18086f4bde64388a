"""Writes what database drivers return as JSON that rules can compute with."""

import dataclasses
import math
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from secondpass.schemas import wire


class NotPlain(ValueError):
    """Its text names what has no JSON form, to follow "the function returned"."""


def plain_json(value: object) -> bytes:
    try:
        return wire.dumps(_plain(value, wire.MAX_DEPTH))
    except TypeError:
        raise NotPlain("text that is not valid Unicode") from None


def _plain(value: Any, depth: int) -> Any:
    if depth < 0:
        raise NotPlain(f"a value nested deeper than {wire.MAX_DEPTH} levels")
    match value:
        case Enum():
            return _plain(value.value, depth)
        case None | bool() | str():
            return value
        case int() | float() | Decimal():
            return _number(value)
        case date() | time():
            # A time with no zone stays without one. A guess could move it by hours, past a rule.
            return value.isoformat()
        case timedelta():
            return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"  # As CEL's `duration` reads it.
        case UUID() | IPv4Address() | IPv6Address() | IPv4Network() | IPv6Network():
            return str(value)
    if (pairs := _pairs(value)) is not None:
        record = {_key(key): _plain(item, depth - 1) for key, item in pairs}
        if len(record) < len(pairs):
            raise NotPlain("a record with two fields of one name")
        return record
    if isinstance(value, list | tuple):
        return [_plain(item, depth - 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((_plain(item, depth - 1) for item in value), key=repr)
    raise NotPlain(f"a value of type {type(value).__name__}, which has no JSON form")


def _number(value: int | float | Decimal) -> int | float:
    """Never text, and never null, which is what orjson makes of NaN."""
    if not (value.is_finite() if isinstance(value, Decimal) else isinstance(value, int) or math.isfinite(value)):
        raise NotPlain("a number that is not finite")
    if isinstance(value, float):
        return float(value)
    if not -(2**63) <= value < 2**64:
        raise NotPlain("a number that does not fit in 64 bits; return it as text")
    return int(value) if value == int(value) else float(value)


def _pairs(value: Any) -> list[tuple[Any, Any]] | None:
    """The fields of anything that is a record."""
    if isinstance(value, BaseModel):
        return list(value)
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if hasattr(value, "_fields"):  # Named tuples, and SQLAlchemy's rows.
        return list(zip(value._fields, value, strict=True))
    if hasattr(value, "keys"):  # Mappings, and the rows of sqlite3 and asyncpg.
        return [(key, value[key]) for key in value.keys()]  # noqa: SIM118
    return None


def _key(key: object) -> str:
    plain = _plain(key, 0)
    if isinstance(plain, bool) or not isinstance(plain, str | int):
        raise NotPlain(f"a key of type {type(key).__name__}")
    return str(plain)
