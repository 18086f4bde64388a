"""What goes into the decision core, and what comes out."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson
from pydantic import ValidationError

from secondpass.schemas import wire
from secondpass.schemas.audit import (
    CORE_VERSION,
    Asked,
    Capacity,
    Channel,
    Configuration,
    Effects,
    EventKind,
    Gap,
    Origin,
    Split,
    Unreadable,
)
from secondpass.schemas.base import Millis, explain
from secondpass.schemas.policy_change import Backfill
from secondpass.schemas.proposal import Collection, Proposal, Withdrawal
from secondpass.schemas.questions import LookupAnswer, LookupRequest, PlaceAnswer, PlaceRequest
from secondpass.schemas.resolution import Alarm, Brake, Erasure, Receipt, Resolution
from secondpass.schemas.review import Brief, Opinion, OpinionPack, Review
from secondpass.schemas.verdict import Result, Verdict

Input = (
    Proposal
    | Withdrawal
    | Collection
    | Unreadable
    | Opinion
    | Resolution
    | Brake
    | Erasure
    | Result
    | Gap
    | Configuration
    | LookupAnswer
    | PlaceRequest
    | PlaceAnswer
    | Capacity
    | Backfill
    | Split
)
MODELS: dict[EventKind, type[Input]] = {
    "proposal": Proposal,
    "withdrawal": Withdrawal,
    "collection": Collection,
    "unreadable": Unreadable,
    "opinion": Opinion,
    "resolution": Resolution,
    "brake": Brake,
    "erasure": Erasure,
    "result": Result,
    "gap": Gap,
    "policy": Configuration,
    "lookup": LookupAnswer,
    "place_request": PlaceRequest,
    "place": PlaceAnswer,
    "capacity": Capacity,
    "backfill": Backfill,
    "split": Split,
}
_KINDS = {model: kind for kind, model in MODELS.items()}
_ASKING = frozenset({"caller", "peek"})
_KEPT = 16 * 1024
"""How much of a record that is too large to carry is kept in the audit."""


@dataclass(slots=True)
class Event:
    message: Input
    body: bytes
    """The message as compact JSON."""
    origin: Origin | None = None
    judged: bytes = field(init=False, repr=False, compare=False)
    """A proposal's body as it is judged and executed: without who is asking, which older executors would refuse."""

    def __post_init__(self) -> None:
        self.judged = self.body
        if type(self.message) is Proposal and not _ASKING.isdisjoint(self.message.__pydantic_fields_set__):
            self.judged = wire.dumps(
                {key: value for key, value in orjson.loads(self.body).items() if key not in _ASKING}
            )

    @classmethod
    def of(cls, message: Input, origin: Origin | None = None) -> "Event":
        return cls(message, wire.dumps(message), origin)

    @classmethod
    def recorded(cls, kind: EventKind, input: Mapping[str, Any], origin: Origin | None) -> "Event":
        """The event that an audit record holds."""
        return cls(MODELS[kind].model_validate(input), wire.dumps(input), origin)

    @property
    def kind(self) -> EventKind:
        return _KINDS[type(self.message)]

    @property
    def subject(self) -> str | None:
        """Whose partition must see it. None: whichever it is on."""
        if type(message := self.message) is Proposal:
            return message.subject
        subject: str | None = getattr(message, "subject", None)
        if isinstance(message, Gap) or (isinstance(message, Unreadable) and message.channel == "proposed"):
            return subject or (self.origin.position if self.origin else None)  # Its case is named so.
        return None if isinstance(message, Unreadable | Brake | Erasure | PlaceRequest) else subject


