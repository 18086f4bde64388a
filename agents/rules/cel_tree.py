"""Reads and rewrites CEL's syntax tree, which the library offers only as serialised `cel.expr.ParsedExpr`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

Node = list[tuple[int, Any]]
"""A protobuf message as (field number, value). Values are ints, bytes or nodes."""
Reference = tuple[str, ...]

_CONSTANT, _IDENT, _SELECT, _CALL, _COMPREHENSION = 3, 4, 5, 6, 9
_LOOP_CONDITION = 5
_TRUE: Node = [(_CONSTANT, [(2, 1)])]
_ACCUMULATORS = (("@result",), ("__result__",))
"""What macros such as `map` add to."""
# For each message type, the fields that hold messages. All others are copied as they are.
_GRAMMAR: dict[str, dict[int, str]] = {
    "any": {2: "parsed"},
    "parsed": {2: "expr"},
    "expr": {_CONSTANT: "leaf", _IDENT: "leaf", _SELECT: "select", _CALL: "call", 7: "list", 8: "map", 9: "loop"},
    "select": {1: "expr"},
    "call": {1: "expr", 3: "expr"},
    "list": {1: "expr"},
    "map": {2: "entry"},
    "entry": {3: "expr", 4: "expr"},
    "loop": dict.fromkeys((2, 4, 5, 6, 7), "expr"),
    "leaf": {},
}


class _Double(bytes):
    """Eight bytes that are written without a length."""


def parse(data: bytes, kind: str = "any") -> Node:
    node: Node = []
    stream = iter(data)
    while tag := _read_varint(stream):
        field, wire_type = divmod(tag, 8)
        if wire_type == 0:
            node.append((field, _read_varint(stream)))
            continue
        chunk = bytes(next(stream) for _ in range(8 if wire_type == 1 else _read_varint(stream)))
        inner = _GRAMMAR[kind].get(field)
        node.append((field, parse(chunk, inner) if inner else _Double(chunk) if wire_type == 1 else chunk))
    return node


def serialise(node: Node) -> bytes:
    out = bytearray()
    for field, value in node:
        if isinstance(value, int):
            out += _varint(field * 8) + _varint(value)
        elif isinstance(value, _Double):
            out += _varint(field * 8 + 1) + value
        else:
            chunk = serialise(value) if isinstance(value, list) else value
            out += _varint(field * 8 + 2) + _varint(len(chunk)) + chunk
    return bytes(out)


def _read_varint(stream: Iterator[int]) -> int:
    number = 0
    for index, byte in enumerate(stream):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    return number


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _get(node: Node | None, field: int) -> Any:
    return next((value for number, value in node or () if number == field), None)


def _children(node: Node, kind: str) -> Iterator[Node]:
    """The nearest expressions below a node."""
    for field, value in node:
        if inner := _GRAMMAR[kind].get(field):
            yield from [value] if inner == "expr" else _children(value, inner)


def replace_operators(tree: Node, templates: Mapping[str, bytes], kind: str = "any") -> None:
    """Puts a template in the place of each binary operator, with the operands for its `LEFT` and `RIGHT`."""
    for expr in _children(tree, kind):
        replace_operators(expr, templates, "expr")
        if (call := _get(expr, _CALL)) and (template := templates.get(_get(call, 2).decode())):
            left, right = (value for field, value in call if field == 3)
            if _as_reference(left) not in _ACCUMULATORS:
                [replacement] = _children(parse(template), "any")
                _fill(replacement, {("LEFT",): left, ("RIGHT",): right})
                expr[:] = replacement


def finish_loops(tree: Node, kind: str = "any") -> None:
    """Makes `exists` and `all` run to the end of their list. Their result is the same, and the test is not run again.

    The library does not clear the variables of a loop that ends early, and the next `cel.bind` takes one of them for
    its own value: `[7, 8].exists(x, x == 7) && cel.bind(y, 5, y) == 5` is false. Our operators are such binds.
    """
    for expr in _children(tree, kind):
        finish_loops(expr, "expr")
        condition = _get(_get(expr, _COMPREHENSION), _LOOP_CONDITION)
        if _get(condition, _CALL):
            condition[:] = _TRUE


def _fill(expr: Node, operands: Mapping[Reference | None, Node]) -> None:
    if operand := operands.get(_as_reference(expr)):
        expr[:] = operand
    else:
        for child in _children(expr, "expr"):
            _fill(child, operands)


def references(tree: Node) -> list[Reference]:
    """Every free variable, with the constant keys that follow it: `args.a["b"]` gives ("args", "a", "b")."""
    found: list[Reference] = []
    for expr in _children(tree, "any"):
        _collect(expr, frozenset(), found.append)
    return found


def _collect(expr: Node, bound: frozenset[bytes], report: Callable[[Reference], None]) -> None:
    if reference := _as_reference(expr):
        if reference[0].encode() not in bound:
            report(reference)
    elif loop := _get(expr, _COMPREHENSION):
        inside = bound | {_get(loop, field) for field in (1, 3, 8)}
        for field in (2, 4, 5, 6, 7):
            _collect(_get(loop, field), bound if field in (2, 4) else inside, report)
    else:
        for child in _children(expr, "expr"):
            _collect(child, bound, report)


def _as_reference(expr: Node) -> Reference | None:
    if ident := _get(expr, _IDENT):
        return (_get(ident, 1).decode(),)
    operand = key = None
    if select := _get(expr, _SELECT):
        operand, key = _get(select, 1), _get(select, 2)
    elif (call := _get(expr, _CALL)) and _get(call, 2) in (b"_[_]", b"_[?_]", b"_?._"):
        operand, index = (value for field, value in call if field == 3)
        key = _get(_get(index, _CONSTANT), 6)
    if operand is not None and key is not None and (base := _as_reference(operand)):
        return (*base, key.decode())
    return None
