"""What an audit record says of the action that it is about."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import ValidationError

from secondpass.schemas.audit import AuditRecord, Pushed
from secondpass.schemas.resolution import Receipt, Resolution
from secondpass.schemas.verdict import CRITIC_FAILURES, Reason, Verdict

Identity = tuple[str | None, str | None]
Assessment = Literal["incident", "wrong", "right", "nothing"]
"""What people later said of the gate's decision."""
_CHANGE_NOTHING = ("preview", "claim", "release")


@dataclass(frozen=True)
class PolicyInForce:
    """What a `policy` record says of where its policy came from."""

    since: datetime
    digest: str
    name: str
    pushed: Pushed | None

    @classmethod
    def of(cls, record: AuditRecord) -> "PolicyInForce":
        given = record.input or {}
        pushed = Pushed.model_validate(given["pushed"]) if "pushed" in given else None
        return cls(record.at, record.policy, str(given["policy"]["name"]), pushed)

    @property
    def origin(self) -> str:
        if self.pushed is None:
            return "from a worker's policy file"
        return f"pushed by {self.pushed.by}" + (f": {self.pushed.note}" if self.pushed.note else "")


def policy_changes(records: Iterable[tuple[int, PolicyInForce]]) -> list[PolicyInForce]:
    """Each change once, in order. Every partition records it, and again whenever its settings change."""
    in_force: dict[int, str] = {}
    changes: list[PolicyInForce] = []
    for partition, policy in sorted(records, key=lambda pair: pair[1].since):
        if in_force.get(partition) != policy.digest and not (changes and changes[-1].digest == policy.digest):
            changes.append(policy)
        in_force[partition] = policy.digest
    return changes


def identity(record: AuditRecord) -> Identity:
    return record.subject, record.id


def opens_action(record: AuditRecord, *, is_open: bool) -> bool:
    """Whether this is a proposal and no repeat. A repeat of one that is still under review gets no verdict."""
    return record.event == "proposal" and not is_open and not (record.verdict and record.verdict.repeat)


def new_verdict(record: AuditRecord) -> Verdict | None:
    return record.verdict if record.verdict and not record.verdict.repeat else None


def resolution_in(record: AuditRecord) -> Resolution | None:
    """The record's input, if it is a resolution that could decide or mark the action."""
    if record.event != "resolution":
        return None
    try:
        resolution = Resolution.model_validate(record.input)
    except ValidationError:
        return None
    return None if resolution.decision in _CHANGE_NOTHING else resolution


def needs_sign_off(verdict: Verdict) -> bool:
    """Whether the policy always asks a person for this action, whatever else was found."""
    return verdict.reason == Reason.SIGN_OFF or any(finding.then == "sign_off" for finding in verdict.findings)


def critic_failed(verdict: Verdict) -> bool:
    """A sign-off keeps its own reason, and names the failure in a finding."""
    codes = (finding.code for finding in verdict.findings if verdict.reason == Reason.SIGN_OFF)
    return verdict.reason in CRITIC_FAILURES or not CRITIC_FAILURES.isdisjoint(codes)


def escalation_was_right(justified: bool | None, ending: Verdict) -> bool:
    """The verdict knows better than the last resolution whether anyone really changed the arguments."""
    if justified is not None:
        return justified
    return ending.outcome == "reject" or ending.arguments is not None


class Resolutions:
    """Pairs each resolution with its receipt, which comes in a later record if the gate must first look up facts."""

    def __init__(self) -> None:
        self._pending: dict[Identity, dict[str, Resolution]] = {}

    def applied(self, record: AuditRecord) -> Resolution | None:
        """Give it every record. The resolution that ended a case in this one, or marked an execution."""
        key, receipt, verdict = identity(record), record.notice, new_verdict(record)
        if resolution := resolution_in(record):
            self._pending.setdefault(key, {})[resolution.request_id] = resolution
        if (pending := self._pending.get(key)) is None:
            return None
        resolution = pending.pop(receipt.request_id, None) if isinstance(receipt, Receipt) else None
        if not pending or (verdict and verdict.final):
            del self._pending[key]
        if not (resolution and isinstance(receipt, Receipt) and receipt.status == "applied"):
            return None
        if resolution.decision == "clear":  # Clearing an action that never reported a result says nothing of it.
            return resolution if receipt.verdict is None or receipt.verdict.flagged else None
        return resolution if resolution.decision == "incident" or (verdict and verdict.reason == Reason.HUMAN) else None

    def assessment(self, record: AuditRecord) -> Assessment | None:
        """In place of `applied`, what that resolution says of the gate's decision."""
        if not (resolution := self.applied(record)):
            return None
        if not (ending := new_verdict(record)):
            return "incident" if resolution.decision == "incident" else "right"
        if escalation_was_right(resolution.justified, ending):
            return "right"
        return "nothing" if needs_sign_off(ending) else "wrong"
