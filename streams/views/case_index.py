"""Open cases in order of urgency, indexed so that a page costs what it shows and not what is waiting."""

import re
from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from heapq import merge
from itertools import groupby
from sys import intern
from typing import NamedTuple, TypeVar

from secondpass.schemas.base import Millis

Rank = tuple[Millis, bytes]
"""When a case is due, then its name: a total order, so it also serves as a cursor."""
_Key = TypeVar("_Key")
_WORD = re.compile(r"[^\W_]+")
_SHORTEST_PART = 3
"""Fewer characters than this are in nearly everything, so they must be a whole word."""
_FIRST = 2**62
"""Taken off the rank of an exact match, which puts it before all others."""


class Group(NamedTuple):
    queue: str
    reason: str


class Tally(NamedTuple):
    open: int
    overdue: int
    next_due: Millis


def terms(text: str, **exact: str | None) -> list[str]:
    """What a case is filed under: words, and exact fields as `name=value`."""
    # An empty value still narrows: a script's unset variable must not select every case.
    fields = (f"{name}={value}" for name, value in exact.items() if value is not None)
    return list(dict.fromkeys([*_WORD.findall(text.casefold()), *fields]))


def exactly(name: str) -> str:
    """The term under which a search for the whole of a subject or an id finds it first."""
    return f"={name.strip().casefold()}"


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which open cases. What is None does not narrow."""

    queues: Collection[str] | None = None
    reasons: Collection[str] | None = None
    subject: str | None = None
    id: str | None = None
    action: str | None = None
    agent: str | None = None
    search: str = ""
    """Words or parts of words, all of which must be in the names, the findings' ids or the arguments."""

    def admits(self, group: Group) -> bool:
        in_queue = self.queues is None or group.queue in self.queues
        return in_queue and (self.reasons is None or group.reason in self.reasons)


class _Entry(NamedTuple):
    rank: Rank
    group: Group
    terms: tuple[str, ...]


class CaseIndex:
    """Plain sorted lists: new cases mostly go at the end, and moving even 100,000 pointers takes microseconds."""

    def __init__(self) -> None:
        self._entries: dict[bytes, _Entry] = {}
        self._groups: dict[Group, list[Rank]] = {}
        self._terms: dict[str, list[Rank]] = {}
        # Each word once, on a line of its own, so that one substring search finds all that hold a part.
        self._words, self._stale_words = bytearray(b"\n"), 0

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: bytes) -> bool:
        return name in self._entries

    def queue_of(self, name: bytes) -> str | None:
        return entry.group.queue if (entry := self._entries.get(name)) else None

    def put(self, name: bytes, due: Millis, group: Group, filed_under: Iterable[str]) -> None:
        entry = _Entry((due, name), group, tuple(map(intern, dict.fromkeys(filed_under))))
        if self._entries.get(name) == entry:
            return
        self.remove(name)
        self._entries[name] = entry
        insort(self._groups.setdefault(group, []), entry.rank)
        self._add_words(term for term in entry.terms if term not in self._terms)
        for term in entry.terms:
            insort(self._terms.setdefault(term, []), entry.rank)

    def remove(self, name: bytes) -> None:
        if entry := self._entries.pop(name, None):
            _unfile(self._groups, entry.group, entry.rank)
            for term in entry.terms:
                _unfile(self._terms, term, entry.rank)
                self._stale_words += term not in self._terms
            if self._stale_words > len(self._terms):
                self._words, self._stale_words = bytearray(b"\n"), 0
                self._add_words(self._terms)

    def tallies(self, now: Millis) -> dict[Group, Tally]:
        return {
            group: Tally(len(ranks), bisect_left(ranks, (now + 1, b"")), ranks[0][0])
            for group, ranks in self._groups.items()
        }

    def select(self, selection: Selection, after: Rank | None = None) -> Iterator[Rank]:
        """Exact matches of the search, then the rest, each most urgent first. Finish before the next change."""
        names = {name: getattr(selection, name) for name in ("subject", "id", "action", "agent")}
        fields, exact = [{term} for term in terms("", **names)], exactly(selection.search)
        words = [self._holding(part) for part in terms(selection.search)]
        groups = {group: ranks for group, ranks in self._groups.items() if selection.admits(group)}
        if after is None or after[0] < 0:
            for due, name in self._walk(groups, [*fields, {exact}], after and (after[0] + _FIRST, after[1])):
                yield due - _FIRST, name
        for rank in self._walk(groups, [*fields, *words], after):
            if exact not in self._entries[rank[1]].terms:
                yield rank

    def _walk(self, groups: dict[Group, list[Rank]], wanted: list[set[str]], after: Rank | None) -> Iterator[Rank]:
        """The cases that have a term of every set, by way of the shortest lists that could hold them."""
        choices = [list(groups.values()), *([self._terms.get(term, []) for term in some] for some in wanted)]
        shortest = min(choices, key=lambda lists: sum(map(len, lists)))
        for rank, _ in groupby(merge(*(_from(ranks, after) for ranks in shortest))):
            entry = self._entries[rank[1]]
            if entry.group in groups and not any(some.isdisjoint(entry.terms) for some in wanted):
                yield rank

    def _holding(self, part: str) -> set[str]:
        found, words, wanted, end = {part}, self._words, part.encode(), 0
        while len(part) >= _SHORTEST_PART and (at := words.find(wanted, end)) >= 0:
            end = words.index(b"\n", at)
            found.add(words[words.rindex(b"\n", 0, at) + 1 : end].decode())
        return found

    def _add_words(self, new: Iterable[str]) -> None:
        self._words += "".join(f"{term}\n" for term in new if "=" not in term).encode()


def _from(ranks: list[Rank], after: Rank | None) -> Iterator[Rank]:
    return map(ranks.__getitem__, range(bisect_right(ranks, after) if after else 0, len(ranks)))


def _unfile(lists: dict[_Key, list[Rank]], key: _Key, rank: Rank) -> None:
    ranks = lists[key]
    del ranks[bisect_left(ranks, rank)]
    if not ranks:
        del lists[key]
