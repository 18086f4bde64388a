"""`secondpass policy`: changes the policy of a running gate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson, option, seconds
from secondpass.ops.commands.reviewer_options import By, Note, reading_state, run
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import print_json, remark, say, warn

if TYPE_CHECKING:
    from secondpass.agents.rules.rulebook import Rulebook
    from secondpass.streams.client.policies import InForce

policy = typer.Typer(no_args_is_help=True, help="Change the policy of a running gate, or see which is in force.")

Timeout = Annotated[str, typer.Option(help="How long to wait for the gate. Filling a new limit reads its window.")]
AcceptEmpty = Annotated[
    bool, option("accept-empty-windows", "Go ahead although a new limit cannot count all the past.")
]
Backtest = Annotated[bool, typer.Option(help="First show what it would have changed.")]


@policy.command()
@with_options(cluster=cluster_options)
def push(
    file: Annotated[Path, typer.Argument(help="The policy's YAML file.")],
    cluster: Cluster,
    by: By,
    note: Note = None,
    backtest: Backtest = True,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop once every partition has agreed.")] = False,
    accept_empty_windows: AcceptEmpty = False,
    timeout: Timeout = "2m",
) -> None:
    """Put a policy in force on every worker, with no restart.

    It exits 0 once all partitions have confirmed. A policy that any of them refuses changes nothing.

    Example: secondpass policy push policy.yaml --by ann --note "Catches refunds of the order total"
    """
    from secondpass.agents.rules.rulebook import Rulebook

    rulebook = Rulebook.load(file)
    warn(rulebook.warnings)
    if rulebook.has_certain_mistake:
        raise Failure("this policy has a mistake that would stop every such action, so it is not pushed.")
    fields = {"by": by, "note": note, "accept_empty_windows": accept_empty_windows}
    _push(cluster, rulebook, seconds(timeout, "--timeout"), fields, backtest=backtest, dry_run=dry_run)


@policy.command()
@with_options(cluster=cluster_options)
def rollback(
    cluster: Cluster, by: By, note: Note = None, accept_empty_windows: AcceptEmpty = False, timeout: Timeout = "2m"
) -> None:
    """Put the previous policy back in force. A second rollback undoes the first.

    Example: secondpass policy rollback --by ann
    """
    from secondpass.agents.rules.rulebook import Rulebook

    latest = max(_in_force(cluster).values(), key=lambda each: each.meta.policy_since)
    if latest.previous is None:
        raise Failure("the gate has had no other policy.")
    fields = {"by": by, "note": note, "accept_empty_windows": accept_empty_windows}
    _push(cluster, Rulebook(latest.previous), seconds(timeout, "--timeout"), fields)


@policy.command()
@with_options(cluster=cluster_options)
def show(cluster: Cluster, as_json: AsJson = False) -> None:
    """Print the policy in force, and who put it there. It exits 1 if the partitions differ.

    Example: secondpass policy show
    """
    import sys

    from ruamel.yaml import YAML

    from secondpass.schemas.base import to_time

    partitions: dict[str, list[int]] = {}
    for number, each in (found := _in_force(cluster)).items():
        partitions.setdefault(each.meta.policy, []).append(number)
    for digest, numbers in partitions.items():
        meta, document = found[numbers[0]].meta, found[numbers[0]].policy
        since = to_time(meta.policy_since) if meta.policy_since else None
        if as_json:
            print_json(
                {"digest": digest, "partitions": numbers, "since": since, "pushed": meta.pushed, "policy": document}
            )
            continue
        source = f"pushed by {meta.pushed.by}" if meta.pushed else "from a worker's policy file"
        when = f" since {since:%Y-%m-%d %H:%M} UTC" if since else ""
        say(f"# {digest}, on {len(numbers)} of {len(found)} partitions{when}, {source}.")
        if document:
            YAML().dump(document.on_wire(), sys.stdout)
    if len(partitions) > 1:
        raise typer.Exit(1)


def _in_force(cluster: Cluster) -> "dict[int, InForce]":
    from secondpass.streams.client.policies import read_in_force

    with reading_state() as report:
        found = run(read_in_force(cluster, report))
    if not found:
        raise Failure(f"no gate has run under the prefix {cluster.topics.prefix!r}.")
    return found


def _push(
    cluster: Cluster,
    rulebook: "Rulebook",
    timeout: float,
    fields: dict[str, Any],
    *,
    backtest: bool = False,
    dry_run: bool = False,
) -> None:
    from secondpass.ops.commands.backtest import summarise
    from secondpass.streams.admin.provision import provision
    from secondpass.streams.client.policies import send

    new = rulebook.policy

    def ask(step: Any) -> int:
        receipts = run(send(cluster, step, timeout, policy=new, **fields))
        for detail in (refusals := dict.fromkeys(each.detail for each in receipts if each.status == "refused")):
            remark(f"Refused: {detail}")
        if refusals and step == "apply":
            remark("Other partitions may have switched. `secondpass policy show` says, and a new push aligns them.")
        if refusals:
            raise typer.Exit(1)
        return len(receipts)

    run(cluster.partitions())  # Or a mistyped prefix would get topics of its own.
    run(provision(cluster, new))
    ask("check")
    if backtest:
        summarise(cluster, rulebook)
    if dry_run:
        return say(f"Every partition could run {new.name} ({new.digest}). It has not been put in force.")
    return say(f"{new.name} ({new.digest}) is in force on all {ask('apply')} partitions.")
