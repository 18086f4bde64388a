"""Open cases in order of urgency, indexed so that a page costs what it shows and not what is waiting."""

import re
from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from heapq import merge
from sys import intern
from typing import NamedTuple, TypeVar

from secondpass.schemas.base import Millis

Rank = tuple[Millis, bytes]
"""When a case is due, then its name: a total order, so it also serves as a cursor."""
_Key = TypeVar("_Key")
_WORD = re.compile(r"[^\W_]+")


class Lane(NamedTuple):
    queue: str
    reason: str


class Tally(NamedTuple):
    open: int
    overdue: int
    next_due: Millis


def terms(text: str, **exact: str | None) -> list[str]:
    """What a case is filed under, and so what a selection looks for: whole words, and exact fields."""
    # An empty value still narrows: a script's unset variable must not select every case.
    fields = (f"{name}={value}" for name, value in exact.items() if value is not None)
    return list(dict.fromkeys([*_WORD.findall(text.casefold()), *fields]))


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which open cases. What is None does not narrow."""

    queues: Collection[str] | None = None
    reasons: Collection[str] | None = None
    subject: str | None = None
    action: str | None = None
    agent: str | None = None
    search: str = ""
    """Whole words, all of which must be in the names, the findings' ids or the arguments."""

    def admits(self, lane: Lane) -> bool:
        in_queue = self.queues is None or lane.queue in self.queues
        return in_queue and (self.reasons is None or lane.reason in self.reasons)


class _Entry(NamedTuple):
    rank: Rank
    lane: Lane
    terms: tuple[str, ...]


class CaseIndex:
    """Plain sorted lists: new cases mostly go at the end, and moving even 100,000 pointers takes microseconds."""

    def __init__(self) -> None:
        self._entries: dict[bytes, _Entry] = {}
        self._lanes: dict[Lane, list[Rank]] = {}
        self._terms: dict[str, list[Rank]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: bytes) -> bool:
        return name in self._entries

    def put(self, name: bytes, due: Millis, lane: Lane, filed_under: Iterable[str]) -> None:
        entry = _Entry((due, name), lane, tuple(map(intern, filed_under)))
        if self._entries.get(name) == entry:
            return
        self.remove(name)
        self._entries[name] = entry
        insort(self._lanes.setdefault(lane, []), entry.rank)
        for term in entry.terms:
            insort(self._terms.setdefault(term, []), entry.rank)

    def remove(self, name: bytes) -> None:
        if entry := self._entries.pop(name, None):
            _unfile(self._lanes, entry.lane, entry.rank)
            for term in entry.terms:
                _unfile(self._terms, term, entry.rank)

    def tallies(self, now: Millis) -> dict[Lane, Tally]:
        return {
            lane: Tally(len(ranks), bisect_left(ranks, (now + 1, b"")), ranks[0][0])
            for lane, ranks in self._lanes.items()
        }

    def select(self, selection: Selection, after: Rank | None = None) -> Iterator[Rank]:
        """Most urgent first, walking the shortest list that could hold the answer. Finish before the next change."""
        wanted = terms(selection.search, subject=selection.subject, action=selection.action, agent=selection.agent)
        lanes = {lane: ranks for lane, ranks in self._lanes.items() if selection.admits(lane)}
        choices = [list(lanes.values()), *([self._terms.get(term, [])] for term in wanted)]
        shortest = min(choices, key=lambda lists: sum(map(len, lists)))
        for rank in merge(*(_from(ranks, after) for ranks in shortest)):
            entry = self._entries[rank[1]]
            if entry.lane in lanes and all(term in entry.terms for term in wanted):
                yield rank


def _from(ranks: list[Rank], after: Rank | None) -> Iterator[Rank]:
    return map(ranks.__getitem__, range(bisect_right(ranks, after) if after else 0, len(ranks)))


def _unfile(lists: dict[_Key, list[Rank]], key: _Key, rank: Rank) -> None:
    ranks = lists[key]
    del ranks[bisect_left(ranks, rank)]
    if not ranks:
        del lists[key]
