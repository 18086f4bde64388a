"""Reads JSON Lines as people save them, from a file or from stdin, in bounded memory."""

import asyncio
import io
import json
import os
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple, TextIO

from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.wire import MAX_RECORD_BYTES

STDIN = "-"
_READ_AHEAD = 32


class Line(NamedTuple):
    number: int
    """From 1, counting blank lines, as an editor does."""
    data: bytes
    """In UTF-8, without its ending. Bytes that were not valid UTF-8 are kept as they were."""
    size: int
    """In bytes. More than `len(data)` where the line was too long to hold."""


def source_name(path: str | os.PathLike[str]) -> str:
    return "stdin" if os.fspath(path) == STDIN else os.fspath(path)


def read_lines(path: str | os.PathLike[str], limit: int = MAX_RECORD_BYTES) -> Iterator[Line]:
    """The lines that are not blank, each as soon as it is complete. `-` is stdin.

    Of a line over `limit` only `limit + 1` bytes are kept: enough for whoever reads it to refuse it.
    Raises OSError or Failure, on the first `next` at the earliest.
    """
    # Not sys.stdin itself, whose lock a thread that is still waiting for input would hold as Python exits.
    piped = os.fspath(path) == STDIN
    with open(sys.stdin.fileno() if piped else path, "rb", closefd=not piped) as stream:
        encoding = json.detect_encoding(stream.peek(4)[:4])  # PowerShell's `>` writes UTF-16.
        errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
        try:
            with io.TextIOWrapper(stream, encoding, errors) as text:
                yield from _split(text, limit)
        except UnicodeError as error:
            raise Failure(f"{source_name(path)} is not text in {encoding} ({error}); save it as UTF-8") from None


async def stream_lines(path: str | os.PathLike[str], limit: int = MAX_RECORD_BYTES) -> AsyncIterator[Line]:
    """`read_lines` for an event loop, which goes on running while a pipe is silent."""
    loop, slots = asyncio.get_running_loop(), threading.Semaphore(_READ_AHEAD)
    ready: asyncio.Queue[Line | Exception | None] = asyncio.Queue()

    def pump() -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody wants the rest.
            try:
                for line in read_lines(path, limit):
                    slots.acquire()
                    loop.call_soon_threadsafe(ready.put_nowait, line)
            except Exception as error:
                loop.call_soon_threadsafe(ready.put_nowait, error)
            loop.call_soon_threadsafe(ready.put_nowait, None)

    # A daemon, since nothing can interrupt a read, and Ctrl-C must not wait for one.
    threading.Thread(target=pump, daemon=True).start()
    while item := await ready.get():
        if isinstance(item, Exception):
            raise item
        slots.release()
        yield item


def _split(text: TextIO, limit: int) -> Iterator[Line]:
    for number in count(1):
        kept, size, piece = b"", 0, ""
        while not piece.endswith("\n") and (piece := text.readline(limit + 1)):
            data = piece.removesuffix("\n").encode(errors="surrogateescape")
            kept += data[: limit + 1 - len(kept)]
            size += len(data)
        # Files joined with `cat` keep their byte order marks.
        if size > limit or kept.removeprefix(b"\xef\xbb\xbf").strip():
            yield Line(number, kept, size)
        if not piece:
            return
