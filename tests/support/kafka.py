"""Kafka as an outside program sees it: through librdkafka, which shares no code with the gate.

Every `config` is extra librdkafka settings, such as those for SASL.
"""

import json
import re
import time
import uuid
from concurrent.futures import wait
from dataclasses import dataclass
from functools import cached_property

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.support.processes import wait_for

# Server properties under which compaction and retention act within a second or so of a segment's end.
FAST_CLEANING = {
    "log.cleaner.backoff.ms": 100,
    "log.cleaner.min.cleanable.ratio": 0.0,
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 200,
    "log.segment.delete.delay.ms": 0,
}

# librdkafka reports a refused batch as delivered if the one behind it succeeds. That can happen whenever the leader
# changes while it knows nothing of the producer, which is new or has expired.
ONE_IN_FLIGHT = {"max.in.flight": 1}

_LARGEST_RECORD = 16 * 2**20
_TIMEOUT = 60


def _settings(broker, config):
    return {"bootstrap.servers": broker, "log_level": 2, **(config or {})}


def admin(broker, config=None):
    """Keep the client in a variable until its futures are done."""
    return AdminClient(_settings(broker, config))


def partition_counts(broker, config=None):
    """Every topic's name and number of partitions."""
    topics = admin(broker, config).list_topics(timeout=_TIMEOUT).topics
    return {name: len(topic.partitions) for name, topic in topics.items()}


def create_topics(broker, *names, partitions=1, settings=None, config=None):
    """Create topics, with topic `settings` such as `max.message.bytes`, and wait until the broker lists them."""
    client = admin(broker, config)
    settings = {name: str(value) for name, value in (settings or {}).items()}
    for created in client.create_topics([NewTopic(name, partitions, config=settings) for name in names]).values():
        created.result(_TIMEOUT)
    wait_for(lambda: set(names) <= set(client.list_topics(timeout=_TIMEOUT).topics), what=f"the topics {names}")


def delete_topic(broker, name):
    client = admin(broker)
    client.delete_topics([name])[name].result(_TIMEOUT)
    wait_for(lambda: name not in client.list_topics(timeout=_TIMEOUT).topics, what=f"{name} to go")


def delete_topics_under(broker, prefix):
    client = admin(broker)
    if names := [name for name in client.list_topics(timeout=_TIMEOUT).topics if name.startswith(prefix)]:
        wait(client.delete_topics(names).values(), _TIMEOUT)


def delete_records(broker, topic, partition=0, before=-1):
    """As retention would. With no offset, all that the partition holds."""
    client = admin(broker)
    [deleted] = client.delete_records([TopicPartition(topic, partition, before)]).values()
    deleted.result(_TIMEOUT)


def _encoded(value):
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


class Writer:
    """A producer. Leaving the `with` block flushes it. `codec` is none, gzip, snappy, lz4 or zstd."""

    def __init__(self, broker, *, codec="none", config=None):
        ours = {"compression.type": codec, "enable.idempotence": True, "message.max.bytes": _LARGEST_RECORD}
        self.producer = Producer(ours | ONE_IN_FLIGHT | _settings(broker, config))
        self._errors = []

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        if error_type is None:
            self.flush()

    def send(self, topic, value, *, key=None, partition=-1, timestamp_ms=0, headers=None):
        """Queue one record. Bytes and text go as they are, None as a tombstone, anything else as JSON."""
        options = {"partition": partition, "timestamp": timestamp_ms, "headers": headers, "on_delivery": self._note}
        while True:
            try:
                return self.producer.produce(topic, _encoded(value), _encoded(key), **options)
            except BufferError:
                self.producer.poll(0.1)

    def flush(self, timeout=_TIMEOUT):
        """Wait until the broker has every record, and raise KafkaException if it refused one."""
        unsent = self.producer.flush(timeout)
        errors, self._errors = self._errors, []
        if errors:
            raise KafkaException(errors[0])
        assert not unsent, f"{unsent} records were not delivered in {timeout} s"

    def _note(self, error, _message):
        if error:
            self._errors.append(error)


def produce(broker, topic, values, *, key=None, codec="none", config=None, **options):
    """Send a list of values and wait for the broker. `key` may be a function of the value; see also `Writer.send`."""
    assert not isinstance(values, dict | str | bytes), "pass a list of values"
    with Writer(broker, codec=codec, config=config) as writer:
        for value in values:
            writer.send(topic, value, key=key(value) if callable(key) else key, **options)


