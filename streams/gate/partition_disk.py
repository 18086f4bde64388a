"""One take-over's store in the state directory: opened or made afresh, saved after each commit, and closed."""

import asyncio
import logging
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self
from uuid import uuid4

from secondpass.agents.store.disk import DiskStore, StoreFailed
from secondpass.streams.gate.restore import BARRIER_KEY, new_barrier
from secondpass.streams.gate.state_dir import delete, stores, try_lock
from secondpass.streams.kafka.transactions import Batch, Writer

log = logging.getLogger(__name__)

_HAND_OVER = 6
"""Seconds to wait for another process to drain the partition. One that is frozen would keep its lock for ever."""
_FLUSH_EVERY = 10


class PartitionDisk:
    def __init__(self, directory: Path, topic: str, partition: int) -> None:
        self._directory, self._topic, self._partition = directory, topic, partition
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
            if (lock := try_lock(folders[0])) is not None:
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
        if (lock := try_lock(folder)) is None:
            raise StoreFailed(f"cannot lock {folder}")
        if failure := self._open(folder, lock):
            raise failure

    async def _keep_up(self) -> None:
        """Bounds what a crash loses, and marks the folder as in use. A failure here ends the loop at its next sweep."""
        flush_at = 0.0
        while True:
            await asyncio.sleep(0.5)
            if (store := self._store) is None or not store.header.checkpoint:
                continue
            try:
                os.utime(store.path)
                if (erasures := store.header.must_purge) or time.monotonic() > flush_at:
                    await asyncio.to_thread(store.flush, purge=bool(erasures))
                    flush_at = time.monotonic() + _FLUSH_EVERY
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
            delete(folder, lock)
            return failure
        return None

    def _close(self, *, remove: bool) -> None:
        store, lock, self._store, self._lock = self._store, self._lock, None, None
        if store is not None and lock is not None:
            store.close()
            delete(store.path, lock) if remove else os.close(lock)


class SavingWriter(Writer):
    """Follows each commit with its save. A barrier goes first in every transaction, and is the store's checkpoint."""

    def __init__(self, writer: Writer, store: DiskStore, partition: int) -> None:
        self._writer, self._store, self._partition = writer, store, partition

    async def begin(self, targets: Iterable[tuple[str, int]]) -> None:
        await self._writer.begin(targets)

    async def commit(self, batch: Batch) -> int:
        records, barrier = batch.records["state", self._partition], new_barrier()
        records.insert(0, (BARRIER_KEY, barrier, ()))
        offset = await self._writer.commit(batch)
        self._store.save([(key, value) for key, value, _ in records if key], (offset, barrier))
        return offset

    async def use_topics(self, names: Sequence[str]) -> None:
        await self._writer.use_topics(names)
