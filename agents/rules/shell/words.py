"""Turns a word into the arguments that it stands for: quotes, escapes, braces, `~` and variables. Wildcards stay."""

import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

from tree_sitter import Node

from secondpass.agents.rules.paths import Unknowable
from secondpass.agents.rules.shell.syntax import MAX_BYTES, text, unreadable

# Quoted characters are moved to the surrogates, which no real text holds, until the unquoted ones have taken effect.
_SPECIAL = "{},~ \t\n"
_QUOTE = {ord(char): 0xD800 + ord(char) for char in _SPECIAL}
_QUOTE_ALL_BUT_SPACE = {code: moved for code, moved in _QUOTE.items() if not chr(code).isspace()}
_WAS_QUOTED = "\ud800"
_UNQUOTE = {moved: code for code, moved in _QUOTE.items()} | {ord(_WAS_QUOTED): None}
_BRACES = re.compile(r"\{([^{},]*,[^{}]*|-?\w+\.\.[^{}]*)\}")
_C_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "e": "\x1b", "\\": "\\", "'": "'", '"': '"'}


class UnknownWord(str):
    """An argument as it was written, whose value only running the line would tell. It may be several, or none."""


class _NoValue(Exception):
    pass


class Expander:
    """`substitute` is called for every `$(...)` and `<(...)`, and gives its output where that is certain."""

    def __init__(self, variables: Mapping[str, str], substitute: Callable[[Node], str | None]) -> None:
        self._variables, self._substitute = variables, substitute
        self.names_read: list[str] = []

    def arguments(self, node: Node) -> list[str]:
        try:
            marked = self._marked(node, quoted=False)
            spellings = _expand_braces(marked)
            if len(spellings) > 1 and "$" in text(node):  # Braces come first, and could lengthen a variable's name.
                raise _NoValue
            words = [word for spelling in spellings for word in re.findall(r"[^ \t\n]+", self._tilde(spelling))]
            words = [word.translate(_UNQUOTE) for word in words]
            if any(_may_climb(word) for word in words):
                raise _NoValue
            return words
        except _NoValue:
            return [UnknownWord(text(node))]

    def value(self, node: Node) -> str:
        """As on the right of an assignment, which is never split."""
        try:
            return self._tilde(self._marked(node, quoted=False)).translate(_UNQUOTE)
        except _NoValue:
            return UnknownWord(text(node))

    def _tilde(self, marked: str) -> str:
        if not marked.startswith("~"):
            return marked
        if marked[1:2] not in ("", "/") or "HOME" not in self._variables:
            raise _NoValue
        return self._variables["HOME"].translate(_QUOTE) + marked[1:]

    def _marked(self, node: Node, quoted: bool) -> str:
        written = text(node)
        match node.type:
            case "word" | "number" | "variable_name" | "brace_expression" | "$" | "==" | "=~" if "$(" not in written:
                return re.sub(r"\\(.)", lambda escape: escape[1].strip("\n").translate(_QUOTE), written, flags=re.S)
            case "raw_string":
                return _WAS_QUOTED + written[1:-1].translate(_QUOTE)
            case "ansi_c_string":
                return _WAS_QUOTED + _c_string(written[2:-1]).translate(_QUOTE)
            case "string":
                return _WAS_QUOTED + self._double_quoted(node)
            case "concatenation" | "command_name":
                if any(child.type == "$" for child in node.children[:-1]):
                    raise unreadable(node)
                return "".join(self._each(node.children, quoted))
            case "simple_expansion" | "expansion" | "command_substitution":
                # Inside quotes, the grammar counts the spaces before an expansion as part of it.
                spaces = written[: len(written) - len(written.lstrip())]
                value = self._substitute(node) if node.type == "command_substitution" else self._variable(node)
                if value is None:
                    raise _NoValue
                return (spaces + value).translate(_QUOTE if quoted else _QUOTE_ALL_BUT_SPACE)
            case "process_substitution":
                self._substitute(node)
                return "/dev/fd/63"
            case "arithmetic_expansion":
                self.check_arithmetic(written.strip()[1:])
                raise _NoValue
            case "array":
                self._each([child for child in node.named_children if child.type != "comment"], quoted)
                raise _NoValue
        raise unreadable(node)

    def _each(self, nodes: list[Node], quoted: bool) -> list[str]:
        """Visits them all, since a part with no known value may be followed by a command."""
        parts = []
        for node in nodes:
            try:
                parts.append(self._marked(node, quoted))
            except _NoValue:
                continue
        if len(parts) < len(nodes):
            raise _NoValue
        if sum(map(len, parts)) > MAX_BYTES:
            raise Unknowable(f"a word grows past {MAX_BYTES:,} characters")
        return parts

    def _double_quoted(self, node: Node) -> str:
        source, inner = node.text or b"", [child for child in node.named_children if child.type != "string_content"]
        if source[:1] != b'"':
            raise unreadable(node)
        edges = [1, *(at - node.start_byte for child in inner for at in child.byte_range), len(source) - 1]
        plain = [source[start:end].decode() for start, end in zip(edges[::2], edges[1::2], strict=True)]
        plain = [re.sub(r'\\([$`"\\])|\\\n', r"\1", part).translate(_QUOTE) for part in plain]
        return "".join(part + value for part, value in zip(plain, [*self._each(inner, True), ""], strict=True))

    def _variable(self, node: Node) -> str | None:
        found = re.fullmatch(
            r"\$\{?(#?)(\w+|[@*#?!$-])(\[[@*\d]\])?((?::?[-+?]|[#%/^,]).*?)?\}?", text(node).strip(), re.S
        )
        if not found:  # Indirection, subscripts, offsets and `@P` all evaluate text; `:=` assigns.
            raise unreadable(node)
        self.names_read.append(found[2])
        if not (found[1] or found[3] or found[4]):
            return self._variables.get(found[2])
        if re.search(r"`|[$<>]\(|\$[{\[]", found[4] or ""):
            raise unreadable(node)
        self.names_read += re.findall(r"\$(\w+)", found[4] or "")
        return None

    def check_arithmetic(self, expression: str) -> None:
        """Bash evaluates a variable's text as arithmetic too, substitutions included, so each must be a number."""
        names = re.findall(r"[A-Za-z_]\w*", expression)
        numeric = all(self._variables.get(name, "").isdecimal() for name in names)
        if not numeric or re.search(r"[`\[]|\$[(\d@*]|(?<![<>=!])=(?!=)|\+\+|--", expression):
            raise Unknowable(f"what the arithmetic {expression!r:.60} would do")


