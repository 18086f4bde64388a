"""Decisions that people have sent and the gate has not applied, and whether a gate is there to apply them."""

import asyncio
from collections import defaultdict, deque
from contextlib import suppress
from typing import NamedTuple

from aiokafka.errors import KafkaError
from pydantic import ValidationError

from secondpass.schemas.base import Millis, wall_clock
from secondpass.schemas.resolution import Brake, Resolution
from secondpass.streams.background import in_background
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.reading import Reader
from secondpass.streams.views.cases import Cases
from secondpass.streams.views.following import follow_if_allowed

_PATIENCE = 5000
"""How long a request may wait before the gate counts as not answering."""
_KEPT = 10_000
"""For each partition."""


class Sent(NamedTuple):
    offset: int
    at: Millis
    request: Resolution | Brake


class Pending:
    """It compares `.resolutions` with the offsets in the gate's state, so it is the same on every console."""

    def __init__(self, cluster: Cluster, cases: Cases) -> None:
        self._cluster, self._cases = cluster, cases
        self._sent: defaultdict[int, deque[Sent]] = defaultdict(lambda: deque(maxlen=_KEPT))
        self._no_workers = False

    def waiting(self) -> list[Sent]:
        """In the order that they were sent, within each partition."""
        for partition in self._sent:
            self._drop_applied(partition)
        return [one for sent in self._sent.values() for one in sent]

    def decisions(self) -> dict[tuple[str, str], dict[str, Resolution]]:
        """By subject and id, each person's latest decision: the one that will stand."""
        found: defaultdict[tuple[str, str], dict[str, Resolution]] = defaultdict(dict)
        for _, _, request in self.waiting():
            if isinstance(request, Resolution) and request.decision in ("approve", "reject", "review"):
                by_person = found[request.subject, request.id]
                if request.replaces_earlier or request.by not in by_person:
                    by_person[request.by] = request
        return dict(found)

    def gate_is_down(self, now: Millis) -> bool:
        return self._no_workers or any(now - one.at > _PATIENCE for one in self.waiting())

    async def follow(self) -> None:
        """Until cancelled."""
        async with in_background(self._count_workers()):
            await follow_if_allowed(self._cluster, "resolutions", self._read, "pending decisions are not shown")

    def _drop_applied(self, partition: int) -> None:
        sent, applied = self._sent[partition], self._cases.next_offset(self._cluster.topics["resolutions"], partition)
        while sent and sent[0].offset < applied:
            sent.popleft()

    async def _read(self, reader: Reader) -> None:
        self._sent.clear()
        for at, start in reader.starts.items():
            reader.consumer.seek(at, min(max(start, self._cases.next_offset(at.topic, at.partition)), reader.ends[at]))
        async for records in reader.follow(retry=True):
            for record in records:
                for kind in (Resolution, Brake):
                    with suppress(ValidationError):
                        # Timed by our own clock, since the sender's may be minutes out.
                        request = kind.model_validate_json(record.value or b"")
                        self._sent[record.partition].append(Sent(record.offset, wall_clock(), request))
            self._drop_applied(records[0].partition)

    async def _count_workers(self) -> None:
        """An idle gate writes nothing, but its consumer group has members. Without the right to ask, we do without."""
        while True:
            with suppress(KafkaError, TimeoutError):
                async with running(self._cluster.admin()) as admin:
                    while True:
                        async with asyncio.timeout(10):
                            [answer] = await admin.describe_consumer_groups([self._cluster.topics.gate_group])
                        [(error, _, _, _, _, members, *_)] = answer.groups
                        self._no_workers = not (error or members)
                        await asyncio.sleep(2)
            self._no_workers = False
            await asyncio.sleep(10)
