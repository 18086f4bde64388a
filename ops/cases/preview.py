"""What an approval would do, worked out from the gate's answer to a `preview`. The gate alone decides."""

from dataclasses import dataclass
from typing import Any

from secondpass.agents.engine.approvals import queues_of
from secondpass.agents.engine.seen import lasting
from secondpass.schemas.policy import Policy
from secondpass.schemas.proposal import action_digest
from secondpass.schemas.resolution import Receipt
from secondpass.schemas.verdict import Finding
from secondpass.streams.views.cases import OpenCase


@dataclass(frozen=True)
class Preview:
    edited: bool
    new: list[Finding]
    """Not on the case, or there with other figures."""
    standing: list[Finding]
    cleared: list[Finding]
    """On the case, and not found any more."""
    not_rechecked: list[Finding]
    """The critic's, after an edit: it is not asked again."""
    seen: list[str]
    """What the approval must send as `seen`."""
    approvals_needed: int | None
    """With this one, until the action executes. None where the policy is not known."""

    @property
    def overrides(self) -> bool:
        """Whether approving goes against a finding. A sign-off that the case already shows only asks for a person."""
        return bool(self.new) or any(found.blocking and found.then != "sign_off" for found in self.standing)

    @property
    def barred_by(self) -> list[Finding]:
        return [found for found in (*self.new, *self.standing) if found.overridable is False]


def approvals_needed(policy: Policy | None, queues: set[str], given: int) -> int | None:
    if policy is None or not queues <= policy.queues.keys():
        return None
    return max(1, max(policy.queues[name].approvers for name in queues) - given)


def read_preview(one: OpenCase, arguments: dict[str, Any] | None, receipt: Receipt, policy: Policy | None) -> Preview:
    case, before, now = one.case, one.verdict.findings, receipt.findings or []
    edited = arguments is not None and action_digest(case.action or "", arguments) != case.digest
    known, judgements = {found.key for found in before}, lasting(one.verdict)
    still = {(found.kind, found.id) for found in (*now, *judgements)}
    new = [found for found in now if found.key not in known]
    # An earlier edit has answered the critic's findings as much as this one would.
    answered = [found for found in judgements if found.kind == "pattern" and (edited or case.original_arguments)]
    queues = queues_of(one.verdict) | {found.queue for found in now if found.queue}
    return Preview(
        edited=edited,
        new=new,
        standing=[found for found in (*now, *judgements) if found not in (*new, *answered)],
        cleared=[found for found in before if (found.kind, found.id) not in still],
        not_rechecked=answered,
        seen=list(dict.fromkeys(found.key for found in now)),
        approvals_needed=approvals_needed(policy, queues, 0 if edited or new else len(case.approvals)),
    )
