"""The policy: what may be proposed, what stops it, and who hears of it."""

import re
from collections.abc import Iterator
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, PlainSerializer, model_validator

from secondpass.schemas import wire
from secondpass.schemas.base import Confidence, Message, Millis
from secondpass.schemas.verdict import Consequence, Severity

Path = tuple[str | int, ...]
_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h|d)"


def parse_duration(text: object) -> Millis:
    """Reads `250ms`, `10s`, `5m`, `1h30m` or `30d`."""
    if not isinstance(text, str) or not re.fullmatch(f"({_PART})+", text):
        raise ValueError(f"{text!r} is not a duration; write a number and a unit, as in 250ms, 10s, 5m, 24h or 30d")
    millis = int(sum(Decimal(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)))
    if not 0 < millis <= 36_500 * _UNITS["d"]:
        raise ValueError(f"{text} is not between 1ms and 100 years")
    return millis


def format_duration(millis: Millis) -> str:
    return next(f"{millis // size}{unit}" for unit, size in _UNITS.items() if millis % size == 0)


def dotted(path: Path) -> str:
    return ".".join(map(str, path)) or "policy"


def did_you_mean(word: object, known: Any) -> str:
    """A suffix for an error message: the nearest valid spelling, or else the choices."""
    choices = sorted(known)
    if nearest := get_close_matches(str(word), choices, n=1):
        return f"; did you mean {nearest[0]!r}?"
    return f"; expected one of: {', '.join(choices)}" if choices else ""


Duration = Annotated[Millis, BeforeValidator(parse_duration, str), PlainSerializer(format_duration)]
Text = Annotated[str, Field(pattern=r"\S")]
Label = Annotated[str, Field(pattern=r"^\S+$", max_length=100)]
QueueName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=100)]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)] | Annotated[int, Field(ge=0)]
Criticality = Literal["low", "medium", "high"]
Cell = Literal["execute", "flag", "escalate"]


class Section(Message):
    model_config = ConfigDict(extra="forbid", strict=True)

    def on_wire(self) -> dict[str, Any]:
        # As written, so that a later release's new default does not change a policy's digest.
        return self.model_dump(mode="json", exclude_unset=True)


class Queue(Section):
    sla: Duration
    expires_after: Duration = 24 * _UNITS["h"]
    """Runs from the first escalation, and is never extended."""
    on_breach: QueueName | None = None
    """The queue that a case moves to when the SLA is breached."""
    webhook_env: Identifier | None = None
    """The environment variable that holds the queue's webhook URL. Such URLs are secrets; policies are audited."""
    webhook_events: list[Literal["escalated", "sla_breach"]] = ["escalated", "sla_breach"]
    """What the webhook is told: that a case has arrived, or has breached the SLA."""
    approvers: Literal[1, 2] = 1


class Rule(Section):
    id: Label
    when: Text
    """CEL. True stops the action."""
    message: str | None = Field(default=None, max_length=500)
    fix: str = Field(default="", max_length=500)
    severity: Severity = "high"
    queue: QueueName | None = None
    override: Literal["allowed", "never"] = "allowed"
    then: Consequence = "escalate"


class Limit(Section):
    id: Label
    window: Duration
    max_count: int | None = Field(default=None, ge=0)
    sum: Text | None = None
    max_sum: Amount | None = None
    per: Text | None = None
    scope: Literal["subject", "all"] = "subject"
    """`all` caps the action across subjects, exactly."""
    message: str | None = Field(default=None, max_length=500)
    queue: QueueName | None = None
    override: Literal["allowed", "never"] = "allowed"

    @model_validator(mode="after")
    def _has_a_cap(self) -> Self:
        if (self.sum is None) != (self.max_sum is None):
            raise ValueError("sum and max_sum go together")
        if self.max_count is None and self.max_sum is None:
            raise ValueError("a limit needs max_count, or sum and max_sum")
        return self


class PolicyLimit(Limit):
    """A limit that counts several actions together."""

    actions: list[str] = Field(min_length=1)


class Lookup(Section):
    service: Identifier
    """Its address is given at start-up, with `--service`."""
    path: Annotated[str, Field(pattern=r"^/", max_length=2000)]
    """May hold CEL between braces, over `args`, `subject` and earlier look-ups."""


class History(Section):
    window: Duration
    max_actions: int = Field(default=200, ge=1, le=2000)
    """For each subject. While the window holds more, a rule that reads `history` is a `rule_error`."""


class Pattern(Section):
    id: Label
    check: Text
    blocking: bool = True
    queue: QueueName | None = None


class Row(Section):
    """Cells of the threshold table for one criticality. An absent cell keeps its default."""

    confident: Cell | None = None
    unsure: Cell | None = None
    doubtful: Cell | None = None
    failed: Literal["flag", "escalate"] | None = None


class Cuts(Section):
    confident_above: Confidence | None = None
    doubtful_below: Confidence | None = None


class ActionThresholds(Row, Cuts):
    pass


class Calibration(Section):
    """What `calibrate` certified, and with what. The gate does not read it: `lint` and `doctor` do."""

    max_miss_rate: float
    groups: int
    at: str
    model: str
    premium_model: str | None = None
    parameters: str | None = None
    prompt: str
    checks: str


