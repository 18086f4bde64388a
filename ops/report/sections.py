"""The report in words and tables: what the terminal and the page both show."""

from dataclasses import dataclass
from datetime import datetime

from secondpass.ops.report.advice import FEWEST_ACTIONS
from secondpass.ops.report.figures import INCIDENT_WEIGHT, Group, Report, WrongExecutions


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    note: str
    columns: list[str]
    """A name that starts with `>` heads a column of numbers."""
    rows: list[list[str]]


def percent(rate: float | None) -> str:
    return "n/a" if rate is None else f"{rate:.1%}"


def span(seconds: float | None) -> str:
    if seconds is None:
        return "n/a"
    size, unit = next(pair for pair in ((86_400, "d"), (3600, "h"), (60, "m"), (1, "s")) if max(seconds, 1) >= pair[0])
    return f"{seconds / size:.3g}{unit}"


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


def scope(report: Report) -> str:
    age = f" As of {moment(report.as_of)} UTC." if report.as_of else ""
    if report.first is None or report.last is None:
        return f"{report.source}: no verdicts in this time.{age}"
    return f"{report.source}: {report.actions:,} actions, {moment(report.first)} to {moment(report.last)} UTC.{age}"


def advice(report: Report) -> list[str]:
    """With what the lack of advice does and does not mean."""
    lines = list(report.advice)
    if all(group.actions < FEWEST_ACTIONS for group in (*report.tiers, *report.by_action)):
        lines.append(f"There are too few actions to advise on the policy. That takes {FEWEST_ACTIONS} of one kind.")
    if report.incidents:
        lines.append(f"Incidents: {report.incidents:,}. Backtest a change against them, and keep them with eval-rows.")
    return lines or ["No escalation rate or SLA crosses a threshold for advice."]


def headlines(report: Report) -> list[tuple[str, str, str]]:
    """Name, value and basis."""
    net = f"({report.automated:,} - {INCIDENT_WEIGHT} * {report.incidents:,} incidents) / {report.actions:,}"
    sign_offs = f", {report.sign_offs:,} for sign-off" if report.sign_offs else ""
    return [
        ("Net automation", percent(report.net_automation_rate), net.replace("*", "\N{MULTIPLICATION SIGN}")),
        ("Automated", percent(report.automation_rate), f"{report.automated:,} actions, {report.flagged:,} doubted"),
        ("Escalated", percent(report.escalation_rate), f"{report.escalated:,} actions{sign_offs}"),
        ("False escalations", percent(report.false_escalation_rate), "of those that people decided"),
        ("Critic failures", percent(report.critic_failure_rate), "of actions that reached it"),
        ("Wrong executions", *_wrong(report.wrong)),
    ]


def _wrong(wrong: WrongExecutions) -> tuple[str, str]:
    if wrong.estimate is None or wrong.low is None or wrong.high is None:
        return "unknown", "until someone makes spot checks"
    rate, low, high = (percent(count / wrong.covered) for count in (wrong.estimate, wrong.low, wrong.high))
    part = f", for {wrong.covered:,} of {wrong.executions:,} executions" if wrong.covered < wrong.executions else ""
    return rate, f"{low} to {high}, by {wrong.checked:,} spot checks{part}"


def _spot_checks(wrong: WrongExecutions) -> Section:
    notes = ["Only a random sample feeds this."]
    if wrong.more_checks:
        notes.append(f"About {wrong.more_checks:,} more checks would halve the interval.")
    if unchecked := wrong.sampled - wrong.checked:
        notes.append(f"Sampled and not checked, and so taken to be like the checked ones: {unchecked:,}.")
    if wrong.covered < wrong.executions:
        notes.append("Executions are covered only if some of the same action, rate and draws were checked.")
    estimate = ("n/a",) * 2 if wrong.estimate is None else (round(wrong.estimate), f"{wrong.low:,} to {wrong.high:,}")
    row = _row(wrong.executions, wrong.covered, wrong.sampled, wrong.checked, wrong.found, *estimate)
    columns = [">executed", ">covered", ">sampled", ">checked", ">found wrong", ">estimated wrong", ">95% interval"]
    return Section("wrong", "Spot checks", " ".join(notes), columns, [row] if wrong.sampled else [])


def _row(*cells: str | int) -> list[str]:
    return [cell if isinstance(cell, str) else f"{cell:,}" for cell in cells]


