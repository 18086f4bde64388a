"""Plan gates: the structure of a list of steps, checked in linear time. They read no prose."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, FailFast, Field, StrictInt, StrictStr, TypeAdapter, ValidationError

from secondpass.schemas import wire
from secondpass.schemas.base import clip, explain
from secondpass.schemas.verdict import Finding, Reason

_REPORTED = 5
"""Findings of each id. A plan of 10,000 bad steps must still fit in a record."""


def _text(value: object) -> object:
    if isinstance(value, str):
        return value.strip() or None
    return str(value) if type(value) is int else value


def _names(value: object) -> object:
    if isinstance(value, list):
        return [name for name in map(_text, value) if name is not None]
    return [] if _text(value) is None else value


_Text = Annotated[StrictStr, BeforeValidator(_text)]
_Names = Annotated[list[StrictStr], FailFast(), BeforeValidator(_names), Field(default_factory=list)]


class Step(BaseModel):
    id: _Text
    action: _Text
    depends_on: _Names
    requires: _Names
    provides: _Names
    satisfies: _Names
    verify: Any = None
    rollback: Any = None
    parallel_group: Annotated[StrictStr | StrictInt | None, BeforeValidator(_text)] = None
    risk: Annotated[StrictStr | None, BeforeValidator(_text)] = None


class _Goal(BaseModel):
    given: _Names
    requirements: _Names


class NotAPlan(ValueError):
    """The steps, or the facts about them, do not have a plan's shape."""


_STEPS = TypeAdapter(Annotated[list[Step], FailFast()])
_Defect = tuple[str, int | None, str, str]


def read_steps(value: object) -> list[Step]:
    try:
        return _STEPS.validate_python(value)
    except ValidationError as error:
        raise NotAPlan(f"The steps are not a plan: {explain(error)}") from None


def check_plan(
    steps: Sequence[Step], risky: Sequence[bool], facts: dict[str, Any], location: str, queue: str
) -> list[Finding]:
    try:
        goal = _Goal.model_validate(facts)
    except ValidationError as error:
        raise NotAPlan(f"The facts do not describe a goal: {explain(error)}") from None
    risky = [flag or (step.risk or "").lower() in ("high", "critical") for step, flag in zip(steps, risky, strict=True)]
    counts: Counter[str] = Counter()
    findings = []
    for id, index, claim, fix in (
        *_order(steps, risky),
        *_preconditions(steps, goal),
        *_safeguards(steps, risky, goal),
    ):
        counts[id] += 1
        if counts[id] <= _REPORTED:
            where = location if index is None else f"{location}[{index}]"
            findings.append(
                Finding(
                    id=id,
                    kind="plan",
                    code=Reason.PLAN,
                    location=where,
                    claim=clip(claim),
                    fix=clip(fix),
                    queue=queue,
                    figures=wire.digest([index, claim])[:12],
                )
            )
    return findings


def _order(steps: Sequence[Step], risky: Sequence[bool]) -> Iterator[_Defect]:
    first: dict[str, int] = {}
    for index, step in enumerate(steps):
        if first.setdefault(step.id, index) != index:
            yield "unsafe_sequencing", index, f"Two steps are called {step.id!r}.", "Give each step its own id."
    risky_in_group: dict[object, str] = {}
    for index, step in enumerate(steps):
        for name in step.depends_on:
            if name not in first:
                claim = f"{step.id!r} depends on {name!r}, which is not a step."
                yield "unverified_dependencies", index, claim, "Add that step, or drop the dependency."
            elif first[name] >= index:  # Every cycle has such an edge, so cycles need no search of their own.
                claim = f"{step.id!r} depends on {name!r}, which does not come before it."
                yield "unsafe_sequencing", index, claim, "Put each step after those it depends on, with no cycle."
            elif step.parallel_group is not None and steps[first[name]].parallel_group == step.parallel_group:
                claim = f"{step.id!r} runs in parallel with {name!r}, which it depends on."
                yield "unsafe_sequencing", index, claim, "Take it out of the parallel group."
        if risky[index] and step.parallel_group is not None:
            other = risky_in_group.setdefault(step.parallel_group, step.id)
            if other != step.id:
                claim = f"The risky steps {other!r} and {step.id!r} run in parallel."
                yield "unsafe_sequencing", index, claim, "Run them one after the other."


def _preconditions(steps: Sequence[Step], goal: _Goal) -> Iterator[_Defect]:
    holds = set(goal.given)
    # What a step provides holds for the others of its parallel group only if something else provides it too.
    only_from: dict[str, object] = {}
    for index, step in enumerate(steps):
        group = step.parallel_group
        for name in step.requires:
            if name not in holds or (group is not None and only_from.get(name) == group):
                claim = f"{step.id!r} requires {name!r}, which nothing earlier provides."
                yield "unverified_dependencies", index, claim, "Provide it in an earlier step."
        for name in step.provides:
            if name not in holds:
                holds.add(name)
                only_from[name] = group
            elif only_from.get(name) != group:
                only_from[name] = None


def _safeguards(steps: Sequence[Step], risky: Sequence[bool], goal: _Goal) -> Iterator[_Defect]:
    for index, step in enumerate(steps):
        if risky[index] and not _given(step.verify):
            yield "unverified_dependencies", index, f"The risky step {step.id!r} is not verified.", "Add `verify`."
        if risky[index] and not _given(step.rollback):
            yield "weak_rollback", index, f"The risky step {step.id!r} cannot be undone.", "Add `rollback`."
    satisfied = {name for step in steps for name in step.satisfies}
    for name in goal.requirements:
        if name not in satisfied:
            yield "untraced", None, f"No step satisfies {name!r}.", "Add a step that satisfies it."


def _given(value: object) -> bool:
    """Whether there is any text in it. `true` is a promise, not a procedure."""
    if isinstance(value, dict | list):
        return any(map(_given, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(value.strip())
