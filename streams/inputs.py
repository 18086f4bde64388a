"""Reads one partition of the gate's input topics, and turns records into events."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import cast

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from secondpass.agents.events import Event, read_record
from secondpass.schemas import wire
from secondpass.schemas.audit import Channel, Gap, Origin, Unreadable
from secondpass.streams.cluster import Cluster, running
from secondpass.streams.patches import fetch_all_or_nothing
from secondpass.streams.transactions import Headers

_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_FEW_BYTES = 32 * 1024
_CHANNELS: dict[str, Channel] = {"result": "results", "resolution": "resolutions", "opinion": "opinions"}


class Feed:
    """A consumer of its own for each kind of input, so that proposals can wait while opinions go on."""

    def __init__(self, consumer: AIOKafkaConsumer, partitions: list[TopicPartition]) -> None:
        self._consumer, self._partitions = consumer, partitions

    async def poll(self) -> list[ConsumerRecord] | Gap:
        try:
            batches = await self._consumer.getmany(timeout_ms=2000)
        except OffsetOutOfRangeError as error:
            [(partition, expected)] = error.args[0].items()
            resumed = (await self._consumer.beginning_offsets([partition]))[partition]
            self._consumer.seek(partition, resumed)
            return Gap(topic=partition.topic, expected=expected, resumed=resumed)
        return [record for records in batches.values() for record in records]

    async def positions(self) -> dict[str, int]:
        """Past transaction markers too: an offset left before one looks like lost input once retention passes it."""
        return {partition.topic: await self._consumer.position(partition) for partition in self._partitions}


@asynccontextmanager
async def feed(cluster: Cluster, names: Sequence[str], partition: int, offsets: dict[str, int]) -> AsyncIterator[Feed]:
    """Starts at `offsets`, which come from the state topic. A coordinator's error could pass for "no offset"."""
    partitions = [TopicPartition(cluster.topics[name], partition) for name in names]
    consumer = cluster.consumer(auto_offset_reset="none", fetch_max_wait_ms=2000, request_timeout_ms=10_000)
    async with running(consumer, patience=0.5):
        fetch_all_or_nothing(consumer)
        consumer.assign(partitions)
        async with asyncio.timeout(30):
            for each in partitions:
                if cluster.topics.shadow and each.topic not in offsets:  # A shadow watches from now on.
                    offsets[each.topic] = (await consumer.end_offsets([each]))[each]
        for each in partitions:
            consumer.seek(each, offsets.get(each.topic, 0))
        yield Feed(consumer, partitions)


def first_few(records: list[ConsumerRecord]) -> list[ConsumerRecord]:
    """At least one, and no more than stay in the processor's cache once they are parsed."""
    size = 0
    for count, record in enumerate(records, 1):
        if (size := size + record.serialized_value_size) >= _FEW_BYTES:
            return records[:count]
    return records


def events_in(record: ConsumerRecord, lead: int, max_bytes: int) -> list[Event]:
    """`lead` puts the record's timestamp on the gate's clock. Never raises."""
    name = record.topic.rpartition(".")[2]
    headers = dict(record.headers)
    trace = headers.get("traceparent")
    origin = Origin(
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
        timestamp=record.timestamp + lead if record.timestamp >= 0 else None,
        traceparent=trace.decode() if trace and _TRACEPARENT.fullmatch(trace) else None,
    )
    if name != "rerouted":
        return read_record(cast(Channel, name), record.value, origin, max_bytes)
    try:
        origin, kind = Origin.model_validate_json(headers["origin"]), headers["event"].decode()
        if kind == "unreadable":
            return [Event.of(Unreadable.model_validate_json(record.value), origin)]
    except (KeyError, ValueError, TypeError, AttributeError):
        kind = "proposal"  # Not written by a gate. As a proposal it gets no more trust than an agent's.
    value = b'{"opinions":[%s]}' % record.value if kind == "opinion" else record.value
    return read_record(_CHANNELS.get(kind, "proposed"), value, origin, max_bytes)


def rerouting_headers(event: Event) -> Headers:
    """The origin travels with the record, and with it the record's age."""
    return [("event", event.kind.encode()), ("origin", wire.dumps(event.origin))]
