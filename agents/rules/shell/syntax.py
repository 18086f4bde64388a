"""Parses with tree-sitter's grammar for bash, and refuses the trees in which that grammar and bash differ.

The grammar is made for editors, so it forgives much: it skips characters that bash keeps, can join two lines into one
command, and leaves some substitutions inside plain text. Each of those could hide a command.
"""

import re
from dataclasses import dataclass, field
from itertools import count, pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from secondpass.agents.rules.paths import Unknowable

MAX_BYTES = 32 * 1024
MAX_OPERATORS = 600
"""Of `|`, `(` and `<<`: closing a run of them at an error takes the parser quadratic time, in one step."""
MAX_STEPS = 2000
"""A step is a hundred of the parser's operations, or 128 bytes read."""
MAX_NODES = 5000
MAX_NESTING = 100
_BASH = Language(tree_sitter_bash.language())
_ONE_LINE = {"command", "declaration_command", "unset_command", "file_redirect", "herestring_redirect"}
_ONE_LINE |= {"redirected_statement", "variable_assignment", "variable_assignments", "concatenation"}
_ESCAPE = re.compile(rb"\\.", re.S)
_SUBSTITUTION = re.compile(rb"`|\$[(\[]|\$\{(?!\w+\})")
_HIDDEN = {
    "word": re.compile(rb"""[\s`;&|<>()'"]|\$[\w{\[@*#?!$-]"""),
    "string_content": re.compile(rb"`|\$[\w({\[@*]"),
    "regex": re.compile(rb"`|[$<>]\("),
    "extglob_pattern": re.compile(rb"`|[$<>]\("),
}


def text(node: Node) -> str:
    return (node.text or b"").decode()


def unreadable(node: Node) -> Unknowable:
    return Unknowable(f"how the shell would read {text(node).strip()!r:.60}")


def parse(line: str) -> Node:
    source = line.encode()
    if len(source) > MAX_BYTES:
        raise Unknowable(f"the command line is longer than {MAX_BYTES:,} bytes")
    if sum(map(line.count, ("|", "(", "<<"))) > MAX_OPERATORS:
        raise Unknowable(f"the command line has more than {MAX_OPERATORS} of `|`, `(` and `<<`")
    if "\0" in line or "\N{SYMBOL FOR NULL}" in line:
        raise Unknowable("the command line holds a NUL character")
    root = Parser(_BASH).parse(source).root_node if _parses_in_time(source) else None
    if root is None or source[: root.start_byte].strip(b" \t\n") or source[root.end_byte :].strip(b" \t\n"):
        raise Unknowable("the command line is not valid bash, or is too intricate to follow")
    if root.descendant_count > MAX_NODES:
        raise Unknowable(f"the command line has more than {MAX_NODES:,} parts")
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_NESTING:
            raise Unknowable(f"the command line is chained or nested more than {MAX_NESTING} deep")
        if not _read_as_bash_would(node, source):
            raise unreadable(node)
        pending += [(child, depth + 1) for child in node.children if node.type != "heredoc_body"]
    return root


def _parses_in_time(source: bytes) -> bool:
    """A trial that stops at the first error, since recovering from errors can take minutes. It reads no clock."""
    steps = count()

    def read(offset: int, _: object) -> bytes:
        return source[offset : offset + 128] if next(steps) < MAX_STEPS else b""

    def give_up(_: int, has_error: bool) -> bool:
        return has_error or next(steps) >= MAX_STEPS

    try:
        tree = Parser(_BASH).parse(read, progress_callback=give_up)
    except ValueError:  # It gave up.
        return False
    return not tree.root_node.has_error and next(steps) < MAX_STEPS


