"""Masks chosen fields of proposals, and their values wherever else in the same action's records they turn up."""

import hmac
import json
import re
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from secondpass.agents.review.evidence import hide
from secondpass.ops.audit.records import Identity, identity
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.audit import AuditRecord

MASKED = "[masked]"
_PATH = re.compile(r"subject|agent|(arguments|facts|conversation|metadata)(\.[^.]+)*")
_PROSE = frozenset(
    {"claim", "fix", "location", "detail", "question", "candidates", "answer", "error", "note", "raw", "sources"}
)
_DATA = frozenset({"arguments", "original_arguments", "facts", "conversation", "metadata"})
_HASHES = frozenset({"hash", "prev", "digest", "content", "token", "seen", "sha256", "idempotency_key"})
"""Left as they are, these would confirm a guess at a masked value."""
_SHORT = 6
"""Shorter text, and any number, is matched only as a whole word."""


class Mask:
    """Give it every record in order, exported or not: it learns values from proposals."""

    def __init__(self, paths: Sequence[str]) -> None:
        for path in paths:
            if not _PATH.fullmatch(path):
                raise Failure(
                    f"cannot mask {path!r}: name subject, agent, or a path under arguments, facts, conversation "
                    "or metadata, such as facts.user.email."
                )
        self._paths = {path: path.split(".") for path in paths}
        self._salt = secrets.token_bytes(32)
        self._values: dict[Identity, set[str]] = {}
        self.unmatched = set(paths)

    def learn(self, record: AuditRecord) -> None:
        if record.event in ("proposal", "resolution") and record.input:
            values = set()
            for name, path in self._paths.items():
                if found := {text for value in _at(record.input, path) for text in _spellings(value)}:
                    values |= found
                    self.unmatched.discard(name)
            if record.event == "proposal" or identity(record) in self._values:
                self._values.setdefault(identity(record), set()).update(values)

    def apply(self, record: AuditRecord, data: dict[str, Any]) -> dict[str, Any]:
        """`data` is the record as JSON."""
        if record.event == "policy":
            return data | {name: self._alias(data[name]) for name in ("prev", "hash")}
        if record.event == "unreadable":  # Nothing says which part of it is which.
            data = data | {"input": {k: v for k, v in data.get("input", {}).items() if k not in ("text", "base64")}}
        values = self._values.get(identity(record))
        masked: dict[str, Any] = self._envelope(data, values or set(), blind=values is None)
        return masked

    def _envelope(self, node: Any, values: set[str], blind: bool) -> Any:
        """`blind`: the proposal was not seen, so nothing is known to be safe in prose."""
        if isinstance(node, list):
            return [self._envelope(item, values, blind) for item in node]
        if not isinstance(node, dict):
            return node
        result: dict[str, Any] = {}
        for key, value in node.items():
            if value is None:
                result[key] = None
            elif key in _HASHES or (key in ("subject", "agent") and key in self._paths):
                result[key] = self._alias(value)
            elif key in _DATA:
                for path in self._paths.values():
                    value = hide(value, path[1:], MASKED) if path[0] == key.removeprefix("original_") else value
                result[key] = _scrub(value, values)
            elif key in _PROSE:
                result[key] = ([MASKED] if isinstance(value, list) else MASKED) if blind else _scrub(value, values)
            elif key == "id" and "claim" in node and not node.get("number") and node.get("kind") == "pattern":
                result[key] = _scrub(value, values)  # A name that the model made up.
            else:
                result[key] = self._envelope(value, values, blind)
        return result

    def _alias(self, value: object) -> str:
        """Equal for equal values within one export, so that records still join."""
        return "masked-" + hmac.digest(self._salt, str(value).encode(), "sha256").hex()[:16]


def _at(node: Any, path: list[str]) -> Iterator[Any]:
    if not path:
        yield node
    elif isinstance(node, list):
        for item in node:
            yield from _at(item, path[1:] if path[0] == "*" else path)
    elif isinstance(node, dict):
        for key, item in node.items():
            if path[0] in ("*", key):
                yield from _at(item, path[1:])


def _spellings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _spellings(item)
    elif isinstance(value, str) and value.strip():
        # A model's raw answer is JSON inside JSON.
        yield from (value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
    elif isinstance(value, int | float) and not isinstance(value, bool):
        number = int(value) if value == int(value) else value
        yield from (str(value), str(number), f"{number:,}", f"{value:.2f}", f"{value:,.2f}")


def _scrub(node: Any, values: set[str]) -> Any:
    if isinstance(node, list):
        return [_scrub(item, values) for item in node]
    if isinstance(node, dict):
        return {_scrub(key, values): _scrub(item, values) for key, item in node.items()}
    if isinstance(node, int | float) and not isinstance(node, bool):
        return MASKED if str(node) in values or f"{node:.2f}" in values else node
    if not isinstance(node, str):
        return node
    folded = node.casefold()
    if present := sorted((value for value in values if value.casefold() in folded), key=len, reverse=True):
        return re.sub("|".join(map(_pattern, present)), MASKED, node, flags=re.IGNORECASE)
    return node


def _pattern(value: str) -> str:
    if re.fullmatch(r"-?[\d.,]+", value):
        return rf"(?<!\d){re.escape(value)}(?!\d)"
    return re.escape(value) if len(value) >= _SHORT else rf"(?<!\w){re.escape(value)}(?!\w)"
