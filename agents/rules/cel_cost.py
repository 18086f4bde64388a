"""Keeps an expression within the budget.

Counting steps takes a call into Python for each operation, so most proposals are not counted. `bound` shows from the
expression alone that an input of a given weight is within the limit, provided that its loops are short, and
`with_short_loops` checks that they are. Only where either fails does the `counted` form of the expression run.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from secondpass.agents.rules import cel_tree, cost
from secondpass.agents.rules.cel_environment import template
from secondpass.agents.rules.cel_tree import INDEXING, Call, Constant, Expr, ListOf, Loop, MapOf, Name, Select, is_call
from secondpass.agents.rules.cost import PYTHON_CALL, VALUE, Operand

_NODE = 5
_CHUNK = 200
_COMPARISONS = ("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_")
_PASS_ON = {"_?_:_", "cel.@block", "value", "orValue", "or", "optional.of", "optional.ofNonZeroValue", "optional.none"}
_ARITHMETIC = {"add", "subtract", "multiply", "divide", "remainder", "round", "_fraction", "_not_a_number"}
_FREE = {"_&&_", "_||_", "!_", "-_", "_-_", "_*_", "_/_", "_%_", "type", "hasValue"} | _ARITHMETIC
_SMALL_RESULT = {*_COMPARISONS, *_FREE, "@in", "size", "sum", "subset", "mentions", "matches", "contains", "int"}
_SMALL_RESULT |= {"double", "timestamp", "duration", "startsWith", "endsWith", "indexOf", "math.@max", "math.@min"}
_SMALL_RESULT |= {"_mismatch", "_absent", "_item_kind", "path_within", "path_matches", "host_within"}
_NO_LARGER = {"sort", "@sortByAssociatedKeys", "distinct", "slice", "flatten", "reverse", "trim", "substring"}
_NO_LARGER |= {"_whole", "_keys", "_ranks", "indexes"}
_WEIGHED = {
    "@in": "A, type(B) == type([]) ? size(B) : 1",
    "size": "type(A) == type('') || type(A) == type(b'') ? A : 0",
    **dict.fromkeys(INDEXING, "B"),
}
"""What `pay` is given where copying the operands whole would cost more than the operation does."""


@dataclass(frozen=True, slots=True)
class _Size:
    most: float
    """The weight that one value can have."""
    mean: float
    """What it can average over the loops around it. It is less for a loop's items, which share the list's weight."""
    value: object = None
    largest_part: "_Size | None" = None

    @property
    def part(self) -> "_Size":
        return self.largest_part or _Size(self.most, self.mean)


_SMALL = _Size(VALUE, VALUE)


def _is_priced(call: Call) -> bool:
    if call.function in _PASS_ON or call.function in _FREE:
        return False
    if call.function in _COMPARISONS:
        return not any(isinstance(each, Constant) or is_call(each, "type") for each in call.operands)
    if call.function in INDEXING:
        return not isinstance(call.operands[1], Constant)
    if call.function == "@in":
        return not is_call(call.operands[0], "type")
    # Adding to a macro's total takes no time, and the library knows it by this very form.
    return not (call.function == "_+_" and cel_tree.as_reference(call.operands[0]) in cel_tree.TOTALS)


def _copied(loop: Loop) -> Expr | None:
    """What a loop adds to its list, unless that is part of the item, so that the result is no larger than the input."""
    reference = loop.appended and cel_tree.as_reference(loop.appended)
    return None if reference and reference[0] == loop.variable else loop.appended


def _appending(length: int) -> int:
    """The steps for each item that `map` or `filter` adds. The library copies the whole list every time."""
    return _NODE * length // 2


def bound(expr: Expr, input_weight: float, longest: int) -> float:
    """The most steps that an expression can take, if none of its loops has more than `longest` items."""
    total = 0.0
    sizes: dict[Expr, _Size] = {}

    def visit(node: Expr, scope: Mapping[str, _Size], times: int) -> _Size:
        nonlocal total
        most = mean = 0.0
        if isinstance(node, Constant):
            size = _Size(weight := cost.weight(node.value), weight, node.value)
        elif isinstance(node, Name):
            size = scope.get(node.name, _Size(input_weight, input_weight))
        elif isinstance(node, Loop):
            size = loop(node, scope, times)
        elif is_call(node, "cel.@block"):
            for index, value in enumerate(node.operands[0].operands):
                scope = {**scope, f"@index{index}": visit(value, scope, times)}
            size = visit(node.operands[1], scope, times)
        else:
            most, mean, size = _step(node, [visit(operand, scope, times) for operand in node.operands])
        total += min((_NODE + most) * min(times, cost.MAX_ITERATIONS), (_NODE + mean) * times)
        sizes[node] = size
        return size

    def loop(node: Loop, scope: Mapping[str, _Size], times: int) -> _Size:
        nonlocal total
        if node.appended:
            total += _appending(longest) * min(times * longest, cost.MAX_ITERATIONS)
        items, start = (visit(operand, scope, times) for operand in node.operands[:2])
        item = replace(items.part, mean=min(items.part.most, items.mean / longest))
        inside = {**scope, node.variable: item, node.total: start}
        if not node.is_bind:
            visit(node.operands[3], inside, times * longest)
        if copied := _copied(node):
            most, mean = sizes[copied].most, sizes[copied].mean
            mean = VALUE + longest * mean
            return _Size(mean if times == 1 else VALUE + longest * most, mean, None, _Size(most, most))
        return replace(items, value=None) if node.appended else visit(node.operands[4], inside, times)

    result = visit(expr, {}, 1)
    return total + result.most


def _step(node: Expr, operands: list[_Size]) -> tuple[float, float, _Size]:
    """The most steps that one node takes, what it takes on average, and the size of its result."""
    together = _Size(sum(each.most for each in operands) + VALUE, sum(each.mean for each in operands) + VALUE)
    heaviest = max((each.most for each in operands), default=VALUE)
    largest = _Size(heaviest, min(heaviest, together.mean))
    if isinstance(node, ListOf | MapOf):
        return 0, 0, replace(together, largest_part=largest)
    if isinstance(node, Select):
        return 0, 0, _SMALL if node.test_only else operands[0].part
    assert isinstance(node, Call)
    function = node.function
    if function in INDEXING:
        return operands[1].most, operands[1].mean, operands[0].part
    if not _is_priced(node):
        most = mean = float(PYTHON_CALL * (function in _ARITHMETIC))
    elif function in cost.SPECIAL:
        most = mean = PYTHON_CALL + cost.price(function, [Operand(each.most, each.value) for each in operands])
    elif function in _COMPARISONS:
        most, mean = min(each.most for each in operands), min(each.mean for each in operands)
    else:
        factor = 1 if function == "@in" else cost.LINEAR.get(function, 4)
        most, mean = PYTHON_CALL + factor * together.most, PYTHON_CALL + factor * together.mean
    if function in _SMALL_RESULT:
        return most, mean, _SMALL
    if function in _NO_LARGER:
        part = _SMALL if function == "indexes" else None
        return most, mean, _Size(operands[0].most, operands[0].mean, None, part)
    return most, mean, largest if function in _PASS_ON else together if function == "_+_" else _Size(most, mean)


def with_short_loops(expr: Expr) -> Expr:
    """Sets `too_long` on the budget, and skips the loop, where one is longer than the variable `_longest`."""

    def change(_: Expr, node: Expr) -> Expr:
        if not isinstance(node, Loop) or node.is_bind:
            return node
        items = template("size(A) <= _longest ? A : _too_long()", node.operands[0])
        return replace(node, operands=(items, *node.operands[1:]))

    return cel_tree.transform(expr, change)


def counted(expr: Expr) -> Expr:
    """Pays for each operation before it runs. Once the budget is spent, none runs, and the result means nothing."""
    copied = {_copied(node) for node in cel_tree.walk(expr) if isinstance(node, Loop)}

    def change(before: Expr, node: Expr) -> Expr:
        if isinstance(node, Loop) and not node.is_bind:
            items, start, _, step, result = node.operands
            body = list(cel_tree.walk(before.operands[3]))
            steps = _NODE * len(body) + PYTHON_CALL * (1 + sum(is_call(each, *_ARITHMETIC) for each in body))
            appends = isinstance(before, Loop) and before.appended is not None
            steps += _appending(_CHUNK) * appends
            node = replace(node, operands=(items, start, template(f"_spend({steps})"), step, result))
            node = _in_chunks(node) if appends else node
        elif isinstance(node, Call) and _is_priced(node):
            node = _paid_for(node)
        return template("_pay('dyn', [A]) ? A : null", node) if before in copied else node

    return cel_tree.transform(expr, change)


def _in_chunks(loop: Loop) -> Expr:
    """Builds a long list in pieces. In one piece, 10,000 items take seconds and over a gigabyte."""
    items = Name((), cel_tree.fresh_name())
    chunk = template(f"A.slice(_chunk * {_CHUNK}, math.least(size(A), (_chunk + 1) * {_CHUNK}))", items)
    whole, piece = (replace(loop, operands=(over, *loop.operands[1:])) for over in (items, chunk))
    source = f"size(A) <= {_CHUNK} ? B : lists.range((size(A) - 1) / {_CHUNK} + 1).map(_chunk, C).flatten()"
    return cel_tree.bind(items.name, loop.operands[0], template(source, items, whole, piece))


def _paid_for(call: Call) -> Expr:
    names = "ABCDEFGH"[: len(call.operands)]
    payment = template(f"_pay('{call.function}', [{_WEIGHED.get(call.function, ', '.join(names))}])")
    outline = Call(
        (payment, replace(call, operands=tuple(Name((), name) for name in names)), template("null")), "_?_:_"
    )
    return cel_tree.fill(outline, dict(zip(names, call.operands, strict=True)))
