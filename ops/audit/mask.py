"""Masks chosen fields of proposals and look-ups, and their values wherever else in the action's records they stand."""

import hmac
import json
import re
import secrets
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from secondpass.agents.engine.reviews import HISTORY_SHOWN
from secondpass.agents.review.hiding import hide, values_at
from secondpass.ops.audit.records import Identity, identity
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.audit import AuditRecord

MASKED = "[masked]"
_PATH = re.compile(r"subject|agent|(arguments|facts|conversation|metadata)(\.[^.]+)*")
_PROSE = frozenset(
    {
        "claim",
        "fix",
        "location",
        "detail",
        "question",
        "candidates",
        "answer",
        "error",
        "note",
        "raw",
        "sources",
        "path",
    }
)
_DATA = frozenset({"arguments", "original_arguments", "facts", "conversation", "metadata"})
_HASHES = frozenset(
    {"hash", "prev", "digest", "original_digest", "content", "token", "seen", "sha256", "idempotency_key"}
    | {"figures", "window", "sent"}
)
"""Left as they are, these would confirm a guess at a masked value."""
_WORKED_OUT = frozenset({"shown", "amount", "total"})
"""Shown values and a shared limit's sums. They come from expressions, so they could give away any masked value."""
_SHORT = 6
"""Shorter text, and any number, is matched only as a whole word."""


class Mask:
    """Let it `learn` from every record first: a fact that is looked up later may already stand in the proposal."""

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
        self._earlier: dict[Identity, tuple[Identity, ...]] = {}
        """The actions that the critic may have been shown as history, and so may have quoted."""
        self._latest: dict[str | None, tuple[Identity, ...]] = {}
        self._keeps_history = False
        self.unmatched = set(paths)

    def learn(self, record: AuditRecord) -> None:
        key, given = identity(record), record.input or {}
        if record.event == "policy":
            self._keeps_history |= bool(given.get("policy", {}).get("history"))
        if record.event not in ("proposal", "resolution", "lookup"):
            return
        if record.event == "resolution" and "draw" in given:  # It carries the proposal again, long after.
            given = given["verdict"].get("proposal") or {}
            self._values.setdefault(key, set())
        if record.event == "proposal" and key not in self._values:
            self._values[key] = set()
            if self._keeps_history:
                self._earlier[key] = self._latest.get(record.subject, ())
                self._latest[record.subject] = (*self._earlier[key], key)[-HISTORY_SHOWN:]
        for name, path in self._paths.items():
            values = values_at(_as_proposal(given) if record.event == "lookup" else given, path)
            if found := {text for _, value in values for text in _spellings(value)}:
                self._values.get(key, set()).update(found)
                self.unmatched.discard(name)

    def apply(self, record: AuditRecord, data: dict[str, Any]) -> dict[str, Any]:
        """`data` is the record as JSON."""
        if record.event == "policy":
            if "sample_key" in (settings := data["input"].get("settings", {})):  # It would tell what is chosen next.
                data = data | {"input": data["input"] | {"settings": settings | {"sample_key": MASKED}}}
            return data | {name: self._alias(data[name]) for name in ("prev", "hash")}
        data = {name: value for name, value in data.items() if name not in ("effects", "sealed", "unsealed")}
        key, given = identity(record), data.get("input", {})
        values = set[str]().union(*(self._values.get(each, ()) for each in (key, *self._earlier.get(key, ()))))
        if record.event == "unreadable":  # Nothing says which part of it is which.
            data = data | {"input": {name: value for name, value in given.items() if name not in ("text", "base64")}}
        if record.event == "backfill":  # Many subjects' past actions, which have records of their own.
            data = data | {"input": {**given, "actions": MASKED}}
        if is_fact := record.event == "lookup" and "value" in given:
            data = data | {"input": {**given, "value": None, **_as_proposal(given)}}
        masked: dict[str, Any] = self._envelope(data, values, blind=key not in self._values)
        if is_fact:
            facts = masked["input"].pop("facts")
            masked["input"]["value"] = next(iter(facts.values())) if isinstance(facts, dict) else facts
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
                result[key] = list(map(self._alias, value)) if isinstance(value, list) else self._alias(value)
            elif key in _WORKED_OUT or (key == "name" and node.get("kind") == "place"):
                result[key] = dict.fromkeys(value, MASKED) if isinstance(value, dict) else MASKED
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


def _as_proposal(answer: dict[str, Any]) -> dict[str, Any]:
    """A look-up's answer, where it would stand in the proposal."""
    return {"facts": {str(answer.get("name")): answer.get("value")}}


def _spellings(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.strip():
        # A model's raw answer is JSON inside JSON, in either spelling; orjson cannot write the ASCII one.
        yield from (value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
        yield quote(value, safe="")  # As in a look-up's path.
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
