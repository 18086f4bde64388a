"""The CEL library, set up with our variables and functions: parsing, type-checking and making programs."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

from secondpass.agents.rules import cel_functions, cel_optionals, cel_protobuf, cel_tree
from secondpass.agents.rules.cel_tree import Expr
from secondpass.schemas.policy import did_you_mean

RESERVED = ("args", "facts", "subject", "agent", "sources", "now", "lists")
VARIABLES = (*RESERVED, "action", "conversation", "history")
"""A policy may give a value of its own one of the last three names, which then hides the variable."""
# The checker does not know that our numbers mix.
_NUMERIC_MISMATCH = re.compile(
    r"for '(_[-+*/%<>=!]+_|@in|_\?_:_)' applied to '\((bool, )?(u?int|double|dyn), (list\()?(u?int|double)\)?\)'"
    r"|for '(math\.\w+|round|charAt|substring|slice|lists\.range|timestamp)' applied to '.*\b(u?int|double)\)'"
)


class ExpressionError(ValueError):
    """An expression does not compile."""


@cache
def environment(names: tuple[str, ...] = ("_longest",)) -> Any:
    types = dict.fromkeys((*VARIABLES, *names), cel.Type.DYN) | {"now": cel.Type.TIMESTAMP}
    extensions = [ext_bindings.ExtBindings(), ext_lists.ExtLists(), ext_math.ExtMath()]
    extensions += [ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    return cel.NewEnv(variables=types, extensions=extensions, functions=cel_functions.declarations())


@lru_cache(maxsize=1024)
def parse(source: str) -> Expr:
    """Raises RuntimeError."""
    return cel_protobuf.decode(environment().compile(source, disable_check=True).serialize())


def parses(source: str) -> bool:
    try:
        parse(source)
    except RuntimeError:
        return False
    return True


def template(source: str, *operands: Expr) -> Expr:
    """The source, with the operands in the place of `A`, `B`, `C` and so on."""
    return cel_tree.fill(parse(source), dict(zip("ABCDEFGH", operands, strict=False)))


def program(expr: Expr) -> Any:
    return environment().deserialize(cel_protobuf.encode(cel_optionals.guarded(expr)))


def check(source: str, names: Iterable[str], *, boolean: bool = False) -> None:
    """Raises ExpressionError unless the source compiles with these names beside the standard ones."""
    known = tuple(names)
    try:
        returns = environment(known).compile(source).return_type()
    except RuntimeError as error:
        for fault in re.findall(r"ERROR: <input>:-?\d+:-?\d+: (.*)", str(error)) or [str(error)]:
            if undeclared := re.match(r"undeclared reference to '(.*?)'", fault):
                name = undeclared[1].partition(".")[0]
                raise ExpressionError(f"unknown name {name!r}{did_you_mean(name, (*VARIABLES, *known))}") from None
            if not _NUMERIC_MISMATCH.search(fault):
                raise ExpressionError(f"does not compile: {fault}") from None
    else:
        if boolean and returns not in (cel.Type.BOOL, cel.Type.DYN):
            raise ExpressionError(f"must be true or false, but gives {returns.name().lower()}")
