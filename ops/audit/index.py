"""An index of the audit trail in SQLite: a summary of each action, and where each record stands. Its calls block."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from secondpass.ops.audit.index_file import TABLES, IndexLost, transaction
from secondpass.ops.audit.records import PolicyInForce, new_verdict, policy_changes
from secondpass.ops.audit.source import Entry
from secondpass.ops.audit.summary import ActionSummary, concerns_summary, start_summary, starts_summary, update_summary
from secondpass.schemas import sealed, wire
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.base import Message, to_millis, to_time
from secondpass.schemas.key_tree import KeyTree
from secondpass.schemas.resolution import Receipt

NameKind = Literal["agent", "action", "subject"]
Position = tuple[int, int]
"""A partition and an offset."""
_SUMMARY, _POLICY = TypeAdapter(ActionSummary), TypeAdapter(PolicyInForce)
_FOREVER = 2**62
_OFFSETS = 2**42
"""A cursor is a position as one number. A split only ever moves a subject to a higher partition."""


class LastRecord(NamedTuple):
    offset: int
    sha256: str

    @classmethod
    def of(cls, entry: Entry) -> "LastRecord":
        """By the record's own hash, which is the same whether or not it could be opened."""
        return cls(entry.position, hashlib.sha256(entry.raw.rpartition(sealed.HASH_FIELD)[2]).hexdigest())


class ModelCall(Message):
    """The part of an opinion that says what it cost."""

    status: str
    tier: str = "standard"
    deferred: bool | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None


@dataclass
class Page:
    actions: list[ActionSummary]
    next: int | None
    """Pass it as `before` for the next page."""


class AuditIndex:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.keys: KeyTree | None = None
        """Summaries of sealed records are sealed too, so an erasure reaches an index that nobody updates."""

    def last_records(self) -> dict[int, LastRecord]:
        with transaction(self.path) as database:
            return {row[0]: LastRecord(*row[1:]) for row in database.execute("SELECT * FROM last_records")}

    def add(self, partition: int, entries: Sequence[Entry], after: int = -1) -> None:
        """`after` is the offset of the record before these. Those that another process has added are passed over."""
        with transaction(self.path, write=True) as database:
            row = database.execute("SELECT offset FROM last_records WHERE partition = ?", (partition,)).fetchone()
            if (last := row[0] if row else -1) < after:
                raise IndexLost(f"The audit index {self.path} was emptied, and will be built again.")
            if fresh := [entry for entry in entries if entry.position > last]:
                _Batch(database, partition, self.keys).write(fresh)
                database.execute("REPLACE INTO last_records VALUES (?, ?, ?)", (partition, *LastRecord.of(fresh[-1])))

    def drop_before(self, starts: Mapping[int, int]) -> None:
        """Forgets what came from records that the topic has deleted. `starts` has an offset for each partition."""
        with transaction(self.path, write=True) as database:
            for table in TABLES:
                database.executemany(f"DELETE FROM {table} WHERE partition = ? AND offset < ?", starts.items())

    def clear(self) -> None:
        with transaction(self.path, write=True) as database:
            for table in TABLES:
                database.execute(f"DELETE FROM {table}")

    def action(self, subject: str, id: str) -> ActionSummary | None:
        with transaction(self.path) as database:
            found = _latest(database, self.keys, subject, id)
        return found[1] if found else None

    def actions_of(
        self, subject: str, before: int | None, limit: int, visible: Callable[[ActionSummary], bool] | None
    ) -> Page:
        query = """
            SELECT partition, offset, summary FROM actions WHERE subject = ? AND (partition, offset) < (?, ?)
            ORDER BY partition DESC, offset DESC
        """
        end = divmod(_FOREVER if before is None else max(0, min(before, _FOREVER)), _OFFSETS)
        with transaction(self.path) as database:
            rows = database.execute(query, (subject, *end))
            actions = ((at * _OFFSETS + offset, one) for at, offset, row in rows if (one := _summary(self.keys, row)))
            found = list(islice((pair for pair in actions if visible is None or visible(pair[1])), limit + 1))
        return Page([action for _, action in found[:limit]], found[limit - 1][0] if len(found) > limit else None)

    def names(self, kind: NameKind, starting: str, limit: int) -> list[str]:
        query = "SELECT DISTINCT name FROM names WHERE kind = ? AND folded >= ? AND folded < ? ORDER BY folded LIMIT ?"
        with transaction(self.path) as database:
            rows = database.execute(query, (kind, starting.casefold(), starting.casefold() + "\U0010ffff", limit))
            return sorted((name for (name,) in rows), key=lambda name: name != starting)

    def positions(self, id: str, subject: str | None) -> list[Position]:
        """Of an action's records, and those of the conflicting and malformed records that claimed its id."""
        query = """
            SELECT partition, offset, subject FROM records WHERE id = :id
            UNION SELECT later.partition, later.offset, later.subject FROM records AS claim
            JOIN records AS later ON later.id = claim.id AND later.subject = claim.subject WHERE claim.claimed_id = :id
        """
        with transaction(self.path) as database:
            return sorted(row[:2] for row in database.execute(query, {"id": id}) if subject in (None, row[2]))

    def actions_between(self, since: datetime | None, until: datetime | None) -> Iterator[ActionSummary]:
        """In the order of their first verdicts."""
        with transaction(self.path) as database:
            query = "SELECT summary FROM actions WHERE at >= ? AND at < ? ORDER BY at"
            yield from filter(
                None, (_summary(self.keys, row[0]) for row in database.execute(query, _span(since, until)))
            )

    def model_calls_between(self, since: datetime | None, until: datetime | None) -> Iterator[ModelCall]:
        with transaction(self.path) as database:
            query = "SELECT model_call FROM records WHERE model_call IS NOT NULL AND at >= ? AND at < ?"
            yield from (ModelCall.model_validate_json(row[0]) for row in database.execute(query, _span(since, until)))

    def policy_changes(self) -> list[PolicyInForce]:
        with transaction(self.path) as database:
            rows = database.execute("SELECT partition, policy FROM policies ORDER BY offset")
            return policy_changes((partition, _POLICY.validate_json(policy)) for partition, policy in rows)

    def unreadable(self) -> int:
        with transaction(self.path) as database:
            return int(database.execute("SELECT count(*) FROM records WHERE at IS NULL").fetchone()[0])

    def first_time(self, partition: int) -> datetime | None:
        query = "SELECT at FROM records WHERE partition = ? AND at IS NOT NULL ORDER BY offset LIMIT 1"
        with transaction(self.path) as database:
            return to_time(row[0]) if (row := database.execute(query, (partition,)).fetchone()) else None

    def latest_time(self) -> datetime | None:
        query = "SELECT max(at) FROM last_records CROSS JOIN records USING (partition, offset)"
        with transaction(self.path) as database:
            return None if (at := database.execute(query).fetchone()[0]) is None else to_time(at)


