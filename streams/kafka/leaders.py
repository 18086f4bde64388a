"""Which broker to ask, for the requests that the gate sends itself."""

import asyncio

from aiokafka import AIOKafkaClient, TopicPartition


def leader_of(client: AIOKafkaClient, partition: TopicPartition) -> int | None:
    leader: int | None = client.cluster.leader_for_partition(partition)
    return None if leader == -1 else leader


async def refresh_leaders(client: AIOKafkaClient) -> None:
    """Between two tries of a request whose broker has gone, or is no longer the right one."""
    await asyncio.sleep(0.05)
    await client.force_metadata_update()