class Thresholds(Cuts):
    calibration: Calibration | None = None
    low: Row = Row()
    medium: Row = Row()
    high: Row = Row()


class Table(Message):
    """The thresholds in force for one action."""

    confident_above: float = 0.85
    doubtful_below: float = 0.65
    confident: Cell = "execute"
    unsure: Cell = "execute"
    doubtful: Cell = "escalate"
    failed: Literal["flag", "escalate"] = "escalate"


_DEFAULT_TABLES = {"low": Table(doubtful="flag"), "medium": Table(), "high": Table(unsure="escalate")}


class Bands(Section):
    flag_below: Confidence
    clarify_below: Confidence
    escalate_below: Confidence

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not self.flag_below >= self.clarify_below >= self.escalate_below:
            raise ValueError("bands are out of order: flag_below >= clarify_below >= escalate_below")
        return self


class Revise(Section):
    max_rounds: int = Field(default=2, ge=1, le=20)


class Plan(Section):
    steps: Text
    risky: Text = "false"
    queue: QueueName | None = None


class CurrentSource(Section):
    current: str | int
    queue: QueueName | None = None


class Budget(Section):
    max_cost: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    window: Duration = 24 * _UNITS["h"]


class Precedent(Section):
    situation: Text
    """In general words, with the reason for the ruling."""
    verdict: Literal["approve", "reject"]


class Context(Section):
    """What the critic may see."""

    guidance: str | None = None
    """The business's own policy text. In a file, `guidance_file` names a text file to read it from."""
    hide: list[Annotated[str, Field(pattern=r"^(subject|(arguments|facts|conversation|sources)(\.[^.]+)*)$")]] = []
    """Paths such as `facts.user.email`. `*` stands for any key; lists are entered without it."""
    show: list[Identifier] = []
    """Named values that the critic and the reviewer are given, worked out."""
    max_bytes: int | None = Field(default=None, gt=0)


class Action(Section):
    criticality: Criticality
    description: str | None = None
    arguments: dict[str, JsonValue] | None = None
    """A JSON Schema."""
    executed_by: Literal["executor", "caller"] = "executor"
    queue: QueueName | None = None
    """Stands in for `default_queue`."""
    lookups: dict[Identifier, Lookup] = {}
    """Each fills one key of `facts`, in place of whatever the proposal put there."""
    fresh_for: Duration = 30 * _UNITS["s"]
    """Older facts are looked up again before the action executes."""
    editable: list[str] | None = None
    """The arguments that a person may change. Left out, it means all."""
    values: dict[Identifier, Text] = {}
    """Named CEL expressions. Each may use those before it."""
    rules: list[Rule] = []
    limits: list[Limit] = []
    plan: Plan | None = None
    patterns: list[Pattern] = []
    precedents: list[Precedent] = []
    critic: Literal["none"] | None = None
    context: Context = Context()
    thresholds: ActionThresholds | None = None
    bands: Bands | None = None
    posture: Literal["balanced", "strict"] | None = None
    votes: int = Field(default=1, ge=1, le=9)
    fast_track: bool = False
    revise: Revise | None = None
    sample: Confidence | None = None
    """Stands in for the policy's `sample`."""


