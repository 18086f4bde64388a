"""Turns the core's steps into the records of the next transaction."""

from collections.abc import Sequence

from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.events import Event, Step
from secondpass.schemas import wire
from secondpass.schemas.state import LogMeta
from secondpass.streams.gate.inputs import rerouting_headers
from secondpass.streams.gate.restore import LOG_KEY
from secondpass.streams.kafka.fetcher import LogIds
from secondpass.streams.kafka.topics import partition_of
from secondpass.streams.kafka.transactions import Batch

_FULL_STEPS, _FULL_BYTES = 1000, 2 << 20


class Outbox:
    def __init__(self, trail: Trail, log_ids: LogIds, partitions: int, *, shadow: bool) -> None:
        self._log_ids, self._partitions = log_ids, partitions
        self._trail, self._partition, self._shadow = trail, trail.partition, shadow
        self._batch = Batch()
        self._steps: list[Step] = []

    @property
    def full(self) -> bool:
        return len(self._steps) >= _FULL_STEPS or self._batch.size >= _FULL_BYTES

    def add(self, steps: Sequence[Step]) -> None:
        batch, partition = self._batch, self._partition
        for step in steps:
            key = step.subject.encode() if step.subject is not None else None
            batch.add("audit", partition, key, self._trail.append(step))
            for request in step.places:
                self.reroute(Event.of(request), request.partition)
            if step.grant:
                self.reroute(Event.of(step.grant), partition_of(step.grant.subject, self._partitions))
            if self._shadow:
                continue
            if step.verdict:
                headers = [("traceparent", step.verdict.traceparent.encode())] if step.verdict.traceparent else ()
                batch.add("feedback", partition, key, step.feedback_record(), headers)
                if step.outlet:
                    batch.add(step.outlet, partition, key, step.outlet_record(), headers)
            for notice in (step.overtaken, step.notice):
                if notice:
                    batch.add("events", partition, key, wire.dumps(notice))
        self._steps += steps

    def reroute(self, event: Event, home: int) -> None:
        self._batch.add("rerouted", home, (event.subject or "").encode(), event.body, rerouting_headers(event))

    def cut(self, changes: list[tuple[bytes, bytes | None]], offsets: dict[str, int]) -> tuple[Batch, list[Step]]:
        """Closes the batch with the state and the input offsets that belong to its steps."""
        batch, steps, self._batch, self._steps = self._batch, self._steps, Batch(), []
        for key, value in changes:
            batch.add("state", self._partition, key, value)
        log = LogMeta(offsets=offsets, log_ids=self._log_ids, seq=self._trail.seq, hash=self._trail.hash)
        batch.add("state", self._partition, LOG_KEY, wire.dumps(log))
        return batch, steps
