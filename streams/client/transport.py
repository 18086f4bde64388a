"""A client's way to the gate and back."""

import re
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol

import orjson

from secondpass.schemas import wire
from secondpass.schemas.proposal import Collection, Proposal, Withdrawal
from secondpass.schemas.verdict import Result
from secondpass.streams.background import in_background
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.logs import retry_logger
from secondpass.streams.kafka.producer import Producer
from secondpass.streams.kafka.reading import Records, read
from secondpass.streams.kafka.topics import Topics, partition_of

log = retry_logger(__name__)

Outgoing = Proposal | Withdrawal | Collection | Result
OnVerdict = Callable[[dict[str, Any]], None]
"""Takes each verdict as plain JSON: most are other agents', and not worth validating."""
_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


class Transport(Protocol):
    def open(self, on_verdict: OnVerdict, /) -> AbstractAsyncContextManager[None]:
        """Once this is entered, every later verdict reaches `on_verdict`: once, in order, and on the event loop."""

    async def send(self, message: Outgoing, traceparent: str | None = None) -> str:
        """Returns the record's position once it is stored, however long that takes. Its answer may come first."""


def trace_header(traceparent: str | None) -> str:
    """As W3C asks, a missing or unsound trace context starts a new trace."""
    if isinstance(traceparent, str) and _TRACEPARENT.fullmatch(traceparent):
        return traceparent
    return f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"


def live_cluster(gate: str | Cluster, prefix: str | None = None) -> Cluster:
    """The gate that a client or an executor was told to believe."""
    if isinstance(gate, str):
        gate = Cluster(gate, Topics() if prefix is None else Topics(prefix))
    elif prefix is not None:
        raise TypeError("prefix goes with brokers' addresses; a Cluster has its own")
    if gate.topics.shadow:
        raise ValueError("a shadow gate's verdicts must never be acted on; use the live prefix")
    return gate


class KafkaTransport:
    """One producer and one consumer, which joins no group. `history` is how many seconds of `.feedback` to replay."""

    def __init__(self, cluster: Cluster, history: float = 0) -> None:
        self._cluster, self._history = live_cluster(cluster), history

    @property
    def cluster(self) -> Cluster:
        return self._cluster

    @asynccontextmanager
    async def open(self, on_verdict: OnVerdict) -> AsyncIterator[None]:
        async with (
            read(self._cluster, "feedback", from_end=not self._history) as self._reader,
            Producer(self._cluster) as self._producer,
        ):
            if self._history:
                self._reader.seek(await self._reader.offsets_at(int((time.time() - self._history) * 1000)))
                await _pass_on(self._reader.to_end(), on_verdict)
            async with in_background(_pass_on(self._reader.follow(retry=True), on_verdict)):
                yield

    async def send(self, message: Outgoing, traceparent: str | None = None) -> str:
        stored = await self._producer.send(
            "results" if isinstance(message, Result) else "proposed",
            wire.dumps(message),
            message.subject.encode(),
            partition_of(message.subject, len(self._reader.ends)),
            [("traceparent", traceparent.encode())] if traceparent else (),
        )
        return f"@{stored.topic}:{stored.partition}:{stored.offset}"

    def trouble(self) -> str | None:
        """While it is open: why Kafka cannot be reached at the moment, or None."""
        return self._producer.trouble or self._reader.trouble


async def _pass_on(batches: AsyncIterator[Records], on_verdict: OnVerdict) -> None:
    async for records in batches:
        for record in records:
            try:
                on_verdict(orjson.loads(record.value))
            except Exception:  # No one record may end the reading for every other call.
                log.warning("Ignored %s:%d:%d, which is not a verdict.", record.topic, record.partition, record.offset)
