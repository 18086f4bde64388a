"""What passes between the gate and the critic."""

from typing import Literal

from pydantic import Field

from secondpass.schemas.base import Confidence, Message, Millis, SchemaVersion

ModelTier = Literal["standard", "premium"]
MAX_ANSWER_CHARS = 32_000


class Check(Message):
    id: str
    check: str


class Example(Message):
    """A precedent, as the critic gets it."""

    situation: str
    verdict: Literal["approve", "reject"]


class Brief(Message):
    """The part of a review that the policy wrote. It is the same for every proposal of an action."""

    action: str
    description: str | None = None
    checklist: tuple[Check, ...]
    guidance: str | None = None
    """The business's own policy text."""
    may_clarify: bool = False
    precedents: tuple[Example, ...] | None = None


class Review(Message):
    """One question to one model. It holds all that the critic needs, so a critic has no policy of its own."""

    token: str
    """Covers the identity, `seen`, the policy, the attempt and the vote. An opinion counts only if it echoes it."""
    seen: str
    """A hash of the brief and the evidence."""
    subject: str
    id: str
    vote: int = 0
    tier: ModelTier = "standard"
    deadline: Millis
    evidence: str
    """The proposal as the critic may see it, as JSON text. Untrusted."""
    traceparent: str | None = None
    partition: int = 0
    """Where the opinion goes."""
    deferrable: bool | None = None
    """True where the gate could give it a later deadline. Only then may the critic hand it back early."""


class ReviewPack(Message):
    """A record on `.reviews`. Faust's cost is per record, so reviews travel in packs."""

    schema_version: SchemaVersion = 1
    brief: Brief
    reviews: list[Review]


class Opinion(Message):
    """What came of a review: the model's raw answer, or why there is none. The gate believes none of it unchecked."""

    token: str
    seen: str
    subject: str
    id: str
    vote: int = 0
    status: Literal["answered", "truncated", "error", "timeout"]
    """`truncated`: the model was cut off or refused, so whatever it wrote is not an answer."""
    answer: str | None = Field(default=None, max_length=MAX_ANSWER_CHARS)
    error: str | None = None
    tier: ModelTier = "standard"
    """The model that was actually asked."""
    fallback: bool = False
    model: str | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    latency_ms: int | None = None
    deferred: bool | None = None
    """True where it failed only by queueing for a model that is answering others. The gate may ask again."""


class OpinionPack(Message):
    """A record on `.opinions`."""

    schema_version: SchemaVersion = 1
    opinions: list[Opinion]


class Objection(Message):
    """A finding as the model wrote it."""

    id: str
    severity: str | None = None
    location: str | None = None
    claim: str | None = None
    fix: str | None = None


class Answer(Message):
    """The one object that the model answers with."""

    verdict: Literal["approve", "reject"]
    confidence: Confidence
    findings: list[Objection] | None = None
    candidates: list[str] | None = None
    question: str | None = None