def _span(since: datetime | None, until: datetime | None) -> tuple[int, int]:
    return to_millis(since) if since else -_FOREVER, to_millis(until) if until else _FOREVER


def _summary(keys: KeyTree | None, stored: bytes) -> ActionSummary | None:
    opened = (keys and sealed.unseal(keys, stored)) if stored.startswith(sealed.MARK) else stored
    return _SUMMARY.validate_json(opened) if isinstance(opened, bytes) else None


def _latest(
    database: sqlite3.Connection, keys: KeyTree | None, subject: str, id: str
) -> tuple[Position, ActionSummary] | None:
    query = """
        SELECT partition, offset, summary FROM actions WHERE subject = ? AND id = ?
        ORDER BY partition DESC, offset DESC LIMIT 1
    """
    row = database.execute(query, (subject, id)).fetchone()
    return (row[:2], summary) if row and (summary := _summary(keys, row[2])) else None


class _Batch:
    """Holds the summaries that its records touch, so that each is read and written once."""

    def __init__(self, database: sqlite3.Connection, partition: int, keys: KeyTree | None) -> None:
        self._database, self._partition, self._keys = database, partition, keys
        self._leaves: dict[Position, bytes] = {}
        self._latest: dict[tuple[str, str], tuple[Position, ActionSummary] | None] = {}
        self._changed: dict[Position, ActionSummary] = {}
        self._names: dict[tuple[NameKind, str], int] = {}

    def write(self, entries: Sequence[Entry]) -> None:
        records = [(self._partition, entry.position, *self._read(entry)) for entry in entries]
        self._database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", records)
        self._database.executemany(
            "REPLACE INTO actions VALUES (?, ?, ?, ?, ?, ?)",
            (
                (*position, to_millis(action.counted_at), action.subject, action.id, self._stored(position, action))
                for position, action in self._changed.items()
            ),
        )
        self._database.executemany(
            "REPLACE INTO names VALUES (?, ?, ?, ?, ?)",
            ((kind, name.casefold(), name, self._partition, offset) for (kind, name), offset in self._names.items()),
        )

    def _stored(self, position: Position, action: ActionSummary) -> bytes:
        leaf, summary = self._leaves.get(position), wire.dumps(action)
        return sealed.seal(self._keys, leaf, summary) if self._keys and leaf else summary

    def _erase(self, subject: str | None) -> None:
        """Its summaries go altogether, as if the index had been built afterwards."""
        self._database.execute("DELETE FROM actions WHERE subject = ? AND partition = ?", (subject, self._partition))
        self._latest = {key: latest for key, latest in self._latest.items() if key[0] != subject}
        self._changed = {position: action for position, action in self._changed.items() if action.subject != subject}

    def _read(self, entry: Entry) -> tuple[object, ...]:
        """Its row of `records`. Whatever someone else wrote to the topic must not stop the index."""
        try:
            if record := entry.record:
                is_call = record.event == "opinion" and not record.sealed
                call = wire.dumps(ModelCall.model_validate(record.input)) if is_call else None
                self._summarise(record, entry.position)
                claimed = verdict.proposed_id if (verdict := new_verdict(record)) else None
                return to_millis(record.at), record.subject, record.id, claimed, call
        except (ValueError, TypeError, LookupError):
            pass
        return (None,) * 5

    def _summarise(self, record: AuditRecord, offset: int) -> None:
        if record.event == "policy":
            self._names |= {("action", str(name)): offset for name in (record.input or {})["policy"]["actions"]}
            row = self._partition, offset, wire.dumps(PolicyInForce.of(record))
            self._database.execute("REPLACE INTO policies VALUES (?, ?, ?)", row)
        if record.event == "erasure" and isinstance(record.notice, Receipt) and record.notice.status == "applied":
            self._erase(record.subject)
        if record.subject is None or record.id is None or record.sealed or not concerns_summary(record):
            return
        if (key := (record.subject, record.id)) not in self._latest:
            self._latest[key] = _latest(self._database, self._keys, *key)
        latest = self._latest[key]
        if starts_summary(record, latest[1] if latest else None):
            latest = self._latest[key] = (self._partition, offset), start_summary(*key, record)
            if record.event == "proposal":
                self._names["subject", record.subject] = offset
            if agent := latest[1].agent:
                self._names["agent", agent] = offset
        if latest:
            update_summary(latest[1], record)
            self._changed[latest[0]] = latest[1]
            if record.unsealed:
                self._leaves[latest[0]] = sealed.leaf_in(record.unsealed)
