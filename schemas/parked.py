"""What executors keep on `.parked`: the approved actions that they set aside, and what became of them."""

from datetime import datetime
from typing import Literal

from secondpass.schemas.base import Message, SchemaVersion
from secondpass.schemas.verdict import Result


class Parking(Message):
    """One word on one record of `.execute`. It goes to the partition of that record."""

    schema_version: SchemaVersion = 1
    event: Literal["parked", "behind", "retry", "skip", "cleared"]
    """`parked`: it kept failing. `behind`: untried, since an earlier action of its subject is parked.
    `retry` and `skip` are an operator's. `cleared`: it is done with, and must not be run again."""
    executor: str
    subject: str
    id: str
    partition: int
    offset: int
    at: datetime
    detail: str | None = None
    record: str | None = None
    """With `parked` and `behind`: the record itself, which `.execute` may not keep for long enough."""
    traceparent: str | None = None
    result: Result | None = None
    """With `cleared`: what is reported."""