def _read_as_bash_would(node: Node, source: bytes) -> bool:
    own = source[node.start_byte : node.end_byte]
    match node.type:
        case "comment":
            return node.start_byte == 0 or source[node.start_byte - 1] in b" \t\n;"
        case "heredoc_body":
            return True
        case "heredoc_redirect":
            return _heredoc_ends_where_bash_ends_it(node, source)
        case "command_substitution" if b"`" in (own[:1], own.lstrip()[:1]) and re.search(rb"[\\`#]", own[1:-1]):
            return False
        case "simple_expansion":
            return bool(re.fullmatch(rb"\s*\$([A-Za-z_]\w*|[\d@*#?!$-])", own))
        case "raw_string":
            return own[:1] == b"'"
        case kind if kind in _HIDDEN:
            # A message or pattern inside ${...} may have spaces.
            inner = node.parent is not None and node.parent.type == "expansion"
            return not _HIDDEN["regex" if inner else kind].search(_ESCAPE.sub(b"_", own))
        case "string":
            return all(not source[a.end_byte : b.start_byte].strip() for a, b in pairwise(node.children))
    for left, right in pairwise(node.children):
        gap = source[left.end_byte : right.start_byte]
        joined = gap.replace(b"\\\n", b"")
        if joined.strip(b" \t" if node.type in _ONE_LINE else b" \t\n") or (gap and not joined):
            return False
        split_word = node.type in ("command", "declaration_command", "file_redirect") and not gap
        if split_word and (left.is_named or left.type == "$") and "redirect" not in right.type:
            return left.type == "file_descriptor"
    return True


def _heredoc_ends_where_bash_ends_it(node: Node, source: bytes) -> bool:
    parts = {child.type: child for child in node.children}
    start, end = parts["heredoc_start"], parts["heredoc_end"]
    delimiter = re.fullmatch(rb"""(['"]?)\\?([\w.-]+)\1""", start.text or b"")
    first = source.find(b"\n", start.end_byte) + 1
    opening = [child for child in node.children if child.type not in ("heredoc_body", "heredoc_end")]
    if not delimiter or opening[-1].end_byte >= first or source[opening[-1].end_byte : first].strip():
        return False
    indent = rb"\t*" if "<<-" in parts else b""
    found = re.compile(rb"^" + indent + re.escape(delimiter[2]) + rb"$", re.M).search(source, first)
    if not found or found.end() != end.end_byte:
        return False
    body = source[first : found.start()]
    literal = delimiter[0] != delimiter[2]
    return literal or not (b"\\\n" in body or _SUBSTITUTION.search(_ESCAPE.sub(b"_", body)))


def heredoc_text(node: Node) -> tuple[str, bool]:
    """The body, and whether the shell hands it over as it stands."""
    lines = text(node).split("\n")[1:-1]
    if node.children[0].type == "<<-":
        lines = [line.lstrip("\t") for line in lines]
    body = "".join(f"{line}\n" for line in lines)
    start = next(child for child in node.children if child.type == "heredoc_start")
    return body, text(start)[0] in "'\"\\" or not re.search(r"[$\\]", body)


@dataclass
class Stage:
    """One command of a statement, simple or compound."""

    node: Node | None
    """None for a redirection that stands alone."""
    after: str = ""
    """The operator before it: `&&`, `||`, `|`, or nothing."""
    negated: bool = False
    redirects: list[Node] = field(default_factory=list)


def stages(node: Node, after: str = "") -> list[Stage]:
    """A statement's commands from left to right. With redirections, the grammar's nesting is not bash's."""
    found: list[Stage] = []
    if node.type in ("list", "pipeline"):
        for child in node.children:
            if not child.is_named:
                after = child.type.replace("|&", "|")
            elif child.type != "comment":
                found += stages(child, after)
    elif node.type == "negated_command":
        found = stages(node.named_children[0], after)
        found[0].negated = not found[0].negated
    elif node.type == "redirected_statement":
        body = node.child_by_field_name("body")
        found = stages(body, after) if body else [Stage(None, after)]
        for redirect in (child for child in node.named_children if child != body):
            found[-1].redirects.append(redirect)
            if redirect.type == "heredoc_redirect":  # The rest of its line hangs under it.
                found[-1].redirects += redirect.children_by_field_name("redirect")
                for child in redirect.children:
                    if child.type == "pipeline" or child == redirect.child_by_field_name("right"):
                        found += stages(child, after)
                    after = child.type
    else:
        found = [Stage(node, after, redirects=node.children_by_field_name("redirect"))]
    return found
