"""Checks each partition's hash chain, and names what is wrong with it."""

import hmac
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from secondpass.agents.engine.audit_trail import HASH_FIELD, seal, sign_head
from secondpass.ops.audit.manifest import Closing, Opening, TrailEnd
from secondpass.ops.audit.source import Entry, Source
from secondpass.schemas import sealed
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.base import Message
from secondpass.schemas.resolution import Erasure, Receipt

if TYPE_CHECKING:
    from secondpass.ops.audit.checkpoint import Run

MEANINGS = {
    "changed": "the bytes do not match the hash: changed, forged, or signed with another key",
    "replaced": "sound in itself, but not the record that the next one or a recorded end names",
    "missing": "missing",
    "reordered": "out of order",
    "repeated": "this number was already taken: copied or forged",
    "misplaced": "it belongs to another partition",
    "unlinked": "it starts from a split that its parent's chain does not have",
    "appended": "past the recorded end of the chain, so not written by the gate",
    "cut_head": "the start of the trail is gone: deleted, or past the topic's retention. If it was archived, "
    "use --archive or --checkpoint",
    "cut_tail": "the end of the trail is gone",
    "rolled_back": "the gate's head stands before a checkpoint or an anchor: it was set back, or is another trail's",
    "unsigned_head": "a head that the gate did not sign, so records after it may have been cut",
    "unreadable": "not an audit record",
    "unsigned": "not signed, although a key is set",
    "needs_key": "signed; set SECONDPASS_AUDIT_KEY to check it",
    "empty": "no records at all, where a gate would have written its policy",
    "no_head": "nothing says where the chain ends, so a cut tail cannot be ruled out",
    "incomplete": "the export's closing line is missing, or counts other records than it holds",
    "altered": "not the whole trail",
}
START_GONE = ("cut_head", "unlinked")
"""The faults of a sound trail that is read from the middle."""
_MOST_FAULTS = 1000
_NO_SIGNED_HEADS = "An earlier version wrote the last records and signed no head, so a cut tail might not show."
_STILL_SEALED = (
    "Records that no erasure explains are still sealed: {:,}. They were copied without the keys, or sealed again to "
    "hide what they say."
)


@dataclass
class Fault:
    """One thing that is wrong with one record, or with a run of them."""

    kind: str
    partition: int | None = None
    seq: int | None = None
    last_seq: int | None = None
    where: str | None = None
    detail: str = ""

    def __str__(self) -> str:
        run = f"records {self.seq} to {self.last_seq}" if self.last_seq != self.seq else f"record {self.seq}"
        partition = None if self.partition is None else f"partition {self.partition}"
        place = [partition, run if self.seq else None, self.where]
        return f"{', '.join(filter(None, place)) or 'the trail'}: {self.kind}: {self.detail}"


class Verification(Message):
    whole: bool
    records: int
    signed: bool
    heads: list[TrailEnd]
    """The last record of each chain. Kept somewhere safe, they are the anchors of a later check."""
    faults: list[Fault]
    faults_left_out: int
    caveats: list[str] = Field(default_factory=list)
    """What a whole trail does not prove."""


@dataclass
class _Chain:
    seq: int = 0
    hash: str = ""
    where: str | None = None
    signs_heads: bool = False
    """The gate that wrote its last record does. Earlier versions did not."""
    damaged: int = 0
    """Entries since the last sound one. Each may stand for a record whose number cannot be believed."""
    gaps: list[range] = field(default_factory=list)


