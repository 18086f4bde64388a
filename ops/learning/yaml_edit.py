"""Changes a YAML file's text only where its data changes, so that comments and layout stay. And writes the diff."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import unified_diff
from typing import Any, Literal

from ruamel.yaml import YAML
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, MappingStartEvent, NodeEvent
from ruamel.yaml.representer import RoundTripRepresenter

from secondpass.schemas import wire
from secondpass.schemas.policy_file import parse_yaml

Splice = tuple[int, int, str]


@dataclass
class _Node:
    """Where a value is written. Unlike in ruamel's own tree, an alias stands where it is used."""

    start: int
    end: int
    kind: Literal["dict", "list"] | None = None
    flow: bool = False
    text: str | None = None
    parts: list["_Node"] = field(default_factory=list)


class _Representer(RoundTripRepresenter):
    """Within brackets, ruamel leaves a leading `?` or `:` bare, and then reads it as structure."""

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        return super().represent_scalar(tag, value, '"' if value.startswith(("?", ":")) else style, anchor)


def dump(value: object, *, flow: bool = False) -> str:
    yaml, out = YAML(), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, flow, 1_000_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    data = wire.dumps(value)
    yaml.allow_unicode = data.decode().isprintable()  # Otherwise escaped, since a terminal may show it.
    bare = flow and not isinstance(value, dict | list)  # Only within brackets is it quoted as it must be there.
    yaml.dump([value] if bare else wire.loads(data), out)
    return out.getvalue().rstrip()[1:-1] if bare else out.getvalue().rstrip()


def edit(text: str, path: Sequence[str], value: object) -> str:
    """The text with `value` at `path`. A change within an anchor also reaches those who use it."""
    old = parse_yaml(text, "the file")[0]
    newline = "\r\n" if "\r\n" in text else "\n"
    for start, end, new in sorted(_splices(text, _tree(text), old, _with(old, path, value)), reverse=True):
        text = text[:start] + new.replace("\n", newline) + text[end:]
    return text


def diff(name: str, before: str | None, after: str) -> str:
    """As `git apply` and `patch -p1` read it. With no `before`, the file is new."""

    def lines(text: str) -> list[str]:
        return io.StringIO(text, newline="\n").readlines()

    tab = "\t" if " " in name else ""
    source = "/dev/null" if before is None else f"a/{name}{tab}"
    found = unified_diff(lines(before or ""), lines(after), source, f"b/{name}{tab}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in found)


def _with(data: Any, path: Sequence[str], value: object) -> Any:
    return data | {path[0]: _with(data.get(path[0]), path[1:], value)} if path else value


def _tree(text: str) -> _Node:
    stack = [_Node(0, 0)]
    for event in YAML(typ="safe", pure=True).parse(text):
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, CollectionEndEvent):
            node = stack.pop()
            node.end = end if node.flow else node.parts[-1].end
        elif isinstance(event, NodeEvent):
            node = _Node(start, start + len(text[start:end].rstrip()), text=getattr(event, "value", None))
            stack[-1].parts.append(node)
            if isinstance(event, CollectionStartEvent):
                node.kind = "dict" if isinstance(event, MappingStartEvent) else "list"
                node.flow = bool(event.flow_style)
                stack.append(node)
    return stack[0].parts[0]


def _splices(text: str, node: _Node, old: Any, new: Any) -> Iterator[Splice]:
    if not _can_enter(node, old, new):
        yield node.start, node.end, dump(new, flow=True)
    elif isinstance(new, dict):
        written = {key.text: (key, value) for key, value in zip(node.parts[::2], node.parts[1::2], strict=True)}
        for name in (name for name in new if name in written and new[name] != old[name]):
            key, value = written[name]
            if node.flow or _can_enter(value, old[name], new[name]):
                yield from _splices(text, value, old[name], new[name])
            else:
                yield key.start, value.end, _indented(dump({name: new[name]}), _column(text, key.start))
        for name in old.keys() - new.keys():
            yield _removal(text, written[name][0].start, written[name][1].end)
        if added := {name: item for name, item in new.items() if name not in written and item != old.get(name)}:
            yield _addition(text, node, added)
    elif len(new) == len(old):
        for part, was, wanted in zip(node.parts, old, new, strict=True):
            yield from _splices(text, part, was, wanted) if was != wanted else ()
    elif len(new) > len(old):
        yield _addition(text, node, new[len(old) :])
    else:
        gone = node.parts[next(at for at in range(len(old)) if old[:at] + old[at + 1 :] == new)]
        yield _removal(text, _dash_before(text, gone), gone.end)


def _can_enter(node: _Node, old: Any, new: Any) -> bool:
    """Whether the change can be made piece by piece. If not, the whole value is written anew."""
    if type(new).__name__ != node.kind or not node.parts or not new:
        return False
    if isinstance(new, dict):
        removable = set() if node.flow else {key.text for key in node.parts[2::2]}  # The first may follow a dash.
        return bool(old.keys() - new.keys() <= removable)
    shorter = not node.flow and any(old[:at] + old[at + 1 :] == new for at in range(len(old)))
    return len(new) == len(old) or new[: len(old)] == old or shorter


def _addition(text: str, node: _Node, added: Any) -> Splice:
    last = node.parts[-1]
    if node.flow:
        return last.end, last.end, f", {dump(added, flow=True)[1:-1]}"
    if node.kind == "dict":
        column, lines = _column(text, node.parts[0].start), dump(added)
    else:
        column = _column(text, _dash_before(text, last))
        lines = "\n".join(line.removeprefix("  ") for line in dump(added).split("\n"))
    at = _line_end(text, last.end)
    return at, at, _indented(f"\n{lines}", column)


def _removal(text: str, start: int, end: int) -> Splice:
    before = text.rfind("\n", 0, start)
    return before - (text[before - 1] == "\r"), _line_end(text, end), ""


def _dash_before(text: str, item: _Node) -> int:
    line = text.rfind("\n", 0, item.start) + 1
    while line and not text[line : item.start].lstrip(" ").startswith("-"):
        line = text.rfind("\n", 0, line - 1) + 1
    return text.index("-", line)


def _line_end(text: str, at: int) -> int:
    return at + len(text[at:].partition("\n")[0].removesuffix("\r"))


def _column(text: str, at: int) -> int:
    return len(text[text.rfind("\n", 0, at) + 1 : at].removeprefix("\ufeff"))


def _indented(lines: str, column: int) -> str:
    return lines.replace("\n", "\n" + " " * column)
