"""All of one action's audit records, folded into what a subject's page and the report need."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from secondpass.ops.audit.records import needs_sign_off, new_verdict, opens_action, resolution_in
from secondpass.schemas import wire
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.base import Millis, to_millis
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.resolution import Alarm, Draw, Receipt
from secondpass.schemas.state import FLAGGED_KEPT
from secondpass.schemas.verdict import REVIEWABLE_AGAIN, Finding, Reason, Result, Verdict

_LARGEST_ARGUMENTS = 16 * 1024
_MOST_VERDICTS, _MOST_DECISIONS = 8, 50
"""A case can be sent back, or move between queues, without end. Its summary is written whole each time."""


@dataclass(slots=True)
class PersonsDecision:
    request_id: str
    by: str
    decision: str
    status: str
    """That of its receipt, or `pending` while the gate looks up facts for it."""
    at: datetime
    note: str | None = None
    arguments: dict[str, Any] | None = None
    justified: bool | None = None


@dataclass(slots=True)
class QueueStay:
    """A case's time in one queue. Being edited, or sent back and escalated again, does not start it anew."""

    entered_at: Millis
    due_at: Millis
    breached: bool = False
    decided_at: Millis | None = None
    """When a decision took it out of the queue. A breach, a withdrawal and expiry are no decisions."""


@dataclass(slots=True, kw_only=True)
class ActionSummary:
    subject: str
    id: str
    at: datetime
    """When it was proposed or, if the trail starts later than that, the time of its first record."""
    action: str | None = None
    agent: str | None = None
    stakes: str | None = None
    revises: str | None = None
    arguments: dict[str, Any] | None = None
    """As proposed."""
    edited: dict[str, Any] | None = None
    too_large: bool = False
    """Some arguments were too large to keep, and stand here as `{}`. `audit show` has them."""
    verdicts: list[Verdict] = field(default_factory=list)
    stays: dict[str, QueueStay] = field(default_factory=dict)
    decisions: list[PersonsDecision] = field(default_factory=list)
    """Those that had an effect, in order."""
    result: Result | None = None
    incident: bool = False
    draws: list[Draw] = field(default_factory=list)
    sampled_at: datetime | None = None
    """When the policy's sample or a draw last put it on the flagged list."""
    spot_checked: bool = False

    def awaits_spot_check(self, now: datetime) -> bool:
        since = None if self.spot_checked else self.sampled_at
        return since is not None and to_millis(now) < to_millis(since) + FLAGGED_KEPT

    @property
    def verdict(self) -> Verdict | None:
        return self.verdicts[-1] if self.verdicts else None

    @property
    def first_verdict(self) -> Verdict | None:
        """None also where the trail starts after it."""
        return self.verdicts[0] if self.verdicts and self.verdicts[0].revision == 1 else None

    @property
    def counted_at(self) -> datetime:
        """The report counts it at the time of its first verdict."""
        return self.first_verdict.decided_at if self.first_verdict else self.at

    @property
    def judgement(self) -> Verdict | None:
        """What the checks and the critic made of it. After a pause or an outage, that is a later verdict."""
        endings = (Reason.HUMAN, Reason.WITHDRAWN, Reason.EXPIRED)
        given = [verdict for verdict in self.verdicts if verdict.reason not in endings] or self.verdicts
        judged = (verdict for verdict in given if verdict.reason not in REVIEWABLE_AGAIN)
        return next(judged, given[-1] if given else None)

    @property
    def escalation(self) -> Verdict | None:
        """The last one, which is what a person decided on."""
        return next((verdict for verdict in reversed(self.verdicts) if not verdict.final), None)

    @property
    def ending_decision(self) -> PersonsDecision | None:
        endings = (
            each for each in self.decisions if each.status == "applied" and each.decision in ("approve", "reject")
        )
        return next(endings, None)

    @property
    def open(self) -> bool:
        return not self.verdict.final if self.verdict else not self.incident

    @property
    def queues(self) -> list[str]:
        return list(self.stays)

    @property
    def signed_off(self) -> bool:
        """Whether the policy asks a person for it in any case."""
        return any(map(needs_sign_off, self.verdicts))

    @property
    def overridden(self) -> list[Finding]:
        """The findings that a person approved it past."""
        if not self.verdict or (self.verdict.outcome, self.verdict.reason) != ("execute", Reason.HUMAN):
            return []
        return [finding for finding in self.verdict.findings if finding.blocking and finding.then != "sign_off"]


def concerns_summary(record: AuditRecord) -> bool:
    return bool(record.verdict or record.notice) or record.event in ("proposal", "resolution", "result")


