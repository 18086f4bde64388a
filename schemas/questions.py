"""What the core asks of the outside, other than reviews, and the answers.

Every question has a token and a deadline. Its answer is an input like any other: it is audited, and counts once.
"""

from datetime import datetime
from typing import Any, Literal

from secondpass.schemas.base import Message, Millis

FactStatus = Literal["found", "absent", "failed"]


class LookupRequest(Message):
    """Asks a service for one fact."""

    token: str
    subject: str
    id: str
    name: str
    """The key of `facts` that it fills."""
    service: str
    path: str
    """Already percent-encoded, with any query. It is appended to the service's URL as it stands."""
    deadline: Millis
    max_bytes: int
    """The largest value, as compact JSON, that the gate has room for."""
    traceparent: str | None = None


class LookupAnswer(Message):
    """What a service said. It never holds the service's URL or credentials."""

    token: str
    subject: str
    id: str
    name: str
    service: str
    path: str
    status: FactStatus
    value: Any = None
    error: str | None = None
    latency_ms: int | None = None

    @classmethod
    def to(cls, request: LookupRequest, status: FactStatus, **fields: Any) -> "LookupAnswer":
        echo = {name: getattr(request, name) for name in ("token", "subject", "id", "name", "service", "path")}
        return cls(**echo, status=status, **fields)


class LookedUp(Message):
    """Where and when the gate got one fact."""

    name: str
    service: str
    path: str
    status: FactStatus
    at: datetime
    error: str | None = None


class PlaceRequest(Message):
    """From a case's partition to the one that owns a shared limit's key. It travels in a transaction."""

    order: Literal["reserve", "count", "spend", "release"]
    """`reserve` takes a place if it fits, and `count` only asks what is taken. The other two get no answer."""
    window: str
    key: str = ""
    """The limit, where the answer must wait until the partition has it."""
    partition: int
    """Where it goes."""
    holder: str
    """The case, as `partition.number`."""
    subject: str
    id: str
    token: str | None = None
    amount: str = "0"
    """A decimal number."""
    max_count: int | None = None
    max_sum: str | None = None
    kept_for: Millis = 0
    """How long a place is kept once its action has executed."""
    window_length: Millis = 0
    """How long it counts, which is less if the limit's window has been shortened."""


class PlaceAnswer(Message):
    """What other cases held in the window when the request arrived."""

    token: str
    subject: str
    id: str
    window: str
    count: int
    total: str
    granted: bool = False
    ready: bool = True
    """False while the partition runs a policy without this limit. Then the rest means nothing."""
