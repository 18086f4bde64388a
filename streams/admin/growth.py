"""Moves a gate to more partitions: it adds them to the topics, and then divides each old partition's state.

One partition is divided in three stages, each under the transactional id of the partition that it writes, so that a
worker which is still alive cannot commit beside it. The parent is frozen, each child is filled, and the parent drops
what has moved. A stage counts once its last transaction has committed, so running it all again goes on where it was.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import pairwise
from typing import Any

from aiokafka.admin import NewPartitions
from aiokafka.errors import GroupAuthorizationFailedError

from secondpass.agents.engine.audit_trail import HASH_FIELD, seal
from secondpass.agents.engine.core import Incompatible
from secondpass.agents.engine.events import Event, Step
from secondpass.agents.store.division import Rows, divide, freeze, meta_of
from secondpass.schemas import wire
from secondpass.schemas.audit import Split
from secondpass.schemas.base import wall_clock
from secondpass.schemas.state import GATE_KEY, LOG_KEY, LogMeta, Table
from secondpass.streams.admin import provision
from secondpass.streams.gate.outbox import Outbox
from secondpass.streams.gate.restore import restore
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.reading import read
from secondpass.streams.kafka.topics import partition_of
from secondpass.streams.kafka.transactions import Batch, Writer, fence
from secondpass.streams.views.trail_ends import read_gate_metas

_ROWS_AT_ONCE, _BYTES_AT_ONCE, _TAIL = 5000, 2 << 20, 2000


class Growth:
    def __init__(self, cluster: Cluster, audit_key: bytes | None, report: Callable[[str], object]) -> None:
        self._cluster, self._key, self._report = cluster, audit_key, report
        self._room = 0

    async def run(self, partitions: int) -> None:
        """Raises Incompatible, before it changes anything, for what an operator must put right first."""
        metas = await read_gate_metas(self._cluster)
        # They differ only after an interruption.
        counts = {meta.partitions for meta in metas.values()}
        counts |= {meta.splits[-1].before for meta in metas.values() if meta.growing}
        if partitions % (present := max(counts, default=1)):
            raise Incompatible(f"The gate has {present} partitions, so it can grow only to a multiple of {present}.")
        steps = sorted({*counts, partitions})
        async with running(self._cluster.admin()) as admin:
            if len(steps) > 1:
                await self._require_no_workers(admin)
                await self._require_the_trails_key(min(metas))
            await self._add_partitions(admin, partitions)
        for before, after in pairwise(steps):
            # Those with no state go first: nothing would show later that one of them had been left out.
            for parent in sorted(range(before), key=metas.__contains__):
                await self._split(parent, before, after)

    async def _require_no_workers(self, admin: Any) -> None:
        """Fencing keeps the state safe without this. But a critic would overlook the new partitions for minutes."""
        for group in (self._cluster.topics.gate_group, self._cluster.topics.critic_group):
            with suppress(GroupAuthorizationFailedError):
                [answer] = await admin.describe_consumer_groups([group])
                [(_, _, _, _, _, members, *_)] = answer.groups
                if members:
                    raise Incompatible(
                        f"Stop every `secondpass run` first: the group {group} still has {len(members)}. "
                        "One that was killed counts until its --session-timeout has passed."
                    )

    async def _require_the_trails_key(self, partition: int) -> None:
        """One record that is not signed as the others are would fail `audit verify` for good."""
        async with read(self._cluster, "audit", [partition]) as reader:
            [(source, first)] = reader.starts.items()
            reader.consumer.seek(source, max(first, reader.ends[source] - _TAIL))
            for last in [records[-1].value async for records in reader.to_end()][-1:]:
                if seal(last.rpartition(HASH_FIELD)[0], self._key) != wire.loads(last)["hash"]:
                    raise Incompatible("Set SECONDPASS_AUDIT_KEY to the workers' key, or unset it if they have none.")

    async def _add_partitions(self, admin: Any, partitions: int) -> None:
        topics = self._cluster.topics
        queues = [topic for topic in await admin.list_topics() if topic.startswith(topics["escalate."])]
        counts = await provision.partition_counts(admin, [*map(topics.__getitem__, provision.NAMES), *queues])
        if topics.shadow and counts.get(topics["proposed"]) != partitions:
            raise Incompatible(f"A shadow gate reads the live gate's proposals, so grow that to {partitions} first.")
        if (most := max(counts.values())) > partitions:
            raise Incompatible(
                f"{max(counts, key=counts.__getitem__)} has {most} partitions, and Kafka cannot take any away. "
                f"Ask for at least {most}."
            )
        self._room = await provision.room_in(admin, [topics["state"]])
        if short := {topic: NewPartitions(partitions) for topic, count in counts.items() if count < partitions}:
            await admin.create_partitions(short, timeout_ms=60_000)
            async with asyncio.timeout(60):
                while min((await provision.partition_counts(admin, short)).values()) < partitions:
                    await asyncio.sleep(0.05)
            self._report(f"added partitions to {len(short)} topics")

    async def _split(self, parent: int, before: int, after: int) -> None:
        async with self._taken_over(parent) as (writer, rows, log):
            log = log or LogMeta()
            if meta_of(rows).partitions < after:
                split = Split(parent=parent, before=before, partitions=after, seq=log.seq, hash=log.hash)
                freeze(rows, split, wall_clock())
                await writer.commit(Outbox(parent, after, log, self._key).cut([(GATE_KEY, rows[GATE_KEY])]))
            elif not meta_of(rows).growing:
                return
            shares, split = await asyncio.to_thread(divide, rows, partition_of), meta_of(rows).splits[-1]
            for child in split.family[1:]:
                await self._fill(child, shares.pop(child), split, log)
            await self._write(parent, writer, rows, shares[parent], log)
            self._report(f"divided partition {parent} into {', '.join(map(str, split.family))}")

    async def _fill(self, child: int, share: Rows, split: Split, parent_log: LogMeta) -> None:
        async with self._taken_over(child) as (writer, rows, log):
            if log is None:
                log = LogMeta(offsets=dict.fromkeys(parent_log.offsets, 0), file_policy=parent_log.file_policy)
                await self._write(child, writer, rows, share, log, await self._unread_pushes(split.parent, parent_log))
            elif split not in meta_of(rows).splits:
                raise Incompatible(f"Partition {child} has a state of its own, so it cannot take {split.parent}'s.")

    async def _unread_pushes(self, parent: int, log: LogMeta) -> list[bytes]:
        """The parent will put them in force, so its children must too."""
        if (offset := log.offsets.get(self._cluster.topics["policies"])) is None:
            return []  # A push is checked before it is applied, so this partition would have read something.
        async with read(self._cluster, "policies", [parent]) as reader:
            return [record.value async for records in reader.to_end() for record in records if record.offset >= offset]

    async def _write(
        self, partition: int, writer: Writer, have: Rows, want: Rows, log: LogMeta, pushes: Sequence[bytes] = ()
    ) -> None:
        """The last transaction has the audit record, and all that could not be worked out again once it had changed."""
        # Places go first, while the ids that say whose they are can still be read.
        gone = sorted(have.keys() - want.keys(), key=lambda key: key[0] != ord(Table.PLACES))
        batch = Batch()
        for count, key in enumerate([*gone, *(want.keys() - have.keys() - {GATE_KEY})], 1):
            batch.add("state", partition, key, want.get(key))
            if batch.size >= _BYTES_AT_ONCE or count % _ROWS_AT_ONCE == 0:
                await writer.commit(batch)
                batch = Batch()
        if batch.records:
            await writer.commit(batch)
        outbox = Outbox(partition, (meta := meta_of(want)).partitions, log, self._key)
        outbox.add([Step(meta.clock, meta.policy, Event.of(meta.splits[-1]), core_version=meta.core_version)])
        changed = [key for key in want if key == GATE_KEY or have.get(key, want[key]) != want[key]]
        batch = outbox.cut([(key, want[key]) for key in changed])
        if pushes:
            await writer.use_topics(["state", "audit", "policies"])
        for push in pushes:
            batch.add("policies", partition, None, push)
        await writer.commit(batch)

    @asynccontextmanager
    async def _taken_over(self, partition: int) -> AsyncIterator[tuple[Writer, Rows, LogMeta | None]]:
        async with fence(self._cluster, partition, ["state", "audit"], self._room) as writer:
            rows = await restore(self._cluster, partition, writer)
            log = rows.pop(LOG_KEY, None)
            yield writer, rows, LogMeta.model_validate_json(log) if log else None
