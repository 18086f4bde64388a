"""The expiring store over RocksDB, for a state that outgrows memory.

The database holds committed records of the state topic, and an index that is worked out from them alone. The core runs
ahead of the commit, so its changes lie over the database, in the base class, until `save` is given them.

Every block has a checksum, so damage is an error and never an absent key. There is no write-ahead log, because Kafka
is one: a crash takes the database back to the end of an earlier batch, together with that batch's checkpoint.
"""

import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import lru_cache
from hashlib import blake2b
from heapq import merge
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import rocksdict
from pydantic import TypeAdapter

from secondpass.agents.store.database import GROUP_BYTES, IN_ORDER, ONE_GROUP, UNLOGGED, open_database
from secondpass.agents.store.expiring import ExpiringStore, adjust
from secondpass.agents.store.groups import FOREVER, NOT_EXPIRING, ZERO, Entry, Listing, Totals, describe
from secondpass.schemas.base import Millis
from secondpass.schemas.state import ERASED_KEY

Change = tuple[bytes, bytes | None]

_HEADER_KEY = b"\1format 1"
_FIRST_RECORD = b"\2"
_RANK = struct.Struct(">QI")
"""An index key is its group, then these first two fields of its entry, then the record's key."""
_EXPIRY = ""
"""The group of every record that will be forgotten."""
_MOST_TOTALS, _MEDIUM = 10_000, 500
"""Past so many groups' totals in memory, those of groups with fewer entries than this are dropped."""
_LARGE, _MOST_COUNTED = 5000, 30_000
"""A group that gains so many entries among so many groups has its totals stored, so a restart need not add them up."""


class StoreFailed(Exception):
    """The disk is full or failing, or files are damaged or gone."""


@dataclass(slots=True)
class Header:
    """Written with every batch."""

    checkpoint: tuple[int, bytes] | None = None
    """The offset and value of the last barrier that it has. None while it has only a part of what follows that."""
    totals: dict[str, Totals] = field(default_factory=dict)
    must_purge: int = 0
    """How many erasures may have left old values in the files."""


_HEADER = TypeAdapter(Header)


