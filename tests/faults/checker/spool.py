"""A history too large for memory, in a folder. It is kept apart by subject, and can be checked again without Kafka."""

import gc
import marshal
import re
import zlib
from collections import defaultdict
from functools import partial
from multiprocessing import Pool

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from tests.faults.checker.history import History

_LOGS = ("sent", "model", "service", "runs")
_PROPOSALS_A_PART = 1000
_BUFFERED = 50_000
_TOPICS = r"proposed|resolutions|results|feedback|execute|escalate\..+|events|audit|state"
_SHARED_PLACE = re.compile(rb"p/\d+\.")


class Record:
    __slots__ = ("json", "key", "offset", "partition", "value")

    def __init__(self, partition, offset, key, value):
        self.partition, self.offset, self.key, self.value = partition, offset, key, value
        self.json = value and orjson.loads(value)


class Spool:
    """`fill` makes one. It answers the checker as a `History` does."""

    def __init__(self, folder):
        self._folder = folder

    def in_order(self):
        return [(Record(*row[1:]) for row in _rows(self._folder / each)) for each in ("audit", "meta")]

    def in_parts(self, examine):
        with Pool(2, gc.disable) as pool:  # Records hold no cycles, and looking for some would take half the time.
            yield from pool.imap_unordered(partial(_examine, examine), self._folder.glob("part-*"))

    def whole(self):
        """For a small run."""
        history = _load(self._folder.glob("part-*"))
        audit, meta = self.in_order()
        history.topics["audit"] = list(audit)
        history.topics["state"] += meta
        return history


def _examine(examine, path):
    return examine(_load([path]))


def _load(paths):
    topics, logs = defaultdict(list), {log: [] for log in _LOGS}
    for path in paths:
        for source, *fields in _rows(path):
            if source in logs:
                logs[source].append(orjson.loads(fields[0]))
            else:
                topics[source].append(Record(*fields))
    return History(topics, logs)


def _rows(path):
    with path.open("rb") as file:
        while size := int.from_bytes(file.read(4)):
            yield from marshal.loads(file.read(size))


def fill(folder, broker, prefix, logs):
    """From Kafka, once nothing writes to it, and from the folder `logs`, whose lines are a subject, a tab and JSON."""
    folder.mkdir()
    with (logs / "sent").open("rb") as sent:
        parts = [f"part-{number}" for number in range(1 + sum(1 for _ in sent) // _PROPOSALS_A_PART)]
    buffers = defaultdict(list)

    def flush():
        while buffers:
            file_name, rows = buffers.popitem()
            with (folder / file_name).open("ab") as file:
                packed = marshal.dumps(rows)
                file.write(len(packed).to_bytes(4) + packed)

    for count, (key, row) in enumerate(_everything(broker, prefix, logs), 1):
        if row[0] == "audit":
            buffers["audit"].append(row)
        buffers["meta" if key is None else parts[zlib.crc32(key) % len(parts)]].append(row)
        if count % _BUFFERED == 0:
            flush()
    flush()


def _everything(broker, prefix, logs):
    """Each row, with the key that chooses its part."""
    for log in _LOGS:
        for path in logs.glob(f"{log}*"):
            with path.open("rb") as lines:
                for line in lines:
                    subject, _, entry = line.partition(b"\t")
                    yield subject, (log, entry)
    for topic, message in _committed(broker, prefix):
        key = message.key()
        row = topic, message.partition(), message.offset(), key, None if topic == "proposed" else message.value()
        if topic != "state":
            yield key or b"", row
        elif key.startswith((b"c/", b"u/")):
            yield orjson.loads(key[2:])[0].encode(), row
        elif key.startswith(b"m/"):
            yield None, row
        elif _SHARED_PLACE.match(key):
            yield key, row


def _committed(broker, prefix):
    settings = {"group.id": "checker", "isolation.level": "read_committed", "enable.partition.eof": True}
    pace = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 25, "queued.max.messages.kbytes": 32_768}
    consumer = Consumer({"bootstrap.servers": broker, "enable.auto.commit": False, "log_level": 2} | settings | pace)
    try:
        for full_name, topic in consumer.list_topics(timeout=60).topics.items():
            if found := re.fullmatch(rf"{prefix}\.({_TOPICS})", full_name):
                yield from ((found[1], message) for message in _to_the_end(consumer, topic))
    finally:
        consumer.close()


def _to_the_end(consumer, topic):
    consumer.assign([TopicPartition(topic.topic, number, OFFSET_BEGINNING) for number in topic.partitions])
    unread = set(topic.partitions)
    while unread:
        for message in consumer.consume(5000, 0.02):
            if (error := message.error()) is None:
                yield message
            elif error.code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
            else:
                raise KafkaException(error)