def starts_summary(record: AuditRecord, latest: ActionSummary | None) -> bool:
    """`latest` is the last action with the same subject and id. An id can be used again once the gate forgets it."""
    is_open = latest is not None and latest.open
    if opens_action(record, is_open=is_open) or (new_verdict(record) and not is_open):
        return True
    marks = (resolution := resolution_in(record)) is not None and resolution.decision == "incident"
    return latest is None and marks and isinstance(record.notice, Receipt) and record.notice.status == "applied"


def start_summary(subject: str, id: str, record: AuditRecord) -> ActionSummary:
    summary = ActionSummary(subject=subject, id=id, at=record.at)
    if record.event == "proposal":
        proposal = Proposal.model_validate(_own_fields(record.input or {}))
        summary.action, summary.agent, summary.stakes = proposal.action, proposal.agent, proposal.stakes
        summary.revises, summary.arguments = proposal.revises, _kept(summary, proposal.arguments)
    return summary


def _own_fields(proposal: dict[str, Any]) -> dict[str, Any]:
    """Without the evidence, which is large, and in a masked export may be of any type."""
    fields = {name: proposal.get(name) for name in ("id", "subject", "action", "agent", "stakes", "revises")}
    return fields | {"arguments": arguments if isinstance(arguments := proposal.get("arguments"), dict) else {}}


def update_summary(summary: ActionSummary, record: AuditRecord) -> None:
    _add_decision(summary, record)
    notice = record.notice
    if isinstance(notice, Alarm) and notice.event == "sla_breach" and notice.queue in summary.stays:
        summary.stays[notice.queue].breached = True
    if verdict := new_verdict(record):
        if verdict.decided_at != record.at:
            raise ValueError("the gate gives a verdict the time of its record")
        _move(summary, verdict, record)
        _add_verdict(summary, verdict)
        summary.sampled_at = record.at if verdict.sampled else None
    if isinstance(notice, Receipt) and notice.status == "applied":
        summary.spot_checked |= bool(notice.spot_check)
        if (resolution := resolution_in(record)) and resolution.draw and resolution.draw not in summary.draws:
            summary.draws.append(resolution.draw)
            summary.sampled_at = record.at
    if record.verdict and record.verdict.result:
        summary.result = record.verdict.result
    elif record.event == "result" and (last := summary.verdict) and last.outcome == "execute":
        # The gate ignores a result that comes after it has forgotten the action.
        result = Result.model_validate(record.input)
        if result.digest == last.digest and (summary.result is None or summary.result.status == "unknown"):
            summary.result = result


def _kept(summary: ActionSummary, arguments: dict[str, Any] | None) -> dict[str, Any] | None:
    if arguments is None or len(wire.dumps(arguments)) <= _LARGEST_ARGUMENTS:
        return arguments
    summary.too_large = True
    return {}


def _add_decision(summary: ActionSummary, record: AuditRecord) -> None:
    decisions, receipt = summary.decisions, record.notice
    if (new := resolution_in(record)) and all(known.request_id != new.request_id for known in decisions):
        details = new.note, _kept(summary, new.arguments), new.justified
        decisions.append(PersonsDecision(new.request_id, new.by, new.decision, "pending", record.at, *details))
    if isinstance(receipt, Receipt):
        for known in decisions:
            if (known.request_id, known.status) == (receipt.request_id, "pending"):
                known.status = receipt.status
                summary.incident |= (known.decision, known.status) == ("incident", "applied")
    latest = decisions[-1] if new and decisions[-1].status != "refused" else None
    # One that was waiting for facts is overtaken by a verdict or by a later one, and the trail has no receipt for it.
    void = ("refused", "pending") if latest or new_verdict(record) else ("refused",)
    summary.decisions = [known for known in decisions if known.status not in void or known is latest][-_MOST_DECISIONS:]


def _move(summary: ActionSummary, verdict: Verdict, record: AuditRecord) -> None:
    now, queue = to_millis(record.at), summary.verdict.queue if summary.verdict else None
    if queue and verdict.queue == queue:
        return
    if queue and (left := summary.stays.get(queue)):
        left.breached |= now >= left.due_at
        if not isinstance(record.notice, Alarm) and verdict.reason not in (Reason.WITHDRAWN, Reason.EXPIRED):
            left.decided_at = now
    if verdict.queue and verdict.due_at:
        stay = summary.stays.setdefault(verdict.queue, QueueStay(now, 0))
        stay.due_at, stay.decided_at = to_millis(verdict.due_at), None


def _add_verdict(summary: ActionSummary, verdict: Verdict) -> None:
    summary.action, summary.agent = verdict.action, verdict.agent
    if verdict.arguments is not None:
        summary.edited = _kept(summary, verdict.arguments)
        verdict = verdict.model_copy(update={"arguments": summary.edited})
    summary.verdicts.append(verdict)
    if len(summary.verdicts) > _MOST_VERDICTS:
        del summary.verdicts[2 if summary.judgement is summary.verdicts[1] else 1]
