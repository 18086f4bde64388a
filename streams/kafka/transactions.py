"""One partition's output: records gathered in a batch, and written in one transaction.

aiokafka fences, connects and encodes. The three requests of a transaction are sent from here, since its producer hands
each through several tasks, and on a busy event loop those turns take longer than the broker does.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from itertools import zip_longest
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.client import ConnectionGroup, CoordinationType
from aiokafka.errors import ConcurrentTransactions, KafkaError, OperationNotAttempted, for_code
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from secondpass.schemas.base import wall_clock
from secondpass.streams.kafka import patches
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.compression import compress
from secondpass.streams.kafka.leaders import leader_of, refresh_leaders

TIMEOUT = 10
"""Seconds. An open transaction stalls every read_committed reader, so the broker must give up on ours soon."""
Headers = Sequence[tuple[str, bytes]]
Record = tuple[bytes | None, bytes | None, Headers]
_ALL_REPLICAS = -1
_SEQUENCES = 2**31
_PACK_BYTES = 1 << 19
_NO_HEADERS: list[tuple[str, bytes]] = []


class Batch:
    """Records by topic (without its prefix) and partition."""

    def __init__(self) -> None:
        self.records: dict[tuple[str, int], list[Record]] = defaultdict(list)
        self.size = 0

    def add(self, name: str, partition: int, key: bytes | None, value: bytes | None, headers: Headers = ()) -> None:
        self.records[name, partition].append((key, value, headers))
        self.size += len(value or b"")


class Writer:
    """Takes over a started transactional producer, which nothing else may then send with."""

    def __init__(self, producer: AIOKafkaProducer, cluster: Cluster, pack_bytes: int = _PACK_BYTES) -> None:
        self._client, self._topics, self._pack_bytes = producer.client, cluster.topics, pack_bytes
        self._identity = patches.transactional_identity(producer)
        self._coordinator: int | None = None
        self._added: set[TopicPartition] = set()
        """The partitions that the open transaction may write."""
        self._sequences: Counter[TopicPartition] = Counter()
        self._state_offset = self._first_state_offset = -1
        self.on_commit: Callable[[Batch, int], None] = lambda batch, offset: None
        """Is given each committed batch, and what `commit` returns."""

    async def use_topics(self, names: Sequence[str]) -> None:
        """Known beforehand, or each first use of a topic would wait for metadata inside a transaction."""
        await self._client.set_topics([self._topics[name] for name in names])

    async def begin(self, targets: Iterable[tuple[str, int]]) -> None:
        """Optional: opens the next transaction on these topics and partitions, so that its batch can go on filling
        meanwhile. `commit` must follow at once. If it raises, this writer is spent."""
        async with asyncio.timeout(TIMEOUT):
            await self._begin([TopicPartition(self._topics[name], number) for name, number in targets])

    async def commit(self, batch: Batch) -> int:
        """Returns the offset of the batch's first record on `.state`, or -1 if it has none.

        Returning means that all of it is committed. Raising means nothing at all: it may have been, so the batch
        must never be sent again, and this writer is spent. Only a new writer's view of the state tells.
        """
        self._first_state_offset = -1
        targets = {TopicPartition(self._topics[name], number): each for (name, number), each in batch.records.items()}
        async with asyncio.timeout(TIMEOUT):
            await self._begin(targets)
            # One request to each leader, unless a partition has more than one record batch can hold.
            for layer in zip_longest(*(self._pack(target, records) for target, records in targets.items())):
                packs = {target: pack for target, pack in zip(targets, layer, strict=True) if pack}
                await self._write(await compress(packs))
            await self._end()
        self._added.clear()
        self.on_commit(batch, self._first_state_offset)
        return self._first_state_offset

    async def _begin(self, targets: Collection[TopicPartition]) -> None:
        while missing := [target for target in targets if target not in self._added]:
            topics = _by_topic((target, target.partition) for target in missing)
            try:
                response = await self._tell_coordinator(AddPartitionsToTxnRequest(*self._identity, topics))
                for topic, partitions in response.errors:
                    for _, code in partitions:
                        if code not in (0, OperationNotAttempted.errno):  # That one comes beside the real cause.
                            raise for_code(code)(topic)
                self._added.update(missing)
            except KafkaError as error:
                await self._prepare_to_retry(error)

    async def _write(self, packs: dict[TopicPartition, bytes]) -> None:
        """A pack may be sent twice: its sequence number tells the broker so."""
        while packs:
            by_leader: dict[int | None, dict[TopicPartition, bytes]] = defaultdict(dict)
            for target, pack in packs.items():
                by_leader[leader_of(self._client, target)][target] = pack
            sends = [self._produce(leader, share) for leader, share in by_leader.items() if leader is not None]
            outcomes = [await sends[0]] if len(sends) == 1 else await asyncio.gather(*sends, return_exceptions=True)
            for written in outcomes:
                if isinstance(written, BaseException):
                    raise written
                packs = {target: pack for target, pack in packs.items() if target not in written}
            if packs:
                await refresh_leaders(self._client)

    async def _produce(self, leader: int, packs: dict[TopicPartition, bytes]) -> set[TopicPartition]:
        """Those that were written. The rest are worth another try."""
        topics = _by_topic((target, (target.partition, pack)) for target, pack in packs.items())
        try:
            response = await self._client.send(
                leader, ProduceRequest(self._identity[0], _ALL_REPLICAS, TIMEOUT * 1000, topics)
            )
        except KafkaError as error:
            if not error.retriable:
                raise
            return set()
        written = set()
        for topic, partitions in response.topics:
            for partition, code, offset, *_ in partitions:
                if not code:
                    self._require_same_state_topic(topic, offset)
                    written.add(TopicPartition(topic, partition))
                elif not for_code(code).retriable:
                    raise for_code(code)(topic)
        return written

    async def _end(self) -> None:
        """Asks again only if the broker has answered. A commit names no transaction: if a second try succeeded and
        the first then arrived, it would commit half of the next."""
        while True:
            if not (code := (await self._tell_coordinator(EndTxnRequest(*self._identity, True))).error_code):
                return
            await self._prepare_to_retry(for_code(code)())

    async def _tell_coordinator(self, request: Any) -> Any:
        while self._coordinator is None:
            try:
                node = await self._client.coordinator_lookup(CoordinationType.TRANSACTION, self._identity[0])
                self._coordinator = node
            except KafkaError as error:
                await self._prepare_to_retry(error)
        return await self._client.send(self._coordinator, request, group=ConnectionGroup.COORDINATION)

    async def _prepare_to_retry(self, error: KafkaError) -> None:
        if isinstance(error, ConcurrentTransactions):  # The last one's markers are still being written.
            await asyncio.sleep(0.001)
        elif error.retriable:
            self._coordinator = None
            await refresh_leaders(self._client)
        else:
            raise error

    def _require_same_state_topic(self, topic: str, offset: int) -> None:
        """Offsets start again in a topic that was deleted and made anew, where our changes would pass for the whole."""
        if topic == self._topics["state"]:
            if offset <= self._state_offset:
                raise KafkaError(f"{topic} went back to offset {offset}, so it has lost records")
            self._state_offset = offset
            if self._first_state_offset < 0:
                self._first_state_offset = offset

    def _pack(self, target: TopicPartition, records: list[Record]) -> list[bytes]:
        """As Kafka's record batches. Each takes at least one record, however large."""
        packs, done, now = [], 0, wall_clock()
        while done < len(records):
            _, producer_id, epoch = self._identity
            builder = DefaultRecordBatchBuilder(2, 0, 1, producer_id, epoch, self._sequences[target], self._pack_bytes)
            count, append = 0, builder.append
            for key, value, headers in records[done:]:
                if append(count, now, key, value, list(headers) if headers else _NO_HEADERS) is None:
                    break
                count += 1
            packs.append(bytes(builder.build()))
            self._sequences[target] = (self._sequences[target] + count) % _SEQUENCES
            done += count
        return packs


def _by_topic(items: Iterable[tuple[TopicPartition, Any]]) -> list[tuple[str, list[Any]]]:
    topics = defaultdict(list)
    for target, item in items:
        topics[target.topic].append(item)
    return list(topics.items())


@asynccontextmanager
async def fence(cluster: Cluster, partition: int, names: Sequence[str], room: int) -> AsyncIterator[Writer]:
    """Becomes the partition's only writer. An earlier one can no longer commit, and its transaction is settled."""
    producer = cluster.producer(
        transactional_id=cluster.topics.transactional_id(partition),
        transaction_timeout_ms=TIMEOUT * 1000,
        request_timeout_ms=TIMEOUT * 1000,
        retry_backoff_ms=5,
    )
    async with running(producer, patience=0.5):
        writer = Writer(producer, cluster, min(room * 9 // 10, _PACK_BYTES))
        await writer.use_topics(names)
        yield writer
