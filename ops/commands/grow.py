"""`secondpass grow`: moves a gate to more partitions."""

from dataclasses import replace
from typing import Annotated

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import audit_key
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import say


@with_options(cluster=cluster_options)
def grow(
    partitions: Annotated[int, typer.Option(min=1, max=1024, help="A multiple of the present number.")],
    cluster: Cluster,
    shadow: Annotated[bool, typer.Option("--shadow", help="Grow the shadow gate, after the live one.")] = False,
) -> None:
    """Move a gate to more partitions, keeping its ids, limits, open cases and audit trail.

    Stop every `secondpass run` first; all else may go on running. If it is interrupted, run it again.
    It cannot be undone. SECONDPASS_AUDIT_KEY signs what it adds to the audit trail.

    Example: secondpass grow --partitions 8
    """
    import asyncio

    from aiokafka.errors import KafkaError

    from secondpass.streams.admin.growth import Growth

    cluster = replace(cluster, topics=replace(cluster.topics, shadow=shadow))
    try:
        asyncio.run(Growth(cluster, audit_key(), say).run(partitions))
    except (KafkaError, TimeoutError) as error:
        cause = str(error) or "no answer in time"
        raise Failure(f"Kafka: {cause}. Run this again with no worker up, and the gate's rights and Alter.") from None
    say(f"The gate has {partitions} partitions. Start its workers with --partitions {partitions}, or without the flag.")