def _c_string(body: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        if code in _C_ESCAPES:
            return _C_ESCAPES[code]
        number = int(code[1:], 16) if code[0] == "x" and code[1:] else int(code, 8) if code[0] in "01234567" else 0
        if not 0 < number < 128:
            raise _NoValue
        return chr(number)

    return re.sub(r"\\(x[0-9A-Fa-f]{1,2}|[0-7]{1,3}|.)", character, body, flags=re.S)


def _expand_braces(marked: str) -> list[str]:
    done, pending = [], [marked]
    while pending:
        word = pending.pop()
        if not (group := _BRACES.search(word)):
            if "}" in word.partition("{")[2].partition(",")[2]:  # Nested in a way that is not followed here.
                raise _NoValue
            done.append(word)
            continue
        if "," in group[1]:
            choices = group[1].split(",")
        elif (ends := re.fullmatch(r"(0|[1-9]\d?)\.\.([1-9]\d?)", group[1])) and int(ends[1]) <= int(ends[2]):
            choices = [str(number) for number in range(int(ends[1]), int(ends[2]) + 1)]
        else:
            raise _NoValue
        if (len(done) + len(pending) + len(choices)) * max(len(word), 128) > MAX_BYTES:
            raise _NoValue
        pending += [word[: group.start()] + choice + word[group.end() :] for choice in reversed(choices)]
    return list(dict.fromkeys(done))


def _may_climb(word: str) -> bool:
    """Before bash 5.2, `.*/x` can be `../x`."""
    return any(part != ".." and part[:1] == "." and fnmatchcase("..", part) for part in word.split("/")[:-1])
