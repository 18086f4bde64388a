"""`secondpass acls`: the least rights that each role needs."""

import re
import shlex
import sys
from typing import Annotated

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson
from secondpass.ops.terminal.output import compact

_WHO = (
    "gate, critic, agent, caller, executor, reviewer, policy-admin, auditor, archiver, eraser or shadow, "
    "as in agent=User:support-bot."
)


@with_options(cluster=cluster_options)
def acls(
    cluster: Cluster,
    who: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ROLE=PRINCIPAL]...", help=f"{_WHO} With none, every role, as User:<prefix>-<role>."),
    ] = None,
    create: Annotated[bool, typer.Option("--gate-creates", help="Let the gate make its own topics.")] = False,
    apply: Annotated[bool, typer.Option("--apply", help="Add them to the cluster. None is ever removed.")] = False,
    iam: Annotated[
        str | None,
        typer.Option(metavar="CLUSTER_ARN", help="Print one IAM policy for Amazon MSK, for the roles that you name."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print or apply the Kafka ACLs that each role needs.

    They are printed as kafka-acls commands.

    Example: secondpass acls gate=User:gate agent=User:support-bot --apply
    """
    import asyncio

    from secondpass.streams.admin.acls import ROLES, allow, grants, iam_policy

    if iam:
        if apply or not who or not set(who) <= ROLES.keys():
            raise typer.BadParameter(f"name one or more of {', '.join(ROLES)}, without --apply", param_hint="--iam")
        try:
            print(
                compact(iam_policy(iam, [each for role in who for each in grants(role, cluster.topics, create=create)]))
            )
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--iam") from None
        return
    if apply and not who:
        raise typer.BadParameter("name who is to get them, as in gate=User:gate", param_hint="--apply")
    pairs = [_pair(text, list(ROLES)) for text in who or [f"{role}={cluster.topics.prefix}-{role}" for role in ROLES]]
    given = [(role, principal, grants(role, cluster.topics, create=create)) for role, principal in pairs]
    if apply:
        wanted = [(principal, grant) for _, principal, some in given for grant in some]
        asyncio.run(allow(cluster, wanted))
        print(
            f"{len(wanted)} ACLs are in place. Check each principal with `secondpass doctor --role`.", file=sys.stderr
        )
    for role, principal, some in given:
        if as_json:
            for grant in some:
                print(compact({"role": role, "principal": principal, **grant._asdict()}))
        elif not apply:
            print(f"# {role}")
            resources: dict[tuple[str, bool], list[str]] = {}
            for grant in some:
                resources.setdefault((grant.operation, grant.prefixed), []).extend([f"--{grant.kind}", grant.name])
            for (operation, prefixed), named in resources.items():
                words = ["--bootstrap-server", cluster.brokers, "--add", "--allow-principal", principal]
                words += ["--operation", operation, "--resource-pattern-type", "prefixed" if prefixed else "literal"]
                print(f'kafka-acls.sh "$@" {shlex.join(words + named)}')


def _pair(text: str, roles: list[str]) -> tuple[str, str]:
    role, _, principal = text.partition("=")
    if role not in roles or not principal.strip() or not principal.isprintable():
        raise typer.BadParameter(f"{text!r} is not ROLE=PRINCIPAL, with a role of {', '.join(roles)}")
    return role, principal if re.match(r"(User|Group):.", principal) else f"User:{principal}"
