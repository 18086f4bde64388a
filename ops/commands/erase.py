"""`secondpass erase`."""

from typing import Annotated

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.reviewer_options import By, Timeout, run
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import remark, say


@with_options(cluster=cluster_options)
def erase(
    cluster: Cluster, subject: Annotated[str, typer.Option(help="Whose data.")], by: By, timeout: Timeout = 30
) -> None:
    """Make one subject's data unreadable, for good.

    The gate must run with --erasable. It exits 0 once the subject's key is destroyed, and 1 if some of its records
    were written unsealed, before that flag was set. It is safe to run again. Check the name: one that the gate has
    never seen exits 0 too.

    Example: secondpass erase --subject customer-77 --by dana
    """
    from secondpass.streams.client import erasure

    try:
        unsealed = run(erasure.erase(cluster, subject, by, timeout))
    except erasure.NotErased as error:
        raise Failure(str(error)) from None
    say(f"The key of {subject!r} is destroyed, and what was sealed under it cannot be read.")
    say("Its name and ids stay. The topics that are not sealed keep its data until their retention ends.")
    say("Exports, and archived records from before --erasable, keep it until you delete them.")
    if unsealed:
        remark(
            f"NOT all is erased: {unsealed:,} of its records on .audit and .parked were written before --erasable, "
            "or by an executor without the keys. They stay readable until they are deleted."
        )
        raise typer.Exit(1)
