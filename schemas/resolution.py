"""What people write to `.resolutions`, and what the gate says back on `.events`."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self
from uuid import uuid4

from pydantic import Field, StrictBool, model_validator

from secondpass.schemas.base import Message, Name, Request, SchemaVersion, Time
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.verdict import Finding, Verdict

Decision = Literal["approve", "preview", "reject", "review", "claim", "release", "incident", "clear", "draw"]
Note = Annotated[str, Field(max_length=2000)]


def request_id() -> str:
    return uuid4().hex


class Draw(Request):
    """One random draw from the automatic executions of a past period."""

    id: Name
    since: Time
    until: Time
    action: Name | None = None
    size: int = Field(ge=1)


class Resolution(Request):
    """A person's word on one action. Whoever may write this topic is trusted to give `by` and `rights` truly."""

    schema_version: SchemaVersion = 1
    request_id: Name
    """Fresh for each decision, and the same when it is sent again. The receipt echoes it."""
    decision: Decision
    """`preview` asks what an approval would meet, and changes nothing. `review` sends a case back to the critic.
    `incident` and `clear` are for actions that have executed, and `draw` puts one on the flagged list."""
    subject: Name
    id: Annotated[str, Field(min_length=1, max_length=320)]
    by: Name
    digest: str | None = Field(default=None, max_length=256)
    """The digest that the person saw. `approve` and `reject` need it."""
    revision: int | None = None
    """The revision that the person saw. Without it, the record must be younger than the case's findings."""
    arguments: dict[str, Any] | None = None
    """With `approve` or `preview`: the corrected arguments, whole."""
    seen: Annotated[list[Annotated[str, Field(max_length=300)]], Field(max_length=200)] | None = None
    """With `approve`: the `Finding.key` of each finding that a preview showed the person, and that they override."""
    rights: list[str] | None = None
    """The queues that the person may work. None means all."""
    justified: StrictBool | None = None
    """Whether escalating was right. Unsaid, a rejection or an edit counts as right and a plain approval as wrong."""
    note: Note | None = None
    force: StrictBool = False
    """Acts although someone else has claimed the case."""
    spot_check: StrictBool | None = None
    """With `incident` or `clear`: the person came to it through the flagged list. Only such a mark feeds the report's
    estimate."""
    draw: Draw | None = None
    verdict: Verdict | None = None
    """With `draw`: the action's verdict, with its proposal."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.decision in ("approve", "reject") and self.digest is None:
            raise ValueError(f"{self.decision} needs the digest that the reviewer saw")
        if self.arguments is not None and self.decision not in ("approve", "preview"):
            raise ValueError("arguments go only with approve and preview")
        if {self.draw is not None, self.verdict is not None} != {self.decision == "draw"}:
            raise ValueError("draw and verdict go with the decision draw, which needs both")
        if (drawn := self.verdict) and not (drawn.automatic and (drawn.subject, drawn.id) == (self.subject, self.id)):
            raise ValueError("verdict must be this action's automatic execution")
        if drawn and drawn.proposal is not None:
            Proposal.model_validate(drawn.proposal)
        return self

    @property
    def replaces_earlier(self) -> bool:
        """Whether it stands over its sender's waiting decision. A list that is sent back unseen names no digests."""
        return self.decision in ("approve", "reject", "review") and self.digest is not None

    @property
    def escalation_was_right(self) -> bool:
        if self.justified is not None:
            return self.justified
        return self.decision == "reject" or self.arguments is not None


class Brake(Request):
    """Pauses or resumes all that matches. It is written to every partition."""

    schema_version: SchemaVersion = 1
    request_id: Name
    brake: Literal["pause", "resume"]
    action: Name | None = None
    agent: Name | None = None
    subject: Name | None = None
    by: Name
    note: Note | None = None


class Erasure(Request):
    """Has the gate forget a subject. `erase` writes it to every partition, and then destroys the earlier keys."""

    schema_version: SchemaVersion = 1
    request_id: Name
    erase: Literal[True]
    subject: Name
    by: Name
    generation: int = Field(ge=1, le=1_000_000)
    """Which of the subject's keys to use from now on."""


Refusal = Literal["unknown", "ended", "changed", "claimed", "forbidden", "not_approvable", "invalid", "busy"]


class Refused(Exception):
    """Becomes a refused receipt."""

    def __init__(self, refusal: Refusal, detail: str) -> None:
        self.refusal, self.detail = refusal, detail


class Receipt(Message):
    """The gate's answer to a resolution or a brake, committed with whatever it changed."""

    schema_version: SchemaVersion = 1
    event: Literal["receipt"] = "receipt"
    request_id: str
    status: Literal["applied", "needs_approver", "escalated", "previewed", "refused"]
    """Only `applied` means that what was asked for has happened. `escalated`: there are new findings to see."""
    refusal: Refusal | None = None
    detail: str
    partition: int
    at: datetime
    verdict: Verdict | None = None
    """Where the action stands now. To the loser of a race, its `by` names the winner."""
    findings: list[Finding] | None = None
    """With `previewed`: all that the checks find now, on fresh facts and any corrected arguments."""
    shown: dict[str, Any] | None = None
    """With `previewed`: the values of `context.show`."""
    facts: dict[str, Any] | None = None
    """With `previewed`: the looked-up facts that differ from the case's. One that is gone is null."""
    spot_check: bool | None = None
    """True where the mark was a spot check of a sampled action. `verdict` then has what the critic said."""


class Alarm(Message):
    """Something that should page: a breached SLA, or input that was lost unread."""

    schema_version: SchemaVersion = 1
    event: Literal["sla_breach", "input_lost"]
    queue: str
    moved_to: str | None = None
    at: datetime
    verdict: Verdict


Notice = Annotated[Receipt | Alarm, Field(discriminator="event")]
"""A record on `.events`."""