class Verifier:
    """Give it every entry, then call `finish`. With `depth="order"` it checks no hash of a record, and needs no key."""

    def __init__(
        self,
        opening: Opening | None,
        key: bytes | None = None,
        anchors: Sequence[TrailEnd] = (),
        depth: Literal["seals", "order"] = "seals",
        start: "Run | None" = None,
    ) -> None:
        self._opening, self._key, self._seals = opening, key, depth == "seals"
        self._known = [*(opening.heads if opening else ()), *anchors, *(start.checkpoint.heads if start else ())]
        self._hashes: dict[tuple[int, int], set[str]] = {}
        for end in self._known:
            self._hashes.setdefault((end.partition, end.seq), set()).add(end.hash)
        self._chains = {partition: _Chain() for partition in range(opening.partitions if opening else 0)}
        for head in start.checkpoint.heads if start else ():
            self._chains[head.partition] = _Chain(head.seq, head.hash, "the checkpoint", head.signature is not None)
        self._splits: list[dict[str, object]] = []
        self._faults: list[Fault] = []
        self._latest: dict[tuple[str, int | None], Fault] = {}
        self._count = self._left_out = 0
        self._sealed: Counter[tuple[str, int]] = Counter()
        """By subject and generation of its key."""
        self._erased_before: Counter[str] = Counter()

    def check(self, entry: Entry) -> None:
        self._count += 1
        if self._opening and self._opening.masked:
            return
        record = entry.record
        partition = record.partition if record and entry.partition is None else entry.partition
        if record is None or partition is None:
            if partition is not None:
                self._chains.setdefault(partition, _Chain()).damaged += 1
            self._fault("unreadable", partition, where=entry.where)
            return
        chain = self._chains.setdefault(partition, _Chain())
        flaw = "misplaced" if record.partition != partition else self._flaw(entry.raw, record)
        if flaw:
            self._fault(flaw, partition, record.seq, where=entry.where)
        if flaw in ("changed", "misplaced"):
            chain.damaged += 1
        elif not (self._opening and self._opening.filters):
            self._link(chain, record, entry.where)
        if entry.partition is None and not entry.file:  # Of an export. In Kafka and archives, nothing is opened.
            self._note_sealing(record)

    def finish(self, closing: Closing | None) -> Verification:
        if self._opening and self._opening.alteration:
            checked = (
                "nothing in it can be checked" if self._opening.masked else "only each record's own hash is checked"
            )
            self._fault("altered", detail=f"this export is {self._opening.alteration}, so {checked}")
        else:
            for partition, chain in sorted(self._chains.items()):
                self._check_ends(partition, chain, closing)
            if not self._chains:
                self._fault("empty")
        if self._opening and (closing is None or closing.records != self._count):
            self._fault("incomplete")
        caveats = [_NO_SIGNED_HEADS] if self._key and not all(c.signs_heads for c in self._chains.values()) else []
        if hidden := sum(count for (subject, at), count in self._sealed.items() if at >= self._erased_before[subject]):
            caveats.append(_STILL_SEALED.format(hidden))
        return Verification(
            whole=not self._faults,
            records=self._count,
            signed=bool(self._key) and not self._faults,
            heads=[TrailEnd(partition=at, seq=c.seq, hash=c.hash) for at, c in sorted(self._chains.items()) if c.seq],
            faults=self._faults,
            faults_left_out=self._left_out,
            caveats=caveats,
        )

    def _note_sealing(self, record: AuditRecord) -> None:
        if record.effects and record.sealed not in (None, sealed.EMPTY):
            self._sealed[record.effects.subject, record.effects.generation] += 1
        elif record.event == "erasure" and isinstance(record.notice, Receipt) and record.notice.status == "applied":
            with suppress(ValueError):
                order = Erasure.model_validate(record.input)
                self._erased_before[order.subject] = max(self._erased_before[order.subject], order.generation)

    def _flaw(self, raw: bytes, record: AuditRecord) -> str | None:
        if not self._seals:
            return None
        if record.signed and not self._key:
            return "needs_key"
        if record.unsealed:
            with suppress(ValueError):
                raw = sealed.as_stored(raw)
        body, _, ending = raw.rpartition(HASH_FIELD)
        if not hmac.compare_digest(ending, seal(body, self._key if record.signed else None).encode() + b'"}'):
            return "changed"
        return "unsigned" if self._key and not record.signed else None

    def _link(self, chain: _Chain, record: AuditRecord, where: str) -> None:
        partition, seq = record.partition, record.seq
        if self._hashes.get((partition, seq), {record.hash}) != {record.hash}:
            self._fault("replaced", partition, seq, where=where)
        if record.event == "split":
            if (split := record.input or {}).get("parent") == partition:
                self._splits.append(split | {"hash": record.prev})
            elif split not in self._splits:
                self._fault("unlinked", partition, seq, where=where)
        if seq <= chain.seq:
            gap = next((gap for gap in chain.gaps if seq in gap), None)
            if gap:
                chain.gaps.remove(gap)
                chain.gaps += filter(None, (range(gap.start, seq), range(seq + 1, gap.stop)))
            return self._fault("reordered" if gap else "repeated", partition, seq, where=where)
        if seq == chain.seq + 1 and record.prev != chain.hash:
            self._fault("replaced", partition, chain.seq or seq, where=chain.where or where)
        if self._key:
            if record.unsigned_head and chain.signs_heads:
                self._fault("unsigned_head", partition, seq - 1)
            if record.event == "policy":  # Or an export could lose whole partitions unnoticed.
                for number in range((record.input or {}).get("settings", {}).get("partitions", 0) * record.signed):
                    self._chains.setdefault(number, _Chain())
        chain.signs_heads = record.core_version > 1 and (chain.signs_heads or bool(record.unsigned_head))
        if gap := range(chain.seq + 1 + chain.damaged, seq):
            chain.gaps.append(gap)
        chain.seq, chain.hash, chain.where, chain.damaged = seq, record.hash, where, 0
        return None

    def _check_ends(self, partition: int, chain: _Chain, closing: Closing | None) -> None:
        for gap in sorted(chain.gaps, key=lambda gap: gap.start):
            self._fault("cut_head" if gap.start == 1 else "missing", partition, gap.start, gap[-1])
        reached = chain.seq + chain.damaged
        least = max((end.seq for end in self._known if end.partition == partition), default=0)
        last = next((end for end in closing.heads if end.partition == partition), None) if closing else None
        if reached < least:
            self._fault("cut_tail", partition, reached + 1, least)
        elif not reached:
            self._fault("empty", partition)
        elif last is None:
            if closing or not self._opening:
                self._fault("no_head", partition)
        elif last.seq < least:
            self._fault("rolled_back", partition, last.seq + 1, least)
        elif chain.seq > last.seq:
            self._fault("appended", partition, last.seq + 1, chain.seq)
        elif chain.seq == last.seq and chain.hash != last.hash:
            self._fault("replaced", partition, chain.seq, where=chain.where)
        elif self._key and chain.signs_heads:
            # The closing head may lie past the records, as a live gate's does. So one must also lie within them.
            heads = (end for end in (*self._known, last) if end.partition == partition)
            signed = [end for end in heads if end.signature == sign_head(partition, end.seq, end.hash, self._key)]
            if last not in signed or all(end.seq > reached for end in signed):
                self._fault("unsigned_head", partition, reached)

    def _fault(
        self,
        kind: str,
        partition: int | None = None,
        seq: int | None = None,
        last_seq: int | None = None,
        *,
        where: str | None = None,
        detail: str | None = None,
    ) -> None:
        run = self._latest.get((kind, partition))
        if run and seq and run.last_seq and seq - run.last_seq in (0, 1):
            run.last_seq = last_seq or seq
        elif len(self._faults) < _MOST_FAULTS:
            self._latest[kind, partition] = Fault(
                kind, partition, seq, last_seq or seq, where, detail or MEANINGS[kind]
            )
            self._faults.append(self._latest[kind, partition])
        else:
            self._left_out += 1


async def verify(
    trail: Source,
    key: bytes | None = None,
    anchors: Sequence[TrailEnd] = (),
    depth: Literal["seals", "order"] = "seals",
) -> Verification:
    """Open the trail with its ends."""
    verifier = Verifier(trail.opening, key, anchors, depth, trail.start)
    async for batch in trail.batches("Verifying"):
        for entry in batch:
            verifier.check(entry)
    return verifier.finish(await trail.closing())
