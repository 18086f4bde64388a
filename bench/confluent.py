"""The gate's writer and fetchers on confluent-kafka, to be measured against those in streams/kafka.

It leaves out what would only slow it: authentication, `--state-dir`, and noticing that an input has lost records.
Its calls block, so each that waits for the broker is made in a thread.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager

from aiokafka import ConsumerRecord
from confluent_kafka import Consumer, KafkaException, Message, Producer, TopicPartition

from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.transactions import TIMEOUT, Batch

# Each default that makes it wait is turned down. A commit flushes, so lingering only gathers the batch.
_BOTH = {"socket.nagle.disable": True, "retry.backoff.ms": 1, "log_level": 2}
_PRODUCER = {"linger.ms": 1000, "compression.type": "lz4", "transaction.timeout.ms": TIMEOUT * 1000}
_CONSUMER = {
    "group.id": "none",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": 5000,
    "fetch.queue.backoff.ms": 1,
}


class Writer:
    def __init__(self, producer: Producer, cluster: Cluster, thread: ThreadPoolExecutor) -> None:
        self._producer, self._topics, self._thread = producer, cluster.topics, thread

    async def use_topics(self, names: Sequence[str]) -> None:
        for name in names:
            await _call(self._thread, self._producer.list_topics, self._topics[name], TIMEOUT)

    async def begin(self, targets: object) -> None:
        """librdkafka adds a partition to its transaction only when it has a record for it."""

    async def commit(self, batch: Batch) -> int:
        offsets = [-1]
        self._producer.begin_transaction()
        for (name, partition), records in batch.records.items():
            topic, produce = self._topics[name], self._producer.produce
            report = (lambda _, message: offsets.append(message.offset())) if name == "state" else None
            for key, value, headers in records:
                produce(topic, value, key, partition, report, headers=list(headers) or None)
                report = None  # Only the first one's offset is wanted.
        await _call(self._thread, self._producer.commit_transaction, TIMEOUT)
        return offsets[-1]


class PartitionFetcher:
    def __init__(self, consumer: Consumer, topic: str, position: int, thread: ThreadPoolExecutor) -> None:
        self._consumer, self.topic, self.position, self._thread = consumer, topic, position, thread

    async def poll(self, *, wait: bool = True) -> list[ConsumerRecord]:
        records = [self._record(message) for message in await _call(self._thread, self._consume, wait)]
        if records:
            self.position = records[-1].offset + 1
        return records

    def _consume(self, wait: bool) -> list[Message]:
        """`consume` alone would wait until it had all that it was asked for."""
        first = self._consumer.poll(1 if wait else 0)
        return [] if first is None else [first, *self._consumer.consume(3000, 0)]

    def _record(self, message: Message) -> ConsumerRecord:
        if error := message.error():
            raise KafkaException(error)
        where, value = (self.topic, message.partition(), message.offset()), message.value()
        headers = message.headers() or ()
        return ConsumerRecord(*where, message.timestamp()[1], 0, message.key(), value, None, 0, len(value), headers)


def _call(thread: ThreadPoolExecutor, *call: object) -> asyncio.Future:
    return asyncio.get_running_loop().run_in_executor(thread, *call)


@asynccontextmanager
async def fence(cluster: Cluster, partition: int, names: Sequence[str], room: int) -> AsyncIterator[Writer]:
    ours = {"bootstrap.servers": cluster.brokers, "transactional.id": cluster.topics.transactional_id(partition)}
    producer = Producer(_BOTH | _PRODUCER | ours | {"message.max.bytes": room})
    with ThreadPoolExecutor(1) as thread:
        await _call(thread, producer.init_transactions, TIMEOUT)
        writer = Writer(producer, cluster, thread)
        await writer.use_topics(names)
        yield writer


@asynccontextmanager
async def open_fetchers(
    cluster: Cluster, names: Sequence[str], partition: int, offsets: dict[str, int], log_ids: object = None
) -> AsyncIterator[dict[str, PartitionFetcher]]:
    fetchers = {}
    with ExitStack() as stack:
        for name in names:
            topic = cluster.topics[name]
            consumer = Consumer(_BOTH | _CONSUMER | {"bootstrap.servers": cluster.brokers})
            stack.callback(consumer.close)
            consumer.assign([TopicPartition(topic, partition, position := offsets.get(topic, 0))])
            fetchers[name] = PartitionFetcher(consumer, topic, position, stack.enter_context(ThreadPoolExecutor(1)))
        yield fetchers
