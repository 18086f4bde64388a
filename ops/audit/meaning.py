"""What an audit record means for the action that it is about."""

from typing import Any, Literal

from pydantic import ValidationError

from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.resolution import Receipt, Resolution
from secondpass.schemas.verdict import Reason, Verdict

Identity = tuple[str | None, str | None]
Said = Literal["incident", "wrong", "right", "nothing"]
"""What people later said of the gate's decision."""
RESOLUTION = b'"event":"resolution"'
"""In the bytes of every resolution's record."""


def identity(record: AuditRecord) -> Identity:
    return record.subject, record.id


def new_proposal(record: AuditRecord) -> dict[str, Any] | None:
    """The proposal, if this record opened a case for it."""
    repeat = record.verdict.repeat if record.verdict else (record.note or "").startswith("A repeat")
    return record.input if record.event == "proposal" and not repeat else None


def new_verdict(record: AuditRecord) -> Verdict | None:
    return record.verdict if record.verdict and not record.verdict.repeat else None


def applied_resolution(record: AuditRecord) -> Resolution | None:
    """A person's word, if it took effect in this record: it ended a case, or it looked back on an execution."""
    if record.event != "resolution" or not isinstance(record.notice, Receipt) or record.notice.status != "applied":
        return None
    try:
        resolution = Resolution.model_validate(record.input)
    except ValidationError:
        return None
    ended = record.verdict is not None and record.verdict.reason == Reason.HUMAN
    return resolution if ended or resolution.decision in ("incident", "clear") else None


def escalation_was_right(resolution: Resolution, ending: Verdict) -> bool:
    """The verdict knows better than the last resolution whether anyone really changed the arguments."""
    if resolution.justified is not None:
        return resolution.justified
    return ending.outcome == "reject" or ending.arguments is not None


def said(record: AuditRecord) -> Said | None:
    if not (resolution := applied_resolution(record)):
        return None
    if ending := new_verdict(record):
        return "right" if escalation_was_right(resolution, ending) else "wrong"
    return "incident" if resolution.decision == "incident" else "right"
