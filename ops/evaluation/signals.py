"""Six signals of a sound policy. Where the core can be asked what would happen, it is."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import permutations
from pathlib import Path

from secondpass.agents.review.judgement import grade, judge
from secondpass.agents.rules.rulebook import CompiledAction, Rulebook
from secondpass.ops.evaluation.certificate import why_void
from secondpass.ops.evaluation.report import read_report
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.review import Opinion

_RANK = {"low": 0, "medium": 1, "high": 2}


def signals(rulebook: Rulebook, report: Path, max_age: timedelta, **models: str | None) -> dict[str, list[str]]:
    """For each signal, what is wrong. It passes if nothing is."""
    actions = list(rulebook.actions.values())
    reviewed = [action for action in actions if action.spec.critic != "none"]
    # A calibration's one bar rests on evidence, so the rules of thumb do not apply to it.
    calibrated = rulebook.policy.thresholds.calibration is not None
    guessed = [action for action in reviewed if not calibrated or action.spec.bands or action.spec.thresholds]
    void = [f"{cause} Run `secondpass calibrate` again." for cause in why_void(rulebook, **models)]
    error = Opinion(token="", seen="", subject="", id="", status="error")
    return {
        "timeouts": [f"{a.name} executes when the critic times out." for a in reviewed if _fails_open(a, [])],
        "errors": [f"{a.name} executes when the critic fails." for a in reviewed if _fails_open(a, [error])],
        "patterns": list(_patterns(actions)),
        "thresholds": [*_thresholds(guessed), *void],
        "rules": list(_rules(actions)),
        "eval": list(_recent_eval(rulebook, report, max_age)),
    }


def _fails_open(action: CompiledAction, opinions: list[Opinion]) -> bool:
    proposal = Proposal(id="probe", subject="probe", action=action.name, arguments={})
    ruling = judge(action, proposal, opinions, overdue=True)
    return ruling is not None and ruling.outcome == "execute"


def _patterns(actions: list[CompiledAction]) -> Iterator[str]:
    for action in actions:
        if action.spec.critic == "none":
            if action.spec.criticality == "high":
                yield f"{action.name} is of high criticality, and has no critic."
        elif not action.strict and not any(pattern.blocking for pattern in action.spec.patterns):
            yield f"{action.name} has no blocking pattern, so nothing on its checklist can stop it."


def _bar(action: CompiledAction) -> float:
    """The least confidence at which an approval executes."""
    steps = (step / 1000 for step in range(1001))
    return next((step for step in steps if grade(action, step)[0] in ("execute", "flag")), float("inf"))


def _thresholds(actions: list[CompiledAction]) -> Iterator[str]:
    bars = [(action.name, _RANK[action.spec.criticality], _bar(action)) for action in actions]
    for name, rank, bar in bars:
        if rank and not bar:
            yield f"{name} executes at any confidence, though its criticality is not low."
    for (name, rank, bar), (other, other_rank, other_bar) in permutations(bars, 2):
        if rank > other_rank and bar < other_bar:
            yield f"{name} needs less confidence than {other}, which is less critical."
    if len({rank for _, rank, _ in bars}) > 1 and len({bar for _, _, bar in bars}) == 1:
        yield "Every action needs the same confidence, whatever its criticality."


def _rules(actions: list[CompiledAction]) -> Iterator[str]:
    for action in actions:
        spec = action.spec
        if action.broken or action.misread:
            yield f"A mistake in the policy stops every {action.name} as rule_error."
        if spec.criticality == "low":
            continue
        if spec.arguments is None and spec.plan is None:
            yield f"{action.name} has no schema for its arguments."
        if not (spec.rules or action.limits or spec.plan):
            yield f"{action.name} has no rule or limit."


def _recent_eval(rulebook: Rulebook, path: Path, max_age: timedelta) -> Iterator[str]:
    if not path.exists():
        yield f"There is no report. Run `secondpass eval --save {path}`."
        return
    report = read_report(path)
    if report.policy != rulebook.policy.digest:
        yield f"The policy has changed since {path} was saved."
    if datetime.now(UTC) - report.at > max_age:
        yield f"{path} dates from {report.at:%Y-%m-%d}, more than {max_age.days} days ago."
    yield from report.missed_targets
    if not (report.overall.misses.of and report.overall.over_escalations.of):
        yield f"{path} does not cover both labels."
