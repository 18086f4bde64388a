"""What is parked, as the topic `.parked` tells it, and an operator's word on it."""

import logging
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from aiokafka import AIOKafkaProducer, ConsumerRecord
from pydantic import ValidationError

from secondpass.schemas import wire
from secondpass.schemas.parked import Parking
from secondpass.schemas.verdict import Result
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.reading import Reader, read

log = logging.getLogger(__name__)

DEFAULT_NAME = "default"


class ParkedActions:
    """One executor's parked actions."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.held: dict[str, dict[int, Parking]] = {}
        """By subject and offset, oldest first. `event` is the latest word on each."""
        self._through: dict[tuple[str, int], int] = {}
        self._results: dict[tuple[int, int], Result] = {}

    async def load(self, reader: Reader) -> None:
        async for records in reader.to_end():
            for word in self.words(records):
                self.apply(word)

    def words(self, records: Iterable[ConsumerRecord]) -> Iterator[Parking]:
        for record in records:
            try:
                word = Parking.model_validate_json(record.value or b"")
            except ValidationError:
                log.warning("Ignored %s:%d:%d, which is unreadable.", record.topic, record.partition, record.offset)
                continue
            if word.executor == self.name:
                yield word

    def apply(self, word: Parking) -> None:
        held = self.held.setdefault(word.subject, {})
        if word.event in ("retry", "skip"):
            if word.offset in held:
                held[word.offset] = held[word.offset].model_copy(update={"event": word.event})
        else:
            lane = word.subject, word.partition
            self._through[lane] = max(word.offset, self._through.get(lane, -1))
            if word.event != "cleared":
                held[word.offset] = word
            else:
                held.pop(word.offset, None)
                if word.result:
                    self._results[word.partition, word.offset] = word.result
        if not held:
            del self.held[word.subject]

    def due(self, subject: str) -> Parking | None:
        """The subject's oldest parked action, unless that is waiting for an operator."""
        first = next(iter(self.held.get(subject, {}).values()), None)
        return first if first and first.event != "parked" else None

    def has_passed(self, action: Parking) -> bool:
        """Whether a record that comes again was dealt with: a subject's are taken in order, so up to the last word."""
        return action.offset <= self._through.get((action.subject, action.partition), -1)

    def result(self, action: Parking) -> Result | None:
        return self._results.get((action.partition, action.offset))


async def write(producer: AIOKafkaProducer, cluster: Cluster, about: Parking, event: str, **fields: Any) -> Parking:
    record = about.record if event in ("parked", "behind") else None
    word = about.model_copy(update={"event": event, "at": datetime.now(UTC), "record": record, "detail": None} | fields)
    await producer.send_and_wait(cluster.topics["parked"], wire.dumps(word), word.subject.encode(), word.partition)
    return word


async def parked(cluster: Cluster, name: str = DEFAULT_NAME) -> list[Parking]:
    """All that this executor has parked, each subject's in order."""
    lot = ParkedActions(name)
    async with read(cluster, "parked") as reader:
        await lot.load(reader)
    return [action for held in lot.held.values() for action in held.values()]


async def release(
    cluster: Cluster, subject: str, id: str, how: Literal["retry", "skip"], name: str = DEFAULT_NAME
) -> None:
    """Asks the executor to try a parked action again or drop it, and then go on with those behind it.

    Returns once the request is stored. Raises LookupError if there is no such action.
    """
    found = [action for action in await parked(cluster, name) if (action.subject, action.id) == (subject, id)]
    if not found:
        raise LookupError(f"the executor {name!r} has parked no action {id!r} of {subject!r}")
    async with running(cluster.producer()) as producer:
        await write(producer, cluster, found[0], how)