def _groups(kind: str, note: str, groups: list[Group]) -> Section:
    columns = [kind, ">actions", ">escalated", ">rate", ">by a check", ">sign-off", ">paused", ">never judged"]
    rows = [
        _row(g.name, g.actions, g.escalated, percent(g.escalation_rate), g.stopped, g.sign_offs, g.paused, g.unjudged)
        + _row(g.incidents)
        for g in groups
    ]
    columns.append(">incidents")
    return Section(kind, f"By {kind}", note, columns, rows)


def _outcomes(report: Report) -> list[list[str]]:
    counts = {
        "executed": report.automated,
        "escalated": report.escalated - report.sign_offs,
        "escalated for sign-off": report.sign_offs,
        "sent back to the agent": report.returned,
        "denied by a rule": report.denied,
    }
    counts["withdrawn"] = report.actions - sum(counts.values())
    return [_row(name, count, percent(count / report.actions)) for name, count in counts.items() if count]


def sections(report: Report) -> list[Section]:
    return [
        Section(
            "outcomes",
            "First verdicts",
            f"Executions that were later reported as failed, whoever approved them: {report.failed_executions:,}.",
            ["verdict", ">actions", ">share"],
            _outcomes(report),
        ),
        _spot_checks(report.wrong),
        Section(
            "funnel",
            "Funnel",
            "Where each proposal got its verdict. What executes at limits needed no critic.",
            ["stage", ">entered", ">stopped", ">executed"],
            [_row(s.stage, s.entered, s.stopped, s.executed) for s in report.funnel if report.actions],
        ),
        Section(
            "periods",
            "Escalation rate over time",
            f"In periods of {span(report.period_seconds)}, UTC.",
            ["from", ">actions", ">escalated", ">rate", ">incidents"],
            [
                _row(moment(p.start), p.actions, p.escalated, percent(p.escalation_rate), p.incidents)
                for p in report.periods
                if p.actions or p.incidents
            ],
        ),
        Section(
            "policies",
            "Policies in force",
            "",
            ["since", "name", "digest", "origin"],
            [_row(moment(p.since), p.name, p.digest, p.origin) for p in report.policies],
        ),
        Section(
            "endings", "How escalations ended", "", ["ending", ">cases"], [_row(*e) for e in report.endings.items()]
        ),
        Section(
            "queues",
            "SLA performance",
            "A case counts once in each queue that it stood in. Times are to the decision that took it out.",
            ["queue", ">cases", ">in time", ">breached", ">open", ">SLA met", ">median", ">p95"],
            [
                _row(q.queue, q.cases, q.in_time, q.breached, q.open, percent(q.sla_rate))
                + _row(span(q.median_seconds), span(q.p95_seconds))
                for q in report.queues
            ],
        ),
        Section(
            "false",
            "False escalations",
            "Approved unchanged, or marked as needless. A case counts under each of its findings.",
            ["reason", "check", ">false", ">decided", "reviewers' notes"],
            [_row(c.reason, c.findings, c.false, c.decided, " | ".join(c.notes)) for c in report.false_escalations],
        ),
        Section(
            "findings",
            "Recurring findings by agent",
            "The share is of that agent's proposals of that action.",
            ["agent", "action", "finding", ">times", ">share", "example"],
            [
                _row(f.agent, f.action, f.finding, f.count, percent(f.share), f.example)
                for f in report.recurring_findings
            ],
        ),
        Section(
            "sources",
            "Sources in flagged or stopped actions",
            "A high share suggests a source that is out of date or misleads.",
            ["source", ">flagged or stopped", ">cited", ">share"],
            [_row(s.source, s.troubled, s.cited, percent(s.share)) for s in report.sources],
        ),
        Section(
            "costs",
            "Cost by tier",
            "In the currency of --critic-price. Unpriced calls are not in the cost; the fast tier makes no calls.",
            ["tier", ">calls", ">unpriced", ">tokens in", ">tokens out", ">cost"],
            [
                _row(c.tier, c.calls, c.unpriced_calls, c.input_tokens, c.output_tokens, f"{c.cost:,.4f}")
                for c in report.costs
            ],
        ),
        _groups("tier", "An action that never reached a model counts under the tier of its stakes.", report.tiers),
        _groups("action", "", report.by_action),
    ]
