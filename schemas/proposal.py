"""What agents write to `.proposed`: proposals, withdrawals and collections."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StrictBool, StrictInt, StrictStr, model_validator

from secondpass.schemas import wire
from secondpass.schemas.base import Confidence, Message, Name, Request, SchemaVersion, Time, computed_once

Stakes = Literal["fast", "standard", "high"]
DEFAULTS = "secondpass/defaults"
"""A key of `metadata`: the paths of the arguments that are the tool's own defaults, which the model did not give."""
_POSITION = re.compile(r"@[\w.-]+:\d+:\d+")


def _not_a_position(id: str) -> str:
    if id[0] == "@" and _POSITION.fullmatch(id):
        raise ValueError("ids of the form @topic:partition:offset are kept for records that have none")
    return id


Id = Annotated[Name, AfterValidator(_not_a_position)]
CallerToken = Annotated[str, Field(strict=True, min_length=16, max_length=64)]


def action_digest(action: str, arguments: dict[str, Any]) -> str:
    """What an approval is bound to, and what an executor checks before it acts."""
    return wire.digest({"action": action, "arguments": wire.whole_numbers(arguments)})


def idempotency_key(prefix: str, subject: str, id: str) -> str:
    return wire.digest([prefix, subject, id])[:32]


class Source(Message, extra="allow"):
    """A document that the agent relied on. Further fields, such as its text, are shown to the critic."""

    id: Name
    version: StrictStr | StrictInt | None = None

    def on_wire(self) -> dict[str, Any]:
        return super().on_wire() | (self.model_extra or {})


class Proposal(Request):
    """An action that an agent wants to take. Its identity is (`subject`, `id`)."""

    schema_version: SchemaVersion = 1
    id: Id
    subject: Name
    """Whom the action concerns: the partition key and the scope of limits."""
    action: Name
    arguments: dict[str, Any]
    facts: dict[str, Any] = Field(default_factory=dict)
    """What the agent's host program looked up. Never the agent's model."""
    conversation: list[dict[str, Any]] = Field(default_factory=list)
    agent: Name | None = None
    stakes: Stakes = "standard"
    confidence: Confidence | None = None
    """The agent's own. It can only make the gate more careful."""
    sources: Annotated[list[Source], Field(max_length=1000)] = Field(default_factory=list)
    deadline: Time | None = None
    """Shortens the review. It never lengthens it, and does not bind a person."""
    expires_at: Time | None = None
    """Nothing executes from this time on, a person's approval included."""
    proposed_at: Time | None = None
    revises: Name | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    """Carried along, and never shown to the critic."""
    caller: CallerToken | None = None
    """A random token, new for each call that would run the action itself. With it, a proposal that has a known id,
    agent, action and arguments is a repeat whatever its evidence, and the gate names one caller as the `runner`."""
    peek: StrictBool = False
    """With `caller`: asks, but never becomes the runner."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        if isinstance(data, dict) and None in data.values():
            return {key: value for key, value in data.items() if value is not None or key in cls._required}
        return data

    @computed_once
    def digest(self) -> str:
        return action_digest(self.action, self.arguments)

    @computed_once
    def content(self) -> str:
        """Tells a repeat from a conflict. It covers everything but `deadline`, `metadata` and who is asking."""
        evidence = [self.facts, self.conversation, self.sources]
        times = [time and time.timestamp() for time in (self.expires_at, self.proposed_at)]
        return wire.digest([self.digest, evidence, times, self.agent, self.stakes, self.confidence, self.revises])[:32]

    def on_wire(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set}

    def model_copy(self, *, update: Any = None, deep: bool = False) -> "Proposal":
        """Validates the copy afresh, so that it cannot inherit this one's cached digests."""
        fields = super().model_copy(deep=deep).on_wire()
        return Proposal.model_validate(fields | dict(update or {}))


class Withdrawal(Request):
    """Takes back a proposal that has no final outcome yet."""

    schema_version: SchemaVersion = 1
    withdraw: Literal[True]
    id: Id
    subject: Name
    agent: Name | None = None
    """If given, another agent's proposal is left alone."""


class Collection(Request):
    """Asks, by identity alone, to be the runner of an approved action. With `collect: false` it gives that back."""

    schema_version: SchemaVersion = 1
    collect: StrictBool
    id: Id
    subject: Name
    agent: Name | None = None
    """If given, another agent's action is left alone."""
    caller: CallerToken
