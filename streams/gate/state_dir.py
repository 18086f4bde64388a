"""`--state-dir`: a locked folder for each partition's store, which is removed once it is unused.

A folder is named for its topic and partition, and never shares a name with an earlier one. A process whose folder was
deleted under it can then write nothing into its successor's.
"""

import asyncio
import logging
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

_NAME = re.compile(r"(?P<topic>.+\.state)-(?P<partition>\d+)\.[0-9a-f]{32}")
_UNUSED_FOR = 3600


def stores(directory: Path, topic: str | None = None) -> list[tuple[int, Path]]:
    """Each one's partition and folder, the last used first."""
    found = []
    for path in directory.glob("*.state-*"):
        with suppress(FileNotFoundError):
            if (name := _NAME.fullmatch(path.name)) and topic in (None, name["topic"]):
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
            if folder.stat().st_mtime < time.time() - _UNUSED_FOR and (lock := try_lock(folder)) is not None:
                log.info("removing %s, which no worker has used for an hour", folder)
                delete(folder, lock)


def try_lock(folder: Path) -> int | None:
    """The lock is the open descriptor, so it ends with the process."""
    import fcntl  # Windows lacks it.

    with suppress(FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        os.close(descriptor)
    return None


def delete(folder: Path, lock: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)
