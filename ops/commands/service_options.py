"""The flag that says where a policy's services are. Use as `@with_options(services=service_options)`."""

import os
import sys
from typing import Annotated

import typer

from secondpass.agents.lookups import ServiceError, Services
from secondpass.ops.commands.options import option

_HELP = (
    "Where a service that the policy asks is: a base URL, or a Python function as package.module:name. "
    "May be repeated; in the variable, separate them by spaces. Its token is read from SECONDPASS_SERVICE_<NAME>_TOKEN."
)


def service_options(
    service: Annotated[list[str] | None, option("service", _HELP, metavar="NAME=TARGET", panel="Look-ups")] = None,
) -> Services:
    targets: dict[str, str] = {}
    try:
        for text in service or ():
            name, _, target = (part.strip() for part in text.partition("="))
            if not (name.isidentifier() and target):
                raise ServiceError("write NAME=TARGET, as in ledger=https://ledger.internal/api or ledger=books:find")
            if targets.setdefault(name, target) != target:
                raise ServiceError(f"the service {name} is given twice")
        if any("://" not in target for target in targets.values()) and os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())  # Last, so that no file here stands in for an installed package.
        return Services(targets)
    except ServiceError as error:
        raise typer.BadParameter(str(error), param_hint="--service") from None
