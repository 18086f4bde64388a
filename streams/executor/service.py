"""The executor as a member of its consumer group."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from dataclasses import KW_ONLY, dataclass

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from secondpass.streams.client.transport import live_cluster
from secondpass.streams.executor.assignment_runner import AssignmentRunner
from secondpass.streams.executor.attempts import Attempts, Handler
from secondpass.streams.executor.parked_actions import DEFAULT_NAME
from secondpass.streams.kafka.cluster import Cluster, running

log = logging.getLogger(__name__)

_MAX_BACKLOG = 2000
"""Unfinished records at which a partition is no longer read."""
_COMMIT_EVERY = 0.5


@dataclass(frozen=True)
class Executor:
    """Hands each approved action to its handler at least once. With the idempotency key, that makes exactly once.

    Processes with the same `name` share the work. An action without a handler is parked, unless it is in `ignore`.
    """

    gate: str | Cluster
    handlers: Mapping[str, Handler]
    _: KW_ONLY
    prefix: str | None = None
    name: str = DEFAULT_NAME
    ignore: Collection[str] = ()
    """Actions that an executor of another name carries out."""
    attempts: int = 8
    backoff: float = 1.0
    """Seconds before the second attempt, at most. It doubles each time, up to a minute."""
    timeout: float = 60.0
    """Seconds for one attempt of an async handler. A blocking one must set its own."""
    concurrency: int = 16
    session_timeout: float = 10.0
    """Seconds until a silent process loses its partitions."""

    def __post_init__(self) -> None:
        if min(self.attempts, self.concurrency) < 1:
            raise ValueError("attempts and concurrency must be at least 1")
        if isinstance(self.ignore, str) or set(self.ignore) & set(self.handlers):
            raise ValueError("ignore is a list of actions that have no handler here")
        live_cluster(self.gate, self.prefix)  # So that a wrong one is refused here, not when it runs.

    @property
    def cluster(self) -> Cluster:
        return live_cluster(self.gate, self.prefix)

    def run(self) -> None:
        """Blocks until SIGINT or SIGTERM."""

        async def main() -> None:
            stop = asyncio.Event()
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    asyncio.get_running_loop().add_signal_handler(number, stop.set)
            await self.serve(stop)

        asyncio.run(main())

    async def serve(self, stop: asyncio.Event) -> None:
        """Works until `stop` is set. Raises if it cannot store a result; starting it again loses nothing."""
        cluster = self.cluster
        await cluster.partitions("execute")
        session = int(self.session_timeout * 1000)
        group = {"group_id": cluster.topics[f"executor.{self.name}"], "heartbeat_interval_ms": min(1000, session // 4)}
        with closing(Attempts(self.handlers, self.attempts, self.backoff, self.timeout, self.concurrency)) as attempts:
            async with (
                running(cluster.producer()) as producer,
                running(cluster.consumer(session_timeout_ms=session, **group)) as consumer,
            ):
                # Heartbeats stop during a rebalance, so the grace must end well within the session.
                member = _Member(
                    consumer,
                    cluster.topics["execute"],
                    lambda owned: AssignmentRunner(cluster, self.name, owned, producer, attempts, self.ignore),
                    grace=self.session_timeout / 2,
                )
                await member.work(stop)


class _Member(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self, consumer: AIOKafkaConsumer, topic: str, begin: Callable[[list[int]], AssignmentRunner], grace: float
    ):
        self._consumer, self._topic, self._begin, self._grace = consumer, topic, begin, grace
        self._shift: AssignmentRunner | None = None
        self._committed: dict[int, int] = {}
        self._leaving = False

    async def work(self, stop: asyncio.Event) -> None:
        self._consumer.subscribe([self._topic], listener=self)
        loop, commit_at = asyncio.get_running_loop(), 0.0
        try:
            while not stop.is_set():
                batches = await self._consumer.getmany(timeout_ms=200, max_records=500)
                if (shift := self._shift) is None:
                    continue  # Between assignments. The next one starts from the committed offsets.
                if shift.task.done():
                    shift.task.result()
                for records in batches.values():
                    for record in records:
                        shift.take(record)
                for place in self._consumer.assignment():
                    full = shift.backlog(place.partition) >= _MAX_BACKLOG
                    (self._consumer.pause if full else self._consumer.resume)(place)
                if loop.time() >= commit_at:
                    await self._commit(shift)
                    commit_at = loop.time() + _COMMIT_EVERY
        finally:
            self._leaving = True
            await self.on_partitions_revoked(())

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        if assigned and not self._leaving:
            self._shift, self._committed = self._begin([place.partition for place in assigned]), {}

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        shift, self._shift = self._shift, None
        if shift:
            await shift.stop(self._grace)
            await self._commit(shift)

    async def _commit(self, shift: AssignmentRunner) -> None:
        if (offsets := shift.offsets()) == self._committed:
            return
        try:
            async with asyncio.timeout(self._grace / 2):
                await self._consumer.commit({TopicPartition(self._topic, p): at for p, at in offsets.items()})
            self._committed = offsets
        except (KafkaError, TimeoutError) as error:
            log.warning("Could not commit, so some actions may be handed over again: %r", error)
