"""The critic as a Faust agent: reviews in, opinions out. It has no state, and nothing depends on its surviving."""

import asyncio
import logging
from collections.abc import AsyncIterable
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from secondpass.agents.critic import Critic
from secondpass.agents.engine.answering import consult
from secondpass.schemas.base import explain, wall_clock
from secondpass.schemas.review import Brief, Opinion, OpinionPack, Review, ReviewPack
from secondpass.streams.critic.in_process import Listener
from secondpass.streams.kafka.batch_publisher import BatchPublisher, batch_publisher
from secondpass.streams.kafka.cluster import MAX_MESSAGE_BYTES, Cluster
from secondpass.streams.kafka.faust_app import FaustApp
from secondpass.streams.observer import Observer

log = logging.getLogger(__name__)


def _opinion_pack(group: None, opinions: list[Any]) -> object:
    return OpinionPack.model_construct(opinions=opinions)


class CriticWorker:
    def __init__(
        self,
        cluster: Cluster,
        critic: Critic,
        slots: int,
        session_timeout: float,
        observer: Observer | None = None,
        direct: int | None = None,
    ) -> None:
        """`slots` bounds the reviews held in memory. The rest stay in Kafka.

        While it holds `direct`, it takes none from a gate in this process, so that other workers get their share.
        """
        self._cluster, self._critic, self._session_timeout = cluster, critic, session_timeout
        self._observer = observer or Observer()
        self._slots, self._direct, self._slot_freed = slots, direct or slots, asyncio.Event()
        self._reviews: set[asyncio.Task[None]] = set()
        self._opinions: BatchPublisher[None] | None = None
        self.listeners: dict[int, Listener] = {}
        self.ready = False

    @property
    def in_flight(self) -> int:
        return len(self._reviews)

    def offer(self, partition: int, brief: Brief, review: Review) -> bool:
        if taken := self._opinions is not None and len(self._reviews) < self._direct:
            self._begin(partition, brief, review)
        return taken

    def publish(self, partition: int, opinion: Opinion) -> None:
        if self._opinions:
            self._opinions.post(partition, None, opinion)

    async def run(self, stop: asyncio.Event) -> None:
        """After `stop`, leaves the group and finishes the reviews it has begun, which their deadlines bound."""
        async with batch_publisher(self._cluster, "opinions", _opinion_pack) as self._opinions:
            try:
                while not stop.is_set():
                    await self._run_app(stop)
                while self._reviews:
                    await asyncio.wait(self._reviews)
            finally:
                self._opinions = None
                for review in self._reviews:
                    review.cancel()

    async def _run_app(self, stop: asyncio.Event) -> None:
        app = self._app()

        async def review(stream: AsyncIterable[bytes]) -> None:
            # A task for each review, not Faust's `concurrency`, which would make every rebalance wait for the model.
            async for value in stream:
                await self._fan_out(value)

        app.agent(app.topic(self._cluster.topics["reviews"], value_type=bytes), name="critic")(review)
        starting = asyncio.create_task(app.start())
        try:
            while not stop.is_set() and not app.crashed and not (starting.done() and starting.exception()):
                self.ready = starting.done() and not app.rebalancing
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), 0.5 if self.ready else 0.05)
        finally:
            self.ready = False
            starting.cancel()
            with suppress(Exception):
                await asyncio.wait_for(app.stop(), 5)
        if not stop.is_set():
            log.warning("the critic's Faust app failed and will be started again: %r", app.crash_reason)
            await asyncio.sleep(1)

    def _app(self) -> Any:
        # Started as a service, never by Faust's `worker` command, which opens a web server on every interface.
        return FaustApp(
            self._cluster.topics.critic_group,
            broker=[f"kafka://{broker.strip()}" for broker in self._cluster.brokers.split(",")],
            broker_credentials=self._cluster.security.faust_credentials(),
            loop=asyncio.get_running_loop(),
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            broker_session_timeout=self._session_timeout,
            broker_rebalance_timeout=self._session_timeout,
            broker_heartbeat_interval=min(0.5, self._session_timeout / 3),
            broker_request_timeout=max(30.0, self._session_timeout * 2),
            broker_commit_interval=1.0,
            consumer_max_fetch_size=MAX_MESSAGE_BYTES // 4,
            stream_buffer_maxsize=64,
            stream_recovery_delay=0.0,
        )

    async def _fan_out(self, value: bytes | None) -> None:
        try:
            pack = ReviewPack.model_validate_json(value or b"")
        except ValidationError as error:
            log.error("skipped a record that is not a pack of reviews: %s", explain(error))
            return
        for review in pack.reviews:
            while len(self._reviews) >= self._slots:
                self._slot_freed.clear()
                await self._slot_freed.wait()
            if review.deadline > wall_clock():  # The gate escalates the others without being told.
                self._begin(review.partition, pack.brief, review)

    def _begin(self, partition: int, brief: Brief, review: Review) -> None:
        task = asyncio.create_task(self._review(partition, brief, review))
        self._reviews.add(task)
        task.add_done_callback(self._ended)

    async def _review(self, partition: int, brief: Brief, review: Review) -> None:
        opinion = await consult(self._critic, brief, review)
        if not (partition in self.listeners and self.listeners[partition](opinion)):
            self.publish(partition, opinion)
        self._observer.reviewed(review, opinion)

    def _ended(self, review: asyncio.Task[None]) -> None:
        self._reviews.discard(review)
        self._slot_freed.set()
