"""Asks the broker what we may do, without trying any of it."""

from collections.abc import Iterable
from typing import Any

from aiokafka.errors import GroupAuthorizationFailedError, TransactionalIdAuthorizationFailed
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Schema, String

from secondpass.streams.admin.acls import OPERATIONS, Kind, Operation

_TEXT, _NODES = String("utf-8"), Array(Int32)


class _Answer(Response):  # type: ignore[misc]
    """Metadata, version 8: the first to list authorised operations (KIP-430). aiokafka stops at version 5."""

    API_KEY, API_VERSION = 3, 8
    _PARTITIONS = Array(
        *[("error", Int16), ("partition", Int32), ("leader", Int32), ("epoch", Int32)],
        *[("replicas", _NODES), ("in_sync", _NODES), ("offline", _NODES)],
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster", _TEXT),
        ("controller", Int32),
        (
            "topics",
            Array(
                ("error", Int16), ("name", _TEXT), ("internal", Boolean), ("partitions", _PARTITIONS), ("may", Int32)
            ),
        ),
        ("may", Int32),
    )


class _Question(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 8, _Answer
    SCHEMA = Schema(("topics", Array(_TEXT)), ("create", Boolean), ("of_cluster", Boolean), ("of_topics", Boolean))


class _Ask(Request[_Question]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, request_struct_class: type[_Question]) -> _Question:
        return request_struct_class(self._topics, False, False, True)


async def topic_rights(admin: Any, topics: Iterable[str]) -> dict[str, set[Operation] | None]:
    """None for a topic that does not exist. One that we may not see has no operations, whether it exists or not."""
    rights: dict[str, set[Operation] | None] = {}
    for error, topic, _, _, bits in (await admin.send(_Ask(list(topics)))).topics:
        unknown = error == 3
        rights[topic] = None if unknown else {name for name, bit in OPERATIONS.items() if bits >> bit & 1}
    return rights


async def may_use(admin: Any, kind: Kind, name: str) -> bool:
    """For a group or a transactional id. It shows Describe alone, which Read and Write imply."""
    answer = await admin.send(FindCoordinatorRequest(name, 0 if kind == "group" else 1))
    return answer.error_code not in (GroupAuthorizationFailedError.errno, TransactionalIdAuthorizationFailed.errno)
