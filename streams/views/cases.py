"""A read-only view of what the gate remembers, built from the compacted `.state` topic and from nothing else."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

import orjson
from aiokafka import ConsumerRecord
from aiokafka.errors import KafkaError

from secondpass.schemas.base import Millis, to_millis
from secondpass.schemas.proposal import action_digest
from secondpass.schemas.resolution import Receipt
from secondpass.schemas.state import CASE, Case, Experience, Pause, Rounds, Table, identity
from secondpass.schemas.verdict import Verdict
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.reading import Reader, keep_following, read
from secondpass.streams.views.case_index import CaseIndex, Lane, Rank, Selection, terms
from secondpass.streams.views.recent_actions import History

log = logging.getLogger(__name__)
Progress = Callable[[int, int], None]
"""Called with how many offsets have been read, and how many there are."""
_GATE = Table.META.key(b"gate")
_SEARCHED = 600
"""How many characters of a case's arguments a search sees."""
_SILENCE = 10


class OpenCase(NamedTuple):
    rank: Rank
    case: Case
    verdict: Verdict
    proposal: dict[str, Any] | None
    """As it now stands, after any edit. A record that is not a proposal has none."""

    @property
    def whole(self) -> bool:
        """False in the instant between reading a case and reading its proposal. Never show a person that mixture."""
        if self.proposal is None:
            return self.case.raw is not None or self.case.content is None or self.verdict.reason == "too_large"
        return action_digest(self.proposal["action"], self.proposal["arguments"]) == self.case.digest


