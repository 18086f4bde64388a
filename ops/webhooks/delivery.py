"""Delivers committed alarms at least once. It reads `.events` like any outsider, so it can never hold up a verdict."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import aiohttp
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from pydantic import ValidationError

from secondpass.ops.terminal.failure import Failure
from secondpass.ops.webhooks.message import body_of, headers_for, id_of, signing_key
from secondpass.schemas.policy import Policy
from secondpass.schemas.resolution import Alarm
from secondpass.schemas.secrets import secret
from secondpass.streams.kafka.cluster import Cluster, running

log = logging.getLogger(__name__)

GIVE_UP_AFTER = 24 * 3600
_LONGEST_PAUSE = 60
_NEVER = 2**31 - 1


@dataclass(frozen=True)
class Webhook:
    queue: str
    url: str = field(repr=False)
    key: bytes | None = field(repr=False)


def webhooks_of(policy: Policy) -> list[Webhook]:
    """From the environment. Raises Failure for one that could never be called: better now than at the first breach."""
    variables = {name: queue.webhook_env for name, queue in policy.queues.items() if queue.webhook_env}
    try:
        text = secret("SECONDPASS_WEBHOOK_KEY") if variables else None
        return [Webhook(name, _url(name, at), signing_key(text) if text else None) for name, at in variables.items()]
    except ValueError as error:
        raise Failure(str(error)) from None


def _url(queue: str, variable: str) -> str:
    if not (url := (secret(variable) or "").strip()):
        raise ValueError(f"the queue {queue} takes its webhook's URL from {variable}, which is not set")
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:  # Its message would quote the URL.
        pass
    raise ValueError(f"{variable}, the webhook of the queue {queue}, is not an http:// or https:// URL")


class WebhookSender:
    """One queue's alarms, in order within a partition. The workers of a gate share the partitions between them."""

    def __init__(self, cluster: Cluster, hook: Webhook, session_timeout: float, count: Callable[[str], None]) -> None:
        self._cluster, self._hook, self._count = cluster, hook, count
        self._session_ms = int(session_timeout * 1000)
        self._done: dict[int, int] = {}

    async def run(self) -> None:
        """Until cancelled. An alarm that was not acknowledged by then is sent again, by this worker or another."""
        timeout = aiohttp.ClientTimeout(total=10)
        async with aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()) as http:
            while True:
                try:
                    await self._follow(http)
                except Exception as error:
                    log.warning("the webhook of %s will read its alarms afresh: %r", self._hook.queue, error)
                    await asyncio.sleep(1)

    async def _follow(self, http: aiohttp.ClientSession) -> None:
        topics = self._cluster.topics
        consumer = self._cluster.consumer(
            group_id=topics.webhook_group(self._hook.queue),
            session_timeout_ms=self._session_ms,
            rebalance_timeout_ms=self._session_ms,
            heartbeat_interval_ms=self._session_ms // 3,
            max_poll_interval_ms=_NEVER,  # A receiver that is down would be no better for the next worker.
        )
        consumer.subscribe([topics["events"]])
        async with running(consumer):
            while True:
                for partition, records in (await consumer.getmany(timeout_ms=5000, max_records=500)).items():
                    await self._work_through(http, consumer, partition, records)

    async def _work_through(
        self,
        http: aiohttp.ClientSession,
        consumer: AIOKafkaConsumer,
        partition: TopicPartition,
        records: list[ConsumerRecord],
    ) -> None:
        for record in records:
            # A rebalance rewinds to the last commit, and what we have delivered since need not go again.
            fresh = record.offset > self._done.get(record.partition, -1)
            if alarm := self._alarm_in(record) if fresh else None:
                if not await self._deliver(http, alarm, lambda: partition in consumer.assignment()):
                    return
                self._done[record.partition] = record.offset
            if (alarm or record is records[-1]) and partition in consumer.assignment():
                await consumer.commit({partition: record.offset + 1})

    def _alarm_in(self, record: ConsumerRecord) -> Alarm | None:
        try:
            alarm = Alarm.model_validate_json(record.value or b"")
        except ValidationError:  # Receipts share the topic.
            return None
        return alarm if alarm.queue == self._hook.queue else None

    async def _deliver(self, http: aiohttp.ClientSession, alarm: Alarm, ours: Callable[[], bool]) -> bool:
        """False if the partition went to another worker first."""
        id, body, pause = id_of(alarm), body_of(alarm), 0.5
        while time.time() < alarm.at.timestamp() + GIVE_UP_AFTER:
            if not ours():
                return False
            failure, asked = await self._call(http, id, body)
            self._count("failed" if failure else "delivered")
            if not failure:
                return True
            log.warning("the webhook of %s failed, and will be called again: %s", self._hook.queue, failure)
            await asyncio.sleep(min(_LONGEST_PAUSE, max(asked, pause * random.uniform(1, 1.25))))
            pause = min(_LONGEST_PAUSE, pause * 2)
        self._count("abandoned")
        log.error("the webhook of %s will not hear of the alarm of %s, which is a day old", self._hook.queue, alarm.at)
        return True

    async def _call(self, http: aiohttp.ClientSession, id: str, body: bytes) -> tuple[str | None, int]:
        """What went wrong, in words that never hold the URL, and the seconds that the receiver asks us to wait."""
        headers = headers_for(id, body, self._hook.key, int(time.time()))
        try:
            async with http.post(self._hook.url, data=body, headers=headers, allow_redirects=False) as response:
                asked = response.headers.get("Retry-After", "")[:6]
                failure = None if 200 <= response.status < 300 else f"HTTP {response.status}"
                return failure, int(asked) if asked.isdecimal() else 0
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__, 0
