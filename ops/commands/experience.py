"""`secondpass experience`: the findings that an agent keeps drawing."""

from typing import Annotated

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson
from secondpass.ops.commands.reviewer_options import reading_state, run
from secondpass.ops.terminal.output import print_json, remark, say


@with_options(cluster=cluster_options)
def experience(
    agent: Annotated[str, typer.Argument(help="The `agent` of its proposals.")],
    cluster: Cluster,
    most: Annotated[int, typer.Option(min=1, help="How many findings the paragraph names.")] = 5,
    examples: Annotated[bool, typer.Option(help="Quote examples. They may hold details of other subjects.")] = True,
    as_json: AsJson = False,
) -> None:
    """Print an agent's recurring findings, as a paragraph for its prompt or as JSON.

    Example: secondpass experience support-bot
    """
    from secondpass.schemas.base import to_time
    from secondpass.streams.views.experience import fetch_experience, paragraph

    with reading_state() as report:
        records = run(fetch_experience(cluster, agent, report))
    text = paragraph(records, most, examples=examples)
    if as_json:
        hidden = {} if examples else {"examples": ()}
        findings = [record.on_wire() | {"last_at": to_time(record.last_at)} | hidden for record in records]
        print_json({"agent": agent, "findings": findings, "paragraph": text})
    elif text:
        say(text)
    else:
        remark(f"The gate has no findings on record for the agent {agent!r}.")
