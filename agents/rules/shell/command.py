"""One command: its redirections, and what a rule sees of it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tree_sitter import Node

from secondpass.agents.rules.paths import Unknowable, normal_path
from secondpass.agents.rules.shell.syntax import heredoc_text, text, unreadable
from secondpass.agents.rules.shell.words import Expander, UnknownWord

_PATH_INSIDE = re.compile(r"[\w.-]+=@?(.+)|-[A-Za-z]+([/~.].*)|@(.+)|[\w~^/-]*:(?!//)(.+)")
"""As in `--out=x`, `of=x`, `-o/x`, `@x` and `HEAD:x`."""


@dataclass
class Surroundings:
    """What the shell sets up for a command before it starts."""

    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    assigned: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    stdin: str | None = None
    launcher: bool = False


def describe(name: str, args: list[str], around: Surroundings, cwd: str, home: str) -> dict[str, Any]:
    """Where an argument is unknown, the keys that depend on it are left out, so that a rule which reads them fails."""
    command: dict[str, Any] = {
        "program": name.rpartition("/")[2],
        "file": normal_path(name, cwd, home) if "/" in name else "",
        "cwd": cwd,
        "reads": around.reads,
        "writes": around.writes,
        "assigned": around.assigned,
        "variables": around.variables,
        "written": [str(arg) for arg in args],
        "launcher": around.launcher,
        "known": False,
    }
    if any(isinstance(arg, UnknownWord) for arg in args):
        return command
    end = args.index("--") if "--" in args else len(args)
    options = [arg for arg in args[:end] if arg.startswith("-") and arg != "-"]
    operands = [arg for arg in args[:end] if not arg.startswith("-") or arg == "-"] + args[end + 1 :]
    inside = [found[found.lastindex or 0] for arg in args if (found := _PATH_INSIDE.fullmatch(arg))]
    try:
        paths = [normal_path(each, cwd, home) for each in (*operands, *inside)]
    except Unknowable:
        return command
    flags = [flag for option in options for flag in _flags(option)]
    found_flags, found_paths = list(dict.fromkeys(flags)), list(dict.fromkeys(paths))
    return command | {"known": True, "args": args, "flags": found_flags, "operands": operands, "paths": found_paths}


def _flags(option: str) -> list[str]:
    """`-rf` may be `-r -f` or, as in find's `-delete`, one word. A rule can ask for either."""
    letters = re.match(r"-([A-Za-z0-9]*)", option)
    assert letters
    return [option.partition("=")[0], *(f"-{letter}" for letter in letters[1])]


def redirect(node: Node, words: Expander, around: Surroundings, cwd: str, home: str) -> list[Node]:
    """Returns the words after the target, which belong to the command."""
    operator = next(child.type for child in node.children if not child.is_named)
    on_stdin = node.children[0].type != "file_descriptor"
    if node.type == "heredoc_redirect":
        body, literal = heredoc_text(node)
        around.stdin = body if literal and on_stdin and not around.reads else None
        around.variables += [] if literal else re.findall(r"\$\{?(\w+)", body)
        return node.children_by_field_name("argument")
    if node.type == "herestring_redirect":
        value = words.value(node.named_children[-1])
        around.stdin = value if on_stdin and not isinstance(value, UnknownWord) else None
        return []
    targets = node.children_by_field_name("destination")
    if operator.endswith("-"):
        return targets
    if "<" in operator or not on_stdin:
        around.stdin = None
    for target in words.arguments(targets[0]):
        if isinstance(target, UnknownWord):
            raise Unknowable(f"which file {str(target)!r:.60} is")
        if not (operator.endswith("&") and re.fullmatch(r"\d+-?|-", target)):
            (around.writes if ">" in operator else around.reads).append(normal_path(target, cwd, home))
    return targets[1:]


def test_words(node: Node, words: Expander) -> Iterable[str]:
    """`[ ... ]` and `[[ ... ]]`, as the command `test`."""
    double, pending = node.children[0].type == "[[", [node]
    if double and re.search(r"\s-(eq|ne|lt|le|gt|ge|v)\s", text(node)):
        words.check_arithmetic(re.sub(r"\s-[a-z]+\s", " ", text(node)[2:-2]))
    yield "test"
    while pending:
        part = pending.pop()
        if part is node or part.type.endswith("_expression"):
            pending += reversed(part.children[1:-1] if part is node else part.children)
        elif part.is_named and part.type not in ("test_operator", "regex", "extglob_pattern"):
            yield from words.arguments(part)
        elif not double and (re.search(r"[<>|&;(]", text(part)) or "\n" in text(node)):
            raise unreadable(node)  # To bash, these end or redirect the command `[`.
        else:
            yield text(part)
