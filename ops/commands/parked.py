"""`secondpass parked`: the approved actions that an executor has set aside."""

from typing import Annotated, Literal

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson, option
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import print_json, remark, say

parked = typer.Typer(
    no_args_is_help=True,
    help="List, retry or skip the actions that an executor has parked.\n\nExample: secondpass parked list",
)

Name = Annotated[str, option("executor", "The executor's name.")]
Subject = Annotated[str, typer.Option(help="The action's subject.")]
Id = Annotated[str, typer.Option(help="The action's id.")]


@parked.command("list")
@with_options(cluster=cluster_options)
def list_parked(cluster: Cluster, name: Name = "default", as_json: AsJson = False) -> None:
    """List the parked actions, each subject's in order.

    Example: secondpass parked list --executor payments
    """
    import asyncio

    from secondpass.streams import executor

    actions = asyncio.run(executor.parked(cluster, name))
    for action in actions:
        if as_json:
            print_json(action)
        else:
            say(f"{action.event:6}  {action.subject}  {action.id}  {action.detail or ''}")
    if not actions:
        remark(f"The executor {name!r} has nothing parked.")


@parked.command()
@with_options(cluster=cluster_options)
def retry(cluster: Cluster, subject: Subject, id: Id, name: Name = "default") -> None:
    """Try a parked action again, and then those behind it.

    Example: secondpass parked retry --subject customer-77 --id r-1041
    """
    _release(cluster, subject, id, "retry", name)


@parked.command()
@with_options(cluster=cluster_options)
def skip(cluster: Cluster, subject: Subject, id: Id, name: Name = "default") -> None:
    """Drop a parked action for good, and go on with those behind it.

    Example: secondpass parked skip --subject customer-77 --id r-1041
    """
    _release(cluster, subject, id, "skip", name)


def _release(cluster: Cluster, subject: str, id: str, how: Literal["retry", "skip"], name: str) -> None:
    import asyncio

    from secondpass.streams.executor import release

    try:
        asyncio.run(release(cluster, subject, id, how, name))
    except LookupError as error:
        raise Failure(str(error)) from None
    remark(f"Asked the executor to {how} it. `secondpass parked list` shows when it has.")
