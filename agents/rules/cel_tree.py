"""CEL's syntax tree, with its macros expanded, and the ways to read and change one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count

Reference = tuple[str, ...]
"""A variable, and the constant keys that follow it: `args.a["b"]` is ("args", "a", "b")."""

INDEXING = ("_[_]", "_[?_]", "_?._")
TOTALS = (("@result",), ("__result__",))
"""What macros such as `map` add to."""
_names = count()


@dataclass(frozen=True, eq=False)
class Expr:
    operands: tuple["Expr", ...]


@dataclass(frozen=True, eq=False)
class Constant(Expr):
    value: object
    encoded: bytes


@dataclass(frozen=True, eq=False)
class Name(Expr):
    name: str


@dataclass(frozen=True, eq=False)
class Select(Expr):
    field: str
    test_only: bool = False
    """True for `has(a.b)`."""


@dataclass(frozen=True, eq=False)
class Call(Expr):
    function: str
    method: bool = False
    """Whether the first operand stands before a dot."""


@dataclass(frozen=True, eq=False)
class ListOf(Expr):
    optional: bytes = b""
    """Which items are marked `?`, still encoded."""


@dataclass(frozen=True, eq=False)
class MapOf(Expr):
    """Its operands are a key, its value, the next key, and so on."""

    optional: tuple[bool, ...]


@dataclass(frozen=True, eq=False)
class Loop(Expr):
    """What a macro expands to. Its operands are the items, the first total, the condition, the step and the result."""

    variable: str
    total: str

    @property
    def is_bind(self) -> bool:
        """`cel.bind` is a loop over nothing, whose total is worked out when it is first read."""
        return self.variable == "#unused"

    @property
    def appended(self) -> Expr | None:
        """What `map` or `filter` adds to its list in each step."""
        if self.is_bind or not isinstance(self.operands[1], ListOf):
            return None
        step = self.operands[3]
        return (step.operands[1] if is_call(step, "_?_:_") else step).operands[1].operands[0]


TRUE, FALSE = Constant((), True, b"\x10\x01"), Constant((), False, b"\x10\x00")


def is_call(expr: Expr, *functions: str) -> bool:
    return isinstance(expr, Call) and expr.function in functions


def bind(name: str, value: Expr, body: Expr) -> Loop:
    return Loop((ListOf(()), value, FALSE, Name((), name), body), "#unused", name)


def fresh_name() -> str:
    """One that no policy can spell."""
    return f"@v{next(_names)}"


def walk(expr: Expr) -> Iterator[Expr]:
    yield expr
    for operand in expr.operands:
        yield from walk(operand)


def transform(expr: Expr, change: Callable[[Expr, Expr], Expr]) -> Expr:
    """Works from the leaves up. `change` gets each node as it was, and with its operands already changed."""
    return change(expr, replace(expr, operands=tuple(transform(operand, change) for operand in expr.operands)))


def fill(template: Expr, operands: Mapping[str, Expr]) -> Expr:
    """Puts operands in the place of a template's names. One that takes work and is used twice is evaluated once."""
    used = [node.name for node in walk(template) if isinstance(node, Name)]
    bound = {name: fresh_name() for name, value in operands.items() if used.count(name) > 1 and not _is_cheap(value)}
    standing = {**operands, **{name: Name((), local) for name, local in bound.items()}}
    filled = transform(template, lambda _, node: standing.get(node.name, node) if isinstance(node, Name) else node)
    for name, local in reversed(bound.items()):
        filled = bind(local, operands[name], filled)
    return filled


def _is_cheap(expr: Expr) -> bool:
    return isinstance(expr, Constant | Name) or (isinstance(expr, Select) and _is_cheap(expr.operands[0]))


def as_reference(expr: Expr) -> Reference | None:
    if isinstance(expr, Name):
        return (expr.name,)
    if (key := key_of(expr)) is not None and (base := as_reference(expr.operands[0])):
        return (*base, key)
    return None


def key_of(expr: Expr) -> str | None:
    """The `b` of `a.b`, `a.?b`, `a["b"]` or `a[?"b"]`."""
    if isinstance(expr, Select):
        return expr.field
    if is_call(expr, *INDEXING) and isinstance(key := expr.operands[1], Constant) and isinstance(key.value, str):
        return key.value
    return None


def references(expr: Expr, bound: frozenset[str] = frozenset()) -> Iterator[Reference]:
    """Every read of a free variable, from left to right."""
    if reference := as_reference(expr):
        if reference[0] not in bound:
            yield reference
        return
    inside = bound | {expr.variable, expr.total} if isinstance(expr, Loop) else bound
    for index, operand in enumerate(expr.operands):
        yield from references(operand, inside if index > 1 else bound)
