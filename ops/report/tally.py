"""Counts actions into a report. An action belongs to the time of its first verdict."""

from collections import Counter
from collections.abc import Hashable
from datetime import datetime

from secondpass.ops.audit.index import ModelCall
from secondpass.ops.audit.records import PolicyInForce, critic_failed
from secondpass.ops.audit.summary import ActionSummary
from secondpass.ops.report import figures
from secondpass.ops.report.advice import advise_on_groups, advise_on_queues
from secondpass.ops.report.figures import Report, ratio
from secondpass.ops.report.queues import Escalations, reason_of, was_needed
from secondpass.ops.report.timeline import Timeline
from secondpass.ops.report.wrong import SpotChecks
from secondpass.schemas.base import clip, to_millis, to_time
from secondpass.schemas.verdict import CRITIC_FAILURES, DISMISS_ONLY, REVIEWABLE_AGAIN, Reason, Verdict

TOP = 20
_ALL = ("all", "")
_UNJUDGED = REVIEWABLE_AGAIN - {Reason.PAUSED, Reason.UNKNOWN_ACTION} | {Reason.STALE, Reason.TOO_LARGE}
_TIERS = {"fast": "fast", "high": "premium"}
_STAGES: dict[str, set[Reason]] = {
    "intake": {*DISMISS_ONLY, Reason.STALE, Reason.WITHDRAWN, Reason.PAUSED, Reason.UNKNOWN_PARENT},
    "types": {Reason.UNKNOWN_ACTION, Reason.INVALID_ARGUMENTS},
    "rules": {Reason.LOOKUP_FAILED, Reason.RULE, Reason.RULE_ERROR, Reason.STALE_SOURCE, Reason.PLAN},
    "limits": {Reason.LIMIT, Reason.RULES_PASSED, Reason.FAST_TRACK},
    "critic": set(),
}
_STAGE_OF = {reason: stage for stage, reasons in _STAGES.items() for reason in reasons}


def _stage(verdict: Verdict) -> str:
    """A sign-off, and the end of an agent's rounds, come from the rules where no critic was asked."""
    by_rule = verdict.tier is None and not critic_failed(verdict) and any(finding.then for finding in verdict.findings)
    return _STAGE_OF.get(verdict.reason, "rules" if by_rule else "critic")


def _cause(action: ActionSummary, judgement: Verdict) -> str:
    """Why an escalated action needed a person, as a field of `figures.Group`."""
    if action.signed_off:
        return "sign_offs"
    # One that executed when it was sent back had been escalated for the pause or the outage alone.
    reason = action.verdicts[0].reason if judgement.final else judgement.reason
    return "paused" if reason == Reason.PAUSED else "unjudged" if reason in _UNJUDGED else "stopped"


