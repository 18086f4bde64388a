"""One process of `run --workers`: the same command with the same options, and a link to its supervisor."""

import ctypes
import os
import signal
import sys
import traceback
from contextlib import suppress
from typing import Any

import typer

from secondpass.ops.commands.app import app, explain
from secondpass.ops.runtime.link import Failed, Link

_PR_SET_PDEATHSIG = 1


def run_worker(options: dict[str, Any], link: Link) -> None:
    if sys.platform == "linux":  # The pipe's closing ends a worker with its supervisor, but not one that is stuck.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    os.environ.pop("PYTHONSAFEPATH", None)  # It was for our own start, not for what a service's function starts.
    with suppress(KeyboardInterrupt, ConnectionError):  # Ctrl-C before it has anything to drain, or no supervisor.
        from aiokafka.errors import KafkaError

        try:
            command = typer.main.get_group(app).commands["run"]
            with typer.Context(command, obj=link) as context:
                context.params = options
                command.invoke(context)
        except Exception as error:
            message, outage = explain(error), ExceptionGroup("", [error]).subgroup((KafkaError, OSError))
            link.pipe.send(Failed(message or traceback.format_exc().rstrip(), refusal=bool(message and not outage)))
