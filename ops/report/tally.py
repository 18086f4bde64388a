"""Counts the audit trail into a report. An action belongs to the time of its first verdict."""

from collections import Counter
from collections.abc import Hashable
from datetime import datetime

from pydantic import ValidationError

from secondpass.ops.audit import meaning
from secondpass.ops.audit.source import Source
from secondpass.ops.report import figures
from secondpass.ops.report.advice import advise
from secondpass.ops.report.figures import Report, ratio
from secondpass.ops.report.queues import Escalations
from secondpass.ops.report.timeline import Timeline
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.base import clip, to_millis, to_time
from secondpass.schemas.review import Opinion
from secondpass.schemas.verdict import CRITIC_FAILURES, DISMISS_ONLY, Reason, Verdict

TOP = 20
_ALL = ("all", "")
_UNJUDGED = CRITIC_FAILURES | {Reason.BUDGET, Reason.OVERLOADED}
_TIERS = {"fast": "fast", "high": "premium"}
_STAGES: dict[str, set[Reason]] = {
    "intake": {*DISMISS_ONLY, Reason.STALE, Reason.WITHDRAWN, Reason.PAUSED, Reason.UNKNOWN_PARENT},
    "types": {Reason.UNKNOWN_ACTION, Reason.INVALID_ARGUMENTS},
    "rules": {Reason.RULE, Reason.RULE_ERROR, Reason.STALE_SOURCE, Reason.PLAN},
    "limits": {Reason.LIMIT, Reason.RULES_PASSED, Reason.FAST_TRACK},
    "critic": set(),
}
_STAGE_OF = {reason: stage for stage, reasons in _STAGES.items() for reason in reasons}