class DiskStore(ExpiringStore):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._saved: dict[bytes, bytes | None] = {}
        """What the database has for each key in `_values`, where None stands for a key that is deleted."""
        self._iterators: list[Any] = []
        """They cost more to make than to move, and each is good until the next write."""
        self._floors = {_EXPIRY: b""}
        """By group, an index key that none lies before. RocksDB would walk past every deleted one."""
        self.open: Callable[[bytes, bytes], bytes | None] | None = None
        """For an erasable gate, whose records lie here sealed as they are on the topic."""
        self._gained: dict[str, int] = {}
        self._growing: set[str] = set()
        self._flushing = threading.Lock()
        with self._guarded():
            self._db = open_database(path)
            self.header = _HEADER.validate_json(self._db.get(_HEADER_KEY) or b"{}")

    def restore(self, stored: dict[bytes, bytes]) -> None:
        self._totals = {group: replace(totals) for group, totals in self.header.totals.items()}

    def fail(self, cause: object) -> Exception:
        self.failure = self.failure or StoreFailed(f"{self.path} cannot be used, and will be built again: {cause}")
        return self.failure

    def not_expiring(self) -> dict[bytes, bytes]:
        return dict(chain.from_iterable(self._records(bytes([table])) for table in NOT_EXPIRING))

    def read(self, key: bytes) -> bytes | None:
        return self._values.get(key) if key in self._values else self._opened(key, self._before(key))

    def items(self, *prefixes: bytes) -> Iterator[tuple[bytes, bytes]]:
        records = chain.from_iterable(map(self._records, prefixes))
        saved = ((key, self._opened(key, value)) for key, value in records if key not in self._values)
        expiring = ((key, value) for key, value in saved if value and key[0] not in NOT_EXPIRING)
        return iter([*super().items(*prefixes), *expiring])

    def entries(self, group: str, after: Millis = -1, *, reverse: bool = False) -> Iterator[Entry]:
        saved = (entry for entry in self._listed(group, after, reverse) if entry[2] not in self._values)
        unsaved = super().entries(group, after, reverse=reverse)
        return merge(saved, unsaved, reverse=reverse) if group in self._groups else saved

    def may_have(self, group: str) -> bool:
        return group in self._totals or group in self._groups or any(self._listed(group, -1, False))

    def save(self, changes: Sequence[Change], checkpoint: tuple[int, bytes] | None) -> None:
        """Writes what Kafka has committed, all or nothing, and lets go of what the core has not changed again."""
        if self.failure:
            raise self.failure
        batch, header = rocksdict.WriteBatch(raw_mode=True), self.header
        for key, stored in dict(changes).items():
            if key in self._saved:
                listings = self._index(batch, key, self._saved[key], stored)
                self._saved[key] = stored
                if self._values[key] == self._opened(key, stored):
                    del self._values[key], self._saved[key]
                    self._groups.remove(listings)
            elif key[0] not in NOT_EXPIRING:
                self._index(batch, key, self._before(key), stored)
            elif key == ERASED_KEY:
                header.must_purge += 1
            if stored is None:
                batch.delete(key)
            else:
                batch.put(key, stored)
        header.checkpoint = checkpoint
        batch.put(_HEADER_KEY, _HEADER.dump_json(header))
        self._iterators = []
        with self._guarded():
            self._db.write(batch, UNLOGGED)
        self._keep_totals()

    def flush(self, *, purge: bool = False) -> None:
        """Blocks, and may run on another thread. `purge` rewrites every file, which leaves no overwritten value."""
        with self._flushing, self._guarded():
            if purge:
                options = rocksdict.CompactOptions()
                options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force_optimized())
                self._db.compact_range(None, None, options)
            self._db.flush()  # It also reports a compaction's failure, which rocksdict does not.

    def close(self) -> None:
        """If this fails, the last flush's checkpoint stands."""
        self._iterators = []
        with suppress(Exception):
            self._db.cancel_all_background(True)  # It flushes, and ends any purge.
        with self._flushing, suppress(Exception):
            self._db.close()

    def _before(self, key: bytes) -> bytes | None:
        """Not opened, so that a record whose key is destroyed can still be deleted."""
        try:
            stored: bytes | None = self._values[key] if key in self._values else self._db.get(key)
        except Exception as error:
            raise self.fail(error) from error
        return stored

    def _replace(self, key: bytes, before: bytes | None, stored: bytes | None, unlisted: Sequence[Listing]) -> None:
        if key in self._values:
            self._groups.remove(unlisted)
        else:
            self._saved[key] = before
        self._values[key] = stored

    def _file(self, key: bytes, forget_at: Millis) -> None:
        """It expires from the database's index, once it is saved."""

    def _due(self, now: Millis) -> Iterator[bytes]:
        if self.failure:
            raise self.failure
        return (entry[2] for entry in takewhile(lambda entry: entry[0] <= now, self.entries(_EXPIRY)))

    def _index(self, batch: Any, key: bytes, before: bytes | None, stored: bytes | None) -> Sequence[Listing]:
        filed_for, unlisted = (FOREVER, ()) if before is None else describe(key, before)
        forget_at, listings = (FOREVER, ()) if stored is None else describe(key, stored)
        for group, (until, length, _, _, _) in _with_expiry(key, filed_for, unlisted):
            batch.delete(_prefix(group) + _RANK.pack(until, length) + key)
        for group, (until, length, _, amount, reserved) in _with_expiry(key, forget_at, listings):
            batch.put(listed := _prefix(group) + _RANK.pack(until, length) + key, f"{reserved:d}{amount}".encode())
            if listed < self._floors.get(group, b""):
                self._floors[group] = listed
            self._gained[group] = gained = self._gained.get(group, 0) + 1
            if gained % _LARGE == 0 and group != _EXPIRY and group not in self.header.totals:
                self._growing.add(group)
        if self.header.totals:
            adjust(self.header.totals, unlisted, listings)
        return listings

    def _keep_totals(self) -> None:
        if len(self._totals) > _MOST_TOTALS:
            self._totals = {group: totals for group, totals in self._totals.items() if totals.count >= _MEDIUM}
        while self._growing:
            totals = Totals(-1)
            for entry in self._listed(group := self._growing.pop(), -1, False):
                totals.add(entry, 1)
            if totals.count >= _LARGE:
                self.header.totals[group] = totals
        if max(len(self._gained), len(self._floors)) > _MOST_COUNTED:
            self._gained, self._floors = {}, {_EXPIRY: self._floors[_EXPIRY]}

    def _opened(self, key: bytes, stored: bytes | None) -> bytes | None:
        try:
            return self.open(key, stored) if stored and self.open else stored
        except ValueError as error:
            raise self.fail(error) from error

    def _listed(self, group: str, after: Millis, reverse: bool) -> Iterator[Entry]:
        idle, prefix = self._iterators, _prefix(group)
        try:
            cursor = idle.pop() if idle else self._db.iter(ONE_GROUP)
            if reverse:
                cursor.seek_for_prev(prefix + b"\xff")
            else:
                cursor.seek(max(prefix + _RANK.pack(after + 1, 0), self._floors.get(group, b"")))
                if after == -1 and cursor.valid() and cursor.key().startswith(prefix):
                    self._floors[group] = cursor.key()
            while cursor.valid() and (key := cursor.key()).startswith(prefix):
                until, length = _RANK.unpack_from(key, GROUP_BYTES)
                if until <= after:
                    break
                value = cursor.value()
                yield until, length, key[-length:], Decimal(value[1:].decode()), value[:1] == b"1"
                cursor.prev() if reverse else cursor.next()
            cursor.status()  # An error ends an iterator just as the last key does.
        except GeneratorExit:
            pass
        except Exception as error:
            raise self.fail(error) from error
        idle.append(cursor)

    def _records(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        with self._guarded():
            cursor = self._db.iter(IN_ORDER)
            cursor.seek(max(prefix, _FIRST_RECORD))
            while cursor.valid() and (key := cursor.key()).startswith(prefix):
                yield key, cursor.value()
                cursor.next()
            cursor.status()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """rocksdict raises plain exceptions. For a single record this would cost more than the call does."""
        try:
            yield
        except Exception as error:
            raise self.fail(error) from error


def _with_expiry(key: bytes, forget_at: Millis, listings: Sequence[Listing]) -> Sequence[Listing]:
    return listings if forget_at == FOREVER else [*listings, (_EXPIRY, (forget_at, len(key), key, ZERO, False))]


@lru_cache(maxsize=4096)
def _prefix(group: str) -> bytes:
    return b"\0" + blake2b(group.encode(), digest_size=GROUP_BYTES - 1).digest()
