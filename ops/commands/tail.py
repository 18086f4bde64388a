"""`secondpass tail`: watch one of the gate's topics."""

import sys
from typing import Annotated

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.line_options import JsonOrText
from secondpass.ops.commands.options import option
from secondpass.ops.terminal.output import printable


@with_options(cluster=cluster_options)
def tail(
    cluster: Cluster,
    topic: Annotated[str, typer.Argument(help="feedback, execute, escalate.QUEUE, audit, proposed, ...")] = "feedback",
    from_start: Annotated[bool, option("from-start", "Begin with what is already there.")] = False,
    follow: Annotated[
        bool,
        typer.Option(envvar="SECONDPASS_FOLLOW", help="Wait for more, or else print what is already there and exit."),
    ] = True,
    subject: Annotated[str | None, option("subject", "Only the records about this subject.")] = None,
    as_json: JsonOrText = None,
) -> None:
    """Watch verdicts, or any other topic of the gate.

    Prints committed records as they come. It joins no group, so it takes nothing from other readers.

    Example: secondpass tail escalate.finance --from-start
    """
    import asyncio

    from secondpass.ops.terminal.verdicts import Printer
    from secondpass.streams.kafka.keys import read_opened

    printer, name = Printer(as_json), topic.removeprefix(cluster.topics[""])

    async def run() -> None:
        async with read_opened(cluster, name, from_end=follow and not from_start) as reader:
            if follow:
                print(f"Following {printable(cluster.topics[name])}; Ctrl-C stops.", file=sys.stderr)
            async for records in reader.follow() if follow else reader.to_end():
                for record in records:
                    printer.record(f"@{record.topic}:{record.partition}:{record.offset}", record.value, subject)

    asyncio.run(run())
