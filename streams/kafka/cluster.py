"""How to reach Kafka. Every client is made here, so that none is left with aiokafka's unsafe defaults."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import for_code

from secondpass.streams.kafka import patches
from secondpass.streams.kafka.protocol import DescribeTopics
from secondpass.streams.kafka.security import Security
from secondpass.streams.kafka.topics import Topics

MAX_MESSAGE_BYTES = 8 * 1024 * 1024
"""What the topics that we make accept: room for the largest proposal, with all that the gate wraps around it.
It is also the most that Confluent Cloud's shared clusters and MSK Serverless allow."""
_MAX_IDLE_MS = 180_000
"""Cloud load balancers drop an idle connection silently, some after four minutes."""


class NoGate(Exception):
    """The gate's topics do not exist under this prefix, or may not be seen."""


@dataclass(frozen=True)
class Cluster:
    """Clients come unstarted, and must be made inside the event loop that will use them."""

    brokers: str = "127.0.0.1:9092"
    topics: Topics = field(default_factory=Topics)
    security: Security = field(default_factory=Security.from_env)

    def consumer(self, **options: Any) -> AIOKafkaConsumer:
        safe = {"isolation_level": "read_committed", "enable_auto_commit": False, "auto_offset_reset": "earliest"}
        # A fetch is bounded in compressed bytes, so only a count bounds the memory that its records take.
        return patches.PatchedConsumer(**self._connection() | safe | {"max_poll_records": 2000} | options)

    def producer(self, **options: Any) -> AIOKafkaProducer:
        safe = {"acks": "all", "enable_idempotence": True, "max_request_size": MAX_MESSAGE_BYTES}
        return patches.PatchedProducer(**self._connection() | safe | options)

    def admin(self) -> patches.PatchedAdmin:
        return patches.PatchedAdmin(**self._connection())

    async def partitions(self, name: str = "proposed") -> int:
        """How many partitions one of the gate's topics has."""
        async with running(self.admin()) as admin:
            [topic] = await admin.describe_topics([self.topics[name]])
        if topic["error_code"] or not topic["partitions"]:
            raise NoGate(
                f"{self.brokers} has no topic {self.topics[name]} that we may see. "
                "Check --prefix and the ACLs, or start `secondpass run`, which makes the topics."
            )
        return len(topic["partitions"])

    async def topic_id(self, name: str) -> str | None:
        """None where the broker has none to give."""
        async with running(self.admin()) as admin:
            try:
                [topic] = DescribeTopics.read(await admin.send(DescribeTopics([self.topics[name]])))
            except NotImplementedError:
                return None
        if topic.error:
            raise for_code(topic.error)(topic.name)
        return topic.id or None

    def _connection(self) -> dict[str, Any]:
        ours = {"bootstrap_servers": self.brokers, "client_id": "secondpass", "connections_max_idle_ms": _MAX_IDLE_MS}
        return ours | self.security.client_options()


@asynccontextmanager
async def running(client: Any, patience: float = 2.0) -> AsyncIterator[Any]:
    """Starts a client, and always closes it."""
    try:
        await client.start()
        yield client
    finally:
        await close(client, patience)


async def close(client: Any, patience: float = 2.0) -> None:
    """Gives a client `patience` seconds to finish. aiokafka's own `stop` waits for ever on a broker that is gone."""
    stopping = asyncio.ensure_future(client.stop() if hasattr(client, "stop") else client.close())
    stopping.add_done_callback(lambda task: task.cancelled() or task.exception())
    try:
        await asyncio.wait([stopping], timeout=patience)
    finally:  # Also if cancelled meanwhile, or the client would go on retrying with nobody to end it.
        if not stopping.done() or stopping.cancelled() or stopping.exception():
            await patches.abandon(client, stopping)
