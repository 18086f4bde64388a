"""Turns the core's steps into the records of the next transaction."""

from collections.abc import Sequence

from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.events import Event, Step
from secondpass.schemas import wire
from secondpass.schemas.audit import Split
from secondpass.schemas.resolution import Alarm, Brake, Erasure, Receipt
from secondpass.schemas.state import LOG_KEY, LogMeta
from secondpass.streams.gate.inputs import rerouting_headers
from secondpass.streams.gate.restore import new_barrier
from secondpass.streams.gate.sealing import Sealer, all_erased
from secondpass.streams.kafka.topics import partition_of
from secondpass.streams.kafka.transactions import Batch

_FULL_STEPS, _FULL_BYTES = 1000, 2 << 20


class Outbox:
    def __init__(
        self,
        partition: int,
        partitions: int,
        stored: LogMeta,
        key: bytes | None,
        *,
        shadow: bool = False,
        splits: Sequence[Split] = (),
    ) -> None:
        self._partition, self._partitions, self._shadow = partition, partitions, shadow
        self._outlet = partition % splits[0].before if splits else partition
        """Outputs stay where they were before any split: they keep their order, and no reader need look elsewhere."""
        self._children = [child for split in splits if split.parent == partition for child in split.family[1:]]
        """Each passes an order on to its own, so one that was on its way during a later split reaches those too."""
        self.trail = Trail(partition, stored.seq, stored.hash, key, stored.signature)
        self.offsets, self.log_ids, self.file_policy = dict(stored.offsets), dict(stored.log_ids), stored.file_policy
        """How far the inputs have been applied. They are committed with the next batch."""
        self.sealer: Sealer | None = None
        self._batch = Batch()
        self._steps = 0

    @property
    def full(self) -> bool:
        return self._steps >= _FULL_STEPS or self._batch.size >= _FULL_BYTES

    @property
    def targets(self) -> list[tuple[str, int]]:
        """The topics and partitions that the next batch will write, so far."""
        return [*self._batch.records, ("state", self._partition)]

    def add(self, steps: Sequence[Step]) -> None:
        batch, partition = self._batch, self._partition
        seal_record = self.sealer.record if self.sealer else None
        for step in steps:
            key = step.subject.encode() if step.subject is not None else None
            batch.add("audit", partition, key, self.trail.append(step, seal_record))
            for request in step.places:
                self.reroute(Event.of(request), request.partition)
            if step.grant:
                self.reroute(Event.of(step.grant), partition_of(step.grant.subject, self._partitions))
            if step.notice and step.event and type(order := step.event.message) is Erasure:
                self._announce(order, step)
            if self._children and step.event and isinstance(step.event.message, Brake | Erasure):
                for child in self._children:  # Its sender may not know that they exist.
                    self.reroute(step.event, child)
            if self._shadow:
                continue
            if step.verdict:
                headers = [("traceparent", step.verdict.traceparent.encode())] if step.verdict.traceparent else ()
                batch.add("feedback", self._outlet, key, step.feedback_record(), headers)
                if step.outlet:
                    batch.add(step.outlet, self._outlet, key, step.outlet_record(), headers)
            if step.overtaken:
                self.notify(step.overtaken, key)
            if step.notice:
                self.notify(step.notice, key)
        self._steps += len(steps)

    def _announce(self, order: Erasure, step: Step) -> None:
        """`serve` keeps verdicts, and reads only `.feedback`. A shadow answers nothing else, but `erase` waits."""
        assert isinstance(step.notice, Receipt)
        if self._shadow:
            self.notify(step.notice)
        elif step.notice.status == "applied" and partition_of(order.subject, self._partitions) == self._partition:
            self._batch.add("feedback", self._outlet, order.subject.encode(), all_erased(order.subject, step))

    def notify(self, notice: Receipt | Alarm, key: bytes | None = None) -> None:
        self._batch.add("events", self._outlet, key, wire.dumps(notice))

    def reroute(self, event: Event, home: int) -> None:
        self._batch.add("rerouted", home, (event.subject or "").encode(), event.body, rerouting_headers(event))

    def cut(self, changes: list[tuple[bytes, bytes | None]]) -> Batch:
        """Closes the batch with the state and the input offsets that belong to its steps."""
        batch, self._batch, self._steps = self._batch, Batch(), 0
        batch.add("state", self._partition, *new_barrier())  # First, since a store on disk resumes from it.
        changes = self.sealer.state(changes) if self.sealer else changes
        batch.records["state", self._partition] += [(key, value, ()) for key, value in changes]
        log = LogMeta(
            offsets=self.offsets,
            log_ids=self.log_ids,
            file_policy=self.file_policy,
            seq=self.trail.seq,
            hash=self.trail.hash,
            signature=self.trail.signature,
        )
        batch.add("state", self._partition, LOG_KEY, wire.dumps(log))
        return batch
