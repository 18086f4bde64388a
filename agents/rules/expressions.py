"""Compiles a policy's CEL, and evaluates many expressions in one call."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

from secondpass.agents.rules import cel_functions, cel_tree
from secondpass.agents.rules.cel_tree import Reference
from secondpass.schemas.base import clip
from secondpass.schemas.policy import did_you_mean

RESERVED = ("args", "facts", "subject", "agent", "sources", "now", "lists")
VARIABLES = (*RESERVED, "action", "conversation", "history")
"""A policy may give a value of its own one of the last three names, which then hides the variable."""
NUL_SIGN = "\u2400"
_NUMERIC_MISMATCH = re.compile(r"for '_[-+*/%<>=!]+_' applied to '\((u?int|double), (u?int|double)\)'")
_Shape = dict[str, "_Shape"]
"""The keys that expressions read. An empty shape stands for the whole value."""


class ExpressionError(ValueError):
    """An expression does not compile."""


@dataclass(frozen=True, slots=True)
class Unknown:
    """Stands for the value of an expression that could not be evaluated. It is neither true nor false."""

    cause: str

    def __bool__(self) -> bool:
        raise TypeError("an unknown is neither true nor false")


@cache
def _environment(names: tuple[str, ...] = ()) -> Any:
    types = dict.fromkeys((*VARIABLES, *names), cel.Type.DYN) | {"now": cel.Type.TIMESTAMP}
    extensions = [ext_bindings.ExtBindings(), ext_lists.ExtLists(), ext_math.ExtMath()]
    extensions += [ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    return cel.NewEnv(variables=types, extensions=extensions, functions=cel_functions.declarations())


def _tree(source: str) -> cel_tree.Node:
    return cel_tree.parse(_environment().compile(source, disable_check=True).serialize())


def parses(source: str) -> bool:
    try:
        _tree(source)
    except RuntimeError:
        return False
    return True


@lru_cache(maxsize=1024)
def references(source: str) -> tuple[Reference, ...]:
    return tuple(cel_tree.references(_tree(source)))


def check(source: str, names: Iterable[str], *, boolean: bool = False) -> None:
    """Raises ExpressionError unless the source compiles with these names beside the standard ones."""
    known = tuple(names)
    try:
        returns = _environment(known).compile(source).return_type()
    except RuntimeError as error:
        for fault in re.findall(r"ERROR: <input>:-?\d+:-?\d+: (.*)", str(error)) or [str(error)]:
            if undeclared := re.match(r"undeclared reference to '(.*?)'", fault):
                name = undeclared[1].partition(".")[0]
                raise ExpressionError(f"unknown name {name!r}{did_you_mean(name, (*VARIABLES, *known))}") from None
            if not _NUMERIC_MISMATCH.search(fault):  # The checker does not know that our numbers mix.
                raise ExpressionError(f"does not compile: {fault}") from None
    else:
        if boolean and returns not in (cel.Type.BOOL, cel.Type.DYN):
            raise ExpressionError(f"must be true or false, but gives {returns.name().lower()}")


def with_values(source: str, values: Mapping[str, str]) -> str:
    """Wraps the source in the named values that it needs. CEL evaluates each once, when first used."""
    needed = {reference[0] for reference in references(source)} if values else set()
    for name, value in reversed(list(values.items())):
        if name in needed:
            needed.update(reference[0] for reference in references(value))
            source = f"cel.bind({name}, {value}\n, {source}\n)"
    return source


class Expressions:
    """Checked expressions that are evaluated together, since each call into CEL costs more than a rule does."""

    def __init__(self, sources: Sequence[str], values: Mapping[str, str]) -> None:
        together = with_values("[" + "".join(f"({source}\n)," for source in sources) + "]", values)
        self._together = _compile(together)
        self._apart = [_compile(with_values(source, values)) for source in sources]
        self.references = references(together)
        self._shape = _shape(self.references)
        self._shapes = [_shape(references(with_values(source, values))) for source in sources]

    def reads(self, variable: str) -> bool:
        return variable in self._shape

    def read_by(self, index: int, variables: Mapping[str, Any]) -> dict[str, Any]:
        """The parts of these variables that one expression reads."""
        return _trim(variables, self._shapes[index])

    def evaluate(self, variables: Mapping[str, Any], *, has_nul: bool) -> list[Any]:
        """One value or Unknown for each expression. Never raises."""
        if not self._apart:
            return []
        # CEL copies all that it is given, so give it only what is read.
        data = _trim(variables, self._shape)
        if has_nul:
            data = _without_nul(data)
        try:
            given = _environment().Activation(data)  # It keeps what it has copied, for the second pass.
        except Exception as error:
            return [_unknown(str(error))] * len(self._apart)
        values = _run(self._together, given)
        return values if isinstance(values, list) else [_run(program, given) for program in self._apart]


@cache
def _operators() -> dict[str, bytes]:
    return {name: cel_tree.serialise(_tree(source)) for name, source in cel_functions.OPERATORS.items()}


def _compile(source: str) -> Any:
    tree = _tree(source)
    cel_tree.replace_operators(tree, _operators())
    cel_tree.finish_loops(tree)
    return _environment().deserialize(cel_tree.serialise(tree))


def _run(program: Any, activation: Any) -> Any:
    try:
        result = program.eval(activation)
        if result.type() != cel.Type.ERROR:
            return result.plain_value()
        return _unknown(result.value())
    except Exception as error:
        return _unknown(str(error))


def _unknown(cause: str) -> Unknown:
    cause = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", cause)
    cause = cause.replace("Applying SELECT to non-message type", "it reads a field of null, or of what is no object")
    return Unknown(
        clip(re.sub(r'(?:Key not found in map :|No value with name) (".*").*', r"\1 is missing", cause), 200)
    )


def _shape(found: Iterable[Reference]) -> _Shape:
    root: _Shape = {}
    whole: set[Reference] = set()
    for reference in sorted(found, key=len):
        if not any(reference[:length] in whole for length in range(1, len(reference))):
            whole.add(reference)
            node = root
            for key in reference:
                node = node.setdefault(key, {})
    return root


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
