"""The options of commands that read the audit trail."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

# No variable: left in a shell, it would have `audit verify --broker B` vouch for a file in place of the topic.
FromFile = Annotated[
    Path | None,
    typer.Option("--from", "--file", metavar="EXPORT", help="Read this export (- for stdin), not the topic."),
]
IndexDir = Annotated[
    Path | None,
    typer.Option(
        envvar="SECONDPASS_INDEX_DIR",
        file_okay=False,
        help="Where to keep the index of the audit trail, which holds personal data. By default, the user's cache.",
    ),
]


def _time(text: str) -> datetime:
    from secondpass.schemas.policy import parse_duration

    try:
        return datetime.now(UTC) - timedelta(milliseconds=parse_duration(text))
    except ValueError:
        pass
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a time, as in 2026-12-25T20:00Z, or an age, as in 24h") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _time_option(name: str, help: str) -> Any:
    return typer.Option(parser=_time, envvar=f"SECONDPASS_{name}", metavar="TIME", help=help)


Since = Annotated[datetime | None, _time_option("SINCE", "From this time (UTC unless it says) or age, such as 24h.")]
Until = Annotated[datetime | None, _time_option("UNTIL", "Up to, but not including, this time or age.")]
Examples = Annotated[
    int, typer.Option(envvar="SECONDPASS_EXAMPLES", min=0, help="How many to list of each kind. --json lists all.")
]
