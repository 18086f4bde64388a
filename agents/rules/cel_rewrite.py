"""Where a policy's CEL differs from plain CEL. Each difference is a rewrite of the syntax tree.

Core version 1 has exact arithmetic and finished loops, and none of the rest.
"""

from collections.abc import Mapping
from dataclasses import replace

from secondpass.agents.rules import cel_tree
from secondpass.agents.rules.cel_environment import template
from secondpass.agents.rules.cel_tree import TOTALS, Call, Constant, Expr, Loop, Name, Select, as_reference, is_call
from secondpass.agents.rules.cel_types import LIST, NULL, NUMBER, OBJECT, OPTIONAL, TEXT, Type

_ARITHMETIC = {"_+_": "add", "_-_": "subtract", "_*_": "multiply", "_/_": "divide", "_%_": "remainder"}
_IS_NUMBER = "(type(A) == type(0.0) || type(A) == type(0) || type(A) == type(0u))"
_WANT_WHOLE = {
    **dict.fromkeys(("charAt", "flatten", "round", "format"), (1,)),
    **dict.fromkeys(("substring", "slice"), (1, 2)),
    **dict.fromkeys(("indexOf", "lastIndexOf", "split"), (2,)),
    **dict.fromkeys(("string", "timestamp", "lists.range", "math.bitNot"), (0,)),
    **dict.fromkeys((f"math.bit{name}" for name in ("And", "Or", "Xor", "ShiftLeft", "ShiftRight")), (0, 1)),
    "replace": (3,),
}
"""By function, the operands for which the library takes 2 and refuses 2.0, or writes it otherwise."""
_ROUNDING = {f"math.{name}" for name in ("ceil", "floor", "round", "trunc")}
_WANT_FRACTION = {f"math.{name}" for name in ("isFinite", "isInf", "isNaN")}


def rewrite(expr: Expr, types: Mapping[Expr, Type], core_version: int) -> Expr:
    if core_version == 1:
        return cel_tree.transform(expr, lambda _, node: _as_version_1(node))
    return _Rewriter(expr, types).result()


def _as_version_1(node: Expr) -> Expr:
    if isinstance(node, Call) and node.function in ("mentions", "subset"):
        return replace(node, function=f"_{node.function}_v1")
    return _finished(_exact(node))


def _exact(node: Expr) -> Expr:
    """CEL's own arithmetic would refuse `98.5 + 1`, and make `0.1 + 0.2` more than `0.3`."""
    if isinstance(node, Call) and node.function in _ARITHMETIC and as_reference(node.operands[0]) not in TOTALS:
        return template(f"{_IS_NUMBER} ? {_ARITHMETIC[node.function]}(A, B) : A {node.function[1]} B", *node.operands)
    return node


def _finished(node: Expr) -> Expr:
    """Makes `exists` and `all` run to the end of their list. Their result is the same, and the test is not run again.

    The library does not clear the variables of a loop that ends early, and the next `cel.bind` takes one of them for
    its own value: `[7, 8].exists(x, x == 7) && cel.bind(y, 5, y) == 5` is false. Our rewrites use such binds.
    """
    if isinstance(node, Loop) and not node.is_bind:
        items, start, _, step, result = node.operands
        return replace(node, operands=(items, start, cel_tree.TRUE, step, result))
    return node


class _Rewriter:
    def __init__(self, expr: Expr, types: Mapping[Expr, Type]) -> None:
        self._expr, self._types = expr, types
        nodes = list(cel_tree.walk(expr))
        loops = [node for node in nodes if isinstance(node, Loop)]
        self._local = {name for loop in loops for name in (loop.variable, loop.total)}
        self._repeated = {node for loop in loops if not loop.is_bind for node in cel_tree.walk(loop.operands[3])}
        self._once: dict[str, Expr] = {}
        """Parts of a loop's body that are the same for every item."""
        self._compared_with_null = {
            reference
            for node in nodes
            if is_call(node, "_==_", "_!=_", "@in") and any(map(_is_null, cel_tree.walk(node)))
            for reference in map(as_reference, cel_tree.walk(node))
        }

    def result(self) -> Expr:
        expr = cel_tree.transform(self._expr, self._change)
        for name, value in reversed(self._once.items()):
            expr = cel_tree.bind(name, value, expr)
        return expr

    def _change(self, before: Expr, node: Expr) -> Expr:
        types = [self._types[operand] for operand in before.operands]
        if isinstance(node, Loop):
            return _finished(_in_key_order(node, types[0]))
        if isinstance(node, Call):
            node = self._call(before, node, types)
        return self._null_as_absent(before, node)

    def _call(self, before: Expr, node: Call, types: list[Type]) -> Expr:
        if node.function in ("_==_", "_!=_") and as_reference(node.operands[0]) not in TOTALS:
            equal = _equality(node.operands[0], node.operands[1], types[0], types[1])
            return node if equal is None else equal if node.function == "_==_" else Call((equal,), "!_")
        if node.function == "@in":
            return self._membership(before, node, *types)
        if node.function == "_[?_]":
            return _optional_index(node, *types)
        if node.function in _ARITHMETIC and all(each.is_only(NUMBER) for each in types):
            return Call(node.operands, _ARITHMETIC[node.function])
        return _exact(_with_mixed_numbers(node, types))

    def _membership(self, before: Expr, node: Call, wanted: Type, whole: Type) -> Expr:
        """`in` is an error, and not false, where the items are of another kind."""
        item = whole.item
        if wanted.is_only(NULL) or _comparable(wanted, item):
            return node
        test = f"_absent([A, B], {str(item.literal).lower()})"
        if item.kind in (TEXT, NUMBER):
            plain = "type(A) == type('')" if item.kind == TEXT else _IS_NUMBER
            return template(f"A in B || !({plain}) && {test}", *node.operands)
        if before in self._repeated and self._local.isdisjoint(
            root for root, *_ in cel_tree.references(node.operands[1])
        ):
            self._once[kind := cel_tree.fresh_name()] = template("_item_kind([A])", node.operands[1])
            plain = (
                f"type(A) == type('') && (type(B) == type({{}}) || C == '{TEXT}') || {_IS_NUMBER} && C == '{NUMBER}'"
            )
            return template(f"A in B || !({plain}) && {test}", *node.operands, Name((), kind))
        return template(f"A in B || (type(A) != type('') || type(B) != type({{}})) && {test}", *node.operands)

    def _null_as_absent(self, before: Expr, node: Expr) -> Expr:
        """Models send null for an argument that they leave out, and tools read it so."""
        is_test = isinstance(before, Select) and before.test_only
        if not (is_test or self._types[before].kind == OPTIONAL) or not before.operands:
            return node
        if (reference := as_reference(before)) and reference in self._compared_with_null:
            return node
        if isinstance(node, Select) and is_test:
            whole = self._types[before.operands[0]]
            if whole.from_args and whole.kind != OPTIONAL and whole.part(node.field).may_be(NULL):
                return template("A && B != null", node, replace(node, test_only=False))
        elif self._types[before].from_args and self._types[before].part(None).may_be(NULL):
            return template("A.hasValue() && A.value() == null ? optional.none() : A", node)
        return node


