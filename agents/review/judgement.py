"""From the critic's opinions to a ruling. The model supplies evidence; the policy says what it means."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from secondpass.agents.review.answers import Unparseable, read_answer
from secondpass.agents.review.evidence import points_at_something
from secondpass.agents.rules.rulebook import CompiledAction
from secondpass.schemas.base import clip
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.review import Answer, Objection, Opinion
from secondpass.schemas.verdict import Finding, Outcome, Reason, Severity

MAX_FINDINGS = 3
_SEVERITIES: dict[str, Severity] = {"low": "low", "medium": "medium", "high": "high", "critical": "high"}
Grade = Literal["execute", "flag", "clarify", "escalate"]


@dataclass(slots=True)
class Ruling:
    """A verdict in the making."""

    outcome: Outcome
    reason: Reason
    findings: Sequence[Finding] = ()
    flagged: bool = False
    confidence: float | None = None
    detail: str | None = None
    band: str | None = None
    question: str | None = None
    candidates: list[str] | None = None
    queues: Sequence[str] = field(default=())
    """Queues that findings beyond the cap of three asked for."""


def escalation(reason: Reason, detail: str | None = None) -> Ruling:
    return Ruling("escalate", reason, detail=detail)


def grade(action: CompiledAction, confidence: float) -> tuple[Grade, str, str]:
    """What an approval at this confidence earns, the name of its band, and why."""
    if bands := action.spec.bands:
        steps: list[tuple[Grade, float]] = [
            ("escalate", bands.escalate_below),
            ("clarify", bands.clarify_below),
            ("flag", bands.flag_below),
        ]
        for name, bound in steps:
            if confidence < bound:
                return name, name, f"Confidence {confidence} is below {name}_below ({bound})."
        return "execute", "execute", f"Confidence {confidence} reaches flag_below ({bands.flag_below})."
    table, suffix = action.table, f"at {action.spec.criticality} criticality."
    if confidence > table.confident_above:
        return table.confident, "confident", f"Confidence {confidence} is above {table.confident_above}, {suffix}"
    if confidence >= table.doubtful_below:
        return table.unsure, "unsure", f"Confidence {confidence} is not above {table.confident_above}, {suffix}"
    return table.doubtful, "doubtful", f"Confidence {confidence} is below {table.doubtful_below}, {suffix}"


def judge(action: CompiledAction, proposal: Proposal, opinions: Sequence[Opinion], *, overdue: bool) -> Ruling | None:
    """None while votes that could change the outcome are still to come."""
    read = [_read(opinion, action.core_version) for opinion in opinions]
    answers = [item for item in read if isinstance(item, Answer)]
    failures = [item for item in read if isinstance(item, Ruling)]
    if len(opinions) < action.spec.votes and overdue:
        failures.append(escalation(Reason.CRITIC_TIMEOUT, "No opinion came before the deadline."))
    ruling = _weigh(action, proposal, answers) if answers else None
    if ruling and ruling.reason == Reason.CRITIC_REJECTED:
        return ruling
    if len(opinions) < action.spec.votes and not overdue:
        return None
    if not failures or (ruling and ruling.outcome == "escalate"):
        return ruling
    if action.table.failed == "flag" and action.spec.votes == 1 and not doubts_itself(action, proposal):
        return replace(failures[0], outcome="execute", flagged=True, band="failed")
    return failures[0]


def doubts_itself(action: CompiledAction, proposal: Proposal, allowed: Sequence[Grade] = ("execute", "flag")) -> bool:
    return proposal.confidence is not None and grade(action, proposal.confidence)[0] not in allowed


def unreviewed(action: CompiledAction, proposal: Proposal) -> Ruling:
    """The ruling where the checks passed and the action has no critic. The agent's own doubt still counts."""
    if proposal.confidence is None:
        return Ruling("execute", Reason.RULES_PASSED)
    return _graded(action, Ruling("execute", Reason.RULES_PASSED, confidence=proposal.confidence), None)


