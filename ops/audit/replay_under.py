"""A replay under one policy, in place of the recorded ones."""

from contextlib import suppress

from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.audit.backtest import backtest
from secondpass.ops.audit.replay import Difference, OtherPolicy, Replay, replay
from secondpass.ops.audit.source import Source


async def replay_under(trail: Source, rulebook: Rulebook | None) -> Replay:
    """A full replay if the policy is the recorded one. Under another, a backtest that must find no change."""
    if rulebook is None:
        return await replay(trail)
    with suppress(OtherPolicy):
        return await replay(trail, only=rulebook.policy.digest)
    tried = await backtest(trail, rulebook)
    result = Replay(tried.records, faults=tried.faults)
    for change in tried.changes:
        after = change.unknown or change.after
        result.add(Difference(change.partition, change.seq, change.subject, change.id, "verdict", change.before, after))
    return result
