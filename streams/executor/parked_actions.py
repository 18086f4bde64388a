"""What is parked, as the notes on `.parked` tell it, and how an operator releases it."""

import asyncio
import logging
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from aiokafka import ConsumerRecord
from pydantic import ValidationError

from secondpass.schemas import sealed, wire
from secondpass.schemas.parked import Parking
from secondpass.schemas.verdict import Result
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.keys import LatestKeys, read_opened
from secondpass.streams.kafka.producer import Producer
from secondpass.streams.kafka.reading import Reader

log = logging.getLogger(__name__)

DEFAULT_NAME = "default"
_PATIENCE = 30


class ParkedActions:
    """One executor's parked actions, and what it must know of records that may be delivered again."""

    def __init__(self, name: str, topic_id: str | None = None) -> None:
        self.name, self.topic_id = name, topic_id
        self.held: dict[str, dict[int, Parking]] = {}
        """By subject and offset, oldest first. `event` is that of the latest note on each."""
        self.keys: LatestKeys | None = None
        self.checkpoints: dict[int, Parking] = {}
        self._noted_through: dict[tuple[int, str], int] = {}
        self._results: dict[tuple[int, int], Result] = {}

    async def load(self, reader: Reader, positions: Mapping[int, int] | None = None) -> None:
        async for records in reader.to_end():
            for note in self.notes(records):
                self.apply(note)
            self.forget_before(positions or {})

    def notes(self, records: Iterable[ConsumerRecord]) -> Iterator[Parking]:
        for record in records:
            try:
                note = Parking.model_validate_json(record.value or b"")
            except ValidationError:
                log.warning("Ignored %s:%d:%d, which is unreadable.", record.topic, record.partition, record.offset)
                continue
            if note.executor == self.name:
                yield note

    def apply(self, note: Parking) -> None:
        same_log = note.topic_id in (None, self.topic_id)
        if note.started_until is not None:
            if same_log:
                self.checkpoints[note.partition] = note
            return
        held = self.held.setdefault(note.subject, {})
        if note.event in ("retry", "skip"):
            if note.offset in held:
                held[note.offset] = held[note.offset].model_copy(update={"event": note.event})
        else:
            if note.event == "cleared":
                held.pop(note.offset, None)
            else:  # The first release did not say whether it had tried.
                unsaid = note.tried is None
                held[note.offset] = note.model_copy(update={"tried": note.event == "parked"}) if unsaid else note
            if same_log:
                key = note.partition, note.subject
                self._noted_through[key] = max(note.offset, self._noted_through.get(key, -1))
                if note.result:
                    self._results[note.partition, note.offset] = note.result
        if not held:
            del self.held[note.subject]

    def forget_before(self, positions: Mapping[int, int]) -> None:
        """By partition, the offset before which no record will be delivered again."""
        self._noted_through = {
            key: at for key, at in self._noted_through.items() if at >= positions.get(key[0], at + 1)
        }
        self._results = {
            key: each for key, each in self._results.items() if key[1] >= positions.get(key[0], key[1] + 1)
        }

    def due(self, subject: str) -> Parking | None:
        """The subject's oldest parked action, unless that is waiting for an operator."""
        first = next(iter(self.held.get(subject, {}).values()), None)
        return first if first and first.event != "parked" else None

    def has_passed(self, action: Parking) -> bool:
        """Whether a record that comes again was dealt with: a subject's are taken in order, so up to its last note."""
        return action.offset <= self._noted_through.get((action.partition, action.subject), -1)

    def result(self, action: Parking) -> Result | None:
        return self._results.get((action.partition, action.offset))


async def write_note(
    producer: Producer, about: Parking, event: str, latest_keys: LatestKeys | None = None, **fields: Any
) -> Parking:
    record = about.record if event in ("parked", "behind") else None
    note = about.model_copy(update={"event": event, "at": datetime.now(UTC), "record": record, "detail": None} | fields)
    value = wire.dumps(note)
    if latest_keys and (note.record or note.detail or note.result) and (keys := await latest_keys()):
        result = note.result and note.result.model_copy(update={"digest": "", "detail": None})
        clear = note.model_copy(update={"record": None, "detail": None, "result": result}).on_wire()
        value = sealed.seal(keys, keys.living(note.subject)[1], value, clear)
    await producer.send("parked", value, note.subject.encode(), note.partition)
    return note


async def parked(cluster: Cluster, name: str = DEFAULT_NAME) -> list[Parking]:
    """All that this executor has parked, each subject's in order."""
    actions = ParkedActions(name)
    async with read_opened(cluster, "parked") as reader:
        await actions.load(reader)
    return [action for held in actions.held.values() for action in held.values()]


async def release(
    cluster: Cluster, subject: str, id: str, how: Literal["retry", "skip"], name: str = DEFAULT_NAME
) -> None:
    """Asks the executor to try a parked action again or drop it, and then go on with those behind it.

    Returns once the request is stored. Raises LookupError if there is no such action.
    """
    found = [action for action in await parked(cluster, name) if (action.subject, action.id) == (subject, id)]
    if not found:
        raise LookupError(f"the executor {name!r} has parked no action {id!r} of {subject!r}")
    async with Producer(cluster) as producer, asyncio.timeout(_PATIENCE):
        await write_note(producer, found[0], how)
