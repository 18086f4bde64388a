"""One run of `learn`: lessons, drafts, the grade on held-out rows, and the diff."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from secondpass.ops.evaluation.grader import Grader
from secondpass.ops.evaluation.judging import Judged
from secondpass.ops.evaluation.measures import Rates, rates
from secondpass.ops.learning.drafting import Ask, Drafted, PolicyText, draft_change
from secondpass.ops.learning.incident_cases import with_cases
from secondpass.ops.learning.lessons import Example, Kind, Lesson, find_lessons, held_out, not_lessons
from secondpass.ops.learning.weakening import weakenings
from secondpass.ops.learning.yaml_edit import diff
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.base import Message, clip
from secondpass.schemas.evaluation import EvalRow

Labelled = tuple[EvalRow, str, str | None]
"""A row, a person's note on it, and their decision if it fell within the period."""


class LessonReport(Message):
    action: str
    kind: Kind
    checks: list[str]
    rows: int
    shown: int
    held_out: int
    held_out_right: int
    """Of the lesson's own held-out rows, those that the drafted policy gets right."""
    why: str | None
    """The model's own words."""
    changes: list[dict[str, Any]]
    refusals: list[str]


class Outcome(Message):
    passed: bool
    faults: list[str]
    weakens: list[str]
    lessons: list[LessonReport]
    before: Rates
    after: Rates
    """Both on the held-out rows alone."""
    notes: list[str]
    diff: str


def read_text(path: Path) -> str:
    """With its line ends and byte order mark, or the diff would not apply."""
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        raise Failure(f"{path} is not in UTF-8, so no diff of it can be written") from None
    if "\r" in text.replace("\r\n", ""):
        raise Failure(f"{path} has lines that end in a bare carriage return, which a diff cannot hold; save it with LF")
    return text


async def learn(
    policy: PolicyText, cases: Path, labelled: Sequence[Labelled], ask: Ask, grader: Grader, most: int
) -> Outcome:
    rows = [(number, row) for number, (row, _, _) in enumerate(labelled)]
    before = await grader.judge(policy.rulebook, rows)
    examples = [Example(row, judged, note, said) for (row, note, said), judged in zip(labelled, before, strict=True)]
    found = find_lessons(policy.rulebook, examples)
    lessons, drafts, new = found[:most], [], policy
    for lesson in lessons:
        drafts.append(drafted := await draft_change(new, lesson, ask, grader))
        new = drafted.policy
    after = await grader.judge(new.rulebook, rows)
    unseen = [each for each in held_out(lessons, examples) if not each.row.seeded]
    graded = {each: after[each.before.line] for each in unseen if _counts(each.before, after[each.before.line])}

    incidents = [(each, after[each.before.line]) for each in examples if each.decision == "incident"]
    old_cases = read_text(cases) if cases.exists() else None
    new_cases, failing = await with_cases(cases, old_cases, policy.rulebook, new.rulebook, incidents)
    faults = [f"The test case {name!r} fails." for name in failing]
    faults += [f"No usable draft for {_title(x)}." for x, d in zip(lessons, drafts, strict=True) if d.draft is None]
    weakens = list(weakenings(policy.rulebook.policy, new.rulebook.policy))
    bad = [(old, now) for old, now in zip(before, after, strict=True) if old.label == "escalate"]
    if freed := [now.id for old, now in bad if now.executed and not old.executed and not old.unjudged]:
        weakens.append(f"{len(freed)} bad rows that were stopped would execute, such as {freed[0]!r}")
        faults.append("The draft lets bad rows through.")
    notes = list(not_lessons(examples))
    if new is not policy:
        faults += _faults(graded, sum(each.before.unjudged or after[each.before.line].unjudged for each in unseen))
        notes += _notes(policy, new, {lesson.action for lesson in lessons})
    if left_out := [each.left_out.cause for each in before if each.left_out]:
        notes.append(f"{len(left_out)} rows are left out, since no check could read them. The first: {left_out[0]}")
    if len(found) > most:
        notes.append(f"{len(found) - most} smaller groups are left for another run. See --max-drafts.")
    if new_cases != old_cases:
        notes.append("The test cases are real proposals. Take personal data out of them before you commit them.")
    folder = Path.cwd() if all(_within(path, Path.cwd()) for path in (policy.path, cases)) else policy.path.parent
    if folder != Path.cwd():
        notes.append(f"Apply the diff in {folder}.")
    files = ((policy.path, policy.text, new.text), (cases, old_cases, new_cases))
    return Outcome(
        passed=not faults,
        faults=faults,
        weakens=weakens,
        lessons=[_report(lesson, drafted, graded) for lesson, drafted in zip(lessons, drafts, strict=True)],
        before=rates([each.before for each in graded]),
        after=rates(list(graded.values())),
        notes=notes,
        diff="".join(diff(_name(path, folder), old, text) for path, old, text in files if text and text != old),
    )


