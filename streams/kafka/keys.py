"""The key tree on `.keys`, and reading topics with their sealed records opened.

The topic holds one tree, in records whose key is its number of rows. An erasure writes the next tree and deletes all
before it. Compaction would leave the old one readable until the cleaner came by, which some services put off for hours.
"""

import asyncio
import random
import time
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import IllegalOperation, InvalidProducerEpoch, InvalidTxnState, KafkaError, ProducerFenced

from secondpass.schemas import sealed, wire
from secondpass.schemas.base import wall_clock
from secondpass.schemas.key_tree import KeyTree
from secondpass.streams.kafka.cluster import Cluster, NoGate, running
from secondpass.streams.kafka.reading import Reader, read

_ROWS_IN_A_RECORD, _PATIENCE = 64, 60


async def read_keys(cluster: Cluster) -> KeyTree | None:
    """None where the gate is not erasable. A writer may delete what is being read, and then it starts again."""
    with suppress(NoGate):
        async with asyncio.timeout(_PATIENCE):
            while True:
                trees: dict[int, set[bytes]] = defaultdict(set)
                async with read(cluster, "keys") as reader:
                    async for records in reader.to_end():
                        for record in records:
                            trees[int(record.key)].update(map(b64decode, wire.loads(record.value)["rows"]))
                if trees and len(trees[max(trees)]) == max(trees):
                    return KeyTree(list(trees[max(trees)]))
                if not (trees or any(reader.starts.values())):
                    return None
    return None


async def require_keys(cluster: Cluster) -> KeyTree:
    if keys := await read_keys(cluster):
        return keys
    raise NoGate(f"The records are sealed, and {cluster.topics['keys']} is missing, empty or not ours to read.")


async def change_keys(cluster: Cluster, change: Callable[[KeyTree | None], KeyTree]) -> None:
    """Returns once no broker gives out an earlier tree. Writers fence each other, and the loser starts again."""
    async with asyncio.timeout(_PATIENCE):
        while True:
            with suppress(ProducerFenced, InvalidProducerEpoch, InvalidTxnState, IllegalOperation, AssertionError):
                return await _replace_tree(cluster, change)
            await asyncio.sleep(random.uniform(0.1, 2))


async def _replace_tree(cluster: Cluster, change: Callable[[KeyTree | None], KeyTree]) -> None:
    topic, producer = cluster.topics["keys"], cluster.producer(transactional_id=cluster.topics["gate.keys"])
    async with running(producer), running(cluster.admin()) as admin:
        tree = change(before := await read_keys(cluster))
        rows, offsets = [b64encode(row).decode() for row in tree.rows], []
        now = wall_clock()  # One time for all, so that the broker starts one segment for a tree, not one a record.
        async with producer.transaction():
            for at in range(0, len(rows), _ROWS_IN_A_RECORD):
                value = wire.dumps({"rows": rows[at : at + _ROWS_IN_A_RECORD]})
                offsets.append((await producer.send_and_wait(topic, value, b"%d" % len(rows), 0, now)).offset)
        if before:
            await admin.delete_records({TopicPartition(topic, 0): RecordsToDelete(offsets[0])})


class LatestKeys:
    """For a writer that is not the gate: only the tree tells it that a subject has been erased and come back."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._reading, self._good_until = cluster, asyncio.Lock(), 0.0
        self._keys: KeyTree | None = None

    async def __call__(self) -> KeyTree | None:
        """Calls that overlap share a read. It outlasts an outage, and believes for a minute that there are none."""
        asked = time.monotonic()
        async with self._reading:
            while self._good_until <= asked:
                try:
                    began, self._keys = time.monotonic(), await read_keys(self._cluster)
                    self._good_until = began if self._keys else began + _PATIENCE
                except (KafkaError, TimeoutError):
                    await asyncio.sleep(1)
        return self._keys


class Opener:
    """Opens records in place. It reads the keys when it meets the first that is sealed, so other gates pay nothing."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.keys: KeyTree | None = None

    async def __call__(self, records: Sequence[ConsumerRecord]) -> None:
        if (name := records[0].topic.rpartition(".")[2]) == "state":
            for record in records:
                if record.key and record.value and sealed.is_sealed(record.key, record.value):
                    record.value = sealed.open_state(await self._keys(), record.key, record.value)
        elif opens := {"audit": sealed.open_record, "parked": sealed.unseal}.get(name):
            for record in records:
                if record.value and record.value.startswith(sealed.MARK):
                    with suppress(ValueError):  # It stays sealed, and `audit verify` names it.
                        record.value = opens(await self._keys(), record.value) or record.value

    async def _keys(self) -> KeyTree:
        self.keys = self.keys or await require_keys(self._cluster)
        return self.keys


@asynccontextmanager
async def read_opened(
    cluster: Cluster, name: str, partitions: Sequence[int] | None = None, *, from_end: bool = False
) -> AsyncIterator[Reader]:
    """As `read`. Whatever stores or copies records must use that one."""
    async with read(cluster, name, partitions, from_end=from_end) as reader:
        reader.opener = Opener(cluster)
        yield reader
