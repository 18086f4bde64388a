"""Where the audit index lives, and who may read it. It holds personal data, and may be deleted at any time."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire

_FORMAT = 3
"""Counts changes to the tables and to `ActionSummary`. An index of another format is built again."""
_TABLES = """
CREATE TABLE last_records (partition INTEGER PRIMARY KEY, offset INTEGER, sha256 TEXT);
CREATE TABLE records (
    partition INTEGER, offset INTEGER, at INTEGER, subject TEXT, id TEXT, claimed_id TEXT, model_call BLOB,
    PRIMARY KEY (partition, offset)
) WITHOUT ROWID;
CREATE INDEX records_by_id ON records (id) WHERE id IS NOT NULL;
CREATE INDEX records_by_claimed_id ON records (claimed_id) WHERE claimed_id IS NOT NULL;
CREATE INDEX model_calls ON records (at) WHERE model_call IS NOT NULL;
CREATE INDEX unreadable_records ON records (at) WHERE at IS NULL;
CREATE TABLE actions (
    partition INTEGER, offset INTEGER, at INTEGER, subject TEXT, id TEXT, summary BLOB, PRIMARY KEY (partition, offset)
);
CREATE INDEX actions_by_time ON actions (at);
CREATE INDEX actions_by_subject ON actions (subject, partition, offset);
CREATE INDEX actions_by_id ON actions (subject, id, partition, offset);
CREATE TABLE names (
    kind TEXT, folded TEXT, name TEXT, partition INTEGER, offset INTEGER, PRIMARY KEY (kind, folded, name, partition)
) WITHOUT ROWID;
CREATE INDEX names_by_offset ON names (partition, offset);
CREATE TABLE policies (partition INTEGER, offset INTEGER, policy BLOB, PRIMARY KEY (partition, offset))
"""
TABLES = ("last_records", "records", "actions", "names", "policies")
"""Each row has the partition and offset of the record that it came from, and goes when that record does."""


class IndexLost(Failure):
    """The index was damaged, deleted or emptied while in use. Building it again mends that."""


def index_path(folder: Path | None, brokers: str, topic: str) -> Path:
    folder = folder or Path(os.environ.get("SECONDPASS_INDEX_DIR") or user_cache_path("secondpass") / "audit-index")
    return folder / f"{topic}-{wire.digest(brokers)[:12]}.sqlite"


@contextmanager
def transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """On a connection of its own, so that threads and processes can share the file, and its deletion is noticed."""
    try:
        _make_private(path)
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as database:
            _prepare(database)
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield database
            database.execute("COMMIT")
    except (OSError, sqlite3.OperationalError) as error:
        raise Failure(
            f"The audit index {path} cannot be used ({error}). Name another folder with --index-dir."
        ) from None
    except sqlite3.DatabaseError as error:
        for suffix in ("", "-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        raise IndexLost(f"The audit index {path} was unreadable ({error}), and will be built again.") from None


def _make_private(path: Path) -> None:
    """SQLite gives its other files the mode of this one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):  # An existing file is never opened here: closing it would drop SQLite's locks.
        path.touch(mode=0o600, exist_ok=False)
    status = path.lstat()
    if path.is_symlink() or status.st_uid != os.geteuid():
        raise PermissionError("it is a link, or another user's file")
    if status.st_mode & 0o077:
        path.chmod(0o600)


def _prepare(database: sqlite3.Connection) -> None:
    database.execute("PRAGMA synchronous = NORMAL")
    database.execute("PRAGMA secure_delete = ON")
    if database.execute("PRAGMA user_version").fetchone()[0] == _FORMAT:
        return
    with suppress(sqlite3.OperationalError):  # It does not wait for a lock, whose holder is doing the same.
        database.execute("PRAGMA journal_mode = WAL")
    database.execute("BEGIN IMMEDIATE")
    if (found := database.execute("PRAGMA user_version").fetchone()[0]) == 0:
        for statement in (*_TABLES.split(";"), f"PRAGMA user_version = {_FORMAT}"):
            database.execute(statement)
    elif found != _FORMAT:
        raise sqlite3.DatabaseError("another release wrote it")
    database.execute("COMMIT")
