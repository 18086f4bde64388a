"""`secondpass topics`: makes the topics, for clusters where the gate may not."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson, option
from secondpass.ops.terminal.output import compact


@with_options(cluster=cluster_options)
def topics(
    policy: Annotated[Path, option("policy", "The policy, which names the queues.")],
    cluster: Cluster,
    partitions: Annotated[int | None, option("partitions", "4 by default. `grow` multiplies it later.", min=1)] = None,
    replication: Annotated[
        int | None, option("replication", "By default 3, or as many as there are brokers.", min=1)
    ] = None,
    erasable: Annotated[bool, option("erasable", "Also make the topic of keys, for `run --erasable`.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print kafka-topics commands; contact nobody.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make the topics that a policy needs.

    Those that exist are left as they are.

    Example: secondpass topics --policy policy.yaml --partitions 8
    """
    import asyncio

    from secondpass.agents.rules.rulebook import Rulebook
    from secondpass.streams.admin.durability import hazards
    from secondpass.streams.admin.provision import DEFAULT_PARTITIONS, names, new_topic, provision
    from secondpass.streams.gate.sealing import make_erasable

    loaded = Rulebook.load(policy).policy
    if dry_run:
        replicas = replication or 3
        for name in names(loaded) + ["keys"] * erasable:
            topic, count = cluster.topics[name], 1 if name == "keys" else partitions or DEFAULT_PARTITIONS
            settings = new_topic(topic, name, count, replicas).topic_configs
            words = ["--bootstrap-server", cluster.brokers, "--create", "--if-not-exists", "--topic", topic]
            words += ["--partitions", str(count), "--replication-factor", str(replicas)]
            words += [word for key, value in settings.items() for word in ("--config", f"{key}={value}")]
            row = {"topic": topic, "partitions": count, "replication": replicas, "settings": settings}
            print(compact(row) if as_json else f'kafka-topics.sh "$@" {shlex.join(words)}')
        return
    count = asyncio.run(provision(cluster, loaded, partitions, replication))
    if erasable:
        asyncio.run(make_erasable(cluster, loaded, replication))
    for topic in map(cluster.topics.__getitem__, names(loaded)):
        print(compact({"topic": topic, "partitions": count}) if as_json else topic)
    for hazard in asyncio.run(hazards(cluster, loaded)):
        print(f"unsafe for production: {hazard}", file=sys.stderr)
