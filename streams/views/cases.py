"""A read-only view of what the gate remembers, built from the compacted `.state` topic and from nothing else."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from heapq import nsmallest
from itertools import islice
from typing import Any, NamedTuple
from zlib import crc32

import orjson
from pydantic import ValidationError

from secondpass.schemas.base import Millis, to_millis
from secondpass.schemas.policy import Policy
from secondpass.schemas.proposal import action_digest
from secondpass.schemas.resolution import Receipt
from secondpass.schemas.state import CASE, Case, Ended, Experience, Pause, Rounds, Table, Unfinished, identity
from secondpass.schemas.verdict import Verdict
from secondpass.streams.views.case_index import CaseIndex, Group, Rank, Selection, exactly, terms

_SEARCHED = 600
"""How many characters of a case's arguments a search sees."""
_DEPARTURES = 20_000
_BY_NAME = (Table.CASE, Table.BODY, Table.ROUNDS, Table.FLAGGED, Table.UNFINISHED)


class OpenCase(NamedTuple):
    rank: Rank
    """Its place in the selection that gave it."""
    case: Case
    verdict: Verdict
    proposal: dict[str, Any] | None
    """As it stands, after any edit. A record that is not a proposal has none."""

    @property
    def due_at(self) -> Millis:
        return min(time for time in (self.case.due_at, self.case.expires_at) if time is not None)

    def claimed_by(self, now: Millis) -> str | None:
        return self.case.claimed_by if now < self.case.claimed_until else None

    @property
    def whole(self) -> bool:
        """False in the instant between reading a case and reading its proposal. Never show a person that mixture."""
        if self.proposal is None:
            return self.case.raw is not None or self.case.content is None or self.verdict.reason == "too_large"
        return action_digest(self.proposal["action"], self.proposal["arguments"]) == self.case.digest


@dataclass(slots=True)
class Departure:
    """A case that this view saw leave a queue."""

    queue: str
    ended: Ended | None = None
    """None while it is being reviewed again."""


