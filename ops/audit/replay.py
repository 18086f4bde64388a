"""Decides everything again from the recorded inputs, times, policies and answers, and compares the results."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.core import Core
from secondpass.agents.engine.driver import Driver
from secondpass.agents.engine.events import Event, Step
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.agents.store.division import divide, freeze
from secondpass.ops.audit.decisions import first_difference
from secondpass.ops.audit.source import Source
from secondpass.ops.audit.verify import Fault, Verifier
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire
from secondpass.schemas.audit import AuditRecord, Configuration, Origin, Split
from secondpass.schemas.base import Millis, clip, to_millis, to_time
from secondpass.streams.kafka.topics import partition_of

MOST_DIFFERENCES = 1000
_RUN = 32
_BEFORE_TIMERS = ("gap", "backfill")
"""The gate may take these while timers are due."""
_Shares = dict[tuple[int, str], Core]
"""By partition and the hash that its `split` record names, the core that it goes on with."""


@dataclass
class Difference:
    partition: int
    seq: int
    subject: str | None
    id: str | None
    what: str
    recorded: Any
    replayed: Any


@dataclass
class Replay:
    records: int = 0
    erased: int = 0
    """Those that could not be checked: an erased subject's, and those after it came back, which rest on them."""
    different: int = 0
    differences: list[Difference] = field(default_factory=list)
    """The first of them."""
    faults: list[Fault] = field(default_factory=list)
    """Holes in the trail. What was not replayed cannot be said to be the same."""

    @property
    def same(self) -> bool:
        return not self.different and not self.faults

    def add(self, difference: Difference) -> None:
        self.different += 1
        if len(self.differences) < MOST_DIFFERENCES:
            self.differences.append(difference)


class OtherPolicy(Exception):
    """The trail records a policy other than the one expected."""


def require_all_inputs(trail: Source) -> None:
    if trail.opening and trail.opening.alteration:
        raise Failure(
            f"{trail.name} is {trail.opening.alteration}, so it lacks inputs that decisions depend on. "
            "Use the topic, or an export made with no filter and no mask."
        )


def recorded_event(record: AuditRecord) -> Event:
    return Event.recorded(record.event, record.input or {}, record.origin)


def divided(parent: Core, split: Split, at: Millis) -> dict[int, Core]:
    """By partition, the cores that `secondpass grow` would have left."""
    freeze(rows := parent.rows(), split, at)
    return {partition: Core(share) for partition, share in divide(rows, partition_of).items()}


