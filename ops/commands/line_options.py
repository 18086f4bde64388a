"""The arguments of commands that read proposals and print verdicts."""

from typing import Annotated

import typer

ProposalFile = Annotated[str, typer.Argument(metavar="FILE", help="Proposals as JSON Lines; - is stdin.")]
JsonOrText = Annotated[
    bool | None,
    typer.Option(
        "--json/--text", envvar="SECONDPASS_JSON", help="The default is text on a terminal and JSON Lines elsewhere."
    ),
]
