"""Asks the broker what we may do, without trying any of it."""

from collections.abc import Iterable

from aiokafka.errors import (
    GroupAuthorizationFailedError,
    TransactionalIdAuthorizationFailed,
    UnknownTopicOrPartitionError,
)
from aiokafka.protocol.coordination import FindCoordinatorRequest

from secondpass.streams.admin.acls import OPERATIONS, Kind, Operation
from secondpass.streams.kafka.patches import PatchedAdmin
from secondpass.streams.kafka.protocol import DescribeTopics


class RightsUnknown(Exception):
    """The broker does not list what its clients may do."""


async def topic_rights(admin: PatchedAdmin, topics: Iterable[str]) -> dict[str, set[Operation] | None]:
    """None for a topic that does not exist. One that we may not see has no operations, whether it exists or not."""
    try:
        described = DescribeTopics.read(await admin.send(DescribeTopics(list(topics))))
    except NotImplementedError:
        raise RightsUnknown from None
    # Whoever can see a topic may at least describe it, so no operations at all means that the broker lists none.
    if any(not topic.error and topic.operations <= 0 for topic in described):
        raise RightsUnknown
    return {
        topic.name: None
        if topic.error == UnknownTopicOrPartitionError.errno
        else {name for name, bit in OPERATIONS.items() if topic.operations >> bit & 1}
        for topic in described
    }


async def may_use(admin: PatchedAdmin, kind: Kind, name: str) -> bool:
    """For a group or a transactional id. It shows Describe alone, which Read and Write imply."""
    answer = await admin.send(FindCoordinatorRequest(name, 0 if kind == "group" else 1))
    return answer.error_code not in (GroupAuthorizationFailedError.errno, TransactionalIdAuthorizationFailed.errno)
