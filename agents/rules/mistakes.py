"""Finds what an expression says that its author cannot have meant, or probably did not.

Such a policy still loads. A certain mistake makes its check a `rule_error`, and any other draws a warning.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from secondpass.agents.rules import cel_tree
from secondpass.agents.rules.cel_environment import environment
from secondpass.agents.rules.cel_tree import Call, Constant, Expr, as_reference, is_call, key_of
from secondpass.agents.rules.cel_types import ANY, BOOL, NULL, NUMBER, OPTIONAL, TEXT, Type
from secondpass.agents.rules.comparison import kind_of
from secondpass.schemas.base import clip

_ORDER = ("_<_", "_<=_", "_>_", "_>=_")
_TEXT_TESTS = ("contains", "startsWith", "endsWith")
_NEEDS = {
    **dict.fromkeys(("!_", "_&&_", "_||_"), BOOL),
    **dict.fromkeys((*_TEXT_TESTS, "matches", "lowerAscii", "upperAscii", "trim"), TEXT),
    **dict.fromkeys(("_*_", "_/_", "_%_"), NUMBER),
}
_ESCAPED_LETTER = re.compile("[\a\b\f\v][a-z]")
_BACKSPACE = r"""\b in quotes is a backspace, not a word boundary; write r"\b...", outside YAML's double quotes"""
_Types = Mapping[Expr, Type]


class Mistake(NamedTuple):
    problem: str
    certain: bool = True


def in_expression(expr: Expr, types: _Types, *, boolean: bool = False) -> Iterator[Mistake]:
    nodes = list(cel_tree.walk(expr))
    # One that asks what type it has met may be meant for several actions, and never reach what is wrong for this one.
    asks = any(is_call(node, "type") for node in nodes)
    if boolean and types[expr].kinds and not types[expr].may_be(BOOL):
        yield Mistake(f"it gives {_kinds(types[expr])}, and not true or false; compare it with something")
    for node in nodes:
        if isinstance(node, Call):
            yield from (Mistake(problem, not asks) for problem in _wrong_kinds(node, types))
            yield from _wrong_text(node, types)
            yield from _lost_backslashes(node, types)
        if (key := key_of(node)) is not None and types[node.operands[0]].lacks(key):
            yield Mistake(f"{_named(node.operands[0])} never has a field {key!r}; check its spelling")
        if isinstance(node, Constant) and isinstance(node.value, str) and re.match(r"[A-Za-z]:[\a-\r]\w", node.value):
            yield Mistake(f"a backslash was read as an escape in {node.value!r:.60}; put r before the opening quote")
    yield from _values_never_met(nodes, types)


def _wrong_kinds(call: Call, types: _Types) -> Iterator[str]:
    operands = [types[operand] for operand in call.operands]
    if needed := _NEEDS.get(call.function):
        for operand, found in zip(call.operands, operands, strict=True):
            if found.kinds and not found.may_be(needed):
                hint = "put brackets round what ! applies to" if call.function == "!_" else "check the schema"
                yield f"{_named(operand)} is {_kinds(found)}, where {needed} is needed; {hint}"
    elif call.function == "@in" and operands[1].kind == TEXT:
        yield "`in` searches a list or an object; for text, write a.contains(b)"
    elif call.function in ("_==_", "_!=_", "@in", *_ORDER):
        one, other = operands[0], operands[1].item if call.function == "@in" else operands[1]
        if one.kinds and other.kinds and {NULL} not in (one.kinds, other.kinds):
            if not (one.kinds & other.kinds) - {NULL}:
                left = f"{_named(call.operands[0])}, which is {_kinds(one)}"
                yield f"it compares {left}, with {_kinds(other)}; {_remedy(one, other)}"
            elif other.literal and not one.literal and (stray := _stray(one, other.values or ())) is not None:
                yield f"{_named(call.operands[0])} is {_kinds(one)}, so it is never {stray!r}; {_remedy(one, other)}"


def _stray(wanted: Type, values: tuple[Any, ...]) -> object:
    """An item of a mixed list that can never match, and that is not also listed in the form that can."""
    fitting = {str(value).lower().lstrip("0") for value in values if wanted.may_be(kind_of(value))}
    strays = (value for value in values if value is not None and not wanted.may_be(kind_of(value)))
    return next((value for value in strays if str(value).lower().lstrip("0") not in fitting), None)


def _remedy(one: Type, other: Type) -> str:
    if OPTIONAL in (one.kind, other.kind):
        return "add .orValue(...) to the optional"
    written, given = (other, one) if other.literal else (one, other)
    where = f"the items of lists.{written.list_name}" if written.list_name else "the value"
    if written.literal and given.kind == TEXT:
        return f"put {where} in quotes"
    if written.literal and written.may_be(TEXT) and given.kind in (NUMBER, BOOL):
        return f"take the quotes off {where}"
    return "convert one side, with string() or double()"


def _lost_backslashes(call: Call, types: _Types) -> Iterator[Mistake]:
    written = (text for operand in call.operands for text in _texts(types[operand]) + _texts(types[operand].item))
    # Text that is put together round a backspace is a pattern, wherever it is then used.
    if call.function in ("_+_", "join", "format") and any("\b" in text for text in written):
        yield Mistake(_BACKSPACE)
    elif call.function in _TEXT_TESTS and (found := next(filter(_ESCAPED_LETTER.search, written), None)):
        yield Mistake(f"a backslash was read as an escape in {found!r:.60}; put r before the opening quote")


