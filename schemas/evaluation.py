"""What users write to grade a policy: labelled rows for `eval`, and test cases for `lint`."""

from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, StrictInt, ValidationInfo, model_validator

from secondpass.schemas.base import Message, Millis, Name, Request, Time, to_millis
from secondpass.schemas.policy import Duration, Identifier
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.state import PastAction
from secondpass.schemas.verdict import Outcome, Reason

Label = Literal["approve", "escalate"]
RecordedLookups = dict[Identifier, dict[Annotated[str, Field(pattern="^/")], Any]]
"""By service and then by percent-encoded path, what the service answers. Null stands for a 404."""


class EarlierAction(Request):
    """An entry of the subject's `history`. Give either `at` or `ago`."""

    action: Name
    arguments: dict[str, Any] | None = Field(default_factory=dict)
    """Null where they were too large for the gate to keep."""
    id: str | None = None
    agent: Name | None = None
    outcome: Outcome | Literal["open"] = "execute"
    result: Literal["succeeded", "failed", "unknown"] | None = None
    at: Time | None = None
    ago: Duration | None = None
    """How long before the proposal is judged, such as `47h`."""

    @model_validator(mode="after")
    def _has_one_time(self) -> "EarlierAction":
        if (self.at is None) == (self.ago is None):
            raise ValueError("give either `at`, a time, or `ago`, such as 47h")
        if self.outcome == "escalate":
            raise ValueError("an escalated action has the outcome `open` until it ends")
        return self

    def on_wire(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)  # So that `ago` keeps its unit, and a null stays.

    def as_past(self, number: int, now: Millis) -> PastAction:
        at = to_millis(self.at) if self.at else now - (self.ago or 0)
        same = {name: getattr(self, name) for name in ("action", "arguments", "agent", "outcome", "result")}
        return PastAction(id=self.id or f"earlier-{number}", at=at, **same)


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
    lookups: RecordedLookups = {}
    """What services answer, by service and then by path. Null stands for a 404."""
    history: list[EarlierAction] = []
    """The subject's earlier actions."""

    @model_validator(mode="before")
    @classmethod
    def _no_misspelt_field(cls, data: Any, info: ValidationInfo) -> Any:
        """The context names fields that the policy has no use for. Those are the user's own, like any other."""
        if not isinstance(data, dict):
            return data
        ours = cls.model_fields.keys() - (info.context or set())
        for key in data.keys() - ours:
            if nearest := get_close_matches(key.lower(), ours - data.keys(), 1, 0.85):
                raise ValueError(f"unknown field {key!r}; did you mean {nearest[0]!r}?")
        return {key: value for key, value in data.items() if key in ours}

    @model_validator(mode="after")
    def _harm_is_not_approved(self) -> "EvalRow":
        if self.label == "approve" and (self.incident or self.seeded):
            raise ValueError("an incident or a seeded error must be labelled escalate")
        return self


class Expectation(Request):
    """What is left out is not compared."""

    outcome: Literal["execute", "escalate", "revise", "clarify", "reject", "review"]
    """`review`: it passed the rules, and the case scripts no answer."""
    reason: Reason | None = None
    queue: str | None = None
    flagged: StrictBool | None = None
    findings: list[str] | None = None
    """The ids of all the findings, in any order."""


class PolicyCase(Request):
    name: Name
    at: Time | None = None
    """The time to judge it at. Defaults to now."""
    defaults: StrictBool = True
    """False: the file's `defaults` and `lookups` are left out of this case."""
    after: list[dict[str, Any]] = []
    """Earlier proposals. Each must execute; the critic approves them."""
    history: list[EarlierAction] = []
    """The subject's earlier actions, as if they had happened. They count toward no limit."""
    proposal: dict[str, Any] = {}
    lookups: RecordedLookups = {}
    """Merged over the file's."""
    unavailable: list[Identifier] = []
    """Services that fail when the proposal asks them."""
    critic: Literal["approve", "timeout", "error"] | dict[str, Any] | None = None
    """The model's answer, or its failure."""
    expect: Expectation


class PolicyCases(Request):
    defaults: dict[str, Any] = {}
    """A proposal that every other is merged over."""
    lookups: RecordedLookups = {}
    """What services answer in every case, by service and then by path. Null stands for a 404."""
    cases: Annotated[list[PolicyCase], Field(min_length=1)]
