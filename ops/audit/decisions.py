"""What replay compares: the decisions and codes in an audit record, without the sentences that explain them."""

from typing import Any

import orjson

_FIELDS = ("at", "policy", "core_version", "subject", "id", "verdict", "asked", "sent", "notice")
_PROSE = {"verdict": {"detail", "question"}, "findings": {"claim", "fix"}, "notice": {"detail"}, "asked": set[str]()}
"""By the key under which a message stands, its fields that a release may reword."""

_VERSION_1 = {
    "verdict": "schema_version id subject action outcome reason queue flagged findings confidence idempotency_key "
    "digest policy decided_at revision repeat agent content proposed_id executed_by tier cost band sources round "
    "candidates due_at expires_at by arguments result traceparent",
    "findings": "id severity location kind blocking queue overridable located number",
    "notice": "schema_version event request_id status refusal partition at verdict queue moved_to",
    "asked": "token seen vote tier deadline",
}
_VERSION_1_FIELDS = {name: frozenset(fields.split()) for name, fields in _VERSION_1.items()}


def first_difference(recorded: bytes, replayed: bytes) -> tuple[str, Any, Any] | None:
    """The first field in which two audit records decide differently, and what each has there."""
    theirs, ours = ({"core_version": 1} | orjson.loads(record) for record in (recorded, replayed))
    for name in _FIELDS:
        if theirs.get(name) == ours.get(name):
            continue
        # Newer fields are dropped from the replayed side alone, so that one forged into an old record shows.
        before = _decided(name, theirs.get(name), version_1=False)
        after = _as_stored(before, _decided(name, ours.get(name), version_1=ours["core_version"] == 1))
        if before != after:
            if isinstance(before, dict) and isinstance(after, dict):
                keys = [key for key in before | after if before.get(key) != after.get(key)]
                before, after = ({key: side.get(key) for key in keys} for side in (before, after))
            return name, before, after
    return None


def _decided(name: str, value: Any, *, version_1: bool) -> Any:
    if name not in _PROSE or value is None:
        return value
    if isinstance(value, list):
        return [_decided(name, each, version_1=version_1) for each in value]
    return {
        key: _decided(key, field, version_1=version_1)
        for key, field in value.items()
        if key not in _PROSE[name] and (not version_1 or key in _VERSION_1_FIELDS[name])
    }


def _as_stored(recorded: Any, replayed: Any) -> Any:
    """A later record may repeat a finding that version 1 stored, without a code. Replay made that one with a code."""
    if isinstance(recorded, list) and isinstance(replayed, list) and len(recorded) == len(replayed):
        return list(map(_as_stored, recorded, replayed))
    if not (isinstance(recorded, dict) and isinstance(replayed, dict)):
        return replayed
    if "blocking" in recorded and "code" not in recorded:
        return _decided("findings", replayed, version_1=True)
    nested = {key: _as_stored(recorded.get(key), replayed[key]) for key in replayed.keys() & {"verdict", "findings"}}
    return replayed | nested
