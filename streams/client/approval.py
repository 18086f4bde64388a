"""What is sent, and the one check between a verdict and acting on it."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from secondpass.schemas import wire
from secondpass.schemas.base import Message
from secondpass.schemas.proposal import Proposal, action_digest
from secondpass.schemas.verdict import Verdict
from secondpass.streams.client.errors import Stopped, refusal

Proposed = Proposal | Mapping[str, Any]


def plain(value: Any) -> Any:
    """A copy made of JSON's own types. Raises ValueError for what JSON cannot say."""
    match value:
        case float() | Decimal() if not math.isfinite(value):
            # orjson would write null, and the gate would judge something else than what is run.
            raise ValueError(f"{value} cannot be sent as JSON")
        case None | str() | int() | float():
            return value
        case Decimal():  # A number, so that rules can compare it, unless a double would change it.
            return float(value) if Decimal(repr(float(value))) == value else str(value)
        case Message():
            return plain(value.on_wire())
        case BaseModel():
            return plain(value.model_dump(by_alias=True))
        case Mapping():
            return {key: plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
    return plain(to_jsonable_python(value))


def as_sent(proposal: Proposed, agent: str | None = None, **overrides: Any) -> Proposal:
    """The proposal as the gate will read it, sharing nothing with the caller's. Raises ValueError if it is unsound."""
    fields = plain(proposal)
    for name, value in overrides.items():
        fields[name] = value
        if value is None:
            del fields[name]
    if agent is not None and fields.get("agent") is None:
        fields["agent"] = agent
    try:
        raw = wire.dumps(fields)
    except TypeError as error:
        raise ValueError(f"the proposal cannot be sent as JSON: {error}") from None
    if len(raw) > wire.MAX_RECORD_BYTES:
        raise ValueError(f"the proposal has {len(raw):,} bytes; the limit is {wire.MAX_RECORD_BYTES:,}")
    return Proposal.model_validate(wire.loads(raw))


def approved_arguments(proposal: Proposed, verdict: Verdict) -> dict[str, Any]:
    """The arguments to act with: a person's, if one corrected them. Raises NotRun unless this call may act."""
    proposal = as_sent(proposal)
    if verdict.outcome != "execute":
        raise Stopped(verdict)
    arguments = proposal.arguments if verdict.arguments is None else verdict.arguments
    approved = verdict.subject, verdict.id, verdict.digest
    if approved != (proposal.subject, proposal.id, action_digest(proposal.action, arguments)):
        raise Stopped(verdict, "The approval is for another action, or for other arguments.")
    if why := refusal(verdict):
        raise why
    if proposal.expires_at and proposal.expires_at <= datetime.now(UTC):
        raise Stopped(verdict, "It was approved, but has expired since.")
    return arguments
