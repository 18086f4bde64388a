"""Between our syntax tree and the serialised `cel.expr.ParsedExpr`, which is the only form that the library offers.

The library ships no generated classes. `xds-protos` has them, but it needs grpcio, and installs its own copies of
`google.api` and `opentelemetry.proto` over those that the OpenTelemetry exporter uses. The field numbers here are those
of cel/expr/syntax.proto.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from secondpass.agents.rules.cel_tree import Call, Constant, Expr, ListOf, Loop, MapOf, Name, Select

_LOOP_OPERANDS = (2, 4, 5, 6, 7)
_QUALIFIED = {
    "lists": {"range"},
    "optional": {"none", "of", "ofNonZeroValue"},
    "strings": {"quote"},
    "math": {"@max", "@min", "abs", "ceil", "floor", "round", "sign", "sqrt", "trunc", "isFinite", "isInf", "isNaN"}
    | {"bitAnd", "bitNot", "bitOr", "bitShiftLeft", "bitShiftRight", "bitXor"},
}
"""The parser takes `math.ceil(x)` for a method of a variable called `math`."""


def decode(serialised: bytes) -> Expr:
    return _decode(_fields(_fields(serialised)[2][0])[2][0])


def encode(expr: Expr) -> bytes:
    return _field(1, b"type.googleapis.com/cel.expr.ParsedExpr") + _field(2, _field(2, _encode(expr)))


def _decode(data: bytes) -> Expr:
    [(kind, [body])] = [(number, values) for number, values in _fields(data).items() if number != 2]
    fields = _fields(body)

    def exprs(*numbers: int) -> tuple[Expr, ...]:
        return tuple(_decode(value) for number in numbers for value in fields[number])

    if kind == 3:
        return Constant((), _constant(fields), body)
    if kind == 4:
        return Name((), fields[1][0].decode())
    if kind == 5:
        return Select(exprs(1), fields[2][0].decode(), any(fields[3]))
    if kind == 6:
        operands, function = exprs(1, 3), fields[2][0].decode()
        if fields[1] and isinstance(first := operands[0], Name) and function in _QUALIFIED.get(first.name, ()):
            return Call(operands[1:], f"{first.name}.{function}")
        return Call(operands, function, bool(fields[1]))
    if kind == 7:
        return ListOf(exprs(1), b"".join(fields[2]))
    if kind == 9:
        return Loop(exprs(*_LOOP_OPERANDS), fields[1][0].decode(), fields[3][0].decode())
    if fields[1]:
        raise RuntimeError("a policy cannot build a protobuf message")
    entries = [_fields(entry) for entry in fields[2]]
    operands = tuple(_decode(entry[number][0]) for entry in entries for number in (3, 4))
    return MapOf(operands, tuple(any(entry[5]) for entry in entries))


def _constant(fields: dict[int, list[Any]]) -> object:
    [(kind, [value])] = fields.items()
    if kind == 3:
        return value - 2**64 if value >= 2**63 else value
    if kind == 5:
        return struct.unpack("<d", value)[0]
    return None if kind == 1 else bool(value) if kind == 2 else value.decode() if kind == 6 else value


def _encode(expr: Expr) -> bytes:
    operands = [_encode(operand) for operand in expr.operands]
    match expr:
        case Constant():
            return _field(3, expr.encoded)
        case Name():
            return _field(4, _field(1, expr.name.encode()))
        case Select():
            return _field(5, _field(1, *operands), _field(2, expr.field.encode()), _flag(3, expr.test_only))
        case Call():
            parts = (_field(1 if expr.method and not index else 3, part) for index, part in enumerate(operands))
            return _field(6, _field(2, expr.function.encode()), *parts)
        case ListOf():
            return _field(7, *(_field(1, part) for part in operands), _field(2, expr.optional))
        case MapOf():
            entries = zip(operands[::2], operands[1::2], expr.optional, strict=True)
            return _field(8, *(_field(2, _field(3, k), _field(4, v), _flag(5, optional)) for k, v, optional in entries))
    assert isinstance(expr, Loop)
    names = _field(1, expr.variable.encode()), _field(3, expr.total.encode())
    return _field(9, *names, *map(_field, _LOOP_OPERANDS, operands))


def _fields(message: bytes) -> dict[int, list[Any]]:
    fields: dict[int, list[Any]] = defaultdict(list)
    stream = iter(message)
    while tag := _read_varint(stream):
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            fields[number].append(_read_varint(stream))
        else:
            fields[number].append(bytes(islice(stream, 8 if wire_type == 1 else _read_varint(stream))))
    return fields


def _read_varint(stream: Iterator[int]) -> int:
    number = 0
    for index, byte in enumerate(stream):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    return number


def _field(number: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return _varint(number * 8 + 2) + _varint(len(body)) + body


def _flag(number: int, value: bool) -> bytes:
    return bytes([number * 8, value])


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
