"""`--state-dir`: a locked folder for each partition's store, which is removed once it has failed or is unused.

A folder never shares a name with an earlier one, so a process whose folder was deleted under it can write nothing into
its successor's.
"""

import asyncio
import logging
import os
import re
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from uuid import uuid4

from secondpass.agents.store.disk import DiskStore, StoreFailed

log = logging.getLogger(__name__)

_NAME = re.compile(r"(?P<topic>.+\.state)-(?P<partition>\d+)\.[0-9a-f]{32}")
_USABLE = os.R_OK | os.W_OK | os.X_OK
_HAND_OVER = 5
"""Seconds to wait for another process to drain the partition. One that is frozen would keep its lock for ever."""
_FLUSH_EVERY, _UNUSED_FOR = 10, 3600


@asynccontextmanager
async def open_store(directory: Path | None, topic: str, partition: int) -> AsyncIterator[DiskStore | None]:
    """The partition's store, or an empty one. One that fails in any way is removed, for the next take-over to build."""
    if directory is None:
        yield None
        return
    kept = await _claim_kept(directory, topic, partition)
    folder, lock = kept or _claim_new(directory / f"{topic}-{partition}.{uuid4().hex}")
    store = None
    try:
        store = DiskStore(folder)
        if kept and not store.header.checkpoint:
            raise store.fail("it is incomplete")
        upkeep = asyncio.create_task(_keep_up(store))
        try:
            yield store
        finally:
            upkeep.cancel()
    finally:
        failed = store is None or store.failure  # Before closing, which makes a purge under way fail.
        if store is not None:
            store.close()
        if failed:
            shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


def stores(directory: Path, topic: str | None = None) -> list[tuple[int, Path]]:
    """Each one's partition and folder, the last used first. Another user's could be neither opened nor removed."""
    found = []
    for path in directory.glob("*.state-*"):
        with suppress(OSError):
            if (name := _NAME.fullmatch(path.name)) and topic in (None, name["topic"]) and os.access(path, _USABLE):
                found.append((path.stat().st_mtime, int(name["partition"]), path))
    return [(partition, path) for _, partition, path in sorted(found, reverse=True)]


async def keep_tidy(directory: Path | None) -> None:
    """It waits first, so that a worker which was stopped for long finds its own stores again."""
    while directory:
        await asyncio.sleep(60)
        await asyncio.to_thread(remove_unused, directory)


def remove_unused(directory: Path) -> None:
    for _, folder in stores(directory):
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - _UNUSED_FOR and (lock := _try_lock(folder)) is not None:
                log.info("removing %s, which no worker has used for an hour", folder)
                shutil.rmtree(folder, ignore_errors=True)
                os.close(lock)


async def _claim_kept(directory: Path, topic: str, partition: int) -> tuple[Path, int] | None:
    give_up_at = time.monotonic() + _HAND_OVER
    while folder := next((path for number, path in stores(directory, topic) if number == partition), None):
        if (lock := _try_lock(folder)) is not None:
            return folder, lock
        if time.monotonic() > give_up_at:
            log.warning("another process still holds %s", folder)
            break
        await asyncio.sleep(0.02)
    return None


def _claim_new(folder: Path) -> tuple[Path, int]:
    log.info("building %s from the state topic", folder)
    try:
        folder.mkdir(0o700, parents=True)
    except OSError as error:
        raise StoreFailed(f"cannot keep state in {folder.parent}: {error.strerror}") from error
    if (lock := _try_lock(folder)) is None:
        raise StoreFailed(f"cannot lock {folder}")
    return folder, lock


async def _keep_up(store: DiskStore) -> None:
    """Marks the folder as in use, and bounds what a crash loses. A failure here ends the loop at its next sweep."""
    flush_at = 0.0
    try:
        while True:
            await asyncio.sleep(0.5)
            os.utime(store.path)
            erasures = store.header.must_purge
            if store.header.checkpoint and (erasures or time.monotonic() > flush_at):
                await asyncio.to_thread(store.flush, purge=bool(erasures))
                flush_at = time.monotonic() + _FLUSH_EVERY
                if erasures:
                    store.header.must_purge -= erasures
                    store.save([], store.header.checkpoint)
    except (OSError, StoreFailed) as error:
        store.fail(error)


def _try_lock(folder: Path) -> int | None:
    """The lock is the open descriptor, so it ends with the process."""
    import fcntl  # Windows lacks it.

    with suppress(FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        os.close(descriptor)
    return None
