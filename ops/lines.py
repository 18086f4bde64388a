"""Reads JSON Lines as people save them, from a file or from stdin, in bounded memory."""

import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import count
from typing import NamedTuple, TextIO, cast

from secondpass.ops.failure import Failure
from secondpass.schemas.wire import MAX_RECORD_BYTES

STDIN = "-"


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
    with nullcontext(sys.stdin.buffer) if os.fspath(path) == STDIN else open(path, "rb") as opened:
        stream = cast(io.BufferedReader, opened)
        encoding = json.detect_encoding(stream.peek(4)[:4])
        text = io.TextIOWrapper(stream, encoding, "surrogateescape" if encoding.startswith("utf-8") else "strict")
        try:
            yield from _split(text, limit)
        except UnicodeError as error:
            raise Failure(f"{source_name(path)} is not text in {encoding} ({error}); save it as UTF-8") from None
        finally:
            text.detach()  # Or the wrapper would close stdin.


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
