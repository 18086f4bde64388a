"""The executor as a member of its consumer group."""

import asyncio
import signal
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from dataclasses import KW_ONLY, dataclass

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import GroupAuthorizationFailedError, InvalidSessionTimeoutError, KafkaError

from secondpass.streams.client.transport import live_cluster
from secondpass.streams.executor.assignment_runner import AssignmentRunner
from secondpass.streams.executor.attempts import Attempts, Handler
from secondpass.streams.executor.parked_actions import DEFAULT_NAME
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.logs import retry_logger
from secondpass.streams.kafka.patches import ignore_abandoned_futures
from secondpass.streams.kafka.producer import REFUSALS, Producer

log = retry_logger(__name__)

_FATAL = (*REFUSALS, GroupAuthorizationFailedError, InvalidSessionTimeoutError)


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
    monitor: tuple[str, int] | None = None
    """The host and port on which to serve `/metrics`."""

    def __post_init__(self) -> None:
        if min(self.attempts, self.concurrency) < 1:
            raise ValueError("attempts and concurrency must be at least 1")
        if isinstance(self.ignore, str) or set(self.ignore) & set(self.handlers):
            raise ValueError("ignore is a list of actions that have no handler here")
        if self.monitor is not None and not (isinstance(self.monitor, tuple) and len(self.monitor) == 2):
            raise ValueError('monitor is a host and a port, as in ("0.0.0.0", 9465)')
        live_cluster(self.gate, self.prefix)  # So that a wrong one is refused here, not when it runs.

    @property
    def cluster(self) -> Cluster:
        return live_cluster(self.gate, self.prefix)

    def run(self) -> None:
        """Blocks until SIGINT or SIGTERM."""

        async def main() -> None:
            stop = asyncio.Event()
            asyncio.get_running_loop().set_exception_handler(ignore_abandoned_futures)
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    asyncio.get_running_loop().add_signal_handler(number, stop.set)
            await self.serve(stop)

        asyncio.run(main())

    async def serve(self, stop: asyncio.Event) -> None:
        """Works until `stop` is set. It waits out an outage of any length.

        Raises if Kafka cannot be reached at the start, or refuses us a right or a record. Starting again loses nothing.
        """
        cluster = self.cluster
        for topic in ("execute", "parked", "results"):
            await cluster.partitions(topic)
        session = int(self.session_timeout * 1000)
        group = {"group_id": cluster.topics[f"executor.{self.name}"], "heartbeat_interval_ms": min(1000, session // 4)}
        attempts = Attempts(self.handlers, self.attempts, self.backoff, self.timeout, self.concurrency)
        with closing(attempts), (metrics := attempts.metrics).served(self.monitor):
            async with (
                Producer(cluster) as producer,
                running(cluster.consumer(session_timeout_ms=session, **group)) as consumer,
            ):
                # Heartbeats stop during a rebalance, so the grace must end well within the session.
                member = _Member(
                    consumer,
                    lambda: AssignmentRunner(cluster, self.name, consumer, producer, attempts, self.ignore),
                    grace=self.session_timeout / 2,
                )
                metrics.backlog.set_function(lambda: member.counts()[0])
                metrics.parked.set_function(lambda: member.counts()[1])
                metrics.partitions.set_function(lambda: member.counts()[2])
                consumer.subscribe([cluster.topics["execute"]], listener=member)
                await member.work(stop)


class _Member(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: AIOKafkaConsumer, begin: Callable[[], AssignmentRunner], grace: float) -> None:
        self._consumer, self._begin, self._grace = consumer, begin, grace
        self._runner: AssignmentRunner | None = None
        self._changing = asyncio.Lock()
        self._leaving = False

    def counts(self) -> tuple[int, int, int]:
        return runner.counts() if (runner := self._runner) else (0, 0, 0)

    async def work(self, stop: asyncio.Event) -> None:
        try:
            while not stop.is_set():
                try:
                    await self._poll()
                except _FATAL:
                    raise
                except (KafkaError, TimeoutError) as error:
                    log.warning("The executor will go on from its last commit: %r", error)
                    await self._start_again()
        finally:
            self._leaving = True
            await self.on_partitions_revoked(())

    async def _poll(self) -> None:
        batches = await self._consumer.getmany(timeout_ms=200, max_records=500)
        if (runner := self._runner) is None:
            return  # Between assignments. The next one starts from the committed offsets.
        if runner.task.done():
            error = runner.task.exception()
            assert error
            raise error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        for records in batches.values():
            for record in records:
                runner.take(record)
        runner.pause_full_partitions()

    async def _start_again(self) -> None:
        async with self._changing:
            if runner := self._runner:
                self._runner = None
                await runner.stop(self._grace)
                self._runner = self._begin() if self._consumer.assignment() else None
        await asyncio.sleep(0.5)

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        if assigned and not self._leaving:
            self._runner = self._begin()

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        async with self._changing:
            runner, self._runner = self._runner, None
            if runner:
                await runner.stop(self._grace)