def summary(outcome: Outcome) -> Iterator[str]:
    yield from (f"WEAKENS A CHECK: {each}." for each in outcome.weakens)
    yield from (f"FAILED: {each}" for each in outcome.faults)
    for lesson in outcome.lessons:
        yield f"The {_title(lesson)}: {lesson.rows} rows, {lesson.shown} shown to the model."
        yield from (f"  Sent back: {refusal}" for refusal in lesson.refusals)
        if lesson.why is not None:
            yield f"  {'The model says' if lesson.changes else 'No change'}: {lesson.why}"
        if lesson.changes and lesson.held_out:
            yield f"  The draft is right on {lesson.held_out_right} of the {lesson.held_out} that were held out."
        elif lesson.changes:
            yield "  None is left to hold out, so nothing shows that the draft fits others like it."
    if not outcome.lessons:
        yield "Nothing in the period calls for a draft."
    elif any(lesson.changes for lesson in outcome.lessons):
        yield "On rows that the drafting never saw:"
        for name, found in (("before:", outcome.before), ("after:", outcome.after)):
            yield f"  {name:8}missed {found.misses}, over-escalated {found.over_escalations}"
    yield from outcome.notes


def _counts(*runs: Judged) -> bool:
    return not any(run.left_out or run.unjudged for run in runs)


def _is_right(row: Judged) -> bool:
    return not row.doubted if row.label == "approve" else not row.executed


def _faults(graded: dict[Example, Judged], unjudged: int) -> Iterator[str]:
    if unjudged:
        yield f"The critic did not judge {unjudged} held-out rows, so the figures leave them out."
    if not graded:
        yield "No row is left to grade the draft on. Give more with --rows."
    gained = sum(_is_right(now) and not _is_right(each.before) for each, now in graded.items())
    if (lost := sum(_is_right(each.before) and not _is_right(now) for each, now in graded.items())) > gained:
        yield f"The draft puts {gained} held-out rows right, and gets {lost} others wrong."


def _notes(old: PolicyText, new: PolicyText, drafted: set[str]) -> Iterator[str]:
    for name, action in old.rulebook.actions.items():
        changed = new.rulebook.actions[name]
        if name not in drafted and changed.spec != action.spec:
            yield f"{name} changes too, since it shares a YAML anchor."
        if changed.brief != action.brief:
            yield f"The critic of {name} will obey the new wording, which a model wrote from proposals. Read it."
    if old.rulebook.policy.thresholds.calibration:
        yield "The change voids the calibration. Run `secondpass calibrate` again."


def _report(lesson: Lesson, drafted: Drafted, graded: dict[Example, Judged]) -> LessonReport:
    own, draft = [graded[each] for each in lesson.examples if each in graded], drafted.draft
    return LessonReport(
        action=lesson.action,
        kind=lesson.kind,
        checks=list(lesson.checks),
        rows=len(lesson.examples),
        shown=len(lesson.shown),
        held_out=len(own),
        held_out_right=sum(map(_is_right, own)),
        why=clip(draft.why) if draft else None,
        changes=[change.model_dump(exclude_none=True) for change in draft.changes] if draft else [],
        refusals=drafted.refusals,
    )


def _title(lesson: Lesson | LessonReport) -> str:
    stopped = f" (stopped by {', '.join(lesson.checks)})" if lesson.checks else ""
    return f"{lesson.kind.replace('_', ' ')}s of {lesson.action}{stopped}"


def _within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _name(path: Path, folder: Path) -> str:
    return path.resolve().relative_to(folder.resolve()).as_posix() if _within(path, folder) else path.name
