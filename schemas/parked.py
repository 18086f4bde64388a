"""What executors keep on `.parked`: the approved actions that they set aside, and what became of them."""

from datetime import datetime
from typing import Literal

from secondpass.schemas.base import Message, Millis, SchemaVersion
from secondpass.schemas.verdict import Result


class Parking(Message):
    """A note on one record of `.execute`. It goes to the partition of that record."""

    schema_version: SchemaVersion = 1
    event: Literal["parked", "behind", "retry", "skip", "cleared"]
    """`parked`: it waits for an operator. `behind`: it runs as soon as its subject's earlier actions are cleared.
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
    tried: bool | None = None
    """Whether a handler may have been called for it, so that a refusal cannot show that nothing happened."""
    topic_id: str | None = None
    """Kafka's id of `.execute`. Offsets start again in a topic that is deleted and made again."""
    started_until: Millis | None = None
    """Makes a `cleared` with no subject a checkpoint, which outlives the group's offsets: every record before `offset`
    is done with, and none with a later timestamp than this has been started."""
