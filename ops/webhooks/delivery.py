"""Delivers notifications at least once. It reads the gate's topics like any outsider, so it holds up no verdict."""

import asyncio
import random
import time
from collections.abc import Callable

import aiohttp
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from secondpass.ops.webhooks.message import Message, Notification
from secondpass.ops.webhooks.settings import Webhook, webhooks_of
from secondpass.ops.webhooks.sources import Source, sources_of
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.logs import retry_logger

__all__ = ["Webhook", "WebhookSender", "webhooks_of"]

log = retry_logger(__name__)

GIVE_UP_AFTER = 24 * 3600
BURST = 5
PACE = 15.0
"""After a burst, one message goes out in this many seconds, and gathers whatever came meanwhile."""
_LONGEST_PAUSE = 60
_NEVER = 2**31 - 1


class WebhookSender:
    """One webhook's messages, in order within a partition. The workers of a gate share the partitions between them."""

    def __init__(self, cluster: Cluster, hook: Webhook, session_timeout: float, count: Callable[[str], None]) -> None:
        self._cluster, self._hook, self._count = cluster, hook, count
        self._session_ms = int(session_timeout * 1000)

    async def run(self) -> None:
        """Until cancelled. What was not acknowledged by then is sent again, by this worker or another."""
        timeout = aiohttp.ClientTimeout(total=10)
        async with (
            aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()) as http,
            asyncio.TaskGroup() as tasks,
        ):
            for source in sources_of(self._hook):
                tasks.create_task(self._keep_following(_Follower(self._hook, source, http, self._count), source))

    async def _keep_following(self, follower: "_Follower", source: Source) -> None:
        topics = self._cluster.topics
        while True:
            try:
                consumer = self._cluster.consumer(
                    group_id=topics.webhook_group(source.group),
                    session_timeout_ms=self._session_ms,
                    rebalance_timeout_ms=self._session_ms,
                    heartbeat_interval_ms=self._session_ms // 3,
                    max_poll_interval_ms=_NEVER,  # A receiver that is down would be no better for the next worker.
                )
                consumer.subscribe([topics[source.topic]])
                async with running(consumer):
                    await follower.follow(consumer)
            except Exception as error:
                log.warning("the webhook of %s will read %s afresh: %r", self._hook.name, topics[source.topic], error)
                await asyncio.sleep(1)


class _Follower:
    """One source of one webhook."""

    def __init__(
        self, hook: Webhook, source: Source, http: aiohttp.ClientSession, count: Callable[[str], None]
    ) -> None:
        self._hook, self._source, self._http, self._count = hook, source, http, count
        self._started = time.time()
        self._caught_up_at = 0.0
        """When the messages sent so far would all have gone, at one each PACE."""
        self._delivered: dict[TopicPartition, int] = {}
        """A rebalance rewinds to the last commit, and what was delivered since need not go again."""
        self._not_before: dict[TopicPartition, float] = {}

    async def follow(self, consumer: AIOKafkaConsumer) -> None:
        while True:
            read: dict[TopicPartition, int] = {}
            found = await self._read(consumer, read, 5)
            if self._source.digests and found and len(found) > self._allowance():
                digest = Message()
                for _, _, notification in found:
                    digest.add(notification)
                await self._gather(consumer, read, digest)
                await self._deliver(consumer, digest, read)
                continue
            for partition, offset, notification in found:
                (message := Message()).add(notification)
                if partition in read and not await self._deliver(consumer, message, {partition: offset + 1}):
                    del read[partition]
            await self._commit(consumer, read)

    def _allowance(self) -> float:
        """How many messages may go at once."""
        return BURST - max(0.0, self._caught_up_at - time.monotonic()) / PACE

    async def _gather(self, consumer: AIOKafkaConsumer, read: dict[TopicPartition, int], digest: Message) -> None:
        """Until a message may go and the backlog is read, but for no longer than PACE."""
        deadline = time.monotonic() + PACE
        while time.monotonic() < deadline:
            before = dict(read)
            for _, _, notification in await self._read(consumer, read, min(0.5, PACE)):
                digest.add(notification)
            if read == before and self._allowance() >= 1:
                return

    async def _read(
        self, consumer: AIOKafkaConsumer, read: dict[TopicPartition, int], seconds: float
    ) -> list[tuple[TopicPartition, int, Notification]]:
        """Notes in `read` how far it got."""
        found = []
        for partition, records in (await consumer.getmany(timeout_ms=int(seconds * 1000), max_records=500)).items():
            if partition not in self._not_before:
                self._not_before[partition] = await self._first_look(consumer, partition, records[0])
            done = max(self._delivered.get(partition, 0), read.get(partition, 0))
            for record in records:
                if record.offset >= done and (notification := self._wanted(partition, record)):
                    found.append((partition, record.offset, notification))
            read[partition] = max(done, records[-1].offset + 1)
        return found

    async def _first_look(self, consumer: AIOKafkaConsumer, partition: TopicPartition, first: ConsumerRecord) -> float:
        if await consumer.committed(partition) is not None:
            return 0
        await consumer.commit({partition: first.offset})  # So that a restart does not take it for new.
        return self._started - self._source.first_look_back

    def _wanted(self, partition: TopicPartition, record: ConsumerRecord) -> Notification | None:
        try:
            notification = self._source.read(record.value or b"")
        except ValueError:
            return None
        if notification is None or notification.at.timestamp() < self._not_before[partition]:
            return None
        if notification.at.timestamp() + GIVE_UP_AFTER < time.time():
            self._give_up()
            return None
        return notification

    def _give_up(self) -> None:
        self._count("abandoned")
        log.error("the webhook of %s has given up on a notification that is a day old", self._hook.name)

    async def _commit(self, consumer: AIOKafkaConsumer, offsets: dict[TopicPartition, int]) -> None:
        self._delivered |= offsets
        if ours := {partition: at for partition, at in offsets.items() if partition in consumer.assignment()}:
            await consumer.commit(ours)

    async def _deliver(self, consumer: AIOKafkaConsumer, message: Message, ends: dict[TopicPartition, int]) -> bool:
        """Commits `ends` afterwards. False if its records went to another worker first."""
        body, pause = message.body(self._hook), 0.5
        while time.time() < message.newest + GIVE_UP_AFTER:
            if not ends.keys() & consumer.assignment():
                return False
            failure, asked = await self._call(message, body)
            self._count("failed" if failure else "delivered")
            if not failure:
                self._caught_up_at = max(self._caught_up_at, time.monotonic()) + PACE
                break
            log.warning("the webhook of %s failed, and will be called again: %s", self._hook.name, failure)
            await asyncio.sleep(min(_LONGEST_PAUSE, max(asked, pause * random.uniform(1, 1.25))))
            pause = min(_LONGEST_PAUSE, pause * 2)
        else:
            self._give_up()
        await self._commit(consumer, ends)
        return True

    async def _call(self, message: Message, body: bytes) -> tuple[str | None, int]:
        """What went wrong, in words that never hold the URL, and the seconds that the receiver asks us to wait."""
        headers = message.headers(body, self._hook.key, int(time.time()))
        try:
            async with self._http.post(self._hook.url, data=body, headers=headers, allow_redirects=False) as response:
                asked = response.headers.get("Retry-After", "")[:6]
                failure = None if 200 <= response.status < 300 else f"HTTP {response.status}"
                return failure, int(asked) if asked.isdecimal() else 0
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__, 0
