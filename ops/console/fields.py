"""A proposal as rows of text, each with the findings that point at it.

Values leave here as JSON text, because a browser would round a large integer as it parsed it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from secondpass.agents.review.evidence import path_of
from secondpass.schemas import wire
from secondpass.schemas.verdict import Finding

Path = tuple[str, ...]
_DEPTH = 4
_SPREAD = 200
"""A list or object with more members than this stays one row. Nothing is ever left out."""


def as_json(value: object) -> str:
    return wire.dumps(value).decode()


def _leaves(value: Any, path: Path, label: str) -> Iterator[tuple[Path, str, Any]]:
    if isinstance(value, dict | list) and 0 < len(value) <= _SPREAD and len(path) <= _DEPTH:
        if isinstance(value, dict):
            for key, item in value.items():
                # Quoted where it could pass for a path: `order.id` must not look like `id` inside `order`.
                part = f".{key}" if key.replace("-", "_").isidentifier() else f"[{as_json(key)}]"
                yield from _leaves(item, (*path, key), (label + part).removeprefix("."))
            return
        if any(isinstance(item, dict | list) for item in value):
            for index, item in enumerate(value):
                yield from _leaves(item, (*path, str(index)), f"{label}[{index}]")
            return
    if label or value:
        yield path, label, value


def _turn(turn: dict[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in turn.items() if value is not None}
    said = {key: rest.pop(key) if isinstance(rest.get(key), str) else None for key in ("role", "content")}
    return {"role": said["role"], "text": said["content"], "json": as_json(rest) if rest else None}


def lay_out(
    proposal: dict[str, Any], findings: Sequence[Finding], original: dict[str, Any] | None = None
) -> dict[str, Any]:
    """The rows of each part. A row's `findings` are indexes into `findings`."""
    rows: dict[Path, dict[str, Any]] = {}
    screen: dict[str, Any] = {}
    for part in ("arguments", "facts", "sources", "metadata"):
        screen[part] = []
        for path, label, value in _leaves(proposal.get(part), (part,), ""):
            rows[path] = {"label": label or part, "json": as_json(value), "findings": []}
            screen[part].append(rows[path])
    screen["conversation"] = [_turn(turn) | {"findings": []} for turn in proposal.get("conversation") or ()]
    if original is not None:
        before = {path: (label, as_json(value)) for path, label, value in _leaves(original, ("arguments",), "")}
        for path in before.keys() - rows.keys():
            rows[path] = {"label": before[path][0] or "arguments", "json": None, "findings": []}
            screen["arguments"].append(rows[path])
        for path, row in rows.items():
            if path[0] == "arguments" and (was := before.get(path, ("", None))[1]) != row["json"]:
                row["edited"], row["was"] = True, was
    rows |= {("conversation", str(index)): turn for index, turn in enumerate(screen["conversation"])}

    for index, finding in enumerate(findings):
        parts = path_of(finding.location) if finding.located is not False else []
        target = tuple("arguments" if (at, part) == (0, "args") else part for at, part in enumerate(parts))
        if len(target) > 1:  # One that points at a whole part belongs to no field.
            within = (row for path, row in rows.items() if path[: len(target)] == target[: len(path)])
            if (found := next(within, None)) is not None:
                found["findings"].append(index)
    screen["editable"] = [{"name": name, "json": as_json(value)} for name, value in proposal["arguments"].items()]
    return screen
