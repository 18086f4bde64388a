"""JSON on the wire: a strict reader for what others wrote, one writer, and digests.

orjson does all the writing, and reads what we wrote. It takes a repeated key and rounds a large number without a word,
so jiter reads untrusted input. Only the standard library can show a number's own text, which rare inputs need.
Elsewhere it is used where text must be escaped to ASCII, and in `hook`, which must start at once.
"""

import codecs
import json
import math
from decimal import Decimal
from functools import cache
from hashlib import sha256
from typing import Any, TypeVar

import jiter
import orjson
from pydantic import BaseModel

from secondpass.schemas.base import Message, Written, clip

MAX_RECORD_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 100
"""For inputs. Outputs and state wrap them a few levels deeper, and parsers give up at 128 (serde) or 200 (pydantic)."""
_WRITER_DEPTH = 254
_SORTED = orjson.OPT_UTC_Z | orjson.OPT_SORT_KEYS
_SHORT = 1000
"""Bytes, below which a record is cheaper to search than to pad and write."""

# Folds every number to zeros and `e`, so that a substring search finds the few that a double may not hold.
_NUMBER_SHAPES = bytes.maketrans(b"123456789.E", b"0000000000e")
_Written = TypeVar("_Written", bound=Written)
_UNCHANGED = frozenset({str, int})
_set_values, _set_given, _set_extra, _set_private = (vars(BaseModel)[name].__set__ for name in BaseModel.__slots__)
_get_json, _set_json = vars(Written)["_json"].__get__, vars(Written)["_json"].__set__


class NotJson(ValueError):
    """The bytes are not exactly one JSON value that every parser would read alike."""


def loads(raw: bytes) -> Any:
    """Reads untrusted JSON. Refuses repeated keys, NaN, and numbers that would not be written back as they came."""
    raw = raw.removeprefix(codecs.BOM_UTF8)
    try:
        value = jiter.from_json(raw, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        cause = str(error).replace("recursion limit exceeded", f"nested deeper than {MAX_DEPTH} levels")
        raise NotJson(clip(f"not valid JSON: {cause}")) from None
    shapes = raw.translate(_NUMBER_SHAPES, b"+-")
    if b"0" * 17 in shapes or b"0e000" in shapes:
        _check_numbers(raw)
    return value


def as_written(raw: bytes) -> Any:
    """The value, if `rewrite` gives back these very bytes, and otherwise None.

    Then no key was repeated and no number rounded, which spares most of the cost of `loads`.
    """
    if raw.find(b'": ', 0, 64) >= 0:  # Plainly not compact.
        return None
    try:
        value = orjson.loads(raw)
        return value if (orjson.dumps(value) if _is_shallow(raw) else rewrite(value)) == raw else None
    except ValueError:
        return None


def _check_numbers(raw: bytes) -> None:
    def whole(text: str) -> int:
        if len(text) > 20 or not -(2**63) <= int(text) < 2**64:
            raise NotJson(f"the number {clip(text, 40)} does not fit in 64 bits; send it as a string")
        return 0

    def fraction(text: str) -> str | int:
        number = float(text)
        if math.isinf(number) or len(text.lower().partition("e")[2]) > 10:
            raise NotJson(f"the number {clip(text, 40)} is out of range")
        return 0 if Decimal(repr(number)) == Decimal(text) else inexact

    inexact = "\ud800"  # No valid JSON string holds a lone surrogate, so it can mark a number.
    marked = json.loads(raw, parse_int=whole, parse_float=fraction)
    # Evidence may be rounded in its 17th digit. Arguments may not: they are what gets executed.
    if isinstance(marked, dict) and inexact in json.dumps(marked.get("arguments"), ensure_ascii=False):
        raise NotJson("a number in arguments has more digits than a double holds; round it or send it as a string")


def rewrite(value: object, source: bytes = b"") -> bytes:
    """What `loads` read from `source`, as compact JSON. Refuses a value that is nested too deeply.

    Walking it would cost more than parsing it, so it is padded until the writer's own bound is ours.
    """
    if source and _is_shallow(source):
        return dumps(value)
    padding = _WRITER_DEPTH - MAX_DEPTH
    for _ in range(padding):
        value = [value]
    try:
        return orjson.dumps(value)[padding:-padding]
    except orjson.JSONEncodeError:
        raise NotJson(f"nested deeper than {MAX_DEPTH} levels") from None


def _is_shallow(raw: bytes) -> bool:
    return len(raw) < _SHORT and raw.count(b"{") + raw.count(b"[") <= MAX_DEPTH


def _encode(value: object) -> object:
    if isinstance(value, Message):
        return value.on_wire()
    raise TypeError(f"{type(value).__name__} is not JSON")


def _encode_once(value: Any) -> object:
    if Written in type(value).__mro__:  # A model's `isinstance` is slow.
        return orjson.Fragment(written(value))
    return _encode(value)


def dumps(value: object) -> bytes:
    # orjson's result holds on to its whole buffer, 4 KB or more. A copy is as small as it looks.
    return b"%s" % orjson.dumps(value, _encode_once, orjson.OPT_UTC_Z)


def indented(value: object) -> bytes:
    """For a file that people read."""
    return orjson.dumps(value, _encode, orjson.OPT_UTC_Z | orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def written(message: Written) -> bytes:
    """As `dumps`, and at no cost the second time."""
    try:
        known: bytes = _get_json(message)
    except AttributeError:
        _set_json(message, known := dumps(message.on_wire()))
    return known


def own(model: type[_Written], fields: dict[str, Any]) -> _Written:
    """A message of the gate's own making, which is not validated. `fields` are all that `on_wire` would give."""
    return _assembled(model, model._defaults | fields, dumps(_in_order(model, tuple(fields)) | fields))


@cache
def _in_order(model: type[Written], names: tuple[str, ...]) -> dict[str, None]:
    """The model's own, so that a message is written alike before and after it has been stored."""
    return dict.fromkeys(sorted(names, key=list(model._defaults).index))


def extended(message: _Written, **fields: Any) -> _Written:
    """A copy with its last fields set, which were None. Only those are written again, and they are not validated."""
    return _assembled(type(message), message.__dict__ | fields, extend(written(message), fields))


def _assembled(model: type[_Written], values: dict[str, Any], document: bytes) -> _Written:
    message = object.__new__(model)
    _set_values(message, values)
    _set_given(message, model._names)
    _set_extra(message, None)
    _set_private(message, None)
    _set_json(message, document)
    return message


def extend(document: bytes, fields: dict[str, Any]) -> bytes:
    """Adds fields to a JSON object that `dumps` wrote, without writing the rest again."""
    if not fields:
        return document
    return b"%s,%s" % (document[:-1], orjson.dumps(fields, _encode_once, orjson.OPT_UTC_Z)[1:])


def digest(value: object) -> str:
    """SHA-256, in hex, of the value as compact JSON with sorted keys."""
    return sha256(orjson.dumps(value, _encode, _SORTED)).hexdigest()


def whole_numbers(value: Any) -> Any:
    """The value with 98.0 written as 98 throughout, so that the two have one digest."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    if isinstance(value, dict):
        return {key: item if type(item) in _UNCHANGED else whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [whole_numbers(item) for item in value]
    return value