@dataclass(frozen=True)
class Record:
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: dict

    @cached_property
    def json(self):
        return None if self.value is None else json.loads(self.value)


class Reader:
    """Reads committed records from the beginning into `records`, joining no group. Use it in a `with` block.

    It reads the named `topics`, and those whose whole name matches the regular expression `pattern`,
    and those under `prefix`. Topics that appear later are picked up.
    """

    def __init__(self, broker, *topics, prefix=None, pattern=None, config=None):
        choices = [*map(re.escape, topics), pattern, prefix and re.escape(prefix) + r"\..+"]
        self._wanted = re.compile("|".join(filter(None, choices)))
        self._topics = topics
        ours = {
            "group.id": f"reader-{uuid.uuid4().hex}",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 25,
        }
        self._consumer = Consumer(ours | _settings(broker, config))
        self._admin = admin(broker, config)
        self._reached = {}
        self._next_discovery = 0
        self.records = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._consumer.close()
        self._admin = None  # Its threads end only when it is collected.

    def values(self, topic=None):
        """The JSON of the records read so far, from one topic or from all."""
        return [record.json for record in self.records if topic in (None, record.topic)]

    def wait_until(self, predicate, timeout=_TIMEOUT):
        """Read until `predicate(records)` is true, and return the records."""
        deadline = time.monotonic() + timeout
        while not predicate(self.records):
            if time.monotonic() > deadline:
                last = "".join(f"\n{record.topic}: {record.value!r:.400}" for record in self.records[-5:])
                raise AssertionError(f"not there after {timeout} s and {len(self.records)} records, ending:{last}")
            self.poll()
        return self.records

    def wait_for_count(self, count, timeout=_TIMEOUT):
        return self.wait_until(lambda records: len(records) >= count, timeout)

    def read_to_end(self, timeout=_TIMEOUT):
        """Read all that was written before this call, waiting for open transactions to end, and return the records."""
        self._discover()
        missing = set(self._topics) - {topic for topic, _ in self._reached}
        assert self._reached and not missing, f"no such topics: {missing or self._wanted.pattern}"
        ends = self._ends()
        return self.wait_until(lambda _: all(self._reached[place] >= end for place, end in ends.items()), timeout)

    def poll(self):
        """Take in what has arrived, waiting a moment if nothing has."""
        if time.monotonic() > self._next_discovery:
            self._discover()
        for message in self._consumer.consume(5000, 0.02):
            place, error = (message.topic(), message.partition()), message.error()
            if error is None:
                self._reached[place] = message.offset() + 1
                content = message.key(), message.value(), dict(message.headers() or ())
                self.records.append(Record(*place, message.offset(), message.timestamp()[1], *content))
            elif error.code() == KafkaError._PARTITION_EOF:
                # Transaction markers and aborted records take up offsets but are never delivered.
                self._reached[place] = message.offset()
            elif error.code() not in (KafkaError._TRANSPORT, KafkaError.UNKNOWN_TOPIC_OR_PART):
                raise KafkaException(error)

    def _discover(self):
        topics = self._consumer.list_topics(timeout=_TIMEOUT).topics
        places = {(name, p) for name in filter(self._wanted.fullmatch, topics) for p in topics[name].partitions}
        if new := places - self._reached.keys():
            self._consumer.incremental_assign([TopicPartition(*place, OFFSET_BEGINNING) for place in new])
            self._reached |= dict.fromkeys(new, 0)
        self._next_discovery = time.monotonic() + 1

    def _ends(self):
        # The high watermark, not the last stable offset: a commit returns before its markers make it visible.
        latest = {TopicPartition(*place): OffsetSpec.latest() for place in self._reached}
        ends = {}

        def ask():
            self._admin.list_topics(timeout=_TIMEOUT)  # Or it would keep asking a leader that has died.
            answers = self._admin.list_offsets(
                latest, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=5
            )
            # A partition that is new, or is changing its leader, has no answer for a moment.
            ends.update({(p.topic, p.partition): a.result().offset for p, a in answers.items() if not a.exception()})
            return len(ends) == len(latest)

        wait_for(ask, what="the end of every partition")
        return ends


def read_all(broker, *topics, **options):
    """Every committed record of some topics, chosen as for `Reader`."""
    with Reader(broker, *topics, **options) as reader:
        return reader.read_to_end()