class Cases:
    """Get one from `snapshot` or `watch`. It may lag the gate, which checks every decision against its own state."""

    def __init__(self, tables: Collection[Table] = tuple(Table)) -> None:
        self.index, self.partitions = CaseIndex(), 1
        self.in_touch = True
        """Whether Kafka has answered lately. Otherwise the view may be out of date."""
        self.policy: Policy | None = None
        """The one in force, if the gate has stored it."""
        self._letters = {ord(table) for table in tables}
        self._tables: dict[str, dict[bytes, bytes]] = {table: {} for table in _BY_NAME}
        self._by_partition: dict[str, dict[tuple[int, bytes], bytes]] = {Table.META: {}, Table.EXPERIENCE: {}}
        self._sampled: dict[bytes, int] = {}
        """The flagged ones that wait for a spot check, each with its place in a shuffled order."""
        self._homes: dict[bytes, int] = {}
        """By key, the partition that each row of those tables came from."""
        self._claims: dict[bytes, str] = {}
        self._departures: OrderedDict[bytes, Departure] = OrderedDict()
        self._changed = asyncio.Event()

    def absorb(self, partition: int, records: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Takes one partition's records, in order."""
        touched: dict[bytes, None] = {}
        for key, value in records:
            if not key or key[0] not in self._letters:
                continue
            table, name = chr(key[0]), key[2:]
            if self._homes.get(Table.CASE.key(name) if table == Table.ENDED else key, 0) > partition:
                continue  # A split has moved it to a child, whose records may be read before its parent's.
            if table in (Table.CASE, Table.BODY):
                touched[name] = None
            elif table == Table.FLAGGED:
                chosen = value and orjson.loads(value)[1].get("sample", {}).get("chosen")
                _store(self._sampled, name, crc32(value) if value and chosen else None)
            if table in self._tables:
                _store(self._tables[table], name, value)
                _store(self._homes, key, partition if value and partition else None)
            elif table == Table.META and name == b"policy":
                with suppress(ValidationError):  # One of a later release: the console then does without.
                    self.policy = Policy.model_validate(orjson.loads(value or b"null"))
            elif table in self._by_partition:
                _store(self._by_partition[table], (partition, name), value)
            elif table == Table.ENDED and value and (departure := self._depart(name)):
                departure.ended = Ended(*orjson.loads(value)[1])
        for name in touched:
            self._file(name)
        self._changed.set()
        self._changed.clear()

    def get(self, subject: str, id: str) -> OpenCase | None:
        """None unless it is in a queue."""
        name = identity(subject, id)
        return self._open((0, name)) if name in self.index else None

    def select(self, selection: Selection, after: Rank | None = None) -> Iterator[OpenCase]:
        """Most urgent first. Do not await while iterating a live view."""
        return map(self._open, self.index.select(selection, after))

    def departure(self, subject: str, id: str) -> Departure | None:
        """Of the latest 20,000."""
        return self._departures.get(identity(subject, id))

    def claims_of(self, reviewer: str, now: Millis) -> list[Case]:
        held = (self._open((0, name)).case for name, holder in self._claims.items() if holder == reviewer)
        return [case for case in held if now < case.claimed_until]

    def flagged(self, now: Millis, limit: int | None = None) -> list[Verdict]:
        """Flagged executions that nobody has looked at, each with its proposal. Doubted ones come first, oldest first.

        The sample follows, shuffled, so that whoever checks only the top of it has still checked a random sample.
        """
        table = self._tables[Table.FLAGGED]
        rows = islice(_remembered((row for name, row in table.items() if name not in self._sampled), now), limit)
        doubted = sorted(map(Verdict.model_validate, rows), key=lambda verdict: verdict.decided_at)
        names = nsmallest(
            len(table) if limit is None else limit - len(doubted), self._sampled, self._sampled.__getitem__
        )
        return [*doubted, *map(Verdict.model_validate, _remembered(map(table.__getitem__, names), now))]

    def flagged_one(self, subject: str, id: str, now: Millis) -> Verdict | None:
        row = self._row(Table.FLAGGED, identity(subject, id), now)
        return None if row is None else Verdict.model_validate(row)

    @property
    def flagged_count(self) -> int:
        return len(self._tables[Table.FLAGGED])

    def unfinished(self, now: Millis, limit: int | None = None) -> list[Unfinished]:
        """Approved actions that their caller has not collected, or has not reported on. Oldest first."""
        rows = islice(_remembered(self._tables[Table.UNFINISHED].values(), now), limit)
        return sorted(map(Unfinished.model_validate, rows), key=lambda action: action.approved_at)

    @property
    def unfinished_count(self) -> int:
        return len(self._tables[Table.UNFINISHED])

    def pauses(self) -> list[tuple[Pause, int]]:
        """Each pause, with the number of partitions on which it is in force."""
        found: dict[tuple[str | None, ...], list[Pause]] = {}
        for partition in {partition for partition, _ in self._by_partition[Table.META]}:
            for pause in map(Pause.model_validate, self._meta(partition, b"gate").get("pauses", ())):
                found.setdefault((pause.action, pause.agent, pause.subject), []).append(pause)
        return [(max(copies, key=lambda pause: pause.at), len(copies)) for copies in found.values()]

    def rounds(self, subject: str, action: str, now: Millis) -> Rounds | None:
        row = self._row(Table.ROUNDS, identity(subject, action), now)
        return None if row is None else Rounds(*row)

    def experience(self, agent: str, now: Millis) -> list[Experience]:
        """One record for each action, finding and partition."""
        rows = _remembered(self._by_partition[Table.EXPERIENCE].values(), now)
        return [Experience.model_validate(row) for row in rows if row["agent"] == agent]

    def next_offset(self, topic: str, partition: int) -> int:
        """Of the first record that the gate has not applied."""
        return int(self._meta(partition, b"log").get("offsets", {}).get(topic, 0))

    async def until(self, condition: Callable[[], bool], patience: float = 2) -> bool:
        """Waits for the view to meet a condition, and says whether it does."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not condition():
                    await self._changed.wait()
        return condition()

    async def catch_up(self, *receipts: Receipt) -> None:
        """Waits briefly for the state that was committed with receipts, so that a person sees their own change."""
        times = {receipt.partition: to_millis(receipt.at) for receipt in sorted(receipts, key=lambda one: one.at)}
        await self.until(lambda: all(self._meta(part, b"gate").get("clock", 0) >= at for part, at in times.items()))

    def _meta(self, partition: int, name: bytes) -> dict[str, Any]:
        return dict(orjson.loads(self._by_partition[Table.META].get((partition, name), b"{}")))

    def _row(self, table: Table, name: bytes, now: Millis) -> Any:
        return next(_remembered([self._tables[table].get(name, b"[0,null]")], now), None)

    def _open(self, rank: Rank) -> OpenCase:
        case, body = CASE.validate_json(self._tables[Table.CASE][rank[1]]), self._tables[Table.BODY].get(rank[1])
        assert case.verdict
        return OpenCase(rank, case, case.verdict, orjson.loads(body) if body else None)

    def _depart(self, name: bytes) -> Departure | None:
        if queue := self.index.queue_of(name):
            self.index.remove(name)
            self._claims.pop(name, None)
            self._departures[name] = Departure(queue)
            if len(self._departures) > _DEPARTURES:
                self._departures.popitem(last=False)
        return self._departures.get(name)

    def _file(self, name: bytes) -> None:
        case = orjson.loads(self._tables[Table.CASE].get(name, b"null"))
        if case is None or case["phase"] != "escalated":
            self._depart(name)
            return
        if (left := self._departures.get(name)) and left.ended and left.ended.number == case["number"]:
            return  # Its deletion is in the next batch.
        self._departures.pop(name, None)
        _store(self._claims, name, case.get("claimed_by"))
        verdict, body = case["verdict"], self._tables[Table.BODY].get(name)
        names = {field: case[field] for field in ("subject", "id", "action", "agent")}
        words = [*names.values(), case["proposed_id"], *(found["id"] for found in verdict["findings"][:20])]
        if body:
            words.append(str(list(orjson.loads(body)["arguments"].values()))[:_SEARCHED])
        filed_under = [*terms(" ".join(filter(None, words)), **names), exactly(case["subject"]), exactly(case["id"])]
        due = min(case["due_at"], case["expires_at"])
        self.index.put(name, due, Group(verdict["queue"], verdict["reason"]), filed_under)


def _remembered(stored: Iterable[bytes], now: Millis) -> Iterator[Any]:
    return (row for forget_at, row in map(orjson.loads, stored) if now < forget_at)


def _store(table: dict[Any, Any], key: object, value: object) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
