"""What the figures suggest. It is never applied."""

from collections.abc import Iterator

from secondpass.ops.report.figures import Group

LOOSEN_ABOVE, TIGHTEN_BELOW = 0.40, 0.05
FEWEST_ACTIONS = 20
"""Below this, a rate is mostly chance."""


def advise(kind: str, groups: list[Group]) -> Iterator[str]:
    for group in groups:
        rate = group.escalation_rate
        if rate is None or group.actions < FEWEST_ACTIONS:
            continue
        fact = f"it escalates {rate:.1%} of {group.actions:,} actions"
        earlier, later = group.earlier_incident_rate, group.later_incident_rate
        if rate > LOOSEN_ABOVE and (group.escalated - group.unjudged) / group.actions <= LOOSEN_ABOVE:
            yield (
                f"Look at the critic before loosening the {kind} {group.name}: {fact}, "
                f"but {group.unjudged:,} of those escalations were never judged."
            )
        elif rate > LOOSEN_ABOVE:
            caution = f" Mind its incidents: {group.incidents:,}." if group.incidents else ""
            yield f"Consider loosening the {kind} {group.name}: {fact}. Backtest the change first.{caution}"
        elif rate < TIGHTEN_BELOW and earlier is not None and later is not None and later > earlier:
            yield (
                f"Consider tightening the {kind} {group.name}: {fact}, and its incidents rose from "
                f"{earlier:.2%} of the earlier half of them to {later:.2%} of the later half."
            )