@dataclass(slots=True)
class Step:
    """All that one event or timer led to. It must be committed whole, with the state's changes, or not at all."""

    at: Millis
    policy: str
    event: Event | None
    """None for a timer."""
    subject: str | None = None
    id: str | None = None
    number: int | None = None
    """Of the case, where this step ends it."""
    verdict: Verdict | None = None
    """As `.feedback` carries it."""
    outlet: str | None = None
    """`execute` or `escalate.<queue>`, where the verdict also goes there."""
    enclosure: dict[str, Any] = field(default_factory=dict)
    """What the outlet's copy adds to the verdict."""
    brief: Brief | None = None
    reviews: list[Review] = field(default_factory=list)
    """For the critic. They may go out before the commit: an opinion that nobody waits for changes nothing."""
    lookups: list[LookupRequest] = field(default_factory=list)
    """For the services. They too may go out before the commit."""
    places: list[PlaceRequest] = field(default_factory=list)
    """For other partitions. They must go out in the transaction, so that each arrives once and in order."""
    grant: PlaceAnswer | None = None
    """The answer to another partition's request, which goes back in the same way."""
    asked: list[Asked] = field(default_factory=list)
    """Every question above that awaits an answer, as the audit records it."""
    notice: Receipt | Alarm | None = None
    overtaken: Receipt | None = None
    """For a resolution that was still waiting for look-ups when this step made it pointless."""
    note: str | None = None
    waits: bool = False
    """The case is waiting for its turn."""
    error: Exception | None = None
    """A bug in the core, for which the case was escalated."""
    core_version: int = CORE_VERSION
    effects: Effects | None = None
    """Where its audit record is to be sealed."""
    erased: bool = False
    """It concerns an action that has been erased, so nothing personal of it may be kept."""

    def feedback_record(self) -> bytes:
        assert self.verdict is not None
        return wire.written(self.verdict)

    def outlet_record(self) -> bytes:
        return wire.extend(self.feedback_record(), self.enclosure)


def read_record(
    channel: Channel, raw: bytes | None, origin: Origin, max_bytes: int = wire.MAX_RECORD_BYTES
) -> list[Event]:
    """The events in one record. Never raises: what cannot be read is an event too."""
    data = None
    try:
        if raw is None:
            raise ValueError("the record has no value (a tombstone)")
        if len(raw) > wire.MAX_RECORD_BYTES:
            raise ValueError(f"the record has {len(raw):,} bytes; the limit is {wire.MAX_RECORD_BYTES:,}")
        already_compact = wire.as_written(raw)
        data = already_compact or wire.loads(raw)
        if not isinstance(data, dict):
            raise ValueError("the record is not a JSON object")
        body = raw if already_compact else wire.rewrite(data, raw)
        if channel == "opinions":
            events = [Event.of(opinion, origin) for opinion in OpinionPack.model_validate(data).opinions]
        else:
            events = [Event(_validate(channel, data), body, origin)]
    except Exception as error:
        cause = explain(error) if isinstance(error, ValidationError) else str(error)
        return [Event.of(_unreadable(channel, raw, data, cause, max_bytes), origin)]
    for index, event in enumerate(events):
        if len(event.body) > max_bytes:
            cause = f"the record has {len(event.body):,} bytes; the gate's topics have room for {max_bytes:,}"
            content = event.message.content if isinstance(event.message, Proposal) else None
            events[index] = Event.of(_unreadable(channel, raw, data, cause, max_bytes, content), origin)
    return events


def _validate(channel: Channel, data: dict[str, Any]) -> Input:
    if channel == "results":
        return Result.model_validate(data)
    if channel == "resolutions" and "erase" in data:
        return Erasure.model_validate(data)
    if channel == "resolutions":
        return Brake.model_validate(data) if "brake" in data else Resolution.model_validate(data)
    if "collect" in data:
        return Collection.model_validate(data)
    return Withdrawal.model_validate(data) if "withdraw" in data else Proposal.model_validate(data)


def _unreadable(
    channel: Channel, raw: bytes | None, data: object, cause: str, max_bytes: int, content: str | None = None
) -> Unreadable:
    def claimed(name: str) -> str | None:
        value = data.get(name) if isinstance(data, dict) else None
        return value if isinstance(value, str) and value.strip() and len(value) <= 256 else None

    whole = raw or b""
    kept = whole if len(whole) <= max_bytes else whole[: min(_KEPT, max_bytes)]
    text = kept.decode(errors="replace")
    # Escapes can make text six times its size; base64 never more than four thirds.
    plain = text.encode() == kept and len(wire.dumps(text)) <= len(kept) * 4 // 3 + 64
    return Unreadable(
        channel=channel,
        error=cause,
        size=len(whole),
        sha256=hashlib.sha256(whole).hexdigest(),
        text=text if plain and raw is not None else None,
        base64=None if plain else base64.b64encode(kept).decode(),
        clipped=len(kept) < len(whole),
        subject=claimed("subject"),
        id=claimed("id"),
        action=claimed("action"),
        content=content,
    )
