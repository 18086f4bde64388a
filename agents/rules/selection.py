"""The parts of the variables that some expressions read."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from secondpass.agents.rules.cel_tree import Reference

_Shape = dict[str, "_Shape"]
"""The keys that are read. An empty shape stands for the whole value."""


class Selection:
    def __init__(self, references: Iterable[Reference]) -> None:
        every, self._shape = set(references), _Shape()
        for reference in sorted(every):
            if not any(reference[:length] in every for length in range(1, len(reference))):
                node = self._shape
                for key in reference:
                    node = node.setdefault(key, {})

    def of(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return self._all_present(variables)
        except (KeyError, TypeError):
            return _those_present(variables, self._shape)

    @cached_property
    def _all_present(self) -> Callable[[Any], dict[str, Any]]:
        """One display of nested objects, which takes a fifth of the time of a walk. Keys are named by number."""
        keys: dict[str, str] = {}

        def display(shape: _Shape, whole: str) -> str:
            entries = []
            for key, inner in shape.items():
                keys[name := f"k{len(keys)}"] = key
                entries.append(f"{name}: {display(inner, f'{whole}[{name}]') if inner else f'{whole}[{name}]'}")
            return f"{{{', '.join(entries)}}}"

        return eval(f"lambda v: {display(self._shape, 'v')}", keys)  # type: ignore[no-any-return]


def _those_present(value: Mapping[str, Any], shape: _Shape) -> dict[str, Any]:
    found = {}
    for key, inner in shape.items():
        if key in value:
            part = value[key]
            found[key] = _those_present(part, inner) if inner and isinstance(part, dict) else part
    return found
