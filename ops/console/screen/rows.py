"""A JSON value as labelled rows, and the rows in which two values differ."""

from collections.abc import Iterator
from typing import Any

from secondpass.agents.review.evidence import path_of
from secondpass.agents.review.hiding import values_at
from secondpass.schemas import wire
from secondpass.schemas.verdict import Finding

Path = tuple[str, ...]
Row = dict[str, Any]
_DEPTH = 7
_SPREAD = 200
"""A list or object with more members than this stays one row. Nothing is ever left out."""


def as_json(value: object) -> str:
    return wire.dumps(value).decode()


def leaves(value: Any, part: str) -> Iterator[tuple[Path, str, Any]]:
    """Each row's path, label and value. `part` is the first step of every path."""
    return _leaves(value, (part,), "")


def _leaves(value: Any, path: Path, label: str) -> Iterator[tuple[Path, str, Any]]:
    if isinstance(value, dict | list) and 0 < len(value) <= _SPREAD and len(path) <= _DEPTH:
        if isinstance(value, dict):
            for key, item in value.items():
                # Quoted where it could pass for a path: `order.id` must not look like `id` inside `order`.
                step = f".{key}" if key.replace("-", "_").isidentifier() else f"[{as_json(key)}]"
                yield from _leaves(item, (*path, key), (label + step).removeprefix("."))
            return
        if path[0] == "arguments" or any(isinstance(item, dict | list) for item in value):
            for index, item in enumerate(value):
                yield from _leaves(item, (*path, str(index)), f"{label}[{index}]")
            return
    if label or value:
        yield path, label or path[0], value


def compare(before: Any, after: Any, part: str) -> Iterator[tuple[Path, str, list[Any], list[Any]]]:
    """The rows that differ. Each side is a list of its one value, or empty where the row is missing."""
    old, new = ({(path, label): [value] for path, label, value in leaves(side, part)} for side in (before, after))
    for place in new | old:
        was, now = old.get(place, []), new.get(place, [])
        if as_json(was) != as_json(now):  # As text, since Python holds True and 1 to be equal.
            yield *place, was, now


def changes(before: Any, after: Any, part: str) -> list[Row]:
    """`compare`, as rows for the page."""
    return [
        {"label": label, "was": as_json(*was) if was else None, "json": as_json(*now) if now else None, "edited": True}
        for _, label, was, now in compare(before, after, part)
    ]


def target_of(finding: Finding) -> Path:
    steps = path_of(finding.location) if finding.located is not False else []
    return tuple("arguments" if (at, step) == (0, "args") else step for at, step in enumerate(steps))


def scalars(value: Any) -> Iterator[str]:
    """Its text and whole numbers, at any depth."""
    return (str(each) for _, each in values_at(value, []) if type(each) in (str, int))
