"""What the gate decides, and why."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import Field

from secondpass.schemas.base import Message, Name, Request, SchemaVersion, Written
from secondpass.schemas.questions import LookedUp

Outcome = Literal["execute", "escalate", "revise", "clarify", "reject", "expired"]
Severity = Literal["low", "medium", "high"]
Consequence = Literal["deny", "escalate", "revise", "sign_off"]
"""What a rule does when it is true. Where several are, the first of these wins."""
Tier = Literal["fast", "standard", "premium"]


class Reason(StrEnum):
    """The closed list of reasons, each with the words to show a person."""

    meaning: str

    def __new__(cls, value: str, meaning: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.meaning = value, meaning
        return member

    APPROVED = "approved", "The checks passed and the critic approved."
    FAST_TRACK = "fast_track", "The checks passed, and the policy lets low stakes skip the critic."
    RULES_PASSED = "rules_passed", "The checks passed, and the policy asks for no critic."
    HUMAN = "human", "A person decided."

    MALFORMED = "malformed", "The record is not a proposal."
    TOO_LARGE = "too_large", "The proposal does not fit the gate's topics."
    INPUT_LOST = "input_lost", "Kafka deleted records before the gate read them."
    CONFLICT = "conflict", "This id was already used for different content."
    STALE = "stale", "The proposal is too old to act on unseen."
    UNKNOWN_ACTION = "unknown_action", "The policy does not list this action."
    INVALID_ARGUMENTS = "invalid_arguments", "The arguments do not fit the action's schema."
    LOOKUP_FAILED = "lookup_failed", "A service or a shared limit gave no answer in time."
    RULE = "rule", "A rule stopped it."
    RULE_ERROR = "rule_error", "A rule or limit could not be evaluated."
    LIMIT = "limit", "It would exceed a limit."
    STALE_SOURCE = "stale_source", "It cites a source that is not the current version."
    PLAN = "plan", "The plan's structure is unsafe."
    PAUSED = "paused", "An operator has paused this kind of action."
    SIGN_OFF = "sign_off", "The policy always asks a person for this."

    CRITIC_REJECTED = "critic_rejected", "The model objected."
    LOW_CONFIDENCE = "low_confidence", "Confidence was too low to act."
    REVISIONS_EXHAUSTED = "revisions_exhausted", "The agent has used all its rounds of revision."
    RESUBMITTED = "resubmitted", "The critic already stopped this action, and nothing has changed."
    UNKNOWN_PARENT = "unknown_parent", "It revises a proposal that this subject does not have."

    CRITIC_TIMEOUT = "critic_timeout", "The model timed out, so nobody has judged this."
    CRITIC_ERROR = "critic_error", "The model could not be asked, so nobody has judged this."
    CRITIC_UNPARSEABLE = "critic_unparseable", "The model's answer could not be read, so nobody has judged this."
    CONTEXT_TOO_LARGE = "context_too_large", "The evidence is more than the critic may be shown."
    BUDGET = "budget", "The spending cap is reached, so the model was not asked."
    OVERLOADED = "overloaded", "This subject has too many proposals waiting, so the model was not asked."

    WITHDRAWN = "withdrawn", "The agent took it back."
    EXPIRED = "expired", "Nobody decided in time."
    ERASED = "erased", "Its subject was erased."


CRITIC_FAILURES = frozenset({Reason.CRITIC_TIMEOUT, Reason.CRITIC_ERROR, Reason.CRITIC_UNPARSEABLE})
REVIEWABLE_AGAIN = CRITIC_FAILURES | {
    Reason.LOOKUP_FAILED,
    Reason.BUDGET,
    Reason.OVERLOADED,
    Reason.PAUSED,
    Reason.CONTEXT_TOO_LARGE,
    Reason.UNKNOWN_ACTION,
}
"""Nobody judged these, so sending them back for review does not ask the critic twice."""
DISMISS_ONLY = frozenset({Reason.MALFORMED, Reason.TOO_LARGE, Reason.INPUT_LOST, Reason.CONFLICT})

SENDER = "sender"
"""The runner of a proposal that had no `caller`: whoever sent the record that opened the case."""

ALL_ERASED = "@erased:0:0"
"""The id of a repeat on `.feedback` which tells whoever keeps verdicts to drop those of its subject."""

FindingKind = Literal["type", "rule", "limit", "source", "plan", "pattern", "gate"]


class Finding(Written):
    """One thing that is wrong with a proposal."""

    id: str
    """The rule, limit or pattern."""
    severity: Severity = "high"
    location: str = ""
    """A path into the proposal, such as `arguments.amount`."""
    claim: str
    fix: str = ""
    kind: FindingKind = "pattern"
    blocking: bool = True
    """The policy's word, never the model's."""
    queue: str | None = None
    overridable: bool | None = None
    """False where not even a person may approve past it."""
    located: bool | None = None
    """False where the critic's location points at nothing in the proposal."""
    number: int | None = None
    """The pattern's place in the action's checklist, from 1."""
    code: Reason | None = None
    """The reason that it stands for, such as `rule` or `rule_error`. The critic's findings have none."""
    then: Consequence | None = None
    """A rule's consequence, where it is not `escalate`."""
    figures: str | None = None
    """A hash of the values that the check read."""

    @property
    def key(self) -> str:
        """Equal for two findings only if whoever has seen one has seen the other. Wording plays no part."""
        return f"{self.kind}/{self.id}/{self.code}/{self.figures}"


