"""What a long-running command needs of its process: an event loop, logs and signals."""

import asyncio
import gc
import json
import logging
import signal
import sys
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Any

from secondpass.ops.terminal.output import printable


class _PlainLines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def formatException(self, ei: Any) -> str:
        return printable(super().formatException(ei), multiline=True)


class _JsonLines(logging.Formatter):
    def __init__(self, worker: int | None) -> None:
        super().__init__()
        self._fields = {"worker": worker} if worker else {}

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        } | self._fields
        return json.dumps(line | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {}))


def start_logging(level: str = "info", *, as_json: bool = False, worker: int | None = None) -> None:
    handler = logging.StreamHandler(sys.stderr)
    plain = "%(asctime)s %(levelname)s " + (f"[worker {worker}] " if worker else "") + "%(name)s: %(message)s"
    handler.setFormatter(_JsonLines(worker) if as_json else _PlainLines(plain))
    logging.captureWarnings(True)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("secondpass").setLevel(level.upper())
    if level != "debug":  # They log every retry and rebalance. We log what comes of them.
        for library in ("aiokafka", "faust", "mode"):
            logging.getLogger(library).setLevel(logging.CRITICAL)


def run_until_signalled(main: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> None:
    """The first SIGINT or SIGTERM sets the event, for an orderly end. A second one ends the process at once."""

    async def supervised() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def on_signal(number: int, frame: object) -> None:
            signal.signal(number, signal.SIG_DFL)
            loop.call_soon_threadsafe(stop.set)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)
        await main(stop)

    # The state is millions of objects with no cycles among them. Walking it often would cost more as it grows.
    gc.freeze()
    gc.set_threshold(200_000, 2, 200)
    if sys.platform == "win32":
        asyncio.run(supervised())
    else:
        import uvloop

        uvloop.run(supervised())