def _optional_index(node: Call, whole: Type, key: Type) -> Expr:
    """A key of another kind than the object's own is an error, and not absent."""
    has_text_keys = whole.keys is None or whole.keys.kind == TEXT
    if whole.kind == OPTIONAL or (has_text_keys and key.kind == TEXT):
        return node
    other_kind = "type(A) == type({}) && type(B) != type('') && " if has_text_keys else ""
    index = "type(B) == type(0.0) ? _whole([B])[0] : B"
    return template(f"{other_kind}!(B in A) && _absent([B, A], false) ? null : A[?({index})]", *node.operands)


def _is_null(node: Expr) -> bool:
    return isinstance(node, Constant) and node.value is None


def _comparable(one: Type, other: Type) -> bool:
    same = one.kind == other.kind and one.kind not in (None, LIST, OBJECT, OPTIONAL)
    return same or _number_or_word(one, other) or _number_or_word(other, one)


def _number_or_word(given: Type, written: Type) -> bool:
    """An argument whose schema allows a number or text, such as `limit: 5` or `limit: all`, beside such a word."""
    if not (given.from_args and given.kinds and given.kinds - {NULL} == {NUMBER, TEXT} and written.literal):
        return False
    return all(isinstance(word, str) and not any(map(str.isdigit, word)) for word in written.values or [None])


def _equality(left: Expr, right: Expr, one: Type, other: Type) -> Expr | None:
    """`==` is an error, and not false, between kinds that are never equal. None where plain CEL will do."""
    if one.is_only(NULL) or other.is_only(NULL) or _comparable(one, other):
        return None
    if one.kind == other.kind == OPTIONAL:
        source = "A == B || A.hasValue() && B.hasValue() && _mismatch([A.value(), B.value()])"
    elif one.may_be(LIST, OBJECT) and other.may_be(LIST, OBJECT):
        source = "A == B || (type(A) != type(B) || type(A) == type([]) || type(A) == type({})) && _mismatch([A, B])"
    else:
        source = "A == B || type(A) != type(B) && _mismatch([A, B])"
    return template(source, left, right)


def _with_mixed_numbers(node: Call, types: list[Type]) -> Expr:
    function, operands = node.function, list(node.operands)
    for index in _WANT_WHOLE.get(function, ()):
        known = types[index] if index < len(operands) else None
        if known and known.may_be(NUMBER, LIST) and not all(type(value) is int for value in known.values or [None]):
            operands[index] = template("_whole([A])[0]", operands[index])
    if function in _ROUNDING:
        return template(f"type(A) == type(0) || type(A) == type(0u) ? A : {function}(A)", *operands)
    if function in _WANT_FRACTION:
        operands = [template("_fraction(A)", *operands)]
    if function in ("sort", "@sortByAssociatedKeys") and types[-1].item.may_be(NUMBER):
        items = Name((), name := cel_tree.fresh_name())
        keys = template("_ranks(A)", operands[1] if operands[1:] else items)
        return cel_tree.bind(name, operands[0], Call((items, keys), "@sortByAssociatedKeys", method=True))
    call = replace(node, operands=tuple(operands))
    # NaN is neither above nor below any threshold, and "NaN" is text that `double` accepts.
    return template("A == A ? A : _not_a_number()", call) if function in ("double", "math.sqrt") else call


def _in_key_order(loop: Loop, items: Type) -> Loop:
    """The library walks an object's keys in an order that differs from one process to the next."""
    if not loop.appended or not items.may_be(OBJECT):
        return loop
    ordered = template("type(A) == type({}) ? (size(A) <= 50 ? A.map(k, k).sort() : _keys(A)) : A", loop.operands[0])
    return replace(loop, operands=(ordered, *loop.operands[1:]))
