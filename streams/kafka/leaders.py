"""Which broker to ask, and what to do when it has gone."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka import AIOKafkaClient, TopicPartition, errors

from secondpass.streams.kafka.logs import retry_logger

log = retry_logger(__name__)

_Result = TypeVar("_Result")
_ELECTION = 45
"""Seconds. By default a cluster takes 9 or 18 to notice that a broker has died."""
_BROKER_GONE = (
    errors.NodeNotReadyError,
    errors.LeaderNotAvailableError,
    errors.NotLeaderForPartitionError,
    errors.NotControllerError,
    errors.RequestTimedOutError,
)


def leader_of(client: AIOKafkaClient, partition: TopicPartition) -> int | None:
    leader: int | None = client.cluster.leader_for_partition(partition)
    return None if leader == -1 else leader


async def refresh_leaders(client: AIOKafkaClient) -> None:
    """Between two tries of a request whose broker has gone, or is no longer the right one."""
    await asyncio.sleep(0.05)
    await client.force_metadata_update()


async def through_an_election(work: Callable[[], Awaitable[_Result]]) -> _Result:
    """For the steps of a start-up, while the other brokers still name one that has died. `work` may be repeated."""
    give_up_at = time.monotonic() + _ELECTION
    while True:
        try:
            return await work()
        except _BROKER_GONE as error:
            if time.monotonic() > give_up_at:
                raise
            log.warning("a broker does not answer at its advertised address, so trying again: %r", error)
            await asyncio.sleep(0.5)
