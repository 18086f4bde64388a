"""Finds the lowest bar of confidence at which the miss rate is certified to be under a target."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.evaluation.bounds import RISK, Misses
from secondpass.ops.evaluation.certificate import Models, fingerprints
from secondpass.ops.evaluation.grader import Grader, Numbered
from secondpass.ops.evaluation.judging import Judged
from secondpass.ops.evaluation.measures import Rates, rates
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.base import Message
from secondpass.schemas.policy import Policy, Thresholds, dotted

Candidate = TypeVar("Candidate")
BARS = (*(step / 1000 for step in range(999, 990, -1)), *(step / 100 for step in range(99, -1, -1)))
"""Strictest first, and fixed before any row is seen. A bar of 1 would only switch the critic off."""


class Result(Message):
    certified: bool
    thresholds: dict[str, Any] | None
    """The value of the policy's top-level `thresholds`."""
    needed: int
    max_miss_rate: float
    confidence: float
    groups: int
    """Of bad rows."""
    before: Rates
    after: Rates | None
    model_calls: int
    notes: list[str]


async def last_certified(
    candidates: Sequence[Candidate], certifies: Callable[[Candidate], Awaitable[bool]]
) -> Candidate | None:
    """Fixed-sequence testing: the last before the first that fails, which needs no correction for trying many.

    A lower bar never misses less, so bisection finds the same one.
    """
    passed, failed = -1, len(candidates)
    while failed - passed > 1:
        middle = (passed + failed) // 2
        passed, failed = (middle, failed) if await certifies(candidates[middle]) else (passed, middle)
    return candidates[passed] if passed >= 0 else None


async def calibrate(
    rulebook: Rulebook, rows: Numbered, grader: Grader, models: Models, target: float, floor: float, trials: int
) -> Result:
    """Each candidate is tried as a whole policy in the gate's own core, so the certified decisions are the gate's."""
    candidates = _candidates(rulebook.policy, floor)
    rows = [(line, row) for line, row in rows if not row.seeded]
    bad = [(line, row) for line, row in rows if row.label == "escalate"]

    async def judge(policy: Policy, some: Numbered) -> list[Judged]:
        judged = await grader.judge(Rulebook(policy), some, trials)
        for row in judged:
            if row.left_out and row.left_out.fails_run:
                raise Failure(f"the row on line {row.line} cannot be judged: {row.left_out.cause}")
        return [row for row in judged if not row.left_out]

    async def certifies(policy: Policy) -> bool:
        return _misses(await judge(policy, bad)).certify(target)

    before = await judge(rulebook.policy, rows)
    best = await last_certified(candidates, certifies)
    after = await judge(best or candidates[0], rows)
    misses, thresholds = _misses(after), None
    if best and misses.certify(target):
        record = {"max_miss_rate": target, "groups": misses.groups, "at": f"{datetime.now(UTC):%Y-%m-%d}"}
        record |= models._asdict() | fingerprints(Rulebook(best))
        thresholds = best.thresholds.on_wire() | {"calibration": {k: v for k, v in record.items() if v is not None}}
    return Result(
        certified=thresholds is not None,
        thresholds=thresholds,
        needed=misses.needed(target),
        max_miss_rate=target,
        confidence=1 - RISK,
        groups=misses.groups,
        before=rates(before),
        after=rates(after) if thresholds else None,
        model_calls=grader.calls,
        notes=list(_notes(rulebook, after, len(rows) - len({row.line for row in after}), thresholds is not None)),
    )


def _misses(judged: Sequence[Judged]) -> Misses:
    # A critic that is down stops every row, and would certify anything.
    return Misses.among((row.group, row.executed or row.unjudged) for row in judged if row.label == "escalate")


def _candidates(policy: Policy, floor: float) -> list[Policy]:
    """For each bar, the policy in which an approval executes only above it."""
    cells = {
        level: getattr(policy.thresholds, level).on_wire() | {"unsure": "escalate", "doubtful": "escalate"}
        for level in ("low", "medium", "high")
    }
    tables = (Thresholds(confident_above=bar, doubtful_below=bar, **cells) for bar in BARS if bar >= floor)
    every = [policy.model_copy(update={"thresholds": table}) for table in tables]
    if usable := [candidate for candidate in every if not any(candidate.contradictions())]:
        return usable
    path, fault = next(every[0].contradictions())
    raise Failure(f"{dotted(path)} contradicts every bar ({fault}); take these out, so that the top-level ones apply")


def _notes(rulebook: Rulebook, judged: Sequence[Judged], left_out: int, certified: bool) -> Iterator[str]:
    bad = [row for row in judged if row.label == "escalate"]
    good = [row for row in judged if row.label == "approve"]
    if failed := [row for row in bad if row.unjudged]:
        yield f"{len(failed)} bad rows count as missed, since the critic did not judge them: {failed[0].detail}"
    if left_out:
        yield f"{left_out} rows are left out, since no check could read them. `eval` lists them."
    if incidents := sorted({row.line for row in bad if row.incident and row.executed}):
        yield f"Incidents still execute, on lines {', '.join(map(str, incidents))}. See `secondpass learn`."
    if not certified and (missed := sum(row.executed for row in bad)):
        yield f"{missed} bad rows execute even at the highest bar. Better checks may help more than further rows."
    if certified and (stopped := sum(row.doubted for row in good)) > len(good) / 5:
        yield f"These thresholds stop {stopped} of {len(good)} good rows. The critic needs better patterns."
    if certified and not good:
        yield "There are no good rows, so nothing shows what these thresholds cost."
    tested = {rulebook.actions[row.action].name for row in bad if row.action in rulebook.actions}
    for name, action in rulebook.policy.actions.items():
        if action.bands or action.thresholds:
            yield f"{name} keeps its own {'bands' if action.bands else 'thresholds'}, which the result allows for."
        elif certified and name not in tested:
            yield f"No bad row is of {name}, so the guarantee does not cover it. Add rows, or its own thresholds."
