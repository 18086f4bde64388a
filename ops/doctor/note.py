"""One line of what `doctor` found."""

from typing import Literal, NamedTuple


class Note(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None = None
