"""Groups what went wrong, and splits the rows into those that the drafting sees and those that grade it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.evaluation.judging import Judged
from secondpass.schemas import wire
from secondpass.schemas.evaluation import EvalRow
from secondpass.schemas.verdict import Reason

Kind = Literal["incident", "correction", "needless_escalation"]
MOST_SHOWN = 5
MOST_CONTRASTS = 3


@dataclass(frozen=True, eq=False)
class Example:
    row: EvalRow
    before: Judged
    """Under the policy as it stands. Its `line` numbers the example."""
    note: str = ""
    decision: str | None = None
    """What a person made of it within the period: incident, corrected, rejected or approved."""

    @property
    def marks(self) -> set[str]:
        """Two rows that share one would give each other away."""
        proposal = self.row.proposal
        content = wire.digest([proposal.action, proposal.arguments, proposal.facts, proposal.conversation])
        return {f"subject {proposal.subject}", f"group {self.before.group}", content}


@dataclass(frozen=True)
class Lesson:
    action: str
    kind: Kind
    checks: tuple[str, ...]
    """What stopped these rows."""
    examples: list[Example]
    shown: list[Example]
    contrasts: list[Example]
    """Rows of the other label that the policy gets right, and must go on getting right."""


def find_lessons(rulebook: Rulebook, examples: Sequence[Example]) -> list[Lesson]:
    """Incidents first, and then the largest."""
    groups: defaultdict[tuple[str, Kind, tuple[str, ...]], list[Example]] = defaultdict(list)
    by_action: defaultdict[str, list[Example]] = defaultdict(list)
    for example in sorted(examples, key=lambda each: wire.digest(each.before.group)):
        if example.before.action not in rulebook.actions:
            continue
        action = rulebook.actions[example.before.action].name
        by_action[action].append(example)
        if kind := _kind(example):
            checks = () if kind == "incident" else sorted(found.id for found in example.before.findings)
            groups[action, kind, tuple(checks)].append(example)
    lessons = []
    for (action, kind, stopped_by), members in groups.items():
        good = kind != "needless_escalation"
        right = [e for e in by_action[action] if (e.row.label == "approve") == good and e.before.executed == good]
        # A bad row that the very same check stopped shows best how far it may be loosened.
        right.sort(key=lambda each: not {found.id for found in each.before.findings} & set(stopped_by))
        shown = _half(members, MOST_SHOWN, at_least=1)
        lessons.append(Lesson(action, kind, stopped_by, members, shown, _half(right, MOST_CONTRASTS, at_least=0)))
    return sorted(lessons, key=lambda lesson: (lesson.kind != "incident", -len(lesson.examples), lesson.action))


def held_out(lessons: Sequence[Lesson], examples: Sequence[Example]) -> list[Example]:
    seen = {mark for lesson in lessons for example in (*lesson.shown, *lesson.contrasts) for mark in example.marks}
    return [example for example in examples if seen.isdisjoint(example.marks)]


def not_lessons(examples: Sequence[Example]) -> Iterator[str]:
    """Needless escalations that no change to a rule or pattern would end."""
    reasons = [each.before.reason for each in examples if each.decision == "approved" and each.row.label == "approve"]
    remedies: Mapping[Reason, str] = {
        Reason.LOW_CONFIDENCE: "See `secondpass calibrate`.",
        Reason.INVALID_ARGUMENTS: "Look at the action's schema.",
    }
    for reason, remedy in remedies.items():
        if count := reasons.count(reason):
            yield f"{count} needless escalations are for {reason}, which no draft covers. {remedy}"


def _kind(example: Example) -> Kind | None:
    now = example.before
    if example.decision is None or now.left_out:
        return None
    if example.row.label == "approve":
        checked = now.reason in (Reason.RULE, Reason.RULE_ERROR, Reason.CRITIC_REJECTED)
        return "needless_escalation" if checked else None
    if now.reason in (Reason.RULE, Reason.INVALID_ARGUMENTS):
        return None  # A check already stops it for certain.
    if example.decision == "incident":
        return "incident"
    return "correction" if example.decision == "corrected" or now.executed else None


def _half(examples: Sequence[Example], most: int, at_least: int) -> list[Example]:
    """One row from each of up to half the groups, so that the other half is left to grade the draft."""
    firsts = list({example.before.group: example for example in examples}.values())
    return firsts[: max(at_least, min(most, len(firsts) // 2))]
