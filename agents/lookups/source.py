"""What HTTP services and Python functions have in common."""

from typing import Protocol

from secondpass.schemas import wire

MAX_ANSWER_BYTES = wire.MAX_RECORD_BYTES
"""Of an answer as it was sent, and again once it is decompressed. A request's `max_bytes` is usually far less."""


class ServiceError(ValueError):
    """A service is missing or set up wrongly. Raised at start-up, never by a look-up."""


class FetchFailed(Exception):
    """One attempt failed. The text goes into the audit trail, so it holds no address, credential or response body."""

    def __init__(self, message: str, *, transient: bool = True, outage: bool = True, retry_after: float = 0) -> None:
        super().__init__(message)
        self.transient = transient
        """Waiting may well mend it."""
        self.outage = outage
        """False if the fault lay with this one path, and says nothing of the service's health."""
        self.retry_after = retry_after


class Source(Protocol):
    async def fetch(self, path: str, traceparent: str | None = None) -> bytes | None:
        """One attempt, with no time limit of its own: JSON text, or None if there is no such record.

        Raises `FetchFailed`. May be called many times at once, on one event loop.
        """

    async def close(self) -> None:
        """Lets go of connections and threads. A later `fetch` makes new ones."""


def variable(service: str, setting: str) -> str:
    """The name of the environment variable that holds one of a service's settings."""
    return f"SECONDPASS_SERVICE_{service.upper()}_{setting}"