def _wrong_text(call: Call, types: _Types) -> Iterator[Mistake]:
    if len(call.operands) != 2:
        return
    left, right = call.operands
    written = _texts(types[right].item if call.function == "@in" else types[right])
    if call.function == "matches":
        yield from filter(None, map(_wrong_pattern, written[:1000]))
    elif (
        call.function in _ORDER
        and types[left].kind == TEXT
        and any(each.replace(".", "", 1).isdigit() for each in written)
    ):
        yield Mistake('text is ordered by its letters, so "900" is above "5000"; use double() on both sides', False)
    if call.function in _TEXT_TESTS:
        yield from _part_never_met(call.function, _named(left), types[left], written)
    if call.function == "matches":  # Only where no flag, class or option could make a letter's case harmless.
        plain = (re.sub(r"\\.", "", each) for each in written if not re.search(r"[?*\[{]|\\[xpP]", each))
        written = [word for each in plain for word in re.split(r"[|()^$]", each)]
    if call.function in ("_==_", "_!=_", "@in", "matches", *_TEXT_TESTS) and is_call(left, "lowerAscii", "upperAscii"):
        case, wrong = ("lower", "[A-Z]") if is_call(left, "lowerAscii") else ("upper", "[a-z]")
        never = [text for text in written if re.search(wrong, text)]
        if missed := [text for text in never if getattr(text, case)() not in written]:
            yield Mistake(f"text in {case} case never matches {missed[0]!r:.60}; write that in {case} case")
    if call.function in ("_==_", "_!=_", *_ORDER) and (same := as_reference(left)) and same == as_reference(right):
        yield Mistake(f"it compares {_named(left)} with itself; change one side")


def _part_never_met(function: str, name: str, given: Type, written: list[str]) -> Iterator[Mistake]:
    possible = [] if given.literal else [value for value in given.values or () if isinstance(value, str)]
    test = {"contains": str.__contains__, "startsWith": str.startswith, "endsWith": str.endswith}[function]
    if possible and len(written) == 1 and not any(test(value, written[0]) for value in possible):
        choices = clip(", ".join(map(repr, possible)), 120)
        only_the_case = any(test(value.lower(), written[0].lower()) for value in possible)
        yield Mistake(f"{name} is one of {choices}, so {function}({written[0]!r:.60}) is never true", only_the_case)


def _wrong_pattern(pattern: str) -> Mistake | None:
    if "\b" in pattern:
        return Mistake(_BACKSPACE)
    result = environment().compile('"".matches(subject)').eval(data={"subject": pattern}).value()
    return None if isinstance(result, bool) else Mistake(f"{clip(result.partition(': ')[2], 120)}; use RE2's syntax")


def _values_never_met(nodes: list[Expr], types: _Types) -> Iterator[Mistake]:
    """Literals that are compared with something whose possible values are known, as an enum's are."""
    compared: dict[tuple[str, str], list[tuple[Type, Type]]] = defaultdict(list)
    for node in nodes:
        if is_call(node, "_==_", "_!=_", "@in", "_[?_]"):
            operands = node.operands[::-1] if is_call(node, "_[?_]") else node.operands
            one, other = (types[operand] for operand in operands)
            other = other.item if is_call(node, "@in") else (other.keys or ANY) if is_call(node, "_[?_]") else other
            sides = zip(operands, (one, other), strict=True)
            (place, given), (_, written) = sorted(sides, key=lambda side: side[1].literal)
            if written.literal and written.values and given.values and not given.literal:
                compared[_named(place), repr(given.values)].append((given, written))
    for (name, _), pairs in compared.items():
        possible = pairs[0][0].values or ()
        named = {value for _, written in pairs for value in written.values or () if value in possible}
        for given, written in pairs:
            outside = [
                v for v in written.values or () if v is not None and given.may_be(kind_of(v)) and v not in possible
            ]
            unnamed = [value for value in possible if isinstance(value, str) and value not in named]
            near = [(v, meant) for v in outside[:200] for meant in unnamed[:200] if _is_near(v, meant)]
            # A list of the policy's may well hold values that this one argument never has.
            if near and (not written.list_name or not named or str(near[0][0]).lower() == near[0][1].lower()):
                yield Mistake(f"{name} is never {near[0][0]!r}; did you mean {near[0][1]!r}?")
            elif outside and not (named and written.list_name):
                choices = clip(", ".join(map(repr, possible)), 120)
                yield Mistake(
                    f"{name} is never {outside[0]!r}; write one of {choices}", not (named or written.list_name)
                )


def _is_near(written: object, possible: str) -> bool:
    if not isinstance(written, str):
        return False
    numbers = [re.findall(r"\d+", each) for each in (written, possible)]
    if all(numbers) and numbers[0] != numbers[1]:
        return False  # eu-west-2 is no misspelling of eu-west-3.
    short, long = sorted((written.lower(), possible.lower()), key=len)
    return (len(short) > 2 and long.startswith(short)) or SequenceMatcher(None, short, long).ratio() >= 0.8


def _texts(found: Type) -> list[str]:
    return [value for value in found.values or () if isinstance(value, str)] if found.literal else []


def _kinds(found: Type) -> str:
    return " or ".join(sorted((found.kinds or frozenset()) - {NULL})) or NULL


def _named(expr: Expr) -> str:
    if isinstance(expr, Constant):
        return clip(repr(expr.value), 40)
    if reference := as_reference(expr):
        return ".".join(reference)
    if is_call(expr, "orValue", "value", "lowerAscii", "upperAscii"):
        return _named(expr.operands[0])
    return f"what {expr.function} gives" if isinstance(expr, Call) and expr.function.isalnum() else "a value"
