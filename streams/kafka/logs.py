"""Bounds what our Kafka clients log. aiokafka logs every retry, which in an outage is thousands of lines a second."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_INTERVAL = 60.0
_AIOKAFKA = ("", ".conn", ".cluster", ".producer.sender", ".consumer.fetcher", ".consumer.group_coordinator")
_ours = ContextVar("secondpass_kafka_client", default=False)


class RepeatFilter(logging.Filter):
    """Passes each logging statement's warning or error once a minute, with a count of those that it left out."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[tuple[str, int], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        statement, now = (record.pathname, record.lineno), time.monotonic()
        quiet_until, left_out = self._seen.get(statement, (0.0, 0))
        if now < quiet_until:
            self._seen[statement] = quiet_until, left_out + 1
            return False
        self._seen[statement] = now + _INTERVAL, 0
        if left_out:
            record.msg = f"{record.msg} (and {left_out} more like it since the last)"
        return True


class _OurClientsFilter(RepeatFilter):
    """aiokafka's loggers are shared with the user's own clients, whose records all pass."""

    def filter(self, record: logging.LogRecord) -> bool:
        if not _ours.get():
            return True
        # At the debug level aiokafka logs each request whole, and a login holds the password.
        login = any(type(argument).__name__.startswith("SaslAuthenticate") for argument in record.args or ())
        return not login and super().filter(record)


_FILTER = _OurClientsFilter()


@contextmanager
def our_client() -> Iterator[None]:
    """Marks what aiokafka does inside as ours, and so too the tasks that it starts there."""
    for name in _AIOKAFKA:
        logging.getLogger(f"aiokafka{name}").addFilter(_FILTER)
    token = _ours.set(True)
    try:
        yield
    finally:
        _ours.reset(token)


def retry_logger(name: str) -> logging.Logger:
    """A logger for code that retries: each of its warnings appears at most once a minute."""
    logger = logging.getLogger(name)
    logger.addFilter(RepeatFilter())
    return logger
