"""The sessions that people have ended. They go on `.sessions`, so that every console knows them."""

import asyncio
from contextlib import suppress

from aiokafka import ConsumerRecord
from aiokafka.errors import KafkaError

from secondpass.schemas.base import Millis, wall_clock
from secondpass.streams.kafka.cluster import Cluster, NoGate
from secondpass.streams.kafka.producer import Producer
from secondpass.streams.kafka.reading import Reader, read
from secondpass.streams.views.following import follow_if_allowed

SESSION_LASTS: Millis = 8 * 3_600_000


class NotShared(Exception):
    """The session has ended on this console, and perhaps on no other."""


class SignOuts:
    def __init__(self, cluster: Cluster, timeout: float = 15) -> None:
        self._cluster, self._timeout = cluster, timeout
        self._ended: dict[str, Millis] = {}

    def __contains__(self, session: str) -> bool:
        return session in self._ended

    async def add(self, session: str) -> None:
        """Raises `NotShared`. It may then be called again."""
        self._note(session)
        try:
            async with asyncio.timeout(self._timeout):
                await self._cluster.partitions("sessions")  # Says at once if the topic is missing.
                async with Producer(self._cluster) as producer:
                    await producer.send("sessions", b"{}", session.encode(), 0)
        except (NoGate, KafkaError, TimeoutError) as error:
            raise NotShared(str(error) or "Kafka did not answer.") from None

    async def load(self) -> None:
        """Call it before serving, so that a restart brings no session back. `follow` reports a missing topic."""
        with suppress(NoGate):
            async with read(self._cluster, "sessions") as reader:
                async for records in reader.to_end():
                    self._take(records)

    async def follow(self) -> None:
        """Until cancelled."""
        await follow_if_allowed(self._cluster, "sessions", self._read, "a sign-out reaches no other console")

    async def _read(self, reader: Reader) -> None:
        async for records in reader.follow(retry=True):
            self._take(records)

    def _take(self, records: list[ConsumerRecord]) -> None:
        self._note(*(record.key.decode(errors="replace") for record in records if record.key))

    def _note(self, *sessions: str) -> None:
        now = wall_clock()
        self._ended = {session: until for session, until in self._ended.items() if now < until}
        self._ended |= dict.fromkeys(sessions, now + SESSION_LASTS)
