"""`secondpass backtest`"""

import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from secondpass.agents.critic.settings import CriticSettings
from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.critic_options import critic_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson, option
from secondpass.ops.commands.trail_options import Archive, Examples, FromFile, Since, place_of
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import print_json, remark, say

if TYPE_CHECKING:
    from secondpass.agents.rules.rulebook import Rulebook
    from secondpass.ops.audit.backtest import Backtest


@with_options(cluster=cluster_options, critic=critic_options)
def backtest(
    policy: Annotated[Path, option("policy", "The policy to try.")],
    cluster: Cluster,
    critic: CriticSettings,
    file: FromFile = None,
    archive: Archive = None,
    since: Since = None,
    against: Annotated[
        Literal["recorded", "in-force"],
        option("against", "Compare with the recorded decisions, or with those of the policy in force."),
    ] = "recorded",
    ask: Annotated[bool, option("ask", "Ask the critic for answers that were never recorded.")] = False,
    max_calls: Annotated[int, option("max-calls", "The most reviews that --ask may send.", min=0)] = 1000,
    examples: Examples = 5,
    as_json: AsJson = False,
) -> None:
    """Try a policy on the recorded past, and list the decisions that would change.

    It calls no service, and no model without --ask. What was never recorded is reported as unknown.

    Example: secondpass backtest --policy new.yaml --since 7d --against in-force
    """
    from secondpass.agents.critic import ModelCritic
    from secondpass.agents.rules.rulebook import Rulebook
    from secondpass.ops.audit import backtest as engine
    from secondpass.ops.audit.source import Source, on_trail

    rulebook = Rulebook.load(policy)
    if ask and not (critic.standard or critic.premium):
        raise Failure("--ask needs a model: set --critic-url and --critic-model.")

    async def run(trail: Source) -> engine.Backtest:
        if ask:
            async with ModelCritic(critic) as model:
                tried = await engine.backtest_asking(trail, rulebook, model, critic, max_calls, since)
        else:
            tried = await engine.backtest(trail, rulebook, since)
        return await engine.against_policy_in_force(trail, tried, since) if against == "in-force" else tried

    result = on_trail(place_of(cluster, file, archive), run)
    if not result.records:
        raise Failure("there is nothing to backtest: the trail is empty, or has lost the policy that it starts with.")
    _print(result, examples, as_json, ask)


def summarise(cluster: Cluster, rulebook: "Rulebook") -> None:
    """Prints what a policy would have changed in the last week, beside the policy in force."""
    from secondpass.ops.audit.backtest import backtest_lately

    result = asyncio.run(backtest_lately(cluster, rulebook, datetime.now(UTC) - timedelta(days=7)))
    say("A backtest of the last 7 days:")
    _print(result, examples=3, as_json=False, ask=False)


def _print(result: "Backtest", examples: int, as_json: bool, ask: bool) -> None:
    from secondpass.ops.audit.backtest.changes import HEADINGS, list_changes

    known = [change for change in result.changes if not change.unanswered]
    unanswered = len(result.changes) - len(known)
    stopped = sum(change.said == "incident" and change.newly_stopped for change in known)
    for fault in result.faults:
        remark(f"warning: history is not whole, so limits and repeats may be off: {fault}")
    if result.erased:
        remark(f"warning: {result.erased:,} erased records were passed over, so shared limits may count too little")
    for error, count in result.ask_failures.most_common(3):
        remark(f"warning: {count:,} of the reviews got no answer: {error}")
    if as_json:
        counts = {
            "policy": result.policy,
            "against": result.against,
            "records": result.records,
            "actions": result.actions,
        }
        counts |= {"changed": len(known), "unanswered": unanswered, "asked": result.asked}
        counts |= {"incidents": result.incidents, "incidents_stopped": stopped}
        by_said = {said: sum(change.said == said for change in known) for said in HEADINGS}
        print_json(counts | {"changed_by_said": by_said, "changes": result.changes, "faults": result.faults})
        return
    say(f"Under policy {result.policy}, {len(known):,} of {result.actions:,} actions would change.")
    if result.against:
        say(f"That is beside what the policy in force, {result.against}, would have decided.")
    if result.incidents:
        say(f"It would have stopped {stopped:,} of {result.incidents:,} incidents.")
    if result.asked:
        say(f"Reviews sent to the model: {result.asked:,}.")
    if unjudged := sum(change.missing == ["critic"] for change in result.changes):
        remedy = "The model failed, or --max-calls was reached." if ask else "--ask puts them to a model."
        say(f"For {unjudged:,} more it needs an answer that was never recorded. {remedy}")
    if unanswered > unjudged:
        say(f"For {unanswered - unjudged:,} more the outcome is unknown: it needs a fact that was never recorded.")
    for line in list_changes(result.changes, examples):
        say(line)
