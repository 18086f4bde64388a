"""What users write to grade a policy: labelled rows for `eval`, and test cases for `lint`."""

from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, StrictInt, model_validator

from secondpass.schemas.base import Message, Name, Request, Time
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.verdict import Reason

Label = Literal["approve", "escalate"]


class EvalRow(Message):
    """A proposal and what should become of it. Further fields are the user's own notes."""

    proposal: Proposal
    label: Label
    group: Name | StrictInt | None = None
    """Rows that tend to be right or wrong together, such as those of one task. Defaults to the subject."""
    incident: StrictBool = False
    """It did harm once. A run that lets it execute fails, whatever the rates."""
    seeded: Name | None = None
    """The kind of error that was put into a good proposal. Such rows stay out of the three rates."""
    at: Time | None = None
    """The time to judge it at. Defaults to the proposal's `proposed_at`, or else now."""

    @model_validator(mode="before")
    @classmethod
    def _no_misspelt_field(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key in data.keys() - cls.model_fields.keys():
                if nearest := get_close_matches(key.lower(), cls.model_fields.keys() - data.keys(), 1, 0.85):
                    raise ValueError(f"unknown field {key!r}; did you mean {nearest[0]!r}?")
        return data

    @model_validator(mode="after")
    def _harm_is_not_approved(self) -> "EvalRow":
        if self.label == "approve" and (self.incident or self.seeded):
            raise ValueError("an incident or a seeded error must be labelled escalate")
        return self


class Expectation(Request):
    """What is left out is not compared."""

    outcome: Literal["execute", "escalate", "revise", "clarify", "review"]
    """`review`: it passed the rules, and the case scripts no answer."""
    reason: Reason | None = None
    queue: str | None = None
    flagged: StrictBool | None = None
    findings: list[str] | None = None
    """The ids of all the findings, in any order."""


class PolicyCase(Request):
    name: Name
    after: list[dict[str, Any]] = []
    """Earlier proposals. Each must execute; the critic approves them."""
    proposal: dict[str, Any] = {}
    critic: Literal["approve", "timeout", "error"] | dict[str, Any] | None = None
    """The model's answer, or its failure."""
    expect: Expectation


class PolicyCases(Request):
    defaults: dict[str, Any] = {}
    """A proposal that every other is merged over."""
    cases: Annotated[list[PolicyCase], Field(min_length=1)]
