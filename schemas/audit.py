"""The audit record: one input or timer, the time and policy it met, and all that the gate did about it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from secondpass.schemas.base import Message, Millis, SchemaVersion, Written
from secondpass.schemas.policy import Policy
from secondpass.schemas.questions import PlaceRequest
from secondpass.schemas.resolution import Notice
from secondpass.schemas.review import ModelTier
from secondpass.schemas.verdict import Verdict
from secondpass.schemas.wire import MAX_RECORD_BYTES

CORE_VERSION = 2
"""Counts changes to what the core decides from the same inputs. A trail replays under the version that wrote it."""

Channel = Literal["proposed", "opinions", "resolutions", "results"]
EventKind = Literal[
    "policy",
    "proposal",
    "withdrawal",
    "collection",
    "unreadable",
    "opinion",
    "resolution",
    "brake",
    "result",
    "gap",
    "timer",
    "lookup",
    "place_request",
    "place",
    "capacity",
    "backfill",
    "split",
    "erasure",
]


class Origin(Written):
    """Where a record first stood in Kafka. Rerouting does not change it."""

    topic: str
    partition: int
    offset: int
    timestamp: Millis | None = None
    traceparent: str | None = None
    superseded: bool | None = None
    """True for a resolution that had a later one from the same person, on the same case, waiting behind it."""

    @property
    def position(self) -> str:
        return f"@{self.topic}:{self.partition}:{self.offset}"


class Unreadable(Message):
    """A record that is not what its topic should carry, or is too large to carry further."""

    channel: Channel
    error: str
    size: int
    sha256: str
    text: str | None = None
    base64: str | None = None
    """The bytes, where they are not plain text. A tombstone has neither."""
    clipped: bool = False
    """Only the start is kept here. The whole is at the record's origin."""
    subject: str | None = None
    id: str | None = None
    action: str | None = None
    content: str | None = None
    """Set where it is a sound proposal whose only fault is its size."""


class Gap(Message):
    """Offsets that Kafka no longer had when the gate came to read them."""

    topic: str
    expected: int
    resumed: int
    cause: Literal["recreated", "truncated"] | None = None
    """None where retention deleted them."""


class Capacity(Message):
    """How many of a partition's cases may be with the critic at once, from now on. The rest wait their turn."""

    reviews: int


class Split(Message):
    """`secondpass grow` dividing a partition's state. It is on the parent's trail, and first on each child's."""

    parent: int
    before: int = Field(gt=0)
    partitions: int
    """How many the gate had before, and how many it has from here on."""
    seq: int
    hash: str
    """The parent's last record before this one."""
    cases: int | None = None
    """The last case number that the parent had given."""

    @property
    def family(self) -> range:
        """The parent, and then its children."""
        return range(self.parent, self.partitions, self.before)


class Settings(Message):
    """All that the decision core knows of its deployment."""

    prefix: str = "secondpass"
    partition: int = 0
    partitions: int = 1
    first_partitions: int | None = None
    """How many there were before any split. Those go on owning the shared limits."""
    timeout: Millis = Field(default=10_000, gt=0)
    premium_timeout: Millis | None = Field(default=None, gt=0)
    max_bytes: int = MAX_RECORD_BYTES
    """The largest proposal that every output topic can carry."""
    subject_reviews: int = Field(default=16, gt=0)
    """How many of one subject's proposals may be with the critic at once. The rest wait."""
    subject_backlog: int = 1000
    """How many of them may wait. The rest escalate."""
    lookup_slots: int = Field(default=32, gt=0)
    """How many of a partition's new cases may be asking the same services at once. The rest wait."""
    room: int | None = None
    """The largest record that every output topic can carry. Where it is not known, no verdict is cut to fit."""
    sample_key: str | None = None
    """Keys the hash that chooses the sample. It is made when a policy first samples, and kept from then on."""
    erasable: bool | None = None
    """True from the first start with `--erasable` on."""

    @property
    def max_enclosed(self) -> int:
        """The most that one record may enclose of a policy or of evidence. It leaves 8 KB for its other fields."""
        return self.max_bytes * 3 // 2 + 40 * 1024


class Pushed(Message):
    """Who put a policy in force with `policy push`."""

    request_id: str
    by: str
    note: str | None = None


class Configuration(Message):
    """A policy coming into force on one partition."""

    policy: Policy
    settings: Settings
    accept_empty_windows: bool = False
    core_version: int = 1
    pushed: Pushed | None = None
    backfill: bool | None = None
    """True where its new windows are filled from the audit, by the `backfill` records that follow."""


class Asked(Message):
    """A question that went out. A review is recorded without its evidence."""

    token: str
    seen: str = ""
    vote: int = 0
    tier: ModelTier = "standard"
    deadline: Millis
    kind: Literal["lookup", "place"] | None = None
    """None for a review."""
    name: str | None = None
    """The fact, or the shared limit's key."""


@dataclass(slots=True)
class Effects:
    """What a sealed record did that other subjects' decisions can depend on. Replay takes it on trust once erased."""

    subject: str = ""
    generation: int = 0
    cases: int = 0
    last_answer_at: Millis = 0
    unconfirmed: list[str] = field(default_factory=list)
    cost: float | None = None
    served: list[PlaceRequest] = field(default_factory=list)
    """For the shared limits that its own partition counts."""
    case: dict[str, Any] | None = None
    """A stand-in for its case, while that is open."""


class AuditRecord(Message):
    """A record on `.audit`."""

    schema_version: SchemaVersion = 1
    partition: int
    seq: int
    """Counts from 1 on each partition."""
    at: datetime
    """The gate's clock."""
    event: EventKind
    policy: str
    core_version: int = 1
    subject: str | None = None
    id: str | None = None
    number: int | None = None
    """On the record that ends a case: its number, under which its places and history are kept."""
    origin: Origin | None = None
    input: dict[str, Any] | None = None
    """The message that `event` names. A timer has none."""
    verdict: Verdict | None = None
    asked: list[Asked] | None = None
    sent: list[str] | None = None
    """The orders to other partitions that get no answer, each as `spend WINDOW` or `release WINDOW`."""
    notice: Notice | None = None
    note: str | None = None
    """Why an input changed nothing, or what a proposal waits for."""
    effects: Effects | None = None
    sealed: str | None = None
    """The whole record, encrypted. Beside it stand only the fields that outlast an erasure."""
    unsealed: str | None = None
    """In a record that has been opened: what is needed to seal it again, and so to check its hash."""
    unsigned_head: bool | None = None
    """No signed head came before it. That is sound only at a trail's start, and after an upgrade."""
    signed: bool = False
    prev: str
    hash: str
    """SHA-256, or HMAC-SHA-256 if `signed`, of this record's bytes up to `,"hash":`."""
