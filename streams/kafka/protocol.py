"""Kafka requests that aiokafka lacks, from Apache's message definitions."""

from typing import Any, NamedTuple

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Array,
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    String,
    TaggedFields,
)

_TEXT, _COMPACT_TEXT = String("utf-8"), CompactString("utf-8")
_UUID = Schema(("high", Int64), ("low", Int64))
_TAGS = ("tags", TaggedFields)
_NO_ID = (0, 0)


def _metadata(array: Any, text: Any, topic_id: list[Any], tags: list[Any]) -> Schema:
    nodes = [(name, array(Int32)) for name in ("replicas", "in_sync", "offline")]
    partitions = array(("error", Int16), ("partition", Int32), ("leader", Int32), ("epoch", Int32), *nodes, *tags)
    topic = [("error", Int16), ("name", text), *topic_id, ("internal", Boolean), ("partitions", partitions)]
    return Schema(
        ("throttle_time_ms", Int32),
        ("brokers", array(("node", Int32), ("host", text), ("port", Int32), ("rack", text), *tags)),
        ("cluster", text),
        ("controller", Int32),
        ("topics", array(*topic, ("operations", Int32), *tags)),
        ("operations", Int32),
        *tags,
    )


class _MetadataResponse8(Response):  # type: ignore[misc]
    API_KEY, API_VERSION, SCHEMA = 3, 8, _metadata(Array, _TEXT, [], [])


class _MetadataResponse10(Response):  # type: ignore[misc]
    API_KEY, API_VERSION, SCHEMA = 3, 10, _metadata(CompactArray, _COMPACT_TEXT, [("id", _UUID)], [_TAGS])


_FLAGS = ("create", Boolean), ("cluster_operations", Boolean), ("topic_operations", Boolean)


class _Metadata8(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 8, _MetadataResponse8
    SCHEMA = Schema(("topics", Array(_TEXT)), *_FLAGS)


class _Metadata10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE, FLEXIBLE_VERSION = 3, 10, _MetadataResponse10, True
    SCHEMA = Schema(("topics", CompactArray(("id", _UUID), ("name", _COMPACT_TEXT), _TAGS)), *_FLAGS, _TAGS)


class TopicDescription(NamedTuple):
    name: str
    error: int
    id: str
    """Empty where the broker has none to give. A topic that is made again under its old name gets a new one."""
    operations: int
    """One bit for each operation that we may do. Negative where the broker does not say."""


class DescribeTopics(Request[_Metadata8 | _Metadata10]):  # type: ignore[misc]
    """Metadata version 8 lists authorised operations (KIP-430), and 10 topic ids (KIP-516). aiokafka stops at 5."""

    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, request_struct_class: Any) -> Any:
        if request_struct_class is _Metadata8:
            return _Metadata8(self._topics, False, False, True)
        return _Metadata10([(_NO_ID, topic, {}) for topic in self._topics], False, False, True, {})

    @staticmethod
    def read(response: Any) -> list[TopicDescription]:
        def described(topic: dict[str, Any]) -> TopicDescription:
            halves = tuple(topic["id"]) if "id" in topic else _NO_ID
            id = "" if halves == _NO_ID else "".join(f"{half % 2**64:016x}" for half in halves)
            return TopicDescription(topic["name"], topic["error"], id, topic["operations"])

        names = response.SCHEMA.fields[response.SCHEMA.names.index("topics")].array_of.names
        return [described(dict(zip(names, topic, strict=True))) for topic in response.topics]


class _EpochEndResponse(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 23, 2
    _PARTITIONS = Array(("error", Int16), ("partition", Int32), ("epoch", Int32), ("end", Int64))
    SCHEMA = Schema(("throttle_time_ms", Int32), ("topics", Array(("name", _TEXT), ("partitions", _PARTITIONS))))


class _EpochEnd(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 23, 2, _EpochEndResponse
    _PARTITIONS = Array(("partition", Int32), ("current_epoch", Int32), ("epoch", Int32))
    SCHEMA = Schema(("topics", Array(("name", _TEXT), ("partitions", _PARTITIONS))))


class EpochEnd(Request[_EpochEnd]):  # type: ignore[misc]
    """OffsetForLeaderEpoch: where one leader's records end. It is how a reader detects truncation (KIP-320)."""

    API_KEY = 23

    def __init__(self, topic: str, partition: int, epoch: int) -> None:
        self._topics = [(topic, [(partition, -1, epoch)])]

    def build(self, request_struct_class: Any) -> Any:
        return _EpochEnd(self._topics)
