"""Writes the trail, or a part of it, as JSON Lines or as CSV."""

import base64
import csv
import io
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import IO, Any

import orjson

from secondpass.ops.audit.manifest import MARK, Closing, Opening
from secondpass.ops.audit.mask import Mask
from secondpass.ops.audit.records import Identity, identity, new_verdict, opens_action
from secondpass.ops.audit.source import Entry, Source
from secondpass.ops.terminal.output import printable
from secondpass.schemas import wire
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.base import clip

COLUMNS = (
    *("at", "partition", "seq", "event", "subject", "id", "agent", "action", "arguments", "outcome", "reason", "queue"),
    *("flagged", "repeat", "confidence", "findings", "decision", "by", "detail", "cost", "policy", "hash"),
    *("result", "receipt", "looked_up", "shown"),
)
_LOOKED_UP = ("name", "service", "path", "status", "value")
_LONGEST_CELL = 32_000
"""Excel holds 32,767 characters."""


@dataclass(frozen=True)
class Selection:
    since: datetime | None = None
    until: datetime | None = None
    subjects: Sequence[str] = ()
    outcomes: Sequence[str] = ()
    queues: Sequence[str] = ()

    def describe(self) -> list[str]:
        """Leaves the subjects unnamed: they may be what is masked."""
        times = [f"{name} {time.isoformat()}" for name, time in (("since", self.since), ("until", self.until)) if time]
        named = [*(f"outcome {name}" for name in self.outcomes), *(f"queue {name}" for name in self.queues)]
        return [*times, *(["by subject"] if self.subjects else []), *named]

    def admits(self, record: AuditRecord, queue: str | None) -> bool:
        """`queue` is where the action stood before this record."""
        verdict = new_verdict(record)
        return (
            (self.since is None or record.at >= self.since)
            and (self.until is None or record.at < self.until)
            and (not self.subjects or record.subject in self.subjects)
            and (not self.outcomes or (verdict is not None and verdict.outcome in self.outcomes))
            and (not self.queues or queue in self.queues or (verdict is not None and verdict.queue in self.queues))
        )


@dataclass
class _OpenAction:
    proposal: Entry | None = None
    queue: str | None = None
    unwritten: list[Entry] = field(default_factory=list)
    """Its proposal and looked-up facts, until a record of it is chosen. A verdict says little without them."""


