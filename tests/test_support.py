"""The outside reader is the judge of every Kafka test, so it must miss nothing and invent nothing."""

import sys
from pathlib import Path

import pytest
from confluent_kafka import KafkaException

from tests.support.data import ROOT
from tests.support.kafka import Reader, Writer, create_topics, produce, read_all


def test_the_folder_agents_cannot_shadow_an_installed_package():
    places = [Path(entry).resolve() for entry in sys.path]
    assert places.index(Path(pytest.__file__).resolve().parents[1]) < places.index(ROOT)


def test_records_are_read_back_as_they_were_written(broker, prefix):
    topic, large = f"{prefix}.a", b"x" * 8 * 2**20
    create_topics(broker, topic, partitions=3, settings={"max.message.bytes": 9 * 2**20, "retention.ms": -1})
    produce(broker, topic, [{"n": 1}, None], key="k", partition=1, timestamp_ms=1234, codec="zstd")
    produce(broker, topic, [large], partition=2)

    first, tombstone, last = sorted(read_all(broker, topic), key=lambda record: record.partition)
    assert (first.json, first.key, first.partition, first.timestamp_ms) == ({"n": 1}, b"k", 1, 1234)
    assert tombstone.value is None
    assert last.value == large


def test_a_refused_record_is_an_error(broker, prefix):
    create_topics(broker, prefix, settings={"max.message.bytes": 1000})
    with pytest.raises(KafkaException, match="MSG_SIZE_TOO_LARGE"):
        produce(broker, prefix, [b"x" * 2000])


def test_reader_finds_later_topics_and_only_committed_records(broker, prefix):
    topic = f"{prefix}.late"
    with Reader(broker, prefix=prefix) as reader, Writer(broker, config={"transactional.id": prefix}) as writer:
        reader.poll()
        create_topics(broker, topic)
        writer.producer.init_transactions(60)
        for number, end in enumerate(["abort", "commit", "abort"]):
            writer.producer.begin_transaction()
            writer.send(topic, number)
            writer.flush()
            getattr(writer.producer, f"{end}_transaction")(60)
        assert [record.json for record in reader.read_to_end()] == [1]