class Tally:
    def __init__(self, as_of: datetime | None) -> None:
        self._as_of = as_of
        self._times: list[datetime] = []
        self._timeline, self._escalations = Timeline(), Escalations(to_millis(as_of) if as_of else 0)
        self._stages, self._proposed = Counter[tuple[str, bool]](), Counter[tuple[str, str]]()
        self._findings, self._examples = Counter[tuple[str, str, str]](), dict[tuple[str, str, str], str]()
        self._cited, self._troubled, self._counts = Counter[str](), Counter[str](), Counter[str]()
        self._costs: dict[str, figures.Cost] = {}
        self._spot_checks = SpotChecks()

    def add(self, action: ActionSummary) -> None:
        self._spot_checks.add(action)
        first, judgement, at = action.first_verdict, action.judgement, action.counted_at
        if not (first and judgement):
            if action.incident:  # It is older than the trail, and counts from its first record there.
                self._timeline.at(to_millis(at))[_ALL, "incidents"] += 1
            return
        self._times = [min([at, *self._times]), max([at, *self._times])]
        # Agents can invent actions without bound; the policy's are few.
        listed = first.action is not None and first.reason not in (*DISMISS_ONLY, Reason.UNKNOWN_ACTION)
        tier = judgement.tier or (action.stakes and _TIERS.get(action.stakes, "standard"))
        groups = [_ALL, *([("tier", tier)] if tier else []), *([("action", first.action or "")] if listed else [])]
        marks = ["actions", *["incidents"] * action.incident]
        if first.outcome == "escalate":
            self._escalations.add(action)
            marks += ["escalated", _cause(action, judgement)]
            if "stopped" in marks and (needed := was_needed(action)) is not None:
                marks.append("upheld" if needed else "overruled")
        self._timeline.at(to_millis(at)).update([(group, mark) for group in groups for mark in marks])
        self._stages[_stage(first), first.outcome == "execute"] += 1
        self._counts["flagged"] += first.doubted
        self._counts["critic failures"] += critic_failed(first)
        self._counts["denied"] += (first.outcome, first.reason) == ("reject", Reason.RULE)
        self._counts["returned"] += first.outcome in ("revise", "clarify")
        self._counts["failed"] += action.result is not None and action.result.status == "failed"
        self._add_findings(judgement, listed)

    def _add_findings(self, verdict: Verdict, listed: bool) -> None:
        """Neither the agent nor its sources are to blame for a pause, an outage or a sign-off."""
        blameless = (Reason.PAUSED, Reason.LOOKUP_FAILED, Reason.SIGN_OFF)
        faults = [each for each in verdict.findings if each.then != "sign_off"]
        faults = [each for each in faults if reason_of(each, verdict) not in {*blameless, *CRITIC_FAILURES}]
        if listed:
            who = verdict.agent or "(unnamed)", verdict.action or ""
            self._proposed[who] += 1
            for id, claim in {finding.id: finding.claim for finding in faults}.items():
                self._findings[*who, id] += 1
                self._examples[*who, id] = claim
        troubled = verdict.doubted or verdict.outcome != "execute"
        if verdict.reason in blameless:
            troubled = any(finding.blocking for finding in faults)
        for source in set(verdict.sources or ()):
            self._cited[source] += 1
            self._troubled[source] += troubled and verdict.reason not in _UNJUDGED

    def add_call(self, call: ModelCall) -> None:
        """Late and repeated opinions were paid for too."""
        if call.deferred and call.cost is None:  # It only queued.
            return
        cost = self._costs.setdefault(call.tier, figures.Cost(call.tier))
        cost.calls += 1
        cost.unpriced_calls += call.cost is None and call.status in ("answered", "truncated")
        cost.input_tokens += call.input_tokens or 0
        cost.output_tokens += call.output_tokens or 0
        cost.cost += call.cost or 0

    def report(self, source: str, caveats: list[str], policies: list[PolicyInForce]) -> Report:
        periods = self._timeline.periods()
        totals = sum((counts for _, counts in periods), Counter[Hashable]())
        actions, escalated, incidents = (totals[_ALL, mark] for mark in ("actions", "escalated", "incidents"))
        funnel, entered = [], actions
        for stage in _STAGES:
            funnel.append(figures.Stage(stage, entered, self._stages[stage, False], self._stages[stage, True]))
            entered -= funnel[-1].stopped + funnel[-1].executed
        automated, queues = sum(stage.executed for stage in funnel), self._escalations.queues()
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
            false_escalation_rate=ratio(self._escalations.false, self._escalations.decided),
            critic_failure_rate=ratio(self._counts["critic failures"], funnel[-1].entered),
            funnel=funnel,
            endings=self._escalations.endings(),
            period_seconds=self._timeline.seconds,
            periods=[_period(to_time(start), counts) for start, counts in periods],
            queues=queues,
            false_escalations=self._escalations.false_by_check()[:TOP],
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
            advice=[
                *advise_on_groups("tier", tiers),
                *advise_on_groups("action", by_action),
                *advise_on_queues(queues),
            ],
            caveats=caveats,
            as_of=self._as_of,
            sign_offs=totals[_ALL, "sign_offs"],
            denied=self._counts["denied"],
            returned=self._counts["returned"],
            failed_executions=self._counts["failed"],
            wrong=self._spot_checks.figures(),
            policies=policies,
        )

    def _group(self, group: tuple[str, str]) -> figures.Group:
        rows = [counts for _, counts in self._timeline.periods()]
        marks = (
            "actions",
            "escalated",
            "incidents",
            "unjudged",
            "paused",
            "sign_offs",
            "stopped",
            "upheld",
            "overruled",
        )
        totals = {mark: sum(counts[group, mark] for counts in rows) for mark in marks}
        actions, incidents = totals["actions"], totals["incidents"]
        # Periods are not split, so the halves are as near to equal in actions as periods allow.
        seen = harmed = 0
        for counts in rows:
            if seen and 2 * seen + counts[group, "actions"] > actions:
                break
            seen, harmed = seen + counts[group, "actions"], harmed + counts[group, "incidents"]
        return figures.Group(
            name=group[1],
            escalation_rate=ratio(totals["escalated"], actions),
            earlier_incident_rate=ratio(harmed, seen),
            later_incident_rate=ratio(incidents - harmed, actions - seen),
            **totals,
        )


def _period(start: datetime, counts: Counter[Hashable]) -> figures.Period:
    actions, escalated, incidents = (counts[_ALL, mark] for mark in ("actions", "escalated", "incidents"))
    return figures.Period(start, actions, escalated, incidents, ratio(escalated, actions))
