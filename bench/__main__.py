"""`python -m bench` runs every measure and rewrites docs/speed.md. `python -m bench latency` prints one group."""

import argparse
import logging
import time
from contextlib import nullcontext
from types import SimpleNamespace

from bench import backlog, in_process, latency, memory, overload
from bench.publish import line, publish, stolen_seconds
from secondpass.ops.local import LocalKafka

GROUPS = {"in-process": in_process, "overload": overload, "memory": memory, "backlog": backlog, "latency": latency}

parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
parser.add_argument("groups", nargs="*", help=", ".join(GROUPS))
parser.add_argument("--broker", help="a broker of your own to load, in place of a fresh local one")
arguments = parser.parse_args()
if unknown := set(arguments.groups) - GROUPS.keys():
    parser.error(f"no such group: {', '.join(unknown)}")

logging.getLogger("aiokafka").setLevel(logging.ERROR)  # It warns of each retry while a new topic finds its leader.
rows, started, stolen = [], time.monotonic(), stolen_seconds()
with nullcontext(SimpleNamespace(address=arguments.broker)) if arguments.broker else LocalKafka(heap_mb=2048) as kafka:
    for name in arguments.groups or GROUPS:
        for row in GROUPS[name].measure(kafka.address):
            print(line(row), flush=True)
            rows.append(row)
if not arguments.groups:
    publish(rows, (stolen_seconds() - stolen) / (time.monotonic() - started))
