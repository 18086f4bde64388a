"""What the HTTP API adds to the gate's own messages."""

from typing import Literal

from pydantic import Field

from secondpass.schemas.base import Message, Request
from secondpass.schemas.verdict import Verdict

MAX_WAIT = 300


class Waiting(Request):
    """The query string."""

    wait: int = Field(default=30, ge=0, le=MAX_WAIT)
    """How many seconds to wait."""
    until: Literal["verdict", "final", "result"] = "verdict"
    """What to wait for: `final` waits for a person too, and `result` for an executor."""
    peek: bool = False
    """Only looks: an approval that its caller is to run stays for the next request to collect."""


class Polling(Waiting):
    wait: int = Field(default=0, ge=0, le=MAX_WAIT)
    """How many seconds to wait."""


class Withdrawing(Request):
    wait: int = Field(default=30, ge=1, le=MAX_WAIT)
    """How many seconds to wait."""


class Report(Request):
    """What came of an action that the caller carried out."""

    status: Literal["succeeded", "failed", "unknown"]
    """`failed` promises that nothing happened."""
    detail: str | None = Field(default=None, max_length=2000)


class Answer(Verdict):
    """Run the action only if `outcome` is `execute`, `executed_by` is `caller` and `repeat` is false."""

    message: str | None = None
    """Why the action is not this request's to run, in words for the agent's model. Absent if it is."""


class Pending(Message):
    """Stored, but what was waited for has not come. Never act on it."""

    status: Literal["pending"] = "pending"
    subject: str
    id: str
    verdict: Verdict | None = None
    """The latest so far, such as an escalation."""
    message: str
    """Where it stands, in words for the agent's model."""


class Problem(Message):
    error: str
