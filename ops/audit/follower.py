"""Keeps the audit index level with the topic, and reads it without blocking the event loop.

    async with following(cluster) as trail:
        await trail.catch_up()
        page = await trail.actions_of("customer-77")

Each update starts by reading again the last record that the index has. If the topic has another record there, it is
another cluster's, or was recreated or truncated, and the index is built anew.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from secondpass.ops.audit.index import AuditIndex, LastRecord, NameKind, Page
from secondpass.ops.audit.index_file import IndexLost, index_path
from secondpass.ops.audit.source import Entry, cut_caveats
from secondpass.ops.audit.summary import ActionSummary
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import progress
from secondpass.schemas.audit import AuditRecord
from secondpass.streams.background import in_background
from secondpass.streams.kafka.cluster import Cluster, NoGate, running
from secondpass.streams.kafka.keys import Opener, read_keys
from secondpass.streams.kafka.logs import retry_logger
from secondpass.streams.kafka.reading import Reader

log = retry_logger(__name__)
_INTERVAL, _RETRY_INTERVAL, _STALLED = 1.0, 3.0, 20.0
_ATTEMPTS = 3


class IndexFollower:
    def __init__(self, cluster: Cluster, folder: Path | None = None) -> None:
        self.name = cluster.topics["audit"]
        self.index = AuditIndex(index_path(folder, cluster.brokers, self.name))
        self.as_of: datetime | None = None
        """When the index was last level with the topic. None while it is being built."""
        self.trouble: str | None = None
        self.done = self.total = 0
        """How far the current update is, in offsets."""
        self.long_read = asyncio.Lock()
        """Held while a report is counted, so that many at once cannot take every thread from short reads."""
        self._cluster, self._connection = cluster, AsyncExitStack()
        self._reader: Reader | None = None
        self._opener = Opener(cluster)
        self._checked: dict[int, tuple[int, int, LastRecord | None]] = {}
        """By partition, its start, its end and the index's last record, as of the last update."""
        self._wanted, self._updated = asyncio.Event(), asyncio.Condition()

    async def actions_of(
        self,
        subject: str,
        before: int | None = None,
        limit: int = 50,
        visible: Callable[[ActionSummary], bool] | None = None,
    ) -> Page:
        """Newest first. `visible` is called in another thread, and filters before paging."""
        return await asyncio.to_thread(self.index.actions_of, subject, before, limit, visible)

    async def action(self, subject: str, id: str) -> ActionSummary | None:
        return await asyncio.to_thread(self.index.action, subject, id)

    async def names(self, kind: NameKind, starting: str = "", limit: int = 200) -> list[str]:
        """Those that start so in any letter case, an exact match first. Actions are those that a policy listed."""
        return await asyncio.to_thread(self.index.names, kind, starting, limit)

    async def records_of(self, id: str, subject: str | None) -> list[AuditRecord]:
        """Read from the topic, where the index says that they stand. Not while following in the background."""
        found = []
        async with self._connected() as reader:
            for partition, offset in await asyncio.to_thread(self.index.positions, id, subject):
                async for records in reader.between({partition: range(offset, offset + 1)}, _STALLED):
                    found += [entry.record for entry in Entry.all_of(records) if entry.record]
        return found

    def caveats(self, since: datetime | None = None) -> list[str]:
        """Where the trail starts, if records of that time or later may have been deleted. It blocks."""
        starts = [self.index.first_time(number) for number, (start, *_) in self._checked.items() if start]
        start = max(filter(None, starts), default=None)
        return cut_caveats(bool(starts) and not (since and start and since >= start), start)

    async def catch_up(self, patience: float = 2.0) -> bool:
        """While following: waits until the index has all that was committed before this call, and says if it does."""
        asked = datetime.now(UTC)
        self._wanted.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(patience), self._updated:
                await self._updated.wait_for(lambda: self.as_of is not None and self.as_of >= asked)
                return True
        return False

    async def follow(self) -> None:
        """Until cancelled."""
        while True:
            self._wanted.clear()
            try:
                await self.update()
            except Exception as error:
                self.trouble = str(error) or type(error).__name__
                expected = isinstance(error, Failure | NoGate | KafkaError)
                log.warning("The audit index is not being updated: %s", self.trouble, exc_info=not expected)
                await asyncio.sleep(_RETRY_INTERVAL)
                continue
            self.trouble = None
            async with self._updated:
                self._updated.notify_all()
            with suppress(TimeoutError):
                async with asyncio.timeout(_INTERVAL):
                    await self._wanted.wait()

    async def update(self, advance: Callable[[int], None] = lambda steps: None) -> None:
        """Adds all that was committed before this call."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                async with self._connected() as reader:
                    return await self._update(reader, advance)
            except (IndexLost, OffsetOutOfRangeError):
                self.as_of, self._checked = None, {}
                if not attempts_left:
                    raise
        return None

    async def close(self) -> None:
        self._reader = None
        await self._connection.aclose()

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Reader]:
        """After any error it connects anew, since a recreated topic may have other partitions."""
        try:
            if self._reader is None:
                count = await self._cluster.partitions("audit")
                self._opener.keys = await read_keys(self._cluster)
                # A fetch that waits for new records holds up the next request on its connection.
                consumer = self._cluster.consumer(auto_offset_reset="none", fetch_max_wait_ms=20)
                await self._connection.enter_async_context(running(consumer))
                consumer.assign(list(starts := {TopicPartition(self.name, number): 0 for number in range(count)}))
                self._reader = Reader(consumer, starts, starts)
                self._reader.opener, self.index.keys = self._opener, self._opener.keys
                consumer.pause(*starts)
            async with asyncio.timeout(_STALLED):
                await self._reader.take_in_new_partitions()
            yield self._reader
        except Exception as error:
            await self.close()
            if isinstance(error, TimeoutError):
                raise Failure(f"Kafka has not answered for {self.name} in {_STALLED:.0f} s.") from None
            raise

    async def _update(self, reader: Reader, advance: Callable[[int], None]) -> None:
        began, consumer, partitions = datetime.now(UTC), reader.consumer, list(reader.ends)
        last = await asyncio.to_thread(self.index.last_records)  # First, since another process may be adding to it.
        async with asyncio.timeout(_STALLED):
            starts, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
        now = {each.partition: (starts[each], ends[each], last.get(each.partition)) for each in partitions}
        if any(number not in now or record.offset >= now[number][1] for number, record in last.items()):
            await self._start_over()
        if any(known and number not in last for number, (*_, known) in self._checked.items()):
            self.as_of = None  # Someone has deleted it.
        changed = {number: state for number, state in now.items() if state != self._checked.get(number)}
        if cut := {number: start for number, (start, _, _) in changed.items() if start}:
            await asyncio.to_thread(self.index.drop_before, cut)
            last = {number: record for number, record in last.items() if record.offset >= cut.get(number, 0)}
        spans = {n: range(last[n].offset if n in last else start, end) for n, (start, end, _) in changed.items()}
        unconfirmed = spans.keys() & last.keys()
        self.done, self.total = 0, sum(map(len, spans.values()))
        async for records in reader.between(spans, _STALLED):
            number, entries, self.index.keys = records[0].partition, Entry.all_of(records), self._opener.keys
            if number in unconfirmed and LastRecord.of(entries[0]) != last[number]:
                break
            unconfirmed.discard(number)
            after = last[number].offset if number in last else -1
            await asyncio.to_thread(self.index.add, number, entries, after)
            last[number] = LastRecord.of(entries[-1])
            self.done += (steps := last[number].offset - max(after, spans[number].start))
            advance(steps)
        if unconfirmed:
            await self._start_over()
        self._checked = {number: (start, end, last.get(number)) for number, (start, end, _) in now.items()}
        self.as_of, self.done = began, self.total

    async def _start_over(self) -> None:
        await asyncio.to_thread(self.index.clear)
        raise IndexLost(f"{self.name} is not the topic that the audit index was built from.")


@asynccontextmanager
async def _opened(cluster: Cluster, folder: Path | None) -> AsyncIterator[IndexFollower]:
    """Where no folder was named and the user's cache cannot be written, the index lasts only for this run."""
    async with AsyncExitStack() as stack:
        follower = IndexFollower(cluster, folder)
        try:
            with suppress(IndexLost):
                await asyncio.to_thread(follower.index.last_records)
        except Failure as error:
            with suppress(OSError):  # Then the first update says what is wrong.
                if folder is None:
                    follower = IndexFollower(cluster, Path(stack.enter_context(TemporaryDirectory())))
                    log.warning("%s It is being built in a temporary one.", error)
        stack.push_async_callback(follower.close)
        yield follower


@asynccontextmanager
async def following(cluster: Cluster, folder: Path | None = None) -> AsyncIterator[IndexFollower]:
    """Follows the topic in the background. It outlives any failure, which `trouble` names."""
    async with _opened(cluster, folder) as follower, in_background(follower.follow()):
        yield follower


@asynccontextmanager
async def updated(cluster: Cluster, folder: Path | None = None) -> AsyncIterator[IndexFollower]:
    """For a command: brings the index up to date once, with a progress bar."""
    async with _opened(cluster, folder) as follower:
        with progress("Indexing the audit trail") as advance:
            await follower.update(advance)
        yield follower
