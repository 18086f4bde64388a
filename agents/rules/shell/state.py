"""What the shell remembers between commands, and the commands that change it."""

import re
from typing import NamedTuple

from tree_sitter import Node

from secondpass.agents.rules.paths import Unknowable, normal_path
from secondpass.agents.rules.shell.command import Surroundings
from secondpass.agents.rules.shell.syntax import text, unreadable
from secondpass.agents.rules.shell.words import Expander, UnknownWord

SETS_VARIABLES = {"read", "readarray", "mapfile", "getopts", "unset", "declare", "typeset", "local", "readonly"}
SETS_VARIABLES |= {"export", "wait"}
_SET_BY_THE_SHELL = {"_", "RANDOM", "SECONDS", "LINENO", "PIPESTATUS"}
_CHANGES_THE_SHELL = re.compile(r"IFS|CDPATH|GLOBIGNORE|PS4|ENV|PWD|BASH\w*|SHELLOPTS|ZDOTDIR|PROMPT_COMMAND")


class State(NamedTuple):
    cwd: str
    variables: tuple[tuple[str, str], ...]
    """Those whose values are known."""

    def assign(self, name: str, value: str | None) -> "State":
        others = [pair for pair in self.variables if pair[0] != name]
        known = value is not None and not isinstance(value, UnknownWord) and name not in _SET_BY_THE_SHELL
        return State(self.cwd, tuple(sorted([*others, (name, value or "")] if known else others)))


def declared(node: Node, words: Expander, around: Surroundings, state: State) -> State:
    keyword = node.children[0].type if node.type.endswith("_command") else ""
    for child in [node] if node.type == "variable_assignment" else node.named_children:
        if child.type == "variable_assignment":
            name, value = assignment(child, words)
            # A later assignment on the line may read an earlier one, which `words` has not seen.
            stale = any(earlier in around.variables for earlier in around.assigned)
            state = state.assign(name, None if stale or keyword not in ("", "export") else value)
        elif child.type == "variable_name":
            name = settable(text(child))
            state = state if keyword == "export" else state.assign(name, None)
        else:  # Options make references, integers and the like.
            raise unreadable(node)
        around.assigned.append(name)
    if keyword == "readonly" or (keyword and not node.named_children):
        raise unreadable(node)
    return state


def assignment(node: Node, words: Expander) -> tuple[str, str | None]:
    name, operator, *value = node.children
    result = words.value(value[0]) if value else ""
    if name.type != "variable_name":
        raise unreadable(node)
    if not re.fullmatch(r"IFS=\S*\s+read\b.*", text(node.parent or node), re.S):
        settable(text(name))
    return text(name), result if operator.type == "=" else None


def settable(name: str) -> str:
    if _CHANGES_THE_SHELL.fullmatch(name) or not name.isidentifier():
        raise Unknowable(f"how the shell would behave once {name:.40} is set")
    return name


def moved(args: list[str], around: Surroundings, state: State, home: str) -> State:
    known = {} if around.assigned else dict(state.variables)
    targets = [arg for arg in args if arg not in ("--", "-L", "-P")] or [known.get("HOME", "-?")]
    target = known.get("OLDPWD", "-") if targets == ["-"] else targets[0]
    if len(targets) > 1 or isinstance(target, UnknownWord) or target.startswith(("-", "+")):
        raise Unknowable(f"which folder `cd {' '.join(args):.60}` leads to")
    return State(normal_path(target, state.cwd, home), state.variables).assign("OLDPWD", state.cwd)