def _read(opinion: Opinion, core_version: int) -> Answer | Ruling:
    if opinion.status == "timeout":
        return escalation(Reason.CRITIC_TIMEOUT, clip(opinion.error or "The model did not answer in time."))
    if opinion.status == "error":
        return escalation(Reason.CRITIC_ERROR, clip(opinion.error or "The critic failed."))
    if opinion.status == "truncated":
        return escalation(Reason.CRITIC_UNPARSEABLE, clip(opinion.error or "The answer was cut short."))
    try:
        return read_answer(opinion.answer or "", core_version)
    except Unparseable as error:
        return escalation(Reason.CRITIC_UNPARSEABLE, clip(str(error)))
    except Exception as error:  # No answer may stop a partition.
        return escalation(Reason.CRITIC_UNPARSEABLE, clip(repr(error)))


def _weigh(action: CompiledAction, proposal: Proposal, answers: list[Answer]) -> Ruling:
    objections = {(item.id, item.location): item for answer in answers for item in answer.findings or ()}
    findings = [_finding(action, proposal, item) for item in objections.values()]
    findings.sort(key=lambda found: (not found.blocking, found.number is None))
    least_sure = min(answers, key=lambda answer: answer.confidence)
    confidence = min(least_sure.confidence, 1.0 if proposal.confidence is None else proposal.confidence)
    rejections = [answer for answer in answers if answer.verdict == "reject"]
    blocked = any(found.blocking for found in findings)
    ruling = Ruling("execute", Reason.APPROVED, findings[:MAX_FINDINGS], bool(findings), confidence)
    if blocked or any(not answer.findings or action.spec.votes > 1 for answer in rejections):
        # An agent can only revise against the checklist. Anything else that the model says is for a person.
        revisable = action.spec.revise and blocked and all(found.number for found in findings)
        return Ruling(
            "revise" if revisable else "escalate",
            Reason.CRITIC_REJECTED,
            ruling.findings,
            confidence=confidence,
            detail=None if findings else "The model rejected it without naming a finding.",
            queues=[found.queue for found in findings if found.queue],
        )
    return _graded(action, ruling, None if rejections else least_sure)


def _graded(action: CompiledAction, ruling: Ruling, approval: Answer | None) -> Ruling:
    assert ruling.confidence is not None
    earned, band, why = grade(action, ruling.confidence)
    if earned in ("execute", "flag"):
        flagged = ruling.flagged or earned == "flag"
        return Ruling("execute", ruling.reason, ruling.findings, flagged, ruling.confidence, why, band)
    doubt = Ruling("escalate", Reason.LOW_CONFIDENCE, ruling.findings, False, ruling.confidence, why, band)
    if earned == "escalate" or approval is None:
        return doubt
    candidates = _distinct(approval.candidates or [])
    if not 2 <= len(candidates) <= 10:
        return replace(doubt, detail=f"{why} The model named {len(candidates)} candidates; a question needs 2 to 10.")
    question = clip((approval.question or "").strip(), 2000)
    if not _names_all(question, candidates):
        question = f"Which do you mean: {', '.join(candidates[:-1])} or {candidates[-1]}?"
    return replace(doubt, outcome="clarify", question=question, candidates=candidates)


def _distinct(candidates: list[str]) -> list[str]:
    kept: dict[str, str] = {}
    for candidate in filter(None, (clip(" ".join(text.split()), 200) for text in candidates)):
        kept.setdefault(candidate.casefold(), candidate)
    return list(kept.values())


def _names_all(question: str, candidates: list[str]) -> bool:
    # Longest first, and each struck out, so that "Plan A Plus" does not also stand for "Plan A".
    for candidate in sorted(candidates, key=len, reverse=True):
        if candidate not in question:
            return False
        question = question.replace(candidate, "\0")
    return True


def _finding(action: CompiledAction, proposal: Proposal, objection: Objection) -> Finding:
    number, pattern = action.patterns.get(objection.id, (None, None))
    blocking = pattern is None or pattern.blocking or action.strict
    location = clip(objection.location or "", 200)
    return Finding(
        id=clip(objection.id, 100),
        severity=_SEVERITIES.get((objection.severity or "").lower(), "high" if blocking else "low"),
        location=location,
        claim=clip(objection.claim or (pattern.check if pattern else "")),
        fix=clip(objection.fix or ""),
        blocking=blocking,
        queue=(pattern.queue or action.queue) if pattern and blocking else None,
        located=points_at_something(action, proposal, location),
        number=number,
    )
