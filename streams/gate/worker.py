"""A gate worker: a member of the group that shares out partitions, with a task for each one it is given.

The group only says who should own what. Safety never rests on it: fencing does that.
"""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    InconsistentGroupProtocolError,
    InvalidSessionTimeoutError,
    KafkaError,
)

from secondpass.agents.engine.core import Incompatible
from secondpass.agents.engine.statistics import Statistics
from secondpass.schemas.review import Brief, ReviewPack
from secondpass.streams.critic.in_process import InProcessCritic
from secondpass.streams.gate.admission import Admission
from secondpass.streams.gate.assignment import Assignor
from secondpass.streams.gate.options import GateOptions
from secondpass.streams.gate.partition_loop import WorkerContext
from secondpass.streams.gate.partition_task import PartitionTask
from secondpass.streams.gate.policies import Policies
from secondpass.streams.gate.state_dir import keep_tidy
from secondpass.streams.kafka.batch_publisher import batch_publisher
from secondpass.streams.kafka.cluster import running
from secondpass.streams.kafka.leaders import through_an_election
from secondpass.streams.observer import Observer

log = logging.getLogger(__name__)

_CONCURRENT_COMMITS = 4
_DRAIN = 5.0


def _review_pack(brief: Brief, reviews: list[Any]) -> object:
    return ReviewPack.model_construct(brief=brief, reviews=reviews)


class GateWorker:
    def __init__(
        self, options: GateOptions, observer: Observer | None = None, critic: InProcessCritic | None = None
    ) -> None:
        self._options, self._observer, self._critic = options, observer or Observer(), critic
        self.policies = Policies(options, self._observer)
        self._tasks: dict[int, PartitionTask] = {}
        self._running: dict[int, asyncio.Task[None]] = {}
        self._assigned: set[int] = set()
        self._settled, self._changed = asyncio.Event(), asyncio.Event()

    @property
    def ready(self) -> bool:
        """Whether every partition that this worker should own is answering."""
        answering = {partition for partition, task in self._tasks.items() if task.loop}
        return self._settled.is_set() and answering >= self._assigned

    @property
    def partitions(self) -> int:
        return self._options.settings.partitions

    def statistics(self) -> list[Statistics]:
        """Of each partition that is answering."""
        return [task.loop.core.statistics for task in self._tasks.values() if task.loop]

    async def run(self, stop: asyncio.Event) -> None:
        """After `stop`, commits what it has applied and leaves the group, so that others take over at once."""
        options, cluster = self._options, self._options.cluster
        # Before joining, or a worker with a bad policy would evict a healthy one.
        await through_an_election(self.policies.check_file)
        session = int(options.session_timeout * 1000)
        member = cluster.consumer(
            group_id=cluster.topics.gate_group,
            session_timeout_ms=session,
            rebalance_timeout_ms=session,
            heartbeat_interval_ms=min(500, session // 3),
            metadata_max_age_ms=15_000,
            partition_assignment_strategy=[Assignor(cluster.topics["proposed"], options.stored_partitions)],
        )
        admission = Admission(options.max_reviews, options.settings.timeout / 1000, self.statistics)
        async with (
            batch_publisher(cluster, "reviews", _review_pack) as reviews,
            running(member),
            asyncio.TaskGroup() as tasks,
        ):
            commits = asyncio.Semaphore(_CONCURRENT_COMMITS)
            context = WorkerContext(admission, reviews, self._observer, commits, self._critic, options.services)
            chores = [
                tasks.create_task(self._follow_group(tasks, context)),
                tasks.create_task(self._keep_membership(member)),
                tasks.create_task(self.policies.watch_file()),
                tasks.create_task(keep_tidy(options.state_dir)),
            ]
            await stop.wait()
            for chore in chores:
                chore.cancel()
            await self._release(list(self._tasks))

    def revoked(self) -> None:
        """Every rebalance revokes everything. Most of it comes straight back, so the tasks carry on."""
        self._settled.clear()

    def assigned(self, partitions: set[int]) -> None:
        self._assigned = partitions
        self._changed.set()

    async def _follow_group(self, tasks: asyncio.TaskGroup, context: WorkerContext) -> None:
        while await self._changed.wait():
            self._changed.clear()
            if max(self._assigned, default=0) >= self._options.settings.partitions:
                raise Incompatible(
                    f"{self._options.cluster.topics['proposed']} has gained partitions. "
                    "Start this worker again once `secondpass grow` has moved the gate to them."
                )
            for partition in self._assigned - self._tasks.keys():
                self._tasks[partition] = PartitionTask(partition, self._options, self.policies, context, self._settled)
                self._running[partition] = tasks.create_task(self._tasks[partition].run())
            self._settled.set()
            await self._release(self._tasks.keys() - self._assigned)

    async def _release(self, partitions: Iterable[int]) -> None:
        tasks = []
        for partition in partitions:
            self._tasks[partition].stop.set()
            tasks.append(self._running[partition])
            if self._tasks[partition].loop is None:  # Nothing to commit, and it must not go on to fence anyone.
                tasks[-1].cancel()
        if tasks:
            for task in (await asyncio.wait(tasks, timeout=_DRAIN))[1]:
                task.cancel()
            await asyncio.wait(tasks)
        for partition in partitions:
            del self._tasks[partition], self._running[partition]
            log.info("gave up partition %d", partition)

    async def _keep_membership(self, member: AIOKafkaConsumer) -> None:
        """Polls, which keeps the membership, and copies offsets to the group for the sake of lag monitors alone."""
        topic = self._options.cluster.topics["proposed"]
        member.subscribe([topic], listener=_Listener(self, member))
        reported: dict[TopicPartition, int] = {}
        while True:
            try:
                await member.getmany(timeout_ms=2000)
            except InconsistentGroupProtocolError:
                if self._assigned or not self._settled.is_set():
                    log.warning("standing by until every gate worker of the first release has stopped")
                    self.assigned(set())  # Ready, so that a rolling update goes on to stop them.
                await asyncio.sleep(0.2)
            except KafkaError as error:
                if isinstance(error, GroupAuthorizationFailedError | InvalidSessionTimeoutError) and not self._tasks:
                    raise
                log.warning("the gate's group: %r", error)
                await asyncio.sleep(1)
            offsets = {
                TopicPartition(topic, partition): task.loop.committed_offsets.get(topic, 0)
                for partition, task in self._tasks.items()
                if task.loop
            }
            if offsets and offsets != reported:
                with suppress(KafkaError, TimeoutError):
                    async with asyncio.timeout(5):  # wait_for loses a cancellation that comes as its work ends.
                        await member.commit(offsets)
                    reported = offsets


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Only takes note: heartbeats stop while a listener runs."""

    def __init__(self, gate: GateWorker, member: AIOKafkaConsumer) -> None:
        self._gate, self._member = gate, member

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._gate.revoked()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._member.pause(*assigned)  # Each task has consumers of its own.
        self._gate.assigned({each.partition for each in assigned})