class Tally:
    """`harmful` names the actions that are later marked as incidents, so that no other need be remembered."""

    def __init__(self, harmful: set[meaning.Identity], since: datetime | None, until: datetime | None) -> None:
        self._harmful, self._since, self._until = harmful, since, until
        self._times: list[datetime] = []
        self._timeline, self._escalations = Timeline(), Escalations()
        self._stakes: dict[meaning.Identity, str] = {}
        self._watched: dict[meaning.Identity, tuple[datetime, list[tuple[str, str]]] | None] = {}
        self._stages, self._proposed = Counter[tuple[str, bool]](), Counter[tuple[str, str]]()
        self._findings, self._examples = Counter[tuple[str, str, str]](), dict[tuple[str, str, str], str]()
        self._cited, self._troubled, self._counts = Counter[str](), Counter[str](), Counter[str]()
        self._costs: dict[str, figures.Cost] = {}

    def add(self, record: AuditRecord) -> None:
        key, verdict = meaning.identity(record), meaning.new_verdict(record)
        if proposal := meaning.new_proposal(record):
            self._stakes[key] = str(proposal.get("stakes"))
        if record.event == "opinion" and self._within(record.at):
            self._call(record)
        if verdict and verdict.revision == 1:
            stakes = self._stakes.pop(key, None)
            if self._within(record.at):
                self._action(record.at, verdict, verdict.tier or (stakes and _TIERS.get(stakes, "standard")))
            elif key in self._harmful:
                self._watched[key] = None
            return
        self._escalations.follow(record)
        if key in self._harmful and (said := meaning.applied_resolution(record)) and said.decision == "incident":
            # One that is older than the trail counts when it was marked.
            if (action := self._watched.get(key, (record.at, [_ALL]))) and self._within(action[0]):
                self._timeline.at(to_millis(action[0])).update((group, "incidents") for group in action[1])
            self._watched[key] = None

    def _within(self, at: datetime) -> bool:
        return (self._since is None or at >= self._since) and (self._until is None or at < self._until)

    def _action(self, at: datetime, verdict: Verdict, tier: str | None) -> None:
        self._times = [min([at, *self._times]), max([at, *self._times])]
        # Agents can invent actions without bound; the policy's are few.
        listed = verdict.action is not None and verdict.reason not in (*DISMISS_ONLY, Reason.UNKNOWN_ACTION)
        groups = [_ALL, *([("tier", tier)] if tier else []), *([("action", verdict.action or "")] if listed else [])]
        executed, escalated = verdict.outcome == "execute", verdict.outcome == "escalate"
        unjudged = verdict.reason in _UNJUDGED
        marks = ["actions", *["escalated"] * escalated, *["unjudged"] * (escalated and unjudged)]
        self._timeline.at(to_millis(at)).update([(group, mark) for group in groups for mark in marks])
        if (verdict.subject, verdict.id) in self._harmful:
            self._watched[verdict.subject, verdict.id] = at, groups
        self._stages[_STAGE_OF.get(verdict.reason, "critic"), executed] += 1
        self._counts["flagged"] += verdict.flagged
        self._counts["failures"] += verdict.reason in CRITIC_FAILURES
        if escalated:
            self._escalations.open(verdict)
        if listed:
            who = verdict.agent or "(unnamed)", verdict.action or ""
            self._proposed[who] += 1
            for id, claim in {finding.id: finding.claim for finding in verdict.findings}.items():
                self._findings[*who, id] += 1
                self._examples[*who, id] = claim
        for source in set(verdict.sources or ()):
            self._cited[source] += 1
            self._troubled[source] += (verdict.flagged or not executed) and not unjudged

    def _call(self, record: AuditRecord) -> None:
        """Late and repeated opinions were paid for too."""
        try:
            opinion = Opinion.model_validate(record.input)
        except ValidationError:
            return
        if opinion.deferred and opinion.cost is None:  # It only queued.
            return
        cost = self._costs.setdefault(opinion.tier, figures.Cost(opinion.tier))
        cost.calls += 1
        cost.unpriced_calls += opinion.cost is None and opinion.status in ("answered", "truncated")
        cost.input_tokens += opinion.input_tokens or 0
        cost.output_tokens += opinion.output_tokens or 0
        cost.cost += opinion.cost or 0

    def report(self, source: str, caveats: list[str]) -> Report:
        periods = self._timeline.periods()
        totals = sum((counts for _, counts in periods), Counter[Hashable]())
        actions, escalated, incidents = (totals[_ALL, mark] for mark in ("actions", "escalated", "incidents"))
        funnel, entered = [], actions
        for stage in _STAGES:
            funnel.append(figures.Stage(stage, entered, self._stages[stage, False], self._stages[stage, True]))
            entered -= funnel[-1].stopped + funnel[-1].executed
        automated, causes = sum(stage.executed for stage in funnel), self._escalations.causes()
        named = sorted({key[0] for key in totals if isinstance(key, tuple)})
        tiers, by_action = ([self._group(group) for group in named if group[0] == kind] for kind in ("tier", "action"))
        return Report(
            source=source,
            first=min(self._times, default=None),
            last=max(self._times, default=None),
            actions=actions,
            automated=automated,
            flagged=self._counts["flagged"],
            escalated=escalated,
            incidents=incidents,
            automation_rate=ratio(automated, actions),
            net_automation_rate=ratio(automated - figures.INCIDENT_WEIGHT * incidents, actions),
            escalation_rate=ratio(escalated, actions),
            false_escalation_rate=ratio(sum(c.false for c in causes), sum(c.decided for c in causes)),
            critic_failure_rate=ratio(self._counts["failures"], funnel[-1].entered),
            funnel=funnel,
            endings=self._escalations.endings(),
            period_seconds=self._timeline.seconds,
            periods=[_period(to_time(start), counts) for start, counts in periods],
            queues=self._escalations.queues(),
            false_escalations=[cause for cause in causes if cause.false][:TOP],
            recurring_findings=[
                figures.RecurringFinding(
                    *key, count, ratio(count, self._proposed[key[:2]]), clip(self._examples[key], 200)
                )
                for key, count in self._findings.most_common(TOP)
                if count > 1
            ],
            sources=[
                figures.SourceFigures(name, self._cited[name], count, ratio(count, self._cited[name]))
                for name, count in self._troubled.most_common(TOP)
                if count > 1
            ],
            costs=[cost for _, cost in sorted(self._costs.items())],
            tiers=tiers,
            by_action=by_action,
            advice=[*advise("tier", tiers), *advise("action", by_action)],
            caveats=caveats,
        )

    def _group(self, group: tuple[str, str]) -> figures.Group:
        rows = [counts for _, counts in self._timeline.periods()]
        marks = ("actions", "escalated", "unjudged", "incidents")
        actions, escalated, unjudged, incidents = (sum(counts[group, mark] for counts in rows) for mark in marks)
        # Periods are not split, so the halves are as near to equal in actions as periods allow.
        seen = harmed = 0
        for counts in rows:
            if seen and 2 * seen + counts[group, "actions"] > actions:
                break
            seen, harmed = seen + counts[group, "actions"], harmed + counts[group, "incidents"]
        trend = ratio(harmed, seen), ratio(incidents - harmed, actions - seen)
        return figures.Group(group[1], actions, escalated, unjudged, ratio(escalated, actions), incidents, *trend)


def _period(start: datetime, counts: Counter[Hashable]) -> figures.Period:
    actions, escalated, incidents = (counts[_ALL, mark] for mark in ("actions", "escalated", "incidents"))
    return figures.Period(start, actions, escalated, incidents, ratio(escalated, actions))


async def build_report(trail: Source, since: datetime | None = None, until: datetime | None = None) -> Report:
    harmful = {meaning.identity(record) async for record in trail.records("Finding incidents", b'"incident"')}
    tally = Tally(harmful, since, until)
    async for record in trail.records("Counting"):
        tally.add(record)
    return tally.report(trail.name, trail.caveats())