class Policy(Section):
    version: Literal[1]
    name: Text
    queues: dict[QueueName, Queue]
    default_queue: QueueName
    actions: dict[Annotated[str, Field(min_length=1, max_length=256)], Action]
    values: dict[Identifier, Text] = {}
    """Named CEL expressions for every action."""
    lists: dict[Identifier, list[str | int | float]] = {}
    """Block and allow lists, as `lists.<name>` in CEL."""
    limits: list[PolicyLimit] = []
    history: History | None = None
    sources: dict[str, CurrentSource] = {}
    thresholds: Thresholds = Thresholds()
    posture: Literal["balanced", "strict"] = "balanced"
    context: Context = Context()
    budget: Budget | None = None
    sample: Confidence | None = None
    """The share of automatic executions that go on the flagged list for a spot check."""
    remember: Duration = 24 * _UNITS["h"]
    max_age: Duration = 15 * _UNITS["m"]
    outcome_webhook_env: Identifier | None = None
    """The environment variable that holds the URL to call when an escalated case ends."""
    misread: dict[str, str] = {}
    """By path, where YAML lost part of what was typed. Loading fills it in, since the audit keeps no YAML."""

    @cached_property
    def digest(self) -> str:
        return wire.digest(self)[:16]

    def sample_of(self, action: Action) -> float | None:
        return self.sample if action.sample is None else action.sample

    def table(self, action: Action) -> Table:
        cells = _DEFAULT_TABLES[action.criticality].model_dump()
        for layer in (self.thresholds, getattr(self.thresholds, action.criticality), action.thresholds or Row()):
            cells |= layer.model_dump(include=set(cells), exclude_none=True)
        return Table(**cells)

    def contradictions(self) -> Iterator[tuple[Path, str]]:
        """Faults that no single key shows, each with where it stands."""
        for path, queue in self._queue_references():
            if queue is not None and queue not in self.queues:
                yield path, f"there is no queue {queue!r}{did_you_mean(queue, self.queues)}"
        for name, spec in self.queues.items():
            if "webhook_events" in spec.model_fields_set and not spec.webhook_env:
                yield ("queues", name, "webhook_events"), "webhook_events needs webhook_env"
            if self._moves_in_a_circle(name):
                yield ("queues", name, "on_breach"), "on_breach leads in a circle"
        if self.max_age > self.remember:
            key = "max_age" if "max_age" in self.model_fields_set else "remember"
            yield (key,), "max_age is longer than remember, so a forgotten action could execute twice"
        for level in ("medium", "high"):
            if getattr(self.thresholds, level).failed == "flag":
                yield ("thresholds", level, "failed"), f"at {level} criticality a failed critic always escalates"
        for path, fault in self._unknown_shown(self.context, self.values):
            yield path, fault
        yield from self._limit_contradictions()
        for name, action in self.actions.items():
            for path, fault in self._action_contradictions(action):
                yield ("actions", name, *path), fault

    def _limit_contradictions(self) -> Iterator[tuple[Path, str]]:
        for index, limit in enumerate(self.limits):
            if any(limit.id == earlier.id for earlier in self.limits[:index]):
                yield ("limits", index, "id"), f"the id {limit.id!r} is used twice"
            for place, name in enumerate(limit.actions):
                here = ("limits", index, "actions", place)
                if name not in self.actions:
                    yield here, f"there is no action {name!r}{did_you_mean(name, self.actions)}"
                elif name in limit.actions[:place]:
                    yield here, f"{name!r} is listed twice"
                elif any(check.id == limit.id for _, check in _checks(self.actions[name])):
                    yield ("limits", index, "id"), f"the id {limit.id!r} is also used in the action {name!r}"

    @staticmethod
    def _unknown_shown(context: Context, values: dict[str, str]) -> Iterator[tuple[Path, str]]:
        for index, name in enumerate(context.show):
            if name not in values:
                yield ("context", "show", index), f"there is no value {name!r}{did_you_mean(name, values)}"

    def _moves_in_a_circle(self, start: str) -> bool:
        name: str | None = start
        for _ in self.queues:
            name = self.queues[name].on_breach if name in self.queues else None
            if name == start:
                return True
        return False

    def _queue_references(self) -> Iterator[tuple[Path, str | None]]:
        yield ("default_queue",), self.default_queue
        for name, queue in self.queues.items():
            yield ("queues", name, "on_breach"), queue.on_breach
        for index, limit in enumerate(self.limits):
            yield ("limits", index, "queue"), limit.queue
        for name, source in self.sources.items():
            yield ("sources", name, "queue"), source.queue
        for name, action in self.actions.items():
            yield ("actions", name, "queue"), action.queue
            yield ("actions", name, "plan", "queue"), action.plan.queue if action.plan else None
            for path, check in _checks(action):
                yield ("actions", name, *path, "queue"), check.queue

    def _action_contradictions(self, action: Action) -> Iterator[tuple[Path, str]]:
        ids: set[str] = set()
        for path, check in _checks(action):
            if check.id in ids:
                yield (*path, "id"), f"the id {check.id!r} is used twice in this action"
            ids.add(check.id)
        if action.critic is None and not action.patterns:
            yield (), "this action has no patterns; list some, or say `critic: none` to let it run on rules alone"
        yield from self._unknown_shown(action.context, self.values | action.values)
        if "fresh_for" in action.model_fields_set and not action.lookups:
            yield ("fresh_for",), "fresh_for is about look-ups, and this action has none"
        if action.critic == "none":
            revised_by_rule = any(rule.then == "revise" for rule in action.rules)
            for key in ("patterns", "precedents", "votes", "bands", *(() if revised_by_rule else ("revise",))):
                if key in action.model_fields_set and getattr(action, key):
                    yield (key,), f"{key} needs a critic, but this action says `critic: none`"
        if action.fast_track and action.criticality == "high":
            yield ("fast_track",), "an action of high criticality cannot have a fast track"
        if action.fast_track and action.votes > 1:
            yield ("fast_track",), "a fast track would skip the votes"
        if action.bands and action.thresholds:
            yield ("thresholds",), "bands replace thresholds; keep one of them"
        if action.thresholds and action.thresholds.failed == "flag" and action.criticality != "low":
            yield ("thresholds", "failed"), f"at {action.criticality} criticality a failed critic always escalates"
        table, care = self.table(action), ["execute", "flag", "escalate"].index
        if table.doubtful_below > table.confident_above:
            yield ("thresholds",), "thresholds are out of order: doubtful_below is above confident_above"
        if not care(table.confident) <= care(table.unsure) <= care(table.doubtful):
            yield ("thresholds",), "thresholds are out of order: less confidence must never be treated more kindly"


def _checks(action: Action) -> Iterator[tuple[Path, Rule | Limit | Pattern]]:
    for key in ("rules", "limits", "patterns"):
        for index, check in enumerate(getattr(action, key)):
            yield (key, index), check
