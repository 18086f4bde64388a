"""Erases one subject: the gate forgets it and moves on to its next key, and then the earlier keys are destroyed."""

import asyncio

import orjson

from secondpass.schemas.key_tree import KeyTree
from secondpass.schemas.resolution import Erasure, request_id
from secondpass.schemas.sealed import MARK
from secondpass.streams.client.reviewer import ReviewerClient
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.keys import change_keys, read_keys
from secondpass.streams.kafka.patches import ignore_abandoned_futures
from secondpass.streams.kafka.reading import read


class NotErased(Exception):
    """The message says why, and what to do."""


async def erase(cluster: Cluster, subject: str, by: str, timeout: float = 30) -> int:
    """Returns how many of its records were never sealed, and so stay readable. After an error, run it again."""
    asyncio.get_running_loop().set_exception_handler(ignore_abandoned_futures)
    if (keys := await read_keys(cluster)) is None:
        raise NotErased(f"The gate must run with --erasable: {cluster.topics['keys']} is missing or hidden from us.")
    await _check_parked(cluster, subject)
    first = keys.living(subject)[0]
    order = Erasure(request_id=request_id(), erase=True, subject=subject, by=by, generation=first + 1)
    async with ReviewerClient(cluster, timeout) as client:
        while refusals := {each.refusal: each.detail for each in await client.brake(order) if each.refusal}:
            if "invalid" in refusals:
                raise NotErased(refusals["invalid"])
            if "changed" in refusals:  # An earlier run stopped halfway, and the subject may have come back since.
                order = order.model_copy(update={"request_id": request_id(), "generation": order.generation + 1})

    def without_subject(tree: KeyTree | None) -> KeyTree:
        assert tree is not None
        for generation in range(first, order.generation):
            tree = tree.without(tree.leaf(subject, generation))
        return tree

    unsealed = await _check_parked(cluster, subject)  # Again, for one that was parked while the gate answered.
    await change_keys(cluster, without_subject)
    partitions = range(await cluster.partitions("audit"))
    return unsealed + sum(await asyncio.gather(*(_count_unsealed(cluster, each, subject) for each in partitions)))


async def _check_parked(cluster: Cluster, subject: str) -> int:
    """Refuses while an approved action is still owed, since its only copy may be there. Counts plain notes."""
    held, unsealed = {}, 0
    async with read(cluster, "parked") as reader:
        async for records in reader.to_end():
            for note in (orjson.loads(record.value) for record in records if record.key == subject.encode()):
                unsealed += "sealed" not in note and any(map(note.get, ("record", "detail", "result")))
                if note["event"] not in ("retry", "skip"):
                    held[note["executor"], note["id"]] = note["event"] != "cleared"
    if ids := [repr(id) for (_, id), waits in held.items() if waits]:
        raise NotErased(f"An executor has parked {', '.join(ids)}. Retry or skip that with `secondpass parked` first.")
    return unsealed


async def _count_unsealed(cluster: Cluster, partition: int, subject: str) -> int:
    """A partition never goes back to plain text, so reading stops at its first sealed record."""
    count, named = 0, b'"subject":' + orjson.dumps(subject)
    async with read(cluster, "audit", [partition]) as reader:
        async for records in reader.to_end():
            for value in (record.value or b"" for record in records):
                if value.startswith(MARK):
                    return count
                count += named in value and orjson.loads(value)["event"] not in ("erasure", "place_request")
    return count
