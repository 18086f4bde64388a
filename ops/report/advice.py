"""What the figures suggest. It is never applied."""

from collections.abc import Iterator

from secondpass.ops.report.figures import Group, QueueFigures

LOOSEN_ABOVE, TIGHTEN_BELOW, SLA_BELOW = 0.40, 0.05, 0.90
FEWEST_ACTIONS = 20
"""Below this, a rate is mostly chance."""


def advise_on_groups(kind: str, groups: list[Group]) -> Iterator[str]:
    """A pause or a sign-off says nothing of how strict the checks are."""
    for group in groups:
        if group.actions < FEWEST_ACTIONS:
            continue
        name, rate = f"the {kind} {group.name}", group.stopped / group.actions
        fact = f"its checks escalate {rate:.1%} of {group.actions:,} actions"
        earlier, later = group.earlier_incident_rate, group.later_incident_rate
        if rate > LOOSEN_ABOVE and group.upheld > group.overruled:
            decided = group.upheld + group.overruled
            yield f"Look at the agents behind {name}: {fact}, and people upheld {group.upheld:,} of {decided:,}."
        elif rate > LOOSEN_ABOVE:
            caution = f" Mind its incidents: {group.incidents:,}." if group.incidents else ""
            yield f"Consider loosening {name}: {fact}. Backtest the change first.{caution}"
        elif (group.stopped + group.unjudged) / group.actions > LOOSEN_ABOVE:
            yield (
                f"Look at the critic and the look-ups of {name}: "
                f"{group.unjudged:,} of its {group.actions:,} actions were escalated and never judged."
            )
        elif rate < TIGHTEN_BELOW and earlier is not None and later is not None and later > earlier:
            yield (
                f"Consider tightening {name}: {fact}, and its incidents rose from "
                f"{earlier:.2%} of the earlier half of them to {later:.2%} of the later half."
            )


def advise_on_queues(queues: list[QueueFigures]) -> Iterator[str]:
    """However few the cases: a missed SLA is a broken promise, not a sample."""
    for queue in queues:
        if queue.sla_rate is not None and queue.sla_rate < SLA_BELOW:
            yield (
                f"The queue {queue.queue} missed its SLA in {queue.breached:,} of {queue.in_time + queue.breached:,} "
                "cases. It needs more reviewers, fewer cases or a longer SLA."
            )
