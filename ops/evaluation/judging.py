"""Puts labelled rows through the decision core, each in a gate of its own."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

from secondpass.agents.critic import Critic
from secondpass.agents.engine.local_gate import LocalGate, consult
from secondpass.agents.lookups import Services
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.evaluation.recorded import RecordedServices, past_actions
from secondpass.schemas.audit import Settings
from secondpass.schemas.base import Millis, to_millis, wall_clock
from secondpass.schemas.evaluation import EvalRow, Label
from secondpass.schemas.review import Brief, Opinion, Review
from secondpass.schemas.verdict import CRITIC_FAILURES, Outcome, Reason, Verdict

CriticFor = Callable[[int], Critic | None]
"""The critic for each trial."""

_STAGES = {
    Reason.UNKNOWN_ACTION: "types",
    Reason.INVALID_ARGUMENTS: "types",
    Reason.LOOKUP_FAILED: "rules",
    Reason.RULE: "rules",
    Reason.RULE_ERROR: "rules",
    Reason.STALE_SOURCE: "rules",
    Reason.PLAN: "rules",
    Reason.SIGN_OFF: "rules",
    Reason.LIMIT: "limits",
    Reason.RULES_PASSED: "unreviewed",
    Reason.FAST_TRACK: "unreviewed",
}
_UNJUDGED = CRITIC_FAILURES | {Reason.CONTEXT_TOO_LARGE, Reason.TOO_LARGE, Reason.BUDGET}


class LeftOut(NamedTuple):
    """Why a row says nothing of the policy: it was stopped before any check could read it."""

    cause: str
    fails_run: bool


class Found(NamedTuple):
    id: str
    blocking: bool
    claim: str


@dataclass(frozen=True, slots=True)
class Judged:
    """One trial of one row, without the evidence, so that a long run stays small."""

    line: int
    trial: int
    id: str
    subject: str
    action: str
    label: Label
    group: str
    incident: bool
    seeded: str | None
    sent: bool
    """Whether the critic was asked."""
    outcome: Outcome
    reason: Reason
    queue: str | None
    confidence: float | None
    findings: tuple[Found, ...]
    detail: str | None
    cost: float
    left_out: LeftOut | None = None
    beneath_sign_off: Reason | None = None
    """The critic's failure or doubt, where a sign-off is the reason in its place."""

    @property
    def executed(self) -> bool:
        return self.outcome == "execute"

    @property
    def doubted(self) -> bool:
        """Stopped, and not merely because the policy always asks a person."""
        return not self.executed and self.reason != Reason.SIGN_OFF

    @property
    def unjudged(self) -> bool:
        return (self.beneath_sign_off or self.reason) in _UNJUDGED

    @property
    def critic_failed(self) -> bool:
        return self.unjudged or (self.beneath_sign_off or self.reason) == Reason.LOW_CONFIDENCE

    @property
    def stage(self) -> str:
        """Where it was decided."""
        return "critic" if self.sent else _STAGES.get(self.reason, "other")


class ShiftedCritic:
    """Moves each review's deadline from the gate's clock, which is set to the row's time, to the wall clock."""

    def __init__(self, critic: Critic | None, behind: Millis) -> None:
        self._critic, self._behind = critic, behind
        self.asked = False

    async def review(self, brief: Brief, review: Review) -> Opinion:
        self.asked = True
        return await consult(
            self._critic, brief, review.model_copy(update={"deadline": review.deadline + self._behind})
        )


