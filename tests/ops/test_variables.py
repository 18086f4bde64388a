"""A variable that is set for one command stays in the shell, where every other command reads it."""

from collections import defaultdict
from types import NoneType
from typing import Literal, get_args, get_origin, get_type_hints

import pytest
import typer.main

from secondpass.ops.cli import app


def flags(command, name=""):
    for parameter in command.params:
        yield (
            f"{name} {parameter.opts[0]}".strip(),
            (parameter.envvar, get_type_hints(command.callback)[parameter.name]),
        )
    for key, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{name} {key}")


def kinds_in(hint):
    if get_origin(hint) is Literal:
        return {str}
    return set().union(*map(kinds_in, get_args(hint))) or {hint} - {NoneType}


@pytest.fixture(scope="module")
def every_flag():
    return dict(flags(typer.main.get_command(app)))


def test_a_variable_holds_the_same_kind_of_value_for_every_command(every_flag):
    kinds = defaultdict(set)
    for variable, hint in every_flag.values():
        kinds[variable] |= kinds_in(hint)
    assert kinds["SECONDPASS_POLICY"]
    assert {variable: found for variable, found in kinds.items() if variable and len(found) > 1} == {}


def test_no_variable_can_make_a_check_pass_by_checking_something_else(every_flag):
    names = ["audit verify --from", "audit replay --from", "audit replay --policy", "eval --export"]
    assert [every_flag[name][0] for name in names] == [None] * 4
