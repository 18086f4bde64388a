"""Reads a policy from YAML, and says on which line it is wrong."""

import math
import os
import pathlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from secondpass.schemas import wire
from secondpass.schemas.policy import Path, Policy, did_you_mean, dotted
from secondpass.schemas.yaml_traps import QUOTE_IT, Trap, entries, traps

MAX_VALUES = 2_000_000
"""In one policy, counting each use of an anchor."""


class PolicyError(ValueError):
    """The policy cannot be used. The message has one fault a line."""


class _Constructor(SafeConstructor):
    """Leaves dates as text: a policy is JSON data, and `2026-01-01` is as good a version as any."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


@dataclass(frozen=True)
class Layout:
    """Where each key stands in a policy's file."""

    name: str = "policy"
    root: Node | None = None
    suspect: tuple[Trap, ...] = ()
    """Where YAML may have read the text otherwise than it was meant."""

    def error(self, faults: Iterable[tuple[Path, str]]) -> PolicyError:
        return PolicyError("\n".join(self.lines(faults)))

    def lines(self, faults: Iterable[tuple[Path, str]]) -> list[str]:
        return list(dict.fromkeys(f"{self._where(path)}: {dotted(path)}: {fault}" for path, fault in faults))

    def _where(self, path: Path) -> str:
        if (node := self.root) is None:
            return self.name
        line = node.start_mark.line
        for part in path:
            if isinstance(node, SequenceNode) and isinstance(part, int) and part < len(node.value):
                key = node = node.value[part]
            elif isinstance(node, MappingNode) and (found := entries(node).get(str(part))):
                key, node = found
            else:
                break
            line = key.start_mark.line
        return f"{self.name}:{line + 1}"


def read_policy(path: str | os.PathLike[str]) -> tuple[Policy, Layout]:
    """Checks the policy's shape. `Rulebook.load` also compiles it."""
    file = pathlib.Path(path)
    try:
        return parse_policy(file.read_bytes(), str(file), file.parent)
    except OSError as error:
        raise PolicyError(f"{file}: {error.strerror}") from None


def parse_yaml(text: str | bytes, name: str) -> tuple[Any, Layout]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return yaml.load(text), Layout(name, yaml.compose(text))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = str(error.problem).partition(" with value")[0]
        if re.search("for the tag '!|tag handle|expected URI|mapping values are not allowed", problem):
            problem += f"; if this is an expression, {QUOTE_IT}"
        if pasted := _pasted_space(text, line):
            problem = f"{problem.partition('; if this')[0]}; {pasted}"
        raise PolicyError(f"{name}:{line}: {problem}") from None
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        raise PolicyError(f"{name}: not readable as YAML in UTF-8: {error}") from None


def _pasted_space(text: str | bytes, line: int) -> str | None:
    """YAML stumbles over a no-break space after a key only on the next line."""
    lines = (text.encode(errors="replace") if isinstance(text, str) else text).splitlines()
    for number, typed in list(enumerate(lines, 1))[max(0, line - 2) : line]:
        if found := re.match(rb" *(?:(\t)|(?:-|[\w -]+:)?\xc2\xa0)", typed):
            return f"line {number} has a {'tab' if found[1] else 'no-break space'}, where YAML needs plain spaces"
    return None


def parse_policy(text: str | bytes, name: str = "policy", folder: pathlib.Path | None = None) -> tuple[Policy, Layout]:
    document, layout = parse_yaml(text, name)
    if not isinstance(document, dict):
        raise PolicyError(f"{name}:1: a policy is a mapping with version, name, queues, default_queue and actions")
    _inline_guidance(document, folder or pathlib.Path(), layout)
    if fault := next(_not_json(document, (), count()), None):
        raise layout.error([fault])
    found = list(traps(layout.root)) if layout.root else []
    if misread := {dotted(trap.path): trap.problem for trap in found if trap.certain}:
        document["misread"] = misread
    try:
        return Policy.model_validate(document), replace(layout, suspect=tuple(t for t in found if not t.certain))
    except ValidationError as error:
        # A misspelt key is also a missing one; the misspelling says more.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise layout.error((_place(fault["loc"]), _describe(fault)) for fault in faults) from None


def _not_json(value: object, path: Path, counter: Iterator[int]) -> Iterator[tuple[Path, str]]:
    """YAML has numbers and loops that JSON lacks, and the audit must hold the very policy that decided."""
    if next(counter) > MAX_VALUES:
        yield path[:2], f"with its anchors written out, the policy has over {MAX_VALUES:,} values"
    elif len(path) > wire.MAX_DEPTH:
        yield path[:5], f"nested deeper than {wire.MAX_DEPTH} levels"
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _not_json(item, (*path, key), counter)
    elif isinstance(value, float) and not math.isfinite(value):
        yield path, f"{value} is not a finite number"
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        yield path, "this number does not fit in 64 bits; put it in quotes"


def _inline_guidance(document: dict[str, Any], folder: pathlib.Path, layout: Layout) -> None:
    """The text goes into the policy itself, so that the digest and the audit cover it."""
    owners: list[tuple[Path, Any]] = [((), document)]
    if isinstance(actions := document.get("actions"), dict):
        owners += [(("actions", name), action) for name, action in actions.items()]
    for path, owner in owners:
        context = owner.get("context") if isinstance(owner, dict) else None
        if isinstance(context, dict) and "guidance_file" in context:
            where = (*path, "context", "guidance_file")
            if "guidance" in context:
                raise layout.error([(where, "give guidance or guidance_file, not both")])
            try:
                context["guidance"] = (folder / str(context.pop("guidance_file"))).read_text("utf-8-sig")
            except (OSError, UnicodeError) as error:
                raise layout.error([(where, str(error))]) from None


def _place(path: Path) -> Path:
    """For a list's item, pydantic adds each type that it tried."""
    return path[:3] if path[:1] == ("lists",) else path


def _describe(fault: ErrorDetails) -> str:
    if fault["type"] == "extra_forbidden":
        return f"unknown key {fault['loc'][-1]!r}{did_you_mean(fault['loc'][-1], _keys_at(fault['loc'][:-1]))}"
    if fault["loc"][:1] == ("lists",) and len(fault["loc"]) > 2 and fault["input"] is None:
        return "this item is empty; put one that starts with #, or is the word null, in quotes"
    if fault["type"] == "missing":
        return "this key is required"
    if fault["type"] == "literal_error":
        return f"{fault['input']!r} is not allowed here; write {fault['ctx']['expected']}"
    return fault["msg"].removeprefix("Value error, ")


def _keys_at(path: Path) -> list[str]:
    model: type[BaseModel] = Policy
    parts = iter(path)
    for part in parts:
        annotation: Any = model.model_fields[str(part)].annotation
        if getattr(annotation, "__origin__", None) in (list, dict):
            next(parts)  # The index or name that follows.
        model = next(t for t in (annotation, *get_args(annotation)) if hasattr(t, "model_fields"))
    return [*model.model_fields, *(["guidance_file"] if "guidance" in model.model_fields else [])]
