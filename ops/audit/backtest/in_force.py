"""Compares a tried policy with the one in force, where the trail was partly decided by older ones."""

from collections.abc import Sequence
from dataclasses import replace

from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.audit.backtest.changes import Change
from secondpass.ops.audit.source import Source
from secondpass.schemas.audit import Configuration


async def policy_in_force(trail: Source) -> Rulebook | None:
    """The last one that the trail records or, if its start is gone, began with."""
    records = trail.records("Finding the policy in force", b'"event":"policy"')
    policies = [record async for record in records if record.event == "policy"]
    if latest := max(reversed(policies), key=lambda record: record.at, default=None):
        return Rulebook(Configuration.model_validate(latest.input).policy)
    return next((Rulebook(setup.policy) for setup in (await trail.setups()).values()), None)


def between(in_force: Sequence[Change], tried: Sequence[Change]) -> list[Change]:
    """From what each policy would change of the recorded decisions, what the second changes of the first's."""
    theirs, ours = ({(c.partition, c.seq, c.subject, c.id): c for c in side} for side in (in_force, tried))
    found = []
    for key in sorted(theirs.keys() | ours.keys()):
        old, new = theirs.get(key), ours.get(key)
        if old is None or (new and new.revision < old.revision):
            found.append(ours[key])
        elif new is None or new.revision > old.revision:  # The tried policy decides as the recorded one did.
            found.append(replace(old, before=old.after, after=None if old.unanswered else old.before))
        elif old.unanswered and not new.unanswered:
            found.append(replace(old, before=None))
        elif new.unanswered or old.after != new.after:
            found.append(replace(new, before=old.after))
    return found
