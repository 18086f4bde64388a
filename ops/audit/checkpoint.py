"""An archive on disk: a numbered folder for each run, with its records, the gate's state and a signed checkpoint."""

import hashlib
import hmac
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from secondpass.ops.audit.manifest import TrailEnd
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire
from secondpass.schemas.base import Message, SchemaVersion

RECORDS, STATE, CHECKPOINT = "records.jsonl", "state.jsonl", "checkpoint"


class BadArchive(Failure):
    """A part of an archive is missing, or is not what was signed."""


@dataclass
class Mark:
    """Where one partition stood."""

    head: TrailEnd
    offset: int
    """Of that record, on `.audit`."""
    after: int
    """The same in the run before, or -1."""
    setup: dict[str, Any]
    """The input of the last `policy` record."""


class Checkpoint(Message):
    schema_version: SchemaVersion = 1
    number: int
    topic: str
    at: datetime
    public_key: str
    sha256: dict[str, str]
    """By name, of the two files beside it."""
    partitions: list[Mark]

    @property
    def heads(self) -> list[TrailEnd]:
        return [mark.head for mark in self.partitions]

    def signed_with(self, key: bytes | None) -> bytes:
        body = wire.dumps(self)
        return b"%s\n%s\n" % (body, _private_key(key).sign(body).hex().encode())


@dataclass(frozen=True)
class Run:
    """What one run of `audit archive` wrote."""

    folder: Path
    checkpoint: Checkpoint

    @classmethod
    def read(cls, path: Path, public_key: str | None) -> "Run":
        """`path` is the checkpoint or its folder. Without `public_key`, anyone may have signed it."""
        path = path / CHECKPOINT if path.is_dir() else path
        try:
            body, signature = map(str.strip, path.read_text("utf-8-sig").strip().split("\n"))
            checkpoint = Checkpoint.model_validate_json(body)
            signer = Ed25519PublicKey.from_public_bytes(bytes.fromhex(checkpoint.public_key))
            signer.verify(bytes.fromhex(signature), body.encode())
        except FileNotFoundError:
            raise BadArchive(f"{path} is missing.") from None
        except (ValueError, InvalidSignature):
            raise BadArchive(f"{path} is not a checkpoint, or has been changed since it was signed.") from None
        if public_key not in (None, checkpoint.public_key):
            raise BadArchive(f"{path} was signed with another key. Check SECONDPASS_AUDIT_KEY, or --public-key.")
        return cls(path.parent, checkpoint)

    def checked(self, name: str) -> Path:
        if not (path := self.folder / name).exists():
            raise BadArchive(f"{path} is missing.")
        if sha256_of(path) != self.checkpoint.sha256.get(name):
            raise BadArchive(f"{path} is not the file that was signed. Even other line ends are a change.")
        return path

    def require_topic(self, topic: str) -> None:
        if self.checkpoint.topic != topic:
            raise BadArchive(f"{self.folder} is of the trail {self.checkpoint.topic}, not of {topic}.")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def numbered(archive: Path) -> list[Path]:
    return sorted((path for path in archive.iterdir() if path.name.isdecimal()), key=lambda path: int(path.name))


def runs_in(archive: Path, public_key: str | None, after: Run | None = None) -> list[Run]:
    """In order and with no gap. The oldest may have been removed, which leaves a trail without its start."""
    if not (folders := numbered(archive)):
        raise BadArchive(f"{archive} is not an archive: it has none of the numbered folders of `audit archive`.")
    if after and int(folders[-1].name) < after.checkpoint.number:
        raise BadArchive(f"{archive} ends with {folders[-1].name}, before checkpoint {after.checkpoint.number}.")
    last, runs = after.checkpoint.number if after else int(folders[0].name) - 1, list[Run]()
    for number, folder in enumerate([each for each in folders if int(each.name) > last], last + 1):
        if int(folder.name) != number:
            raise BadArchive(f"{archive / f'{number:06}'} is missing.")
        runs.append(Run.read(folder, public_key))
        if runs[-1].checkpoint.number != number:
            raise BadArchive(f"{folder} is out of order: it was written as number {runs[-1].checkpoint.number}.")
    return runs


def row_line(partition: int, key: bytes, value: bytes) -> bytes:
    """Latin-1 gives any bytes back unchanged."""
    return wire.dumps((partition, key.decode("latin-1"), value.decode("latin-1"))) + b"\n"


def rows_in(path: Path) -> Iterator[tuple[int, bytes, bytes]]:
    with path.open("rb") as file:
        for partition, key, value in map(orjson.loads, file):
            yield partition, key.encode("latin-1"), value.encode("latin-1")


def public_key_of(key: bytes | None) -> str:
    return _private_key(key).public_key().public_bytes_raw().hex()


def _private_key(key: bytes | None) -> Ed25519PrivateKey:
    """Derived, so that operators keep one secret. With no audit key anyone can derive it: it shows accidents only."""
    return Ed25519PrivateKey.from_private_bytes(hmac.digest(key or b"", b"checkpoint", "sha256"))