class _PartitionReplay:
    def __init__(self, result: Replay, rulebooks: dict[str, Rulebook], only: str | None, shares: _Shares) -> None:
        self.driver, self._stopped = Driver(lambda step: None), False
        self._result, self._rulebooks, self._only, self._shares = result, rulebooks, only, shares
        self._origin: Origin | None = None
        self._before: Millis = 0
        self._trail = Trail(0)  # Writes each step as the gate would. Its chain is not compared.

    def resume(self, stored: dict[bytes, bytes], setup: Configuration) -> None:
        """As the gate does when it takes a partition over."""
        self.driver = Driver(lambda step: None, core := Core(stored))
        self.driver.configure(self._rulebook(setup), setup.settings, core.now, accept_empty_windows=True)

    def _rulebook(self, setup: Configuration) -> Rulebook:
        if (key := f"{setup.policy.digest}/{setup.core_version}") not in self._rulebooks:
            self._rulebooks[key] = Rulebook(setup.policy, core_version=setup.core_version)
        return self._rulebooks[key]

    def follow_all(self, records: list[AuditRecord]) -> None:
        """Quicker than one by one, since the core can prepare for them."""
        events: dict[int, Event] = {}
        if self.driver.core.policy and not self._stopped:
            with suppress(Exception):  # `follow` meets the same fault, and reports it.
                events = {index: recorded_event(each) for index, each in enumerate(records) if each.event == "proposal"}
                self.driver.core.prepare(events.values())
        for index, record in enumerate(records):
            self.follow(record, events.get(index))

    def follow(self, record: AuditRecord, event: Event | None = None) -> None:
        if self._only and record.policy not in (self._only, ""):
            raise OtherPolicy
        if self._stopped:
            return
        if record.event not in ("policy", "split") and not self.driver.core.policy:
            self._differs(record, "start", record.event, "no policy is in force, so this partition is not replayed")
            self._stopped = True
            return
        try:
            if record.effects and (record.sealed or record.effects.generation):
                self.driver.core.assume(record, record.effects)
                self._result.erased += 1
                self._origin, self._before = record.origin, to_millis(record.at)
                return
            step = self._step(record, event)
        except Exception as error:  # A forged record may hold anything, and a core that has raised is spent.
            self._differs(record, "input", record.event, clip(f"{error!r}; the rest of this partition is not replayed"))
            self._stopped = True
            return
        if step is None:
            self._differs(record, record.event, "it took effect", "nothing happened")
        else:
            self._compare(record, step)
        self._origin, self._before = record.origin, to_millis(record.at)

    def _step(self, record: AuditRecord, event: Event | None) -> Step | None:
        driver, at = self.driver, to_millis(record.at)
        if record.event == "timer":
            return driver.tick(at)
        event = event or recorded_event(record)
        if isinstance(split := event.message, Split):
            return self._split(record, event, split, at)
        if isinstance(setup := event.message, Configuration):
            return driver.configure(
                self._rulebook(setup),
                setup.settings,
                at,
                accept_empty_windows=setup.accept_empty_windows,
                backfill=setup.backfill,
                pushed=setup.pushed,
            )
        # The gate fires what is due before it takes each Kafka record, and time passes while it reads one. So a timer
        # is surely overdue only if it was due at the record before, and this is not one more opinion of the same pack.
        if record.event not in _BEFORE_TIMERS and (record.origin is None or record.origin != self._origin):
            while (due := driver.core.next_timer) is not None and (late := driver.tick(self._before)):
                owed = f"it should have fired at {to_time(due).isoformat(timespec='milliseconds')}"
                self._result.add(Difference(record.partition, record.seq, late.subject, late.id, "timer", None, owed))
        return driver.apply(event, at)

    def _split(self, record: AuditRecord, event: Event, split: Split, at: Millis) -> Step:
        if record.partition == split.parent:
            cores = divided(self.driver.core, split, at)
            self._shares |= {(partition, split.hash): core for partition, core in cores.items()}
        if (core := self._shares.pop((record.partition, split.hash), None)) is None:
            raise LookupError(
                f"it starts from partition {split.parent} after record {split.seq}, which is not replayed"
            )
        self.driver = Driver(lambda step: None, core)
        return Step(core.now, core.policy, event, core_version=record.core_version)

    def _compare(self, record: AuditRecord, step: Step) -> None:
        if found := first_difference(wire.dumps(record), self._trail.append(step)):
            self._differs(record, *found)

    def _differs(self, record: AuditRecord, what: str, recorded: Any, replayed: Any) -> None:
        self._result.add(Difference(record.partition, record.seq, record.subject, record.id, what, recorded, replayed))


async def replay(trail: Source, only: str | None = None) -> Replay:
    """Open the trail with its ends. Raises OtherPolicy if any record was not made under the digest `only`."""
    require_all_inputs(trail)
    result, verifier = Replay(), Verifier(trail.opening, depth="order", start=trail.start)
    rulebooks: dict[str, Rulebook] = {}
    partitions: dict[int, _PartitionReplay] = {}
    shares: _Shares = {}
    for number, stored in (await trail.states()).items():
        partitions[number] = _PartitionReplay(result, rulebooks, only, shares)
        partitions[number].resume(stored, (await trail.setups())[number])
    async for batch in trail.batches("Replaying"):
        for start in range(0, len(batch), _RUN):
            entries = batch[start : start + _RUN]
            for entry in entries:
                verifier.check(entry)
            records = [entry.record for entry in entries if entry.record]
            for number, run in groupby(records, lambda record: record.partition):
                if number not in partitions:
                    partitions[number] = _PartitionReplay(result, rulebooks, only, shares)
                partitions[number].follow_all(list(run))
            result.records += len(records)
    result.faults = holes(verifier.finish(await trail.closing()).faults)
    return result


def holes(faults: list[Fault]) -> list[Fault]:
    """Bare records replay as far as they go: where they should end is for `verify` to insist on."""
    return [fault for fault in faults if fault.kind != "no_head"]
