"""`secondpass doctor`: is everything in place for one role?"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from secondpass.agents.critic import CriticSettings
from secondpass.agents.lookups import Services
from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.critic_options import critic_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson, option
from secondpass.ops.commands.service_options import service_options
from secondpass.ops.terminal.output import print_json, printable


@with_options(cluster=cluster_options, critic=critic_options, services=service_options)
def doctor(
    cluster: Cluster,
    critic: CriticSettings,
    services: Services,
    policy: Annotated[Path | None, option("policy", "The policy's YAML file.")] = None,
    role: Annotated[
        Literal["all", "gate", "critic", "agent", "caller", "executor", "reviewer", "policy-admin", "auditor"],
        option("role", "Whose needs to check; all is the gate and the critic."),
    ] = "all",
    as_json: AsJson = False,
) -> None:
    """Check a deployment, and say what to fix.

    It checks the policy, broker, rights, topics, services and models that one role needs. Exits 1 if a check failed.

    Example: secondpass doctor --policy policy.yaml --role gate
    """
    import asyncio

    from secondpass.ops.doctor.diagnosis import diagnose
    from secondpass.ops.runtime.process import start_logging

    async def failures() -> int:
        count = 0
        async for note in diagnose(cluster, role, policy, critic, services):
            count += note.status == "failed"
            lines = [*note.detail.split("\n"), *filter(None, [note.fix])]
            text = f"{note.status:8} {note.check:9} " + f"\n{'':19}".join(map(printable, lines))
            if as_json:
                print_json(note._asdict(), flush=True)
            else:
                print(text, flush=True)
        return count

    start_logging("critical")
    raise typer.Exit(1 if asyncio.run(failures()) else 0)