class Result(Request):
    """What became of an executed action. Executors write it to `.results`."""

    schema_version: SchemaVersion = 1
    id: Name
    subject: Name
    digest: str = Field(max_length=64)
    status: Literal["succeeded", "failed", "unknown"]
    """`failed` promises that nothing happened, and frees the action's place in its limits."""
    detail: str | None = Field(default=None, max_length=2000)


class Sample(Message):
    """How the random sample for spot checks treated an automatic execution."""

    rate: float
    """The chance that the policy gave it of being chosen."""
    chosen: bool | None = None
    doubted: bool | None = None
    """Beside `chosen`: whether it would have been flagged anyway."""


class Verdict(Written):
    """The gate's decision on one proposal."""

    schema_version: SchemaVersion = 1
    id: str
    """The proposal's id or, for a record that has no identity of its own, its position: `@topic:partition:offset`."""
    subject: str
    action: str | None
    outcome: Outcome
    reason: Reason
    queue: str | None
    flagged: bool = False
    findings: list[Finding] = Field(default_factory=list)
    confidence: float | None
    idempotency_key: str
    digest: str
    """Covers the action and its arguments."""
    policy: str
    decided_at: datetime

    revision: int = 1
    """1 for a proposal's verdict. Each later word on its escalation (a move, an edit, the end) counts up."""
    repeat: bool = False
    """The gate has said this before. Act on it only if `runner` is your `caller`."""
    detail: str | None = None
    """The cause in words: the provider's message, the parser's complaint, the band that fired."""
    agent: str | None = None
    content: str | None = None
    """The `Proposal.content` that this answers."""
    proposed_id: str | None = None
    """The id that a conflicting or malformed record claimed."""
    executed_by: Literal["executor", "caller"] | None = None
    tier: Tier | None = None
    cost: float | None = None
    band: str | None = None
    """The row of the threshold table, or the band, that the confidence fell in."""
    sources: list[str] | None = None
    """The cited sources, as `id@version`."""
    round: int | None = None
    question: str | None = None
    candidates: list[str] | None = None
    due_at: datetime | None = None
    """When the queue's SLA is breached."""
    expires_at: datetime | None = None
    """When an escalation ends as `expired`."""
    by: list[str] | None = None
    """The people who decided."""
    arguments: dict[str, Any] | None = None
    """Present only where a person corrected them. These are what the digest covers."""
    original_digest: str | None = None
    """Beside `arguments`: the digest of the action as it was proposed."""
    caller: str | None = None
    """The `Proposal.caller` that this is a direct reply to."""
    runner: str | None = None
    """The one `Proposal.caller` that may run the action. `sender` stands for a proposer that gave none."""
    lookups: list[LookedUp] | None = None
    sample: Sample | None = None
    result: Result | None = None
    traceparent: str | None = None
    proposal: dict[str, Any] | None = None
    """On `.execute` and `.escalate.*` only."""
    original_arguments: dict[str, Any] | None = None
    """Beside `proposal`, where a person corrected it."""
    raw: str | None = None
    """On `.escalate.*`, the start of a record that is not a proposal."""

    @property
    def final(self) -> bool:
        """Whether this is the last word on this id."""
        return self.outcome != "escalate"

    @property
    def automatic(self) -> bool:
        """Whether it executes with no person's approval."""
        return self.outcome == "execute" and self.reason != Reason.HUMAN

    @property
    def sampled(self) -> bool:
        return bool(self.sample and self.sample.chosen)

    @property
    def doubted(self) -> bool:
        """Whether it is flagged for a reason other than chance."""
        return bool(self.sample.doubted) if self.sample and self.sample.chosen else self.flagged
