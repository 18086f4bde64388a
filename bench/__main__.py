"""Prints the named groups of measures, or all. A whole run with `--data` also rewrites docs/speed.md."""

import argparse
import logging
import os
import time
from contextlib import ExitStack
from pathlib import Path

from bench import (
    backlog,
    clients,
    hook,
    in_process,
    latency,
    lookups,
    memory,
    overload,
    quix,
    sealing,
    workers,
    written,
)
from bench.publish import line, publish, stolen_seconds
from secondpass.ops.local import LocalKafka

GROUPS = {
    "in-process": in_process,
    "overload": overload,
    "memory": memory,
    "backlog": backlog,
    "quix": quix,
    "sealing": sealing,
    "workers": workers,
    "latency": latency,
    "written": written,
    "clients": clients,
    "lookups": lookups,
    "hook": hook,
}
RETAIL_ROWS = "tau-bench/retail-dev.jsonl"


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("groups", nargs="*", help=", ".join(GROUPS))
    parser.add_argument("--broker", help="a broker of your own to load, in place of a fresh local one")
    parser.add_argument("--data", type=Path, help="the folder that holds tau-bench/; without it, retail is left out")
    arguments = parser.parse_args(words)
    if unknown := set(arguments.groups) - GROUPS.keys():
        parser.error(f"no such group: {', '.join(unknown)}")
    if arguments.data:
        if not (arguments.data / RETAIL_ROWS).exists():
            parser.error(f"{arguments.data} has no {RETAIL_ROWS}; examples/README.md says how to make it")
        os.environ["SECONDPASS_TEST_DATA"] = str(arguments.data.resolve())

    logging.getLogger("aiokafka").setLevel(logging.ERROR)  # It warns of each retry while a new topic finds its leader.
    rows, started, stolen = [], time.monotonic(), stolen_seconds()
    with ExitStack() as stack:
        broker = arguments.broker or stack.enter_context(LocalKafka(heap_mb=2048)).address
        for name in arguments.groups or GROUPS:
            for row in GROUPS[name].measure(broker):
                print(line(row), flush=True)
                rows.append(row)
    if arguments.data and not arguments.groups:
        publish(rows, (stolen_seconds() - stolen) / (time.monotonic() - started))


if __name__ == "__main__":
    main()