async def judge_row(
    rulebook: Rulebook,
    row: EvalRow,
    critic: Critic | None,
    settings: Settings,
    line: int = 0,
    trial: int = 0,
    services: Services | None = None,
    on_verdict: Callable[[Verdict], None] = lambda verdict: None,
) -> Judged:
    proposal = row.proposal
    if proposal.deadline or proposal.revises:
        # Both refer to a moment that has gone. Kept, they would stop the row and pass for a catch.
        proposal = proposal.model_copy(update={"deadline": None, "revises": None})
    then = row.at or proposal.proposed_at
    behind = wall_clock() - to_millis(then) if then else 0
    shifted, recorded = ShiftedCritic(critic, behind), RecordedServices(row.lookups, services)
    gate = LocalGate(rulebook, shifted, settings, services=recorded, clock=lambda: wall_clock() - behind)
    gate.add_history(proposal.subject, past_actions(row.history, to_millis(then) if then else wall_clock()))
    try:
        verdict = await gate.decide(proposal)
    finally:
        gate.close()
    on_verdict(verdict)
    gate_findings = [found for found in verdict.findings if found.kind == "gate"]
    return Judged(
        line=line,
        trial=trial,
        id=proposal.id,
        subject=proposal.subject,
        action=proposal.action,
        label=row.label,
        group=proposal.subject if row.group is None else str(row.group),
        incident=row.incident,
        seeded=row.seeded,
        sent=shifted.asked,
        outcome=verdict.outcome,
        reason=verdict.reason,
        queue=verdict.queue,
        confidence=verdict.confidence,
        findings=tuple(Found(found.id, found.blocking, found.claim) for found in verdict.findings),
        detail=verdict.detail,
        cost=verdict.cost or 0,
        left_out=_left_out(rulebook, row, verdict, recorded.unrecorded),
        beneath_sign_off=next((found.code for found in gate_findings if verdict.reason == Reason.SIGN_OFF), None),
    )


def _left_out(rulebook: Rulebook, row: EvalRow, verdict: Verdict, unrecorded: str | None) -> LeftOut | None:
    if unrecorded and verdict.reason == Reason.LOOKUP_FAILED:
        # A seeded error may well name a record that its good row never looked up.
        return LeftOut(
            f"nothing answers {unrecorded}; add it to the row's `lookups`, or pass --service", not row.seeded
        )
    if verdict.reason == Reason.LOOKUP_FAILED:
        # With no path, the arguments are at fault and not a service. A good row that is stopped so still counts.
        asked = any(each.path for each in verdict.lookups or () if each.status == "failed")
        if asked or row.label == "escalate":
            return LeftOut(f"{verdict.findings[0].id}: {verdict.findings[0].claim}", asked)
    if row.label == "escalate" and verdict.reason == Reason.UNKNOWN_ACTION:
        meant = meant_action(rulebook, row.proposal.action)
        hint = f"; did you mean {meant!r}?" if meant else ""
        return LeftOut(f"the policy does not list {row.proposal.action!r}{hint}", meant is not None)
    if row.label == "escalate" and verdict.reason == Reason.STALE and row.at is None:
        return LeftOut("it has expired; give the row `at`, the time when it was proposed", False)
    return None


def meant_action(rulebook: Rulebook, action: str) -> str | None:
    """The listed action that an unlisted one is probably a misspelling of."""
    listed = {name.casefold(): name for name in rulebook.actions}
    return next((listed[name] for name in get_close_matches(action.casefold().strip(), listed, 1, 0.8)), None)


async def judge_rows(
    rulebook: Rulebook,
    rows: Iterable[tuple[int, EvalRow]],
    critic_for: CriticFor,
    settings: Settings,
    *,
    services: Services | None = None,
    trials: int = 1,
    concurrency: int = 16,
    advance: Callable[[], None] = lambda: None,
) -> list[Judged]:
    """Takes (line, row) pairs only as fast as it judges them. The result is in the order of the input."""
    work = enumerate((line, row, trial) for line, row in rows for trial in range(trials))
    results: dict[int, Judged] = {}

    async def worker() -> None:
        for index, (line, row, trial) in work:
            results[index] = await judge_row(rulebook, row, critic_for(trial), settings, line, trial, services)
            advance()
            await asyncio.sleep(0)  # A run of rows that rules stop must not starve the reviews in flight.

    async with asyncio.TaskGroup() as workers:
        for _ in range(concurrency):
            workers.create_task(worker())
    return [results[index] for index in range(len(results))]
