"""Puts a policy in force on a running gate, and reads which one is."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError

from secondpass.schemas import wire
from secondpass.schemas.policy import Policy
from secondpass.schemas.policy_change import PolicyChange
from secondpass.schemas.resolution import Receipt, request_id
from secondpass.schemas.state import GATE_META, GateMeta, Table
from secondpass.streams.client.reviewer import Unanswered
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.reading import Progress, read


@dataclass(frozen=True)
class InForce:
    """On one partition."""

    meta: GateMeta
    policy: Policy | None
    """None where a worker of the first release last ran it."""
    previous: Policy | None


async def read_in_force(cluster: Cluster, progress: Progress | None = None) -> dict[int, InForce]:
    """By partition. One that no gate has run is left out."""
    latest: dict[tuple[int, bytes], bytes] = {}
    prefix = Table.META.key(b"")
    async with read(cluster, "state") as reader:
        async for records in reader.to_end(progress):
            latest |= {(each.partition, each.key[2:]): each.value for each in records if each.key.startswith(prefix)}

    def policy(partition: int, name: bytes) -> Policy | None:
        stored = latest.get((partition, name))
        return Policy.model_validate(wire.loads(stored)) if stored else None

    return {
        partition: InForce(
            GATE_META.validate_json(value), policy(partition, b"policy"), policy(partition, b"previous_policy")
        )
        for (partition, name), value in sorted(latest.items())
        if name == b"gate"
    }


async def send(cluster: Cluster, step: Literal["check", "apply"], timeout: float, **fields: Any) -> list[Receipt]:
    """One receipt for each partition. Raises `Unanswered` unless all have answered in time."""
    request = PolicyChange(request_id=request_id(), step=step, **fields)
    receipts: dict[int, Receipt] = {}
    async with read(cluster, "events", from_end=True) as reader:
        await _write_to_all(cluster, wire.dumps(request), len(reader.ends))
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                async for records in reader.follow(retry=True):
                    for record in records:
                        with suppress(ValidationError):  # Alarms share the topic.
                            if (found := Receipt.model_validate_json(record.value)).request_id == request.request_id:
                                receipts[found.partition] = found
                    if len(receipts) == len(reader.ends):
                        return list(receipts.values())
    effect = "Nothing has changed." if step == "check" else "The others will switch when a worker runs them."
    raise Unanswered(f"Only {len(receipts)} of {len(reader.ends)} partitions answered within {timeout:g} s. {effect}")


async def _write_to_all(cluster: Cluster, value: bytes, partitions: int) -> None:
    """In one transaction under one id, so that every partition gets the same pushes in the same order."""
    async with (
        asyncio.timeout(30),
        running(cluster.producer(transactional_id=cluster.topics["policy-admin"])) as producer,
    ):
        await producer.begin_transaction()
        for partition in range(partitions):
            await producer.send_and_wait(cluster.topics["policies"], value, partition=partition)
        await producer.commit_transaction()
