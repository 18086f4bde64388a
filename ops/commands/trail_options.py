"""The options of commands that read the audit trail."""

from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from secondpass.ops.commands.options import option

if TYPE_CHECKING:
    from secondpass.ops.audit.source import Archived
    from secondpass.streams.kafka.cluster import Cluster

# No variable: left in a shell, it would have `audit verify --broker B` vouch for a file in place of the topic.
FromFile = Annotated[
    Path | None,
    typer.Option("--from", "--file", metavar="PATH", help="Read this export (- for stdin) or archive, not the topic."),
]
Archive = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Read this archive, and then the topic.")]
Checkpoint = Annotated[Path | None, typer.Option(metavar="FILE", help="Start after this checkpoint of an archive.")]
PublicKey = Annotated[str | None, typer.Option(help="Check checkpoints with this, in place of SECONDPASS_AUDIT_KEY.")]
_INDEX_DIR = "Where to keep the index of the audit trail, which holds personal data. By default, the user's cache."
IndexDir = Annotated[Path | None, option("index-dir", _INDEX_DIR, file_okay=False)]


def place_of(
    cluster: "Cluster", file: Path | None, archive: Path | None, checkpoint: Path | None = None
) -> "Cluster | Path | Archived":
    """Where those options say that the trail is."""
    from secondpass.ops.audit.source import Archived

    if file and (archive or (checkpoint and not file.is_dir())):
        raise typer.BadParameter("it takes no --archive, and --checkpoint only if it is a folder", param_hint="--from")
    if file:
        return Archived(file, None, checkpoint) if file.is_dir() else file
    return Archived(archive, cluster, checkpoint) if archive or checkpoint else cluster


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


_time_option = partial(option, parser=_time, metavar="TIME")
Since = Annotated[datetime | None, _time_option("since", "From this time (UTC unless it says) or age, such as 24h.")]
Until = Annotated[datetime | None, _time_option("until", "Up to, but not including, this time or age.")]
DeleteBefore = Annotated[
    datetime | None,
    typer.Option(parser=_time, metavar="TIME", help="Then delete from Kafka the records before this time or age."),
]
Examples = Annotated[int, option("examples", "How many to list of each kind. --json lists all.", min=0)]
