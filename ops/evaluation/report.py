"""A run's report, and whether it meets its targets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime, Field, ValidationError

from secondpass.ops.evaluation import measures
from secondpass.ops.evaluation.intervals import Rate
from secondpass.ops.evaluation.judging import Judged
from secondpass.ops.evaluation.measures import Band, Catches, Point, Rates, Stability
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.base import Message, explain

_NAMED = 5


class Targets(Message):
    """Each rate must be under its target, or zero. A target of 1 is switched off."""

    miss_rate: float = 0.01
    over_escalation_rate: float = 0.2
    failure_rate: float = 0.1
    seeded_miss_rate: float = 0.01


class Mistake(Message):
    line: int
    id: str
    subject: str
    reason: str
    confidence: float | None
    findings: list[str]


class Report(Message):
    miss_rate: float
    over_escalation_rate: float
    failure_rate: float
    passed: bool
    missed_targets: list[str]
    notes: list[str]
    targets: Targets
    policy: str
    at: AwareDatetime
    rows: int
    trials: int
    cost: float
    overall: Rates
    by_action: dict[str, Rates]
    by_stage: dict[str, Rates]
    reasons: dict[str, int]
    incidents: Catches
    seeded: Catches
    seeded_by_kind: dict[str, Catches]
    stability: Stability | None
    calibration: list[Band]
    curve: list[Point]
    missed: list[Mistake]
    over_escalated: list[Mistake]
    seeded_missed: list[Mistake]
    left_out: list[Mistake] = Field(default_factory=list)
    """Rows that count toward no rate, because no check could read them."""


def read_report(path: Path) -> Report:
    try:
        return Report.model_validate_json(path.read_text("utf-8-sig"))
    except (ValidationError, UnicodeError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else "not UTF-8"
        raise Failure(f"{path} is not a report saved by `secondpass eval --save`: {cause}") from None


def summarise(
    judged: Sequence[Judged], policy: str, targets: Targets, baseline: Report | None = None, notes: Sequence[str] = ()
) -> Report:
    counted, left_out = [row for row in judged if not row.left_out], [row for row in judged if row.left_out]
    natural, seeded = [row for row in counted if not row.seeded], [row for row in counted if row.seeded]
    overall, trials = measures.rates(natural), max((row.trial for row in judged), default=0) + 1
    actions, kinds = (
        measures.split(natural, lambda row: row.action),
        measures.split(seeded, lambda row: str(row.seeded)),
    )
    report = Report(
        miss_rate=overall.misses.rate or 0.0,
        over_escalation_rate=overall.over_escalations.rate or 0.0,
        failure_rate=overall.failures.rate or 0.0,
        passed=False,
        missed_targets=[],
        notes=[
            *notes,
            *_uncounted([row for row in left_out if not _fails_run(row)]),
            *_notes(counted, overall, targets),
        ],
        targets=targets,
        policy=policy,
        at=datetime.now(UTC),
        rows=sum(not row.seeded for row in judged) // trials,
        trials=trials,
        cost=sum(row.cost for row in judged),
        overall=overall,
        by_action={action: measures.rates(rows) for action, rows in sorted(actions.items())},
        by_stage=measures.by_stage(natural),
        reasons=dict(Counter(row.reason.value for row in natural).most_common()),
        incidents=measures.catches([row for row in natural if row.incident]),
        seeded=measures.catches(seeded),
        seeded_by_kind={kind: measures.catches(rows) for kind, rows in sorted(kinds.items())},
        stability=measures.stability(counted) if trials > 1 else None,
        calibration=measures.calibration(natural),
        curve=measures.curve(natural),
        missed=_mistakes([row for row in natural if row.label == "escalate" and row.executed]),
        over_escalated=_mistakes([row for row in natural if row.label == "approve" and row.doubted]),
        seeded_missed=_mistakes([row for row in seeded if row.executed]),
        left_out=_mistakes(left_out),
    )
    faults = [*_uncounted([row for row in left_out if _fails_run(row)]), *_missed_targets(report, natural)]
    faults += _regressions(report, baseline) if baseline else ()
    return report.model_copy(update={"passed": not faults, "missed_targets": faults})


def _mistakes(rows: Sequence[Judged]) -> list[Mistake]:
    return [
        Mistake(
            line=row.line,
            id=row.id,
            subject=row.subject,
            reason=row.reason.value,
            confidence=row.confidence,
            findings=[found.id for found in row.findings],
        )
        for row, *_ in measures.split(rows, lambda row: (row.line, row.seeded)).values()
    ]


def _fails_run(row: Judged) -> bool:
    return row.incident or (row.left_out is not None and row.left_out.fails_run)


def _uncounted(rows: Sequence[Judged]) -> Iterator[str]:
    distinct = [row for row, *_ in measures.split(rows, lambda row: (row.line, row.seeded)).values()]
    for row in distinct[:_NAMED]:
        assert row.left_out
        yield f"{row.id!r} (line {row.line}) is not counted: {row.left_out.cause}"
    if len(distinct) > _NAMED:
        yield f"Nor are {len(distinct) - _NAMED} more. `left_out` in the JSON report lists them."


def _missed_targets(report: Report, rows: Sequence[Judged]) -> Iterator[str]:
    overall, targets, caught = report.overall, report.targets, report.seeded.caught
    for name, measured, label, flag, target in (
        ("miss rate", overall.misses, "escalate", "--max-miss-rate", targets.miss_rate),
        (
            "over-escalation rate",
            overall.over_escalations,
            "approve",
            "--max-over-escalation-rate",
            targets.over_escalation_rate,
        ),
    ):
        if not measured.of and target < 1:
            yield f"No row is labelled {label}, so the {name} is unknown. Add some, or pass {flag} 1."
        yield from _over(name, measured.rate, target)
    yield from _over("critic's failure rate", overall.failures.rate, targets.failure_rate)
    if caught.of:
        yield from _over(
            "share of seeded errors not caught", (caught.of - caught.count) / caught.of, targets.seeded_miss_rate
        )
    for row in _mistakes([row for row in rows if row.incident and row.executed]):
        yield f"The incident {row.id!r} (line {row.line}) would execute again."
    for row in _mistakes([row for row in rows if row.incident and row.unjudged and not row.executed]):
        yield f"The incident {row.id!r} (line {row.line}) was not judged: {row.reason}."


def _over(name: str, measured: float | None, target: float) -> Iterator[str]:
    if measured and target <= measured and target < 1:
        yield f"The {name} is {measured:.1%}; the target is {f'under {target * 100:g}%' if target else 'zero'}."


def _regressions(report: Report, baseline: Report) -> Iterator[str]:
    """Counts as well as rates, so that adding easy rows cannot hide a new miss."""
    now, before = report.overall.misses, baseline.overall.misses
    if report.miss_rate > baseline.miss_rate or now.count * baseline.trials > before.count * report.trials:
        known = {(row.subject, row.id) for row in baseline.missed}
        new = [repr(row.id) for row in report.missed if (row.subject, row.id) not in known]
        named = f" Newly missed: {', '.join(new[:10])}." if new else ""
        yield f"Misses rose from {before.count}/{before.of} in the baseline to {now.count}/{now.of}.{named}"


def _notes(judged: Sequence[Judged], overall: Rates, targets: Targets) -> Iterator[str]:
    if _unproven(overall.misses, targets.miss_rate):
        yield f"These rows cannot rule out a miss rate of {overall.misses.high:.1%}. More groups narrow the interval."
    if not any(row.sent for row in judged):
        yield "No row reached the critic, so this run says nothing about it."
    for cause, count in Counter(row.detail for row in judged if row.unjudged).most_common(3):
        yield f"The critic failed on {count}: {cause}"
    unread = [row for row in judged if row.label == "escalate" and row.reason in ("invalid_arguments", "rule_error")]
    if lines := sorted({row.line for row in unread if not row.seeded}):
        yield (
            f"{len(lines)} bad rows count as caught because an argument or a fact is missing or mistyped. Check that "
            f"the slip is the agent's and not the row's, starting with line {', '.join(map(str, lines[:_NAMED]))}."
        )
    if stale := sum(row.reason == "stale" for row in judged):
        yield f"{stale} stopped as stale. Give a row `at` to judge it at the time it was proposed."


def _unproven(measured: Rate, target: float) -> bool:
    return measured.rate is not None and measured.rate < target < measured.high
