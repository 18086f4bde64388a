"""Evaluates several of a policy's expressions in one call, within a budget."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from cel_expr_python import cel

from secondpass.agents.rules import cel_cost, cel_tree, cel_types, cost
from secondpass.agents.rules.cel_environment import environment, parse, program
from secondpass.agents.rules.cel_rewrite import rewrite
from secondpass.agents.rules.cel_tree import Call, Expr, ListOf, Loop, Name, Reference
from secondpass.agents.rules.cel_types import Type
from secondpass.schemas.audit import CORE_VERSION
from secondpass.schemas.base import clip

NUL_SIGN = "\u2400"
_ERROR = cel.Type.ERROR
_HISTORY = """history.map(past, {
    "id": past.id, "action": past.action, ?"arguments": past.?arguments, "agent": past.agent,
    "outcome": past.outcome, "result": past.result, "at": timestamp(past.at)
})"""
"""The library takes no time inside a list, so `at` is given as text."""
_Shape = dict[str, "_Shape"]
"""The keys that expressions read. An empty shape stands for the whole value."""


@dataclass(frozen=True, slots=True)
class Unknown:
    """Stands for the value of an expression that could not be evaluated. It is neither true nor false."""

    cause: str

    def __bool__(self) -> bool:
        raise TypeError("an unknown is neither true nor false")


def references(source: str) -> list[Reference]:
    return list(cel_tree.references(parse(source)))


def needed(source: str, values: Mapping[str, str]) -> list[str]:
    """The named values that an expression reads, directly or not, in the policy's order."""
    wanted, found = {root for root, *_ in references(source)}, []
    for name in reversed(list(values)):
        if name in wanted:
            wanted.update(root for root, *_ in references(values[name]))
            found.append(name)
    return found[::-1]


def reads(source: str, values: Mapping[str, str]) -> set[Reference]:
    """What an expression reads of the variables, through any named values."""
    found = set(references(source))
    for name in reversed(needed(source, values)):
        uses = {reference for reference in found if reference[0] == name}
        tree = parse(values[name])
        alias = None if getattr(tree, "test_only", False) else cel_tree.as_reference(tree)
        found = found - uses | ({(*alias, *use[1:]) for use in uses} if alias else set(references(values[name])))
    return found


class Scope:
    """The named values that one action's expressions share, and what is known of its variables."""

    def __init__(
        self, values: Mapping[str, str], variables: Mapping[str, Type] | None = None, core_version: int = CORE_VERSION
    ) -> None:
        self.values, self.core_version = values, core_version
        self._types = dict(variables or {})
        self.value_types: dict[str, dict[Expr, Type]] = {}
        for name, source in values.items():
            self.value_types[name] = self.infer(source)
            self._types[name] = self.value_types[name][parse(source)]
        self._rewritten: dict[str, Expr] = {}

    def infer(self, source: str, **local: Type) -> dict[Expr, Type]:
        return cel_types.infer(parse(source), self._types | local)

    def link(self, sources: Sequence[str], body: Callable[[list[Expr]], Expr]) -> Expr:
        """One tree for the sources and their named values. CEL works out each value once, when it is first read."""
        wanted = {name for source in sources for name in needed(source, self.values)}
        slots: dict[str, str] = {}
        entries = []
        if any(root == "history" for source in sources for root, *_ in reads(source, self.values)):
            entries, slots = [parse(_HISTORY)], {"history": "@index0"}
        for name in filter(wanted.__contains__, self.values):
            if name not in self._rewritten:
                self._rewritten[name] = rewrite(parse(self.values[name]), self.value_types[name], self.core_version)
            entries.append(_renamed(self._rewritten[name], slots))
            slots[name] = f"@index{len(entries) - 1}"
        tree = body([_renamed(rewrite(parse(each), self.infer(each), self.core_version), slots) for each in sources])
        return Call((ListOf(tuple(entries)), tree), "cel.@block") if entries else tree


def _renamed(expr: Expr, names: Mapping[str, str]) -> Expr:
    if isinstance(expr, Name):
        return Name((), names.get(expr.name, expr.name))
    inside = names
    if isinstance(expr, Loop):
        inside = {name: slot for name, slot in names.items() if name not in (expr.variable, expr.total)}
    operands = (_renamed(operand, inside if index > 1 else names) for index, operand in enumerate(expr.operands))
    return replace(expr, operands=tuple(operands))


class _Program:
    def __init__(self, tree: Expr, core_version: int) -> None:
        self.tree, self._core_version = tree, core_version

    @cached_property
    def uncounted(self) -> Any:
        return program(cel_cost.with_short_loops(self.tree) if self._core_version > 1 else self.tree)

    @cached_property
    def counted(self) -> Any:
        return program(cel_cost.counted(self.tree))


