"""`secondpass check`: the gate's verdicts on a file of proposals, with no Kafka."""

import sys
from contextlib import AsyncExitStack, closing
from typing import Annotated, Any

from secondpass.agents.critic.settings import CriticSettings
from secondpass.agents.lookups import Services
from secondpass.ops.commands.critic_options import critic_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.line_options import JsonOrText, ProposalFile
from secondpass.ops.commands.options import PolicyFile, option
from secondpass.ops.commands.service_options import service_options
from secondpass.ops.terminal.output import progress, remark, warn

_AT_ONCE = 16
"""Independent lines with the model at one time. Few enough for a provider's entry-level rate limit."""


@with_options(critic=critic_options, services=service_options)
def check(
    file: ProposalFile,
    policy: PolicyFile,
    critic: CriticSettings,
    services: Services,
    rules_only: Annotated[
        bool, option("rules-only", "Ask no model; what passes the rules has the outcome `review`.")
    ] = False,
    independent: Annotated[bool, option("independent", "Forget limits, history and ids between lines.")] = False,
    as_json: JsonOrText = None,
) -> None:
    """Try a policy on a file of proposals, with no Kafka.

    Prints a verdict for each line, in order. Exits 0 whatever the verdicts are.

    Example: secondpass check --policy policy.yaml proposals.jsonl --rules-only
    """
    import asyncio

    from secondpass.agents.rules.rulebook import Rulebook
    from secondpass.ops.proposals.checker import Checker
    from secondpass.ops.terminal.lines import stream_lines
    from secondpass.ops.terminal.verdicts import Printer
    from secondpass.schemas.audit import Settings

    rulebook, printer = Rulebook.load(policy), Printer(as_json)
    warn(rulebook.warnings)
    services.require(rulebook)
    settings = Settings(timeout=critic.timeout, premium_timeout=critic.premium_timeout)
    if not rules_only and not critic.standard:
        remark("No model is set, so whatever needs the critic escalates. Set --critic-url, or use --rules-only.")

    async def run() -> None:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(services)
            model = None
            if not rules_only:
                from secondpass.agents.critic import ModelCritic

                model = await stack.enter_async_context(ModelCritic(critic))
            checker = stack.enter_context(
                closing(Checker(rulebook, model, settings, services, independent=independent))
            )
            # On a terminal the verdicts are their own progress.
            advance = stack.enter_context(progress("Checking", hidden=sys.stdout.isatty()))

            def report(verdict: dict[str, Any]) -> None:
                printer.verdict(verdict)
                advance()
                if (verdict["line"], verdict["reason"]) == (1, "malformed"):
                    print("Give one proposal a line. `jq -c '.[]'` makes that of a JSON array.", file=sys.stderr)

            await checker.run(stream_lines(file), report, 1 if rules_only else min(_AT_ONCE, critic.concurrency))

    asyncio.run(run())
    print(printer.summary(), file=sys.stderr)
