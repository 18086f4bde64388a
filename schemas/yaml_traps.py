"""Finds where YAML read a policy's text otherwise than a person would. None of it shows in the data that YAML gives."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from secondpass.schemas.policy import Path

_EXPRESSIONS = ("when", "per", "sum", "steps", "risky")
_CEL_TEXT_OR_COMMENT = re.compile(r"""[rR]"[^"]*"|[rR]'[^']*'|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(//.*)""")
_ANCHOR = r"(?:&\S+\s+)?"
QUOTE_IT = "put the whole of it in single quotes"


class Trap(NamedTuple):
    path: Path
    problem: str
    certain: bool = False


def traps(node: Node, path: Path = ()) -> Iterator[Trap]:
    """Call it only on a document that is known to hold no circle."""
    if isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            yield from traps(item, (*path, index))
    elif isinstance(node, MappingNode):
        for key in _repeated(node):
            # The parser refuses a repeated key, except in a mapping that has `<<`.
            owner = path[:2] if path[:1] == ("actions",) and len(path) > 1 else ()
            yield Trap(owner, f"the key {key!r} is repeated beside `<<`, and only the last counts; keep one", True)
        for key, (_, value) in entries(node).items():
            yield from traps(value, (*path, key))
    elif isinstance(node, ScalarNode):
        yield from _in_scalar(node, path)


def entries(node: MappingNode, merging: tuple[Node, ...] = ()) -> dict[str, tuple[Node, Node]]:
    """By name, each key and its value, those that `<<` brings in included."""
    merged = [value for key, value in node.value if key.value == "<<"]
    found: dict[str, tuple[Node, Node]] = {}
    for value in merged:
        for base in reversed(value.value) if isinstance(value, SequenceNode) else [value]:
            found |= entries(base, (*merging, node)) if isinstance(base, MappingNode) and base not in merging else {}
    return found | {str(key.value): (key, value) for key, value in node.value if key.value != "<<"}


def _repeated(node: MappingNode) -> list[str]:
    keys = [str(key.value) for key, _ in node.value]
    return sorted({key for key in keys if keys.count(key) > 1}) if "<<" in keys else []


def _in_scalar(node: ScalarNode, path: Path) -> Iterator[Trap]:
    text, start, end = node.start_mark.buffer, node.start_mark.pointer, node.end_mark.pointer
    typed, in_list = text[start:end], path[0] == "lists"
    is_expression = "arguments" not in path[2:3] and (path[-1] in _EXPRESSIONS or path[-2:-1] == ("values",))
    if re.match(rf"{_ANCHOR}!\s", typed):
        problem = f"YAML reads a leading ! as a tag, and drops it; {QUOTE_IT}"
        yield Trap(path[:2] if in_list else path, problem, is_expression or in_list)
    if is_expression:
        yield from _swallowed(node.value, typed, path)
    if node.style is not None:
        return
    if in_list and re.fullmatch("[\u2018\u201c\u201e].*[\u2019\u201c\u201d]", node.value):
        yield Trap(path[:2], f"curly quotes are part of the item {node.value:.60}; type straight ones", True)
    elif re.match(r"[ \t]+#[^\s#]", text[end : end + 20]) and not is_expression and str(node.tag).endswith(":str"):
        yield Trap(path, f"YAML reads # and what follows as a comment, which leaves {node.value!r:.60}; {QUOTE_IT}")
    elif re.fullmatch(r"\+\d+|0[\dxob]\w*|\d+e\d+", node.value) and str(node.tag).endswith((":int", ":float")):
        yield Trap(path, f"YAML reads {node.value} as a number, and forgets how it was written; put it in quotes")
    elif in_list and ("\n" in typed or ", " in typed):
        yield Trap(path, f"{node.value!r:.60} is one item; if it is meant to be, put it in quotes")
    elif in_list and any(unicodedata.category(char) in ("Cf", "Zs") and char != " " for char in node.value):
        yield Trap(path, f"{node.value!r:.60} holds an invisible character; type it again")


def _swallowed(expression: str, typed: str, path: Path) -> Iterator[Trap]:
    """YAML joins lines, unless they follow `|`, and a CEL comment then runs on into the next."""
    ends = [" ".join(line.split()) for line in typed.splitlines()]
    tails = [line[found.start() :] for line in ends for found in re.finditer("//", line)]
    for comment in filter(None, _CEL_TEXT_OR_COMMENT.findall(expression)):
        words = " ".join(comment.split())
        own = max(filter(words.startswith, tails), key=len, default=words)
        if (rest := words.removeprefix(own).strip()) and not (rest.startswith("//") and rest in ends):
            problem = "YAML joins these lines, so a // comment swallows the next; start the text with |, not >"
            yield Trap(path, problem, bool(re.search(r"&&|\|\||[<>=!]=|[<>?]", rest)))
