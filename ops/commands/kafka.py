"""`secondpass kafka`: a local Apache Kafka in the foreground."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from secondpass.ops.commands.options import AsJson, option
from secondpass.ops.terminal.output import compact, printable


def kafka(
    port: Annotated[int, option("port", "Loopback port; 0 picks a free one.", of="kafka", min=0, max=65535)] = 9092,
    directory: Annotated[
        Path | None,
        option(
            "dir",
            "Keep the data here, for the next run. Without it, the data is deleted on exit.",
            of="kafka",
            file_okay=False,
        ),
    ] = None,
    heap_mb: Annotated[int, option("heap-mb", "The most memory for Java's heap.", of="kafka", min=128)] = 1024,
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
