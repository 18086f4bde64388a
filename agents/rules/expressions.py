"""Evaluates several of a policy's expressions in one call, within a budget."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from cel_expr_python import cel

from secondpass.agents.rules import cel_cost, cel_optionals, cel_tree, cost
from secondpass.agents.rules.cel_environment import environment, program
from secondpass.agents.rules.cel_python import UNDECIDED, PythonProgram
from secondpass.agents.rules.cel_tree import Call, Expr, ListOf, Loop, is_call
from secondpass.agents.rules.scope import Scope, reads
from secondpass.agents.rules.selection import Selection
from secondpass.schemas.base import clip

NUL_SIGN = "\u2400"
_LOOP_LENGTHS = (6, 12, 25, 50, 100, 400, cost.MAX_ITERATIONS)
_FEW = 2
_BACKSLASH = ord("\\")
_ERROR = cel.Type.ERROR


@dataclass(frozen=True, slots=True)
class Unknown:
    """Stands for the value of an expression that could not be evaluated. It is neither true nor false."""

    cause: str

    def __bool__(self) -> bool:
        raise TypeError("an unknown is neither true nor false")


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
    """Checked expressions. What `cel_python` leaves undecided goes to the library.

    Each call into that costs more than a rule does, so several go together, and apart only if one of them fails.
    """

    def __init__(self, sources: Sequence[str], values: Mapping[str, str] | Scope) -> None:
        self._scope = scope = values if isinstance(values, Scope) else Scope(values)
        self._sources = sources
        self._together = _Program(scope.link(sources, lambda trees: ListOf(tuple(trees))), scope.core_version)
        _ = self._together.uncounted  # What is too deep for the library must fail at start-up.
        each = [reads(source, scope.values) for source in sources]
        self.references = set().union(*each)
        self._read = Selection(self.references)
        self.evidence = [Selection(path for path in found if path[0] in ("args", "facts")) for found in each]
        """For each expression, what it reads of the arguments and facts."""
        nodes = list(cel_tree.walk(self._together.tree))
        self.functions = {node.function for node in nodes if isinstance(node, Call)}
        self._has_loops = any(isinstance(node, Loop) and not node.is_bind for node in nodes)
        self._longest: dict[int, int] = {}

    @cached_property
    def _apart(self) -> list[_Program]:
        scope = self._scope
        return [_Program(scope.link([source], lambda trees: trees[0]), scope.core_version) for source in self._sources]

    @cached_property
    def _in_python(self) -> PythonProgram | None:
        tree = cel_optionals.guarded(self._together.tree)
        return None if self._scope.core_version == 1 or is_call(tree, "_optional") else PythonProgram(tree)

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
        data = self._read.of(variables)  # CEL copies all that it is given.
        text = cost.as_json(data)
        if _BACKSLASH in text and b"\\u0000" in text:  # One byte is far quicker to search for.
            data = _without_nul(data)
        weight = cost.weight_of_json(text)
        longest = cost.MAX_ITERATIONS if self._scope.core_version == 1 else 0 if counted else self._longest_loop(weight)
        python = self._in_python if longest else None
        found = python.evaluate(data, longest) if python else [UNDECIDED] * len(self._sources)
        if not (undecided := found.count(UNDECIDED)):
            return found
        if self._has_loops:
            data["_longest"] = longest
        given = environment().Activation(data)  # It keeps what it has copied, for later passes.
        cost.current.set(budget)
        if longest:
            budget.too_long = False
            values: Any = None if python and undecided <= _FEW else _run(self._together.uncounted, given)
            if not budget.too_long and not isinstance(values, list):
                pairs = zip(found, self._apart, strict=True)
                values = [_run(each.uncounted, given) if value is UNDECIDED else value for value, each in pairs]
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
            lengths = _LOOP_LENGTHS if self._has_loops else (1,)
            fitting = bisect_left(lengths, True, key=lambda length: not self._fits(2**bits, length))
            longest = self._longest[bits] = lengths[fitting - 1] if fitting else 0
        return longest

    def _fits(self, weight: int, longest: int) -> bool:
        together = cel_cost.bound(self._together.tree, weight, longest)
        if together * (1 + len(self._sources)) <= cost.LIMIT:
            return True
        apart = (cel_cost.bound(each.tree, weight, longest) for each in self._apart)
        return together <= cost.LIMIT and together + sum(apart) <= cost.LIMIT


def _run(program: Any, activation: Any) -> Any:
    try:
        result = program.eval(activation)
        value = result.plain_value()
        return _unknown(value) if type(value) is str and result.type() == _ERROR else value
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


def _without_nul(value: Any) -> Any:
    """The binding cuts a string at its first NUL, which would hide the rest from every rule."""
    if isinstance(value, str):
        return value.replace("\0", NUL_SIGN)
    if isinstance(value, dict):
        return {_without_nul(key): _without_nul(item) for key, item in value.items()}
    return [_without_nul(item) for item in value] if isinstance(value, list) else value
