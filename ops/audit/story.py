"""All that happened to one action, from its records."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from secondpass.ops.audit.follower import updated
from secondpass.ops.audit.records import PolicyInForce, policy_changes
from secondpass.ops.audit.source import Archived, Source, open_trail
from secondpass.ops.terminal.output import compact
from secondpass.schemas.audit import Asked, AuditRecord
from secondpass.schemas.base import clip, to_time
from secondpass.schemas.resolution import Alarm, Receipt
from secondpass.schemas.verdict import Finding, Verdict
from secondpass.streams.kafka.cluster import Cluster

Lines = Iterator[tuple[str, object]]
"""Labels and their values."""
_UNSAID = ("schema_version", "id", "subject", "request_id", "digest", "revision", "verdict")
_ORDERS = {
    "reserve": "asks for a place of {amount} in",
    "count": "asks what is taken of",
    "spend": "is approved, and counts {amount} in",
    "release": "gives back its place in",
}
_ABSENT = object()


class Story(NamedTuple):
    records: list[AuditRecord]
    policies: list[PolicyInForce]
    caveats: Sequence[str] = ()


async def find_story(
    place: Cluster | Path | Archived, id: str, subject: str | None, index_dir: Path | None = None
) -> Story:
    """With the conflicting and malformed records that claimed the same id. A path is an export."""
    if not isinstance(place, Cluster):
        async with open_trail(place) as export:
            records, policies, caveats = await scan_for(export, id, subject)
    else:
        async with updated(place, index_dir) as trail:
            records, policies = await trail.records_of(id, subject), trail.index.policy_changes()
            caveats = trail.caveats()
    # A shared limit's records are on its own partition.
    return Story(sorted(records, key=lambda record: record.at), policies, caveats)


async def scan_for(trail: Source, id: str, subject: str | None) -> Story:
    found, policies, cases = [], [], set[tuple[str | None, str | None]]()
    needle = orjson.dumps(id)
    async for batch in trail.batches("Searching"):
        for entry in batch:
            if b'"event":"policy"' in entry.raw and (record := entry.record) and record.event == "policy":
                with suppress(ValueError, TypeError, LookupError):  # Anyone may have edited an export.
                    policies.append((record.partition, PolicyInForce.of(record)))
            # A case that claimed the id goes on under its position, which starts with @.
            if (needle in entry.raw or (cases and b'"id":"@' in entry.raw)) and (record := entry.record):
                key = record.subject, record.id
                if record.verdict and record.verdict.proposed_id == id:
                    cases.add(key)
                if (record.id == id or key in cases) and subject in (None, record.subject):
                    found.append(record)
    return Story(found, policy_changes(policies), trail.caveats())


def tell(story: Story, *, full: bool = False) -> Iterator[str]:
    """Lines of untrusted text: print each through `printable`."""
    records, policies, _ = story
    for subject in dict.fromkeys(record.subject for record in records):
        yield f"subject {subject}"
        facts: dict[str, Any] = {}
        in_force = None
        for record in (record for record in records if record.subject == subject):
            yield ""
            time = record.at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
            place = f"record {record.partition}:{record.seq}, policy {record.policy}"
            yield f"{time}  {record.event}  {record.id}  ({place})"
            if in_force != record.policy:
                in_force = record.policy
                for policy in [each for each in policies if each.digest == in_force and each.since <= record.at][-1:]:
                    yield f"  {'policy':<13}{policy.name}, since {policy.since:%Y-%m-%d %H:%M:%S}, {policy.origin}"
            given = record.input or {}
            inputs = _lookup(given, facts) if record.event == "lookup" else _input(record.event, given)
            if record.sealed:
                inputs = iter([("erased", "Its subject has been erased. Only the outcome is left.")])
            for label, value in (*inputs, *_effects(record)):
                if value not in (None, "", {}, []):
                    text = value if isinstance(value, str) else compact(value)
                    yield f"  {label:<13}{text if full else clip(text, 400)}"
        yield ""


def _took(given: dict[str, Any]) -> str:
    return f" in {given['latency_ms']} ms" if "latency_ms" in given else ""


def _lookup(given: dict[str, Any], facts: dict[str, Any]) -> Lines:
    """`facts` has the answers so far, by name."""
    name, status = f"facts.{given.get('name')}", given.get("status")
    yield "looked up", f"{name} in {given.get('service')} at {given.get('path')}: {status}{_took(given)}"
    yield "error", given.get("error")
    if status == "failed":
        return
    value = given.get("value") if status == "found" else _ABSENT
    if name not in facts:
        yield "value", None if value is _ABSENT else compact(value)
    elif facts[name] == value:
        yield "value", "as before"
    else:
        yield from (("CHANGED", change) for change in _changes(name, facts[name], value))
    facts[name] = value


def _changes(path: str, before: Any, after: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _changes(f"{path}.{key}", before.get(key, _ABSENT), after.get(key, _ABSENT))
    elif before != after:
        yield f"{path}: " + " -> ".join("absent" if side is _ABSENT else compact(side) for side in (before, after))


def _input(event: str, given: dict[str, Any]) -> Lines:
    if event == "opinion":
        yield "model", f"{given.get('model') or 'none'}, vote {given.get('vote')}: {given.get('status')}{_took(given)}"
        yield from ((name, given.get(name)) for name in ("answer", "error", "cost"))
    elif event == "place_request":
        order = _ORDERS.get(str(given.get("order")), "").format(amount=given.get("amount"))
        yield "place", f"it {order} the shared limit {given.get('window')}"
    elif event == "place":
        others = f"other actions hold {given.get('count')} places, totalling {given.get('total')}"
        yield "place", f"{'granted' if given.get('granted') else 'none taken'} in {given.get('window')}: {others}"
    else:
        for name, value in given.items():
            if name == "conversation" and isinstance(value, list):
                for turn in value:
                    spoken = isinstance(turn, dict) and turn.keys() == {"role", "content"}
                    yield (f"> {clip(str(turn['role']), 10)}", turn["content"]) if spoken else (">", turn)
            elif name not in _UNSAID and value is not False:
                yield name, value


def _asked(questions: list[Asked]) -> Lines:
    reviews = [asked for asked in questions if asked.kind is None]
    for asked in (*reviews[:1], *(asked for asked in questions if asked.kind)):
        what = {
            None: f"the {asked.tier} critic for {len(reviews)} vote(s)",
            "lookup": f"for facts.{asked.name}",
            "place": f"a shared limit's partition: {asked.name}",
        }[asked.kind]
        yield "asked", f"{what}, due by {to_time(asked.deadline).time().isoformat(timespec='milliseconds')}"


def _effects(record: AuditRecord) -> Lines:
    yield from _asked(record.asked or [])
    yield "gate", record.note
    if isinstance(notice := record.notice, Receipt):
        yield "receipt", f"{notice.status}: {notice.detail}"
        yield from (("would meet", _finding(finding)) for finding in notice.findings or ())
        yield "shown", notice.shown
    elif isinstance(notice, Alarm):
        moved = f", moved to {notice.moved_to}" if notice.moved_to else ""
        yield "alarm", f"{notice.event} in {notice.queue}{moved}"
    if record.verdict:
        yield from _verdict(record.verdict, record.core_version)


def _finding(finding: Finding) -> str:
    where = f" at {finding.location}" if finding.location else ""
    kind = f" ({finding.then})" if finding.then else "" if finding.blocking else " (not blocking)"
    return f"{finding.id}{where}{kind}: {finding.claim} {finding.fix}".strip()


def _verdict(verdict: Verdict, core_version: int) -> Lines:
    route = verdict.outcome + (f" to {verdict.queue}" if verdict.queue else "") + (", flagged" * verdict.flagged)
    route += ", in the random sample" * verdict.sampled
    yield "said again" if verdict.repeat else "VERDICT", f"{route} ({verdict.reason}): {verdict.reason.meaning}"
    if verdict.outcome == "execute" and verdict.executed_by == "caller":
        yield "run by", verdict.runner if verdict.runner or core_version == 1 else "no caller yet"
    if verdict.repeat:
        return
    yield "why", verdict.detail
    for finding in verdict.findings:
        label = "finding"
        if verdict.by and verdict.outcome == "execute" and finding.blocking:
            # Version 1 kept the findings of the escalation, even one that the edit had mended.
            unsure = core_version == 1 and verdict.arguments is not None
            label = "before edit" if unsure else "signed off" if finding.then == "sign_off" else "overridden"
        yield label, _finding(finding)
    yield "question", verdict.question
    yield "corrected to", verdict.arguments
    yield "decided by", " and ".join(verdict.by or ())
