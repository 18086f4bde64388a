"""`--state-dir`: a locked folder for each partition's store, written after each commit and removed once unused.

A folder is named for its topic and partition, and never shares a name with an earlier one. A process whose folder was
deleted under it can then write nothing into its successor's.
"""

import asyncio
import fcntl
import logging
import os
import re
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self
from uuid import uuid4

from secondpass.agents.store.disk import DiskStore, StoreFailed
from secondpass.streams.gate.restore import BARRIER_KEY, new_barrier
from secondpass.streams.kafka.transactions import Batch, Writer

log = logging.getLogger(__name__)

_NAME = re.compile(r"(?P<topic>.+\.state)-(?P<partition>\d+)\.[0-9a-f]{32}")
_HAND_OVER = 6
"""Seconds to wait for another process to drain the partition. One that is frozen would keep its lock for ever."""
_FLUSH_EVERY, _UNUSED_FOR = 10, 3600


class PartitionDisk:
    """One take-over's store. It stands in for the partition's writer, so that each commit is followed by its save."""

    def __init__(self, directory: Path, topic: str, partition: int, writer: Writer) -> None:
        self._directory, self._topic, self._partition, self._writer = directory, topic, partition, writer
        self._store: DiskStore | None = None
        self._lock: int | None = None

    @property
    def store(self) -> DiskStore:
        assert self._store is not None
        return self._store

    @property
    def checkpoint(self) -> tuple[int, bytes] | None:
        return None if self._store is None else self._store.header.checkpoint

    async def __aenter__(self) -> Self:
        give_up_at = time.monotonic() + _HAND_OVER
        while folders := [path for number, path in stores(self._directory, self._topic) if number == self._partition]:
            if (lock := _try_lock(folders[0])) is not None:
                self._open(folders[0], lock)
                break
            if time.monotonic() > give_up_at:
                log.warning("another process still holds %s", folders[0])
                break
            await asyncio.sleep(0.02)
        self._upkeep = asyncio.create_task(self._keep_up())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._upkeep.cancel()
        self._close(remove=self._store is not None and self._store.failure is not None)

    def start_afresh(self) -> None:
        cause = "is of another log, or too old for this one" if self.checkpoint else "is missing or incomplete"
        log.info("rebuilding partition %d from %s: its store %s", self._partition, self._topic, cause)
        self._close(remove=True)
        folder = self._directory / f"{self._topic}-{self._partition}.{uuid4().hex}"
        try:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700)
        except OSError as error:
            raise StoreFailed(f"cannot keep state in {self._directory}: {error.strerror}") from error
        if (lock := _try_lock(folder)) is None:
            raise StoreFailed(f"cannot lock {folder}")
        if failure := self._open(folder, lock):
            raise failure

    async def commit(self, batch: Batch) -> int:
        """A barrier goes first in every transaction, and is the store's checkpoint."""
        records, barrier = batch.records["state", self._partition], new_barrier()
        records.insert(0, (BARRIER_KEY, barrier, ()))
        offset = await self._writer.commit(batch)
        self.store.save([record[:2] for record in records], (offset, barrier))
        return offset

    async def use_topics(self, names: Sequence[str]) -> None:
        await self._writer.use_topics(names)

    async def _keep_up(self) -> None:
        """Bounds what a crash loses, and marks the folder as in use. A failure here ends the loop at its next sweep."""
        flushed_at = time.monotonic()
        while True:
            await asyncio.sleep(0.5)
            if (store := self._store) is None or not store.header.checkpoint:
                continue
            try:
                os.utime(store.path)
                if (erasures := store.header.must_purge) or time.monotonic() > flushed_at + _FLUSH_EVERY:
                    await asyncio.to_thread(store.flush, purge=bool(erasures))
                    flushed_at = time.monotonic()
                if erasures:
                    store.header.must_purge -= erasures
                    store.save([], store.header.checkpoint)
            except (OSError, StoreFailed) as error:
                store.fail(error)

    def _open(self, folder: Path, lock: int) -> StoreFailed | None:
        try:
            self._store, self._lock = DiskStore(folder), lock
        except StoreFailed as failure:
            log.warning("%s", failure)
            _remove(folder, lock)
            return failure
        return None

    def _close(self, *, remove: bool) -> None:
        store, lock, self._store, self._lock = self._store, self._lock, None, None
        if store is not None and lock is not None:
            store.close()
            _remove(store.path, lock) if remove else os.close(lock)


def stores(directory: Path, topic: str | None = None, unused_for: float = -1) -> list[tuple[int, Path]]:
    """Each one's partition and folder, the last used first."""
    found = []
    for path in directory.glob("*.state-*"):
        with suppress(FileNotFoundError):
            if (name := _NAME.fullmatch(path.name)) and topic in (None, name["topic"]):
                found.append((time.time() - path.stat().st_mtime, int(name["partition"]), path))
    return [(partition, path) for age, partition, path in sorted(found) if unused_for < 0 or age > unused_for]


async def remove_unused(directory: Path) -> None:
    """They hold personal data. It waits first, so that a worker that was stopped for long finds its own again."""
    while True:
        await asyncio.sleep(60)
        with suppress(OSError):
            for _, folder in stores(directory, unused_for=_UNUSED_FOR):
                if (lock := _try_lock(folder)) is not None:
                    log.info("removing %s, which no worker has used for an hour", folder)
                    await asyncio.to_thread(_remove, folder, lock)


def _try_lock(folder: Path) -> int | None:
    """The lock is the open descriptor, so it ends with the process."""
    with suppress(FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        os.close(descriptor)
    return None


def _remove(folder: Path, lock: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)
