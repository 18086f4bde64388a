"""Which findings a person has seen. Nobody approves past one that they have not."""

from collections.abc import Collection

from secondpass.agents.engine.outcomes import cut_short
from secondpass.schemas.verdict import Finding, Reason, Verdict

_NOT_SCREENED = frozenset(
    {
        Reason.CRITIC_REJECTED,
        Reason.LOW_CONFIDENCE,
        Reason.REVISIONS_EXHAUSTED,
        Reason.RESUBMITTED,
        Reason.UNKNOWN_PARENT,
    }
)
"""Judgements that screening the case again would not repeat."""
_SCREENED = (Reason.PAUSED, Reason.RULE_ERROR, Reason.LOOKUP_FAILED)


def is_among(finding: Finding, shown: Collection[Finding], *, same_inputs: bool) -> bool:
    """Findings from version 1 have no figures, so they stand for a new one only while its inputs are the same."""
    if any(other.key == finding.key for other in shown if other.figures is not None):
        return True
    marks = {_mark(finding), _mark(cut_short(finding))}
    return same_inputs and any(other.figures is None and _mark(other) in marks for other in shown)


def lasting(verdict: Verdict) -> list[Finding]:
    """What a fresh screening cannot find again, and the next person must still see: judgements, and age."""
    kept = [
        finding
        for finding in verdict.findings
        if finding.kind == "pattern"
        or (finding.kind == "gate" and finding.code not in _SCREENED and finding.id not in ("paused", "checks"))
    ]
    if verdict.reason in _NOT_SCREENED and not any(finding.blocking for finding in kept):
        claim = " ".join(filter(None, (verdict.reason.meaning, verdict.detail)))
        kept.append(Finding(id=verdict.reason.value, kind="gate", code=verdict.reason, claim=claim))
    return kept


def _mark(finding: Finding) -> tuple[object, ...]:
    """What version 1 told findings apart by. Those that it stored have no code, and their text can never change."""
    if finding.kind == "plan":
        return finding.kind, finding.id, finding.claim
    failed = finding.code == Reason.RULE_ERROR if finding.code else finding.claim.startswith("Could not be evaluated")
    return finding.kind, finding.id, failed and finding.kind != "gate"
