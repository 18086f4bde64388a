"""`secondpass kafka`: a local Apache Kafka in the foreground."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from secondpass.ops.commands.options import AsJson
from secondpass.ops.terminal.output import compact, printable


def kafka(
    port: Annotated[
        int, typer.Option(envvar="SECONDPASS_KAFKA_PORT", min=0, max=65535, help="Loopback port; 0 picks a free one.")
    ] = 9092,
    directory: Annotated[
        Path | None,
        typer.Option(
            "--dir",
            envvar="SECONDPASS_KAFKA_DIR",
            file_okay=False,
            help="Keep the data here, for the next run. Without it, the data is deleted on exit.",
        ),
    ] = None,
    heap_mb: Annotated[
        int, typer.Option(envvar="SECONDPASS_KAFKA_HEAP_MB", min=128, help="The most memory for Java's heap.")
    ] = 1024,
    as_json: AsJson = False,
) -> None:
    """Run a local Apache Kafka, with no Java or Docker.

    It prints its address once it is ready, and runs until Ctrl-C.

    Example: secondpass kafka --dir kafka-data
    """
    from secondpass.ops.local import LocalKafka

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalKafka(port, directory, heap_mb=heap_mb) as broker:
        print(compact({"address": broker.address}) if as_json else broker.address, flush=True)
        print(f"Kafka is ready; its log is {printable(str(broker.log))}. Ctrl-C stops it.", file=sys.stderr)
        broker.watch()
