"""The options of `secondpass queue`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from secondpass.ops.terminal.failure import Failure

if TYPE_CHECKING:
    from secondpass.streams.views.case_index import Selection as Selection
else:
    Selection = Any  # Typer evaluates annotations, and `--help` should not wait for Kafka's client.

Arguments = Annotated[str | None, typer.Option(metavar="JSON", help="Corrected arguments, given whole.")]
Subject = Annotated[str, typer.Option("--subject", help="The case's subject.")]
Id = Annotated[str, typer.Option("--id", help="The case's id.")]
Digest = Annotated[str, typer.Option(help="The digest that you saw in `queue list`.")]
Justified = Annotated[
    bool | None,
    typer.Option(
        "--justified/--unjustified",
        help="Whether escalating was right. Unsaid, it was for a rejection or an edit, and not for a plain approval.",
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Act although someone else has claimed the case.")]


def selection_options(
    queues: Annotated[list[str] | None, typer.Option("--queue", help="Only this queue. May be repeated.")] = None,
    reasons: Annotated[list[str] | None, typer.Option("--reason", help="Only this reason. May be repeated.")] = None,
    subject: Annotated[str | None, typer.Option(help="Only this subject.")] = None,
    action: Annotated[str | None, typer.Option(help="Only this action.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent.")] = None,
    search: Annotated[
        str, typer.Option(help="Words, or parts of them, in the names, findings' ids or arguments.")
    ] = "",
) -> Selection:
    from secondpass.schemas.verdict import Reason
    from secondpass.streams.views.case_index import Selection

    if unknown := set(reasons or ()) - set(Reason):
        raise typer.BadParameter(f"{min(unknown)!r} is not one of: {', '.join(Reason)}", param_hint="--reason")
    names = {"subject": subject, "action": action, "agent": agent}
    return Selection(queues=queues or None, reasons=reasons or None, search=search, **names)


def edited_arguments(text: str | None) -> dict[str, Any] | None:
    from secondpass.ops.cases.edits import read_arguments
    from secondpass.schemas.wire import NotJson

    try:
        return None if text is None else read_arguments(text)
    except NotJson as error:
        raise Failure(f"--arguments: {error}") from None