class Cases:
    """Get one from `snapshot` or `watch`. It may lag the gate, which checks every decision against its own state."""

    def __init__(self, tables: Collection[Table] = tuple(Table)) -> None:
        self.index, self.history = CaseIndex(), History()
        self.partitions = 1
        self._letters = {ord(table) for table in tables}
        self._cases: dict[bytes, bytes] = {}
        self._bodies: dict[bytes, bytes] = {}
        self._rounds: dict[bytes, bytes] = {}
        self._flagged: dict[bytes, bytes] = {}
        self._gates: dict[int, bytes] = {}
        self._experience: dict[tuple[int, bytes], bytes] = {}
        self._heard_at = time.monotonic()
        self._news = asyncio.Event()

    def absorb(self, partition: int, records: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Takes one partition's records, in order."""
        touched: dict[bytes, None] = {}
        for key, value in records:
            if not key or key[0] not in self._letters:
                continue
            name = key[2:]
            match chr(key[0]):
                case Table.CASE:
                    touched[name] = None
                    _store(self._cases, name, value)
                case Table.BODY:
                    touched[name] = None
                    if value is None and name in self.index and name in self._bodies:
                        self.history.note_arguments(name, orjson.loads(self._bodies[name])["arguments"])
                    _store(self._bodies, name, value)
                case Table.ENDED:
                    self.history.put(name, value)
                case Table.ROUNDS:
                    _store(self._rounds, name, value)
                case Table.FLAGGED:
                    _store(self._flagged, name, value)
                case Table.EXPERIENCE:
                    _store(self._experience, (partition, name), value)
                case Table.META if key == _GATE:
                    _store(self._gates, partition, value)
        for name in touched:
            self._file(name)
        self._news.set()
        self._news.clear()

    def get(self, subject: str, id: str) -> OpenCase | None:
        """None unless it is in a queue."""
        name = identity(subject, id)
        return self._open(name) if name in self.index else None

    def select(self, selection: Selection, after: Rank | None = None) -> Iterator[OpenCase]:
        """Most urgent first. Do not await while iterating a live view."""
        return (self._open(name) for _, name in self.index.select(selection, after))

    def flagged(self, now: Millis, limit: int | None = None) -> list[Verdict]:
        """Flagged executions that nobody has looked at, each with its proposal. A limit keeps those that came first."""
        rows = (row for forget_at, row in map(orjson.loads, self._flagged.values()) if now < forget_at)
        return sorted(map(Verdict.model_validate, islice(rows, limit)), key=lambda verdict: verdict.decided_at)

    def flagged_one(self, subject: str, id: str, now: Millis) -> Verdict | None:
        row = _remembered(self._flagged.get(identity(subject, id)), now)
        return None if row is None else Verdict.model_validate(row)

    @property
    def flagged_count(self) -> int:
        return len(self._flagged)

    def pauses(self) -> list[tuple[Pause, int]]:
        """Each pause, with the number of partitions on which it is in force."""
        found: dict[tuple[str | None, str | None], list[Pause]] = {}
        for stored in self._gates.values():
            for pause in map(Pause.model_validate, orjson.loads(stored)["pauses"]):
                found.setdefault((pause.action, pause.agent), []).append(pause)
        return [(max(copies, key=lambda pause: pause.at), len(copies)) for copies in found.values()]

    def rounds(self, subject: str, action: str, now: Millis) -> Rounds | None:
        row = _remembered(self._rounds.get(identity(subject, action)), now)
        return None if row is None else Rounds(*row)

    def experience(self, agent: str, now: Millis) -> list[Experience]:
        """One record for each action, finding and partition."""
        rows = (row for forget_at, row in map(orjson.loads, self._experience.values()) if now < forget_at)
        return [Experience.model_validate(row) for row in rows if row["agent"] == agent]

    @property
    def in_touch(self) -> bool:
        """Whether Kafka has answered lately. Otherwise the view may be out of date."""
        return time.monotonic() - self._heard_at < _SILENCE

    async def until(self, condition: Callable[[], bool], patience: float = 2) -> bool:
        """Waits for the view to meet a condition, and says whether it does."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not condition():
                    await self._news.wait()
        return condition()

    async def catch_up(self, receipt: Receipt) -> None:
        """Waits briefly for the state that was committed with a receipt, so that a person sees their own change."""
        at = to_millis(receipt.at)
        await self.until(lambda: orjson.loads(self._gates.get(receipt.partition, b'{"clock":0}'))["clock"] >= at)

    def _open(self, name: bytes) -> OpenCase:
        case, body = CASE.validate_json(self._cases[name]), self._bodies.get(name)
        assert case.verdict and case.due_at is not None and case.expires_at is not None
        rank = min(case.due_at, case.expires_at), name
        return OpenCase(rank, case, case.verdict, orjson.loads(body) if body else None)

    def _file(self, name: bytes) -> None:
        case = orjson.loads(self._cases.get(name, b"null"))
        if case is None or case["phase"] != "escalated":
            return self.index.remove(name)
        verdict, body = case["verdict"], self._bodies.get(name)
        names = {field: case[field] for field in ("subject", "action", "agent")}
        words = [*names.values(), case["id"], case["proposed_id"], *(found["id"] for found in verdict["findings"][:20])]
        if body:
            words.append(str(list(orjson.loads(body)["arguments"].values()))[:_SEARCHED])
        due, lane = min(case["due_at"], case["expires_at"]), Lane(verdict["queue"], verdict["reason"])
        return self.index.put(name, due, lane, terms(" ".join(filter(None, words)), **names))

    def _take(self, records: list[ConsumerRecord]) -> None:
        self.absorb(records[0].partition, ((record.key, record.value) for record in records))

    async def _load(self, reader: Reader, progress: Progress | None) -> None:
        self.partitions = len(reader.ends)
        async for records in reader.to_end():
            self._take(records)
            if progress:
                progress(reader.done, reader.total)
        self._heard_at = time.monotonic()

    async def _follow(self, reader: Reader) -> None:
        async def check_in() -> None:
            while True:
                with suppress(KafkaError, TimeoutError):
                    await asyncio.wait_for(reader.consumer.end_offsets(list(reader.ends)), _SILENCE)
                    self._heard_at = time.monotonic()
                await asyncio.sleep(2)

        # A quiet topic and a lost broker look alike to a reader, so ask. If reading fails, the asking stops too.
        checking = asyncio.create_task(check_in())
        try:
            async for records in keep_following(reader):
                self._take(records)
        except Exception:
            log.exception("The gate's state could not be read, so the view has stopped")
        finally:
            checking.cancel()


def _remembered(stored: bytes | None, now: Millis) -> Any:
    forget_at, value = orjson.loads(stored or b"[0,null]")
    return value if now < forget_at else None


def _store(table: dict[Any, bytes], key: object, value: bytes | None) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value


async def snapshot(cluster: Cluster, *tables: Table, progress: Progress | None = None) -> Cases:
    """The state as committed now. Naming the tables that you need saves time and memory."""
    cases = Cases(tables or tuple(Table))
    async with read(cluster, "state") as reader:
        await cases._load(reader, progress)
    return cases


@asynccontextmanager
async def watch(cluster: Cluster, *tables: Table, progress: Progress | None = None) -> AsyncIterator[Cases]:
    """A view that has caught up, and keeps following until the block ends."""
    cases = Cases(tables or tuple(Table))
    async with read(cluster, "state") as reader:
        await cases._load(reader, progress)
        following = asyncio.create_task(cases._follow(reader))
        try:
            yield cases
        finally:
            following.cancel()