class Export:
    def __init__(self, trail: Source, selection: Selection, masked: Sequence[str] = ()) -> None:
        self._trail, self._selection, self._masked = trail, selection, list(masked)
        self.mask = Mask(masked) if masked else None
        self.written = self.left_out = 0
        """`left_out` counts entries that are not audit records, which only a whole export keeps."""

    async def write_lines(self, out: IO[bytes]) -> None:
        source = self._trail.opening or Opening(topic=self._trail.name, at=datetime.now(UTC), partitions=0)
        altered = bool(self._selection.describe() or self._masked)
        opening = source.model_copy(
            update={"filters": source.filters + self._selection.describe(), "masked": source.masked + self._masked}
            | ({"heads": []} if altered else {})
        )
        if altered or self._trail.opening:  # Bare records stay bare.
            out.write(wire.dumps(opening) + b"\n")
        if altered:
            async for entry, action in self._selected():
                for each in (*action.unwritten, entry):
                    self._write(out, each)
                action.unwritten.clear()
            closing: Closing | None = Closing(records=self.written)
        else:
            async for batch in self._trail.batches("Exporting"):
                out.writelines(one_line(entry.raw) + b"\n" for entry in batch)
                self.written += len(batch)
            closing = await self._trail.closing()  # A copy of a cut file must still look cut.
        if closing:
            out.write(wire.dumps(closing) + b"\n")

    async def write_csv(self, out: IO[bytes]) -> None:
        troubled = await self._troubled_executions()
        # The byte order mark is how Excel knows UTF-8.
        text = io.TextIOWrapper(out, "utf-8-sig", newline="")
        try:
            rows = csv.writer(text, quoting=csv.QUOTE_ALL)
            rows.writerow(COLUMNS)
            async for entry, action in self._selected():
                proposal = self._data(action.proposal).get("input", {}) if action.proposal else {}
                row = _row(self._data(entry), proposal)
                if entry.record and (verdict := new_verdict(entry.record)) and verdict.outcome == "execute":
                    row["result"] = troubled.get((verdict.subject, verdict.id, verdict.decided_at))
                rows.writerow(_cell(row.get(name)) for name in COLUMNS)
                self.written += 1
        finally:
            text.detach()

    async def _troubled_executions(self) -> dict[tuple[str, str, datetime], str]:
        """Those that failed or may have. Their verdict's row says so, since a filter may leave out the result's."""
        found: dict[tuple[str, str, datetime], str] = {}
        async for record in self._trail.records("Finding results", b'"result":{'):
            if (verdict := record.verdict) and verdict.result:
                found[key := (verdict.subject, verdict.id, verdict.decided_at)] = verdict.result.status
                if verdict.result.status == "succeeded":
                    del found[key]
        return found

    async def _selected(self) -> AsyncIterator[tuple[Entry, _OpenAction]]:
        if self.mask:
            async for each in self._trail.records("Finding the values to mask"):
                self.mask.learn(each)
        actions: dict[Identity, _OpenAction] = {}
        async for batch in self._trail.batches("Exporting"):
            for entry in batch:
                if (record := entry.record) is None:
                    self.left_out += 1
                    continue
                key, verdict = identity(record), new_verdict(record)
                if opens_action(record, is_open=key in actions):
                    actions[key] = _OpenAction(entry)
                action = actions.get(key) or _OpenAction()
                if self._selection.admits(record, action.queue):
                    yield entry, action
                elif entry is action.proposal or record.event == "lookup":
                    action.unwritten.append(entry)
                if verdict and verdict.final:
                    actions.pop(key, None)
                elif verdict:
                    action.queue, actions[key] = verdict.queue, action

    def _data(self, entry: Entry) -> dict[str, Any]:
        data: dict[str, Any] = orjson.loads(entry.raw)
        return self.mask.apply(entry.record, data) if self.mask and entry.record else data

    def _write(self, out: IO[bytes], entry: Entry) -> None:
        out.write((wire.dumps(self._data(entry)) if self.mask else one_line(entry.raw)) + b"\n")
        self.written += 1


def one_line(raw: bytes) -> bytes:
    """The gate's records pass untouched. Others must not split into two lines, vanish, or pass for a closing line."""
    if raw.startswith(b"{") and raw.endswith(b"}") and b"\n" not in raw and not raw.startswith(MARK):
        return raw
    return wire.dumps({"not_an_audit_record": base64.b64encode(raw).decode()})


def _row(record: dict[str, Any], proposal: dict[str, Any]) -> dict[str, Any]:
    verdict, given, notice = (record.get(name) or {} for name in ("verdict", "input", "notice"))
    sources = (verdict, given, proposal)
    row = {name: next((at[name] for at in sources if at.get(name) is not None), None) for name in COLUMNS}
    findings = verdict.get("findings") or notice.get("findings") or ()
    reported = given if record["event"] == "result" else verdict.get("result") or {}
    details = (reported.get("detail"), record.get("note"), verdict.get("detail"), given.get("error"), given.get("note"))
    return row | {
        **{name: record.get(name) for name in ("at", "partition", "seq", "event", "subject", "id", "policy", "hash")},
        "confidence": verdict.get("confidence"),
        "findings": "; ".join(f"{found['id']}: {found['claim']}" for found in findings),
        "decision": given.get("decision") or given.get("brake"),
        "by": ", ".join(verdict.get("by") or ()) or given.get("by"),
        "detail": " ".join(dict.fromkeys(str(detail) for detail in (*details, notice.get("detail")) if detail)),
        "result": reported.get("status"),
        "receipt": notice.get("status"),
        "looked_up": {name: given.get(name) for name in _LOOKED_UP} if record["event"] == "lookup" else None,
        "shown": notice.get("shown"),
        # On the opinion's row alone, so that the column sums.
        "cost": given.get("cost") if record["event"] == "opinion" else None,
    }


def _cell(value: object) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return printable(clip(wire.dumps(value).decode(), _LONGEST_CELL))[:_LONGEST_CELL]
    text = clip(printable(value), _LONGEST_CELL)
    # A spreadsheet runs what starts like a formula, in some locales also in its full-width form.
    return "'" + text if text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else text
