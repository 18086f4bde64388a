"""Reads a record of `.execute`, and believes it only if all its parts agree."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from secondpass.schemas import wire
from secondpass.schemas.base import explain
from secondpass.schemas.proposal import Proposal, idempotency_key
from secondpass.schemas.verdict import Verdict


class NotApproved(ValueError):
    """The record is not an approval of the action that it carries."""


@dataclass(frozen=True)
class Approved:
    """An action to carry out. It may be handed over more than once, always with the same `idempotency_key`."""

    proposal: Proposal
    verdict: Verdict

    @property
    def subject(self) -> str:
        return self.proposal.subject

    @property
    def arguments(self) -> dict[str, Any]:
        """As approved: a person's, if one corrected them."""
        return self.proposal.arguments

    @property
    def idempotency_key(self) -> str:
        return self.verdict.idempotency_key


def read_approved(record: str, prefix: str) -> Approved:
    try:
        verdict = Verdict.model_validate_json(record)
        proposal = Proposal.model_validate(verdict.proposal)
        wire.dumps(proposal)
    except ValidationError as error:
        raise NotApproved(f"It is not a verdict with its proposal: {explain(error)}") from None
    except TypeError as error:
        raise NotApproved(f"It holds what the gate would not have written: {error}") from None
    if verdict.outcome != "execute" or verdict.repeat or verdict.executed_by == "caller":
        raise NotApproved("It is not an approval for an executor.")
    if (verdict.subject, verdict.id, verdict.action) != (proposal.subject, proposal.id, proposal.action):
        raise NotApproved("The verdict is on another proposal.")
    if verdict.digest != proposal.digest:
        raise NotApproved("The digest is not that of the action and its arguments.")
    if verdict.idempotency_key != idempotency_key(prefix, proposal.subject, proposal.id):
        raise NotApproved("The idempotency key is not that of this prefix, subject and id.")
    return Approved(proposal, verdict)
