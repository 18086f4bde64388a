"""Turns steps into audit records, each chained to the one before it on its partition."""

import hashlib
import hmac
from collections.abc import Callable
from typing import Any

import orjson

from secondpass.agents.engine.events import Step
from secondpass.schemas import wire
from secondpass.schemas.base import to_time
from secondpass.schemas.sealed import HASH_FIELD as HASH_FIELD


def seal(body: bytes, key: bytes | None) -> str:
    """`body` is a record's bytes up to its last HASH_FIELD."""
    return hmac.digest(key, body, "sha256").hex() if key else hashlib.sha256(body).hexdigest()


def sign_head(partition: int, seq: int, hash: str, key: bytes | None) -> str | None:
    """Says that the gate committed this record as the last. No record starts so, so no record's hash can stand in."""
    return seal(f"head {partition}:{seq}:{hash}".encode(), key) if key else None


class Trail:
    """Writes what `schemas.audit.AuditRecord` reads. The model is not built here, since this runs for every input."""

    def __init__(
        self, partition: int, seq: int = 0, hash: str = "", key: bytes | None = None, signature: str | None = None
    ) -> None:
        self.partition, self.seq, self.hash, self._key = partition, seq, hash, key
        self.unsigned_head = bool(key) and signature != sign_head(partition, seq, hash, key)
        """It does not go on from a signed head. The next record says so, or a restart would hide a cut."""

    @property
    def signature(self) -> str | None:
        return None if self.unsigned_head else sign_head(self.partition, self.seq, self.hash, self._key)

    def append(self, step: Step, seal_record: Callable[[Step, bytes], bytes] | None = None) -> bytes:
        self.seq += 1
        event = step.event
        record: dict[str, Any] = {
            "schema_version": 1,
            "partition": self.partition,
            "seq": self.seq,
            "at": to_time(step.at),
            "event": event.kind if event else "timer",
            "policy": step.policy,
            "core_version": step.core_version,
        }
        if step.subject is not None:
            record["subject"] = step.subject
        if step.id is not None:
            record["id"] = step.id
        if step.number is not None:
            record["number"] = step.number
        if event:
            if event.origin:
                record["origin"] = orjson.Fragment(wire.written(event.origin))
            record["input"] = orjson.Fragment(event.body)
        if step.verdict:
            record["verdict"] = orjson.Fragment(step.feedback_record())
        if step.asked:
            record["asked"] = step.asked
        if step.places and (sent := [f"{each.order} {each.window}" for each in step.places if not each.token]):
            record["sent"] = sent
        if step.notice:
            record["notice"] = step.notice
        if step.note is not None:
            record["note"] = step.note
        if self.unsigned_head:
            record["unsigned_head"], self.unsigned_head = True, False
        record["signed"], record["prev"] = bool(self._key), self.hash
        body = wire.dumps(record)[:-1]
        if seal_record:
            body = seal_record(step, body)
        self.hash = seal(body, self._key)
        return b'%s%s%s"}' % (body, HASH_FIELD, self.hash.encode())
