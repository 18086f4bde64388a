"""Lines for a person, and JSON for a program."""

import json
import sys

from secondpass.ops.terminal import printable
from secondpass.schemas import wire


def say(text: str = "", *, aside: bool = False) -> None:
    print(printable(text), file=sys.stderr if aside else sys.stdout)


def compact(value: object) -> str:
    return wire.dumps(value).decode()


def print_json(value: object) -> None:
    """In ASCII, since JSON lets through control characters that a terminal would obey."""
    text = compact(value)
    print(text if text.isascii() and text.isprintable() else json.dumps(json.loads(text), separators=(",", ":")))
