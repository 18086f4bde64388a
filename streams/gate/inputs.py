"""Turns the records of the gate's input topics into events."""

import re
from typing import Any

from aiokafka import ConsumerRecord

from secondpass.agents.engine.events import MODELS, Event, read_record
from secondpass.schemas import wire
from secondpass.schemas.audit import Channel, Gap, Origin
from secondpass.schemas.base import wall_clock
from secondpass.schemas.resolution import Resolution
from secondpass.streams.kafka.fetcher import PartitionFetcher
from secondpass.streams.kafka.transactions import Headers

_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_DECISIVE = ("approve", "reject", "review")
_WAITED, _MOST_BYTES = 250, 16 << 20
_FEW_BYTES = 32 * 1024
_CHANNELS: dict[str, Channel] = {
    "result": "results",
    "resolution": "resolutions",
    "brake": "resolutions",
    "erasure": "resolutions",
    "opinion": "opinions",
}


async def poll(fetcher: PartitionFetcher) -> tuple[list[ConsumerRecord], Gap | None]:
    """The next records, and any gap that follows them.

    A resolution that has waited comes with all that is behind it. A gate that was frozen finds an old answer in its
    socket, and must not act on an approval there when the same person's rejection comes next.
    """
    records: list[ConsumerRecord] = []
    waited, size = False, 0
    while not isinstance(polled := await fetcher.poll(wait=not records), Gap):
        records += polled
        waited = waited or any(each.timestamp < wall_clock() - _WAITED for each in resolutions_among(polled))
        if not (waited and polled) or (size := size + sum(each.serialized_value_size for each in polled)) > _MOST_BYTES:
            return records, None
    return records, polled


def resolutions_among(records: list[ConsumerRecord]) -> list[ConsumerRecord]:
    """They are of one topic. After a split, all of a moved subject's resolutions come through `.rerouted`."""
    name = records and records[0].topic.rpartition(".")[2]
    if name == "rerouted":
        return [record for record in records if ("event", b"resolution") in record.headers]
    return records if name == "resolutions" else []


def first_few(records: list[ConsumerRecord]) -> list[ConsumerRecord]:
    """At least one, and no more than stay in the processor's cache once they are parsed."""
    size = 0
    for count, record in enumerate(records, 1):
        if (size := size + record.serialized_value_size) >= _FEW_BYTES:
            return records[:count]
    return records


def events_in(record: ConsumerRecord, lead: int, max_bytes: int) -> list[Event]:
    """`lead` puts the record's timestamp on the gate's clock. Never raises."""
    name: Any = record.topic.rpartition(".")[2]
    headers = dict(record.headers)
    place: dict[str, Any] = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
    if record.timestamp >= 0:
        place["timestamp"] = record.timestamp + lead
    if (trace := headers.get("traceparent")) and _TRACEPARENT.fullmatch(trace):
        place["traceparent"] = trace.decode()
    origin = wire.own(Origin, place)
    if name != "rerouted":
        return read_record(name, record.value, origin, max_bytes)
    try:
        kind = headers["event"].decode()
        origin = Origin.model_validate_json(headers["origin"]) if "origin" in headers else origin
        if kind in ("unreadable", "gap", "place_request", "place"):  # Only a gate makes these.
            return [Event.of(MODELS[kind].model_validate_json(record.value), origin)]
    except (KeyError, ValueError, TypeError, AttributeError):
        kind = "proposal"  # Not written by a gate. As a proposal it gets no more trust than an agent's.
    value = b'{"opinions":[%s]}' % record.value if kind == "opinion" else record.value
    return read_record(_CHANNELS.get(kind, "proposed"), value, origin, max_bytes)


def rerouting_headers(event: Event) -> Headers:
    """The origin travels with the record, and with it the record's age."""
    return [("event", event.kind.encode()), *([("origin", wire.dumps(event.origin))] if event.origin else [])]


def mark_superseded(events: list[list[Event]]) -> list[list[Event]]:
    """Where one person has two decisions on one case waiting, as after an outage, only the later one may count."""
    latest: dict[tuple[str, str, str], str] = {}
    for each in reversed(events):
        event = each[0]
        if not (isinstance(said := event.message, Resolution) and said.decision in _DECISIVE and event.origin):
            continue
        whose = said.subject, said.id, said.by
        if said.replaces_earlier:
            latest.setdefault(whose, said.request_id)
        if latest.get(whose, said.request_id) != said.request_id:
            each[0] = Event(said, event.body, event.origin.model_copy(update={"superseded": True}))
    return events
