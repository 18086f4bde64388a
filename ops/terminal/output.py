"""Writing to what may be a person's terminal: lines, JSON and progress, in which untrusted text stays text."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from secondpass.schemas import wire


def printable(text: str, *, multiline: bool = False) -> str:
    """Spell out whatever a terminal would obey or hide: escapes, bidirectional overrides, zero-width characters.

    Line breaks too, unless `multiline`, so that one value cannot forge the next line of output.
    Rich reads markup in a plain `str`, so hand it the result as `rich.text.Text`.
    """
    if text.isprintable():
        return text
    kept = "\n\t" if multiline else ""
    return "".join(c if c.isprintable() or c in kept else c.encode("unicode_escape").decode() for c in text)


def say(line: str) -> None:
    print(printable(line))


def remark(line: str) -> None:
    print(printable(line), file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        remark(f"warning: {warning}")


def compact(value: object) -> str:
    return wire.dumps(value).decode()


def print_json(value: object, *, flush: bool = False) -> None:
    """In ASCII, since JSON lets through control characters that a terminal would obey."""
    text = compact(value)
    if not (text.isascii() and text.isprintable()):
        # Character by character, so that numbers stay as they were written. orjson has no ASCII mode.
        text = re.sub(r"[^ -~]+", lambda found: json.dumps(found[0])[1:-1], text)
    print(text, flush=flush)


@contextmanager
def progress(description: str, total: float | None = None, *, hidden: bool = False) -> Iterator[Callable[..., None]]:
    """Show a bar on stderr while the block runs, and yield `advance(steps=1)`. Silent unless stderr is a terminal."""
    if hidden or not sys.stderr.isatty():
        yield lambda steps=1: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        *([] if total is None else [MofNCompleteColumn()]),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        # Rich moves stdout to the bar's own stream, which is right only when both are the screen.
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda steps=1: bar.advance(task, steps)
