"""One action's whole story, from its records."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from secondpass.ops.audit.follower import updated
from secondpass.ops.audit.source import Source, open_trail
from secondpass.ops.terminal.output import compact
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.base import clip, to_time
from secondpass.schemas.resolution import Alarm, Receipt
from secondpass.schemas.verdict import Verdict
from secondpass.streams.kafka.cluster import Cluster


async def find_story(
    place: Cluster | Path, id: str, subject: str | None, index_dir: Path | None = None
) -> list[AuditRecord]:
    """With the conflicting and malformed records that claimed the same id. A path is an export."""
    if isinstance(place, Path):
        async with open_trail(place) as export:
            return await scan_for(export, id, subject)
    async with updated(place, index_dir) as trail:
        return await trail.records_of(id, subject)


async def scan_for(trail: Source, id: str, subject: str | None) -> list[AuditRecord]:
    found, cases = [], set[tuple[str | None, str | None]]()
    needle = orjson.dumps(id)
    async for batch in trail.batches("Searching"):
        for entry in batch:
            # A case that claimed the id goes on under its position, which starts with @.
            if (needle in entry.raw or (cases and b'"id":"@' in entry.raw)) and (record := entry.record):
                key = record.subject, record.id
                if record.verdict and record.verdict.proposed_id == id:
                    cases.add(key)
                if (record.id == id or key in cases) and subject in (None, record.subject):
                    found.append(record)
    return found


def tell(records: list[AuditRecord], *, full: bool = False) -> Iterator[str]:
    """Lines of untrusted text: print each through `printable`."""
    for subject in dict.fromkeys(record.subject for record in records):
        yield f"subject {subject}"
        for record in (record for record in records if record.subject == subject):
            yield ""
            time = record.at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
            place = f"record {record.partition}:{record.seq}, policy {record.policy}"
            yield f"{time}  {record.event}  {record.id}  ({place})"
            for label, value in (*_input(record.event, record.input or {}), *_effects(record)):
                if value not in (None, "", {}, []):
                    text = value if isinstance(value, str) else compact(value)
                    yield f"  {label:<13}{text if full else clip(text, 400)}"
        yield ""


def _input(event: str, given: dict[str, Any]) -> Iterator[tuple[str, object]]:
    if event == "opinion":
        took = f" in {given['latency_ms']} ms" if "latency_ms" in given else ""
        yield "model", f"{given.get('model') or 'none'}, vote {given.get('vote')}: {given.get('status')}{took}"
        yield from ((name, given.get(name)) for name in ("answer", "error", "cost"))
        return
    for name, value in given.items():
        if name == "conversation" and isinstance(value, list):
            for turn in value:
                spoken = isinstance(turn, dict) and turn.keys() == {"role", "content"}
                yield (f"> {clip(str(turn['role']), 10)}", turn["content"]) if spoken else (">", turn)
        elif name not in ("schema_version", "id", "subject", "request_id", "digest", "revision") and value is not False:
            yield name, value


def _effects(record: AuditRecord) -> Iterator[tuple[str, object]]:
    if record.asked:
        first, due = record.asked[0], to_time(record.asked[0].deadline).time().isoformat(timespec="milliseconds")
        yield "asked", f"the {first.tier} critic for {len(record.asked)} vote(s), due by {due}"
    yield "gate", record.note
    if isinstance(notice := record.notice, Receipt):
        yield "receipt", f"{notice.status}: {notice.detail}"
    elif isinstance(notice, Alarm):
        yield (
            "alarm",
            f"{notice.event} in {notice.queue}" + (f", moved to {notice.moved_to}" if notice.moved_to else ""),
        )
    if record.verdict:
        yield from _verdict(record.verdict)


def _verdict(verdict: Verdict) -> Iterator[tuple[str, object]]:
    route = verdict.outcome + (f" to {verdict.queue}" if verdict.queue else "") + (", flagged" * verdict.flagged)
    yield "said again" if verdict.repeat else "VERDICT", f"{route} ({verdict.reason}): {verdict.reason.meaning}"
    if verdict.repeat:
        return
    yield "why", verdict.detail
    for found in verdict.findings:
        where = f" at {found.location}" if found.location else ""
        yield (
            "before edit" if verdict.arguments and verdict.final else "finding",
            f"{found.id}{where}{'' if found.blocking else ' (not blocking)'}: {found.claim} {found.fix}".strip(),
        )
    yield "question", verdict.question
    yield "corrected to", verdict.arguments
    yield "decided by", " and ".join(verdict.by or ())
