"""`secondpass doctor`: is everything in place for one role?"""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from secondpass.agents.critic import CriticSettings
from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.critic_options import critic_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson
from secondpass.ops.terminal.output import printable


@with_options(cluster=cluster_options, critic=critic_options)
def doctor(
    cluster: Cluster,
    critic: CriticSettings,
    policy: Annotated[Path | None, typer.Option(envvar="SECONDPASS_POLICY", help="The policy's YAML file.")] = None,
    role: Annotated[
        Literal["all", "gate", "critic", "agent", "caller", "executor", "reviewer", "auditor"],
        typer.Option(envvar="SECONDPASS_ROLE", help="Whose needs to check; all is the gate and the critic."),
    ] = "all",
    as_json: AsJson = False,
) -> None:
    """Check the policy, broker, topics, rights and models, and say what to fix. Exits 1 if a check failed."""
    import asyncio

    from secondpass.ops.doctor.diagnosis import diagnose
    from secondpass.ops.runtime.process import start_logging

    async def failures() -> int:
        count = 0
        async for note in diagnose(cluster, role, policy, critic):
            count += note.status == "failed"
            lines = [*note.detail.split("\n"), *filter(None, [note.fix])]
            text = f"{note.status:8} {note.check:9} " + f"\n{'':19}".join(map(printable, lines))
            print(json.dumps(note._asdict()) if as_json else text, flush=True)
        return count

    start_logging("critical")
    raise typer.Exit(1 if asyncio.run(failures()) else 0)
