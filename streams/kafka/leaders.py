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


def leader_of(client: AIOKafkaClient, partition: TopicPartition) -> int | None:
    leader: int | None = client.cluster.leader_for_partition(partition)
    return None if leader == -1 else leader


async def refresh_leaders(client: AIOKafkaClient) -> None:
    """Between two tries of a request whose broker has gone, or is no longer the right one."""
    await asyncio.sleep(0.05)
    await client.force_metadata_update()


async def through_an_election(work: Callable[[], Awaitable[_Result]]) -> _Result:
    """Repeats a step of a start-up while the cluster still names a broker that has died or hangs."""
    first_failure, was_cut_off = None, False
    while True:
        try:
            return await work()
        except errors.KafkaConnectionError:
            if was_cut_off:  # Twice running, so no broker answers at all, or the address or the login is wrong.
                raise
            was_cut_off = True
        except (errors.KafkaError, TimeoutError) as error:
            first_failure, was_cut_off = first_failure or time.monotonic(), False
            if not _passes(error) or time.monotonic() > first_failure + _ELECTION:
                raise
            log.warning("a broker does not answer at its advertised address, so trying again: %r", error)
            await asyncio.sleep(0.5)


def _passes(error: Exception) -> bool:
    if isinstance(error, errors.KafkaTimeoutError | TimeoutError):
        return True
    return getattr(error, "retriable", False) and not isinstance(error, errors.UnknownTopicOrPartitionError)