class Expressions:
    """Checked expressions that are evaluated together, since each call into CEL costs more than a rule does.

    If one of them fails, each is evaluated again on its own.
    """

    def __init__(self, sources: Sequence[str], values: Mapping[str, str] | Scope) -> None:
        self._scope = scope = values if isinstance(values, Scope) else Scope(values)
        self._sources = sources
        self._together = _Program(scope.link(sources, lambda trees: ListOf(tuple(trees))), scope.core_version)
        _ = self._together.uncounted  # What is too deep for the library must fail at start-up.
        each = [reads(source, scope.values) for source in sources]
        self.references = set().union(*each)
        self._shape, self._shapes = _shape(self.references), [_shape(found) for found in each]
        nodes = list(cel_tree.walk(self._together.tree))
        self.functions = {node.function for node in nodes if isinstance(node, Call)}
        self._has_loops = any(isinstance(node, Loop) and not node.is_bind for node in nodes)
        self._longest: dict[int, int] = {}

    @cached_property
    def _apart(self) -> list[_Program]:
        scope = self._scope
        return [_Program(scope.link([source], lambda trees: trees[0]), scope.core_version) for source in self._sources]

    def read_by(self, index: int, variables: Mapping[str, Any]) -> dict[str, Any]:
        """The parts of these variables that one expression reads."""
        return _trim(variables, self._shapes[index])

    def evaluate(
        self, variables: Mapping[str, Any], budget: cost.Budget | None = None, *, counted: bool = False
    ) -> list[Any]:
        """One value or Unknown for each expression. Never raises. Use `counted` where the input decides how often."""
        if not self._sources:
            return []
        try:
            return self._evaluate(variables, budget or cost.Budget(), counted)
        except Exception as error:
            return [_unknown(str(error))] * len(self._sources)

    def _evaluate(self, variables: Mapping[str, Any], budget: cost.Budget, counted: bool) -> list[Any]:
        data = _trim(variables, self._shape)  # CEL copies all that it is given.
        text = cost.as_json(data)
        if b"\\u0000" in text:
            data = _without_nul(data)
        weight = cost.weight_of_json(text)
        longest = cost.MAX_ITERATIONS if self._scope.core_version == 1 else 0 if counted else self._longest_loop(weight)
        if self._has_loops:
            data["_longest"] = longest
        given = environment().Activation(data)  # It keeps what it has copied, for later passes.
        cost.current.set(budget)
        if longest:
            budget.too_long = False
            values = _run(self._together.uncounted, given)
            if not budget.too_long and not isinstance(values, list):
                values = [_run(each.uncounted, given) for each in self._apart]
            if not budget.too_long:
                return values  # type: ignore[no-any-return]
        budget.require(weight / 2)
        values = _run_counted(self._together.counted, given, budget, budget.left / 2)
        if isinstance(values, list):
            return values
        # Each keeps a share for those after it, so that one costly rule does not take the others with it.
        share, after = budget.left / (2 * len(self._apart)), reversed(range(len(self._apart)))
        return [_run_counted(each.counted, given, budget, budget.left - share * next(after)) for each in self._apart]

    def _longest_loop(self, weight: int) -> int:
        """How long loops may be for an input of this weight to need no counting. 0 where it always does."""
        if (longest := self._longest.get(bits := weight.bit_length())) is None:
            passes = 1 + len(self._sources)
            lengths = (cost.MAX_ITERATIONS, 2000, 400, 100, 50, 25, 12, 6) if self._has_loops else (1,)
            fitting = (n for n in lengths if self._bound(2**bits, n, passes) <= cost.LIMIT)
            longest = self._longest[bits] = next(fitting, 0)
        return longest

    def _bound(self, weight: int, longest: int, passes: int) -> float:
        together = cel_cost.bound(self._together.tree, weight, longest)
        if together * passes <= cost.LIMIT or together > cost.LIMIT:
            return together * passes
        return together + sum(cel_cost.bound(each.tree, weight, longest) for each in self._apart)


def _run(program: Any, activation: Any) -> Any:
    try:
        result = program.eval(activation)
        return result.plain_value() if result.type() != _ERROR else _unknown(result.value())
    except Exception as error:
        return _unknown(str(error))


def _run_counted(program: Any, activation: Any, budget: cost.Budget, allowance: float) -> Any:
    kept, budget.left = budget.left - allowance, allowance
    value = _run(program, activation)
    value = Unknown(cost.OVER_LIMIT) if budget.left < 0 else value
    budget.left = max(0, budget.left) + kept
    return value


_PLAIN_WORDS = {
    r"^[A-Z_]+: | \[[A-Z_]+\]$|^(Value|Type|Arithmetic|Overflow)Error: ": "",
    "Applying SELECT to non-message type": "it reads a field of null, or of what is no object",
    r'(?:Key not found in map :|No value with name) (".*").*': r"\1 is missing",
    "Iteration budget exceeded": f"its loops would pass the limit of {cost.MAX_ITERATIONS:,} iterations",
}


def _unknown(cause: str) -> Unknown:
    return _in_plain_words(cause[:1000])


@lru_cache(maxsize=256)
def _in_plain_words(cause: str) -> Unknown:
    for pattern, words in _PLAIN_WORDS.items():
        cause = re.sub(pattern, words, cause)
    return Unknown(clip(cause, 200))


def _shape(found: Iterable[Reference]) -> _Shape:
    root: _Shape = {}
    for reference in _outermost(found):
        node = root
        for key in reference:
            node = node.setdefault(key, {})
    return root


def _outermost(found: Iterable[Reference]) -> Iterator[Reference]:
    every = set(found)
    return (each for each in sorted(every) if not any(each[:length] in every for length in range(1, len(each))))


def _trim(value: Mapping[str, Any], shape: _Shape) -> dict[str, Any]:
    return {
        key: _trim(value[key], inner) if inner and isinstance(value[key], dict) else value[key]
        for key, inner in shape.items()
        if key in value
    }


def _without_nul(value: Any) -> Any:
    """The binding cuts a string at its first NUL, which would hide the rest from every rule."""
    if isinstance(value, str):
        return value.replace("\0", NUL_SIGN)
    if isinstance(value, dict):
        return {_without_nul(key): _without_nul(item) for key, item in value.items()}
    return [_without_nul(item) for item in value] if isinstance(value, list) else value
