"""The report's figures. `report --json` prints a `Report`."""

from dataclasses import dataclass, field
from datetime import datetime

from secondpass.ops.audit.records import PolicyInForce

INCIDENT_WEIGHT = 100
"""In the net automation rate, one incident undoes this many automated actions."""


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


@dataclass
class Stage:
    stage: str
    entered: int
    stopped: int
    executed: int


@dataclass
class Period:
    start: datetime
    actions: int
    escalated: int
    incidents: int
    escalation_rate: float | None


@dataclass
class QueueFigures:
    """A case counts once in each queue that it stood in, however often it was edited or sent back."""

    queue: str
    cases: int
    in_time: int
    breached: int
    open: int
    sla_rate: float | None
    """In time, of those that are in time or breached."""
    median_seconds: float | None
    p95_seconds: float | None


@dataclass
class FalseEscalations:
    """One check. A case with several findings counts under each."""

    reason: str
    findings: str
    """The id of one rule, limit or pattern. Empty for a reason that has none."""
    false: int = 0
    decided: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass
class RecurringFinding:
    agent: str
    action: str
    finding: str
    count: int
    share: float | None
    """Of this agent's proposals of this action."""
    example: str


@dataclass
class SourceFigures:
    source: str
    cited: int
    troubled: int
    """Flagged, or stopped for something other than a failure to judge."""
    share: float | None


@dataclass
class Cost:
    tier: str
    calls: int = 0
    unpriced_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0


@dataclass
class Group:
    """A tier or an action."""

    name: str
    actions: int
    escalated: int
    unjudged: int
    """Escalated, and never judged: the critic or a look-up failed, or the critic was not asked."""
    escalation_rate: float | None
    incidents: int
    earlier_incident_rate: float | None
    later_incident_rate: float | None
    paused: int
    """Escalated only because of a pause."""
    sign_offs: int
    stopped: int
    """Escalated because a check or the critic found fault. Advice rests on these alone."""
    upheld: int
    overruled: int
    """Of those that were stopped, how many people found right, and how many needless."""


@dataclass
class WrongExecutions:
    """Of the automatic executions, by spot checks of the random sample."""

    executions: int
    covered: int
    """Those that some check stands for. The estimate says nothing of the rest."""
    sampled: int
    checked: int
    found: int
    """The checked ones that were wrong."""
    estimate: float | None = None
    low: int | None = None
    high: int | None = None
    """With `low`, a 95% interval."""
    more_checks: int | None = None
    """About how many would halve the interval."""


@dataclass
class Report:
    source: str
    first: datetime | None
    last: datetime | None
    actions: int
    automated: int
    flagged: int
    escalated: int
    incidents: int
    automation_rate: float | None
    net_automation_rate: float | None
    escalation_rate: float | None
    false_escalation_rate: float | None
    """Of the escalations that a person decided, other than sign-offs and those that only a pause caused."""
    critic_failure_rate: float | None
    funnel: list[Stage]
    endings: dict[str, int]
    period_seconds: int
    periods: list[Period]
    queues: list[QueueFigures]
    false_escalations: list[FalseEscalations]
    recurring_findings: list[RecurringFinding]
    sources: list[SourceFigures]
    costs: list[Cost]
    tiers: list[Group]
    by_action: list[Group]
    advice: list[str]
    caveats: list[str]
    as_of: datetime | None
    """The report has all that the gate had recorded by this time."""
    sign_offs: int
    """Of the escalated actions, those for which the policy always asks a person."""
    denied: int
    """Rejected outright by a rule."""
    returned: int
    """Sent back to the agent, to revise or to clarify."""
    failed_executions: int
    wrong: WrongExecutions
    policies: list[PolicyInForce]
    """Those in force in the period, in order."""
