"""The first and last lines of an export: what it holds, and where the gate said that each chain ends."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from secondpass.schemas.base import Message
from secondpass.schemas.state import LogMeta

MARK = b'{"export":'
"""How both lines start, and no audit record does."""


class TrailEnd(Message):
    """A record that a partition's chain is known to contain."""

    partition: int
    seq: int
    hash: str
    signature: str | None = None
    """The gate's, where it committed this record as the chain's head."""

    @classmethod
    def of(cls, partition: int, log: LogMeta) -> "TrailEnd":
        return cls(partition=partition, seq=log.seq, hash=log.hash, signature=log.signature)


class Opening(Message):
    export: Literal["start"] = "start"
    topic: str
    at: datetime
    partitions: int = Field(ge=0, le=100_000)
    heads: list[TrailEnd] = Field(default_factory=list)
    """As they stood before the first record was read. No chain may end short of these."""
    filters: list[str] = Field(default_factory=list)
    masked: list[str] = Field(default_factory=list)

    @property
    def alteration(self) -> str | None:
        """How the records differ from the whole trail, in words."""
        changes = [("filtered", self.filters), ("masked", self.masked)]
        return " and ".join(f"{word} ({', '.join(items)})" for word, items in changes if items) or None


class Closing(Message):
    export: Literal["end"] = "end"
    records: int
    heads: list[TrailEnd] = Field(default_factory=list)
    """As they stood after the last record was read. No chain may run past these."""
