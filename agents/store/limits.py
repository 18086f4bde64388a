"""Exact sliding windows, at a cost that does not grow with what is in them.

An open case that fitted has its place reserved until it ends. One that did not fit counts for one window from its
arrival, as any attempt would, but not against those before it. An executed action counts for one window from then.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from heapq import heappop, heappush
from typing import NamedTuple

import orjson

from secondpass.agents.rules.cel_functions import EXACT, exact
from secondpass.agents.rules.checks import Claim, Stop
from secondpass.agents.store.changelog import Changelog
from secondpass.schemas.audit import Settings
from secondpass.schemas.base import Millis
from secondpass.schemas.policy import Limit, format_duration
from secondpass.schemas.state import Table
from secondpass.schemas.verdict import Finding, Reason

_ZERO = Decimal()


class _Place(NamedTuple):
    window: str
    amount: Decimal
    until: Millis | None
    reserved: bool


@dataclass(slots=True)
class _Window:
    count: int = 0
    total: Decimal = _ZERO
    reserved_count: int = 0
    reserved_total: Decimal = _ZERO


_EMPTY = _Window()


def _key(number: int) -> bytes:
    return Table.PLACES.key(b"%d" % number)


class Limits:
    """Places are held by case number, since a place can outlive the memory of its identity."""

    def __init__(self, changelog: Changelog) -> None:
        self._changelog = changelog
        self._windows: dict[str, _Window] = {}
        self._places: dict[int, list[_Place]] = {}
        self._expiry: list[tuple[Millis, int]] = []

    def __len__(self) -> int:
        return len(self._places)

    def breaches(
        self, number: int, claims: Sequence[Claim], settings: Settings, queue: str, now: Millis
    ) -> dict[str, Stop]:
        """By window, the limits that these claims would exceed in place of whatever this case holds already."""
        self.sweep(now)
        held = {place.window: place for place in self._places.get(number, ())}
        found = {}
        for claim in claims:
            window = self._windows.get(claim.window, _EMPTY)
            count, total = window.count, window.total
            if own := held.get(claim.window):
                # Those who did not fit behind this case do not push it out.
                count, total = window.reserved_count, window.reserved_total
                if own.reserved:
                    count, total = count - 1, EXACT.subtract(total, own.amount)
            if excess := _excess(claim, count + 1, total, settings):
                found[claim.window] = Reason.LIMIT, _finding(claim, excess, queue)
        return found

    def windows(self, number: int) -> set[str]:
        """Where this case has a place. Call `breaches` first, which drops those that have expired."""
        return {place.window for place in self._places.get(number, ())}

    def hold(self, number: int, claims: Sequence[Claim], breached: dict[str, Stop], now: Millis) -> None:
        places = [
            _Place(claim.window, claim.amount, now + claim.limit.window, False)
            if claim.window in breached
            else _Place(claim.window, claim.amount, None, True)
            for claim in claims
        ]
        self._store(number, places)

    def spend(self, number: int, claims: Sequence[Claim], now: Millis) -> None:
        self._store(number, [_Place(claim.window, claim.amount, now + claim.limit.window, True) for claim in claims])

    def release(self, number: int) -> None:
        self._store(number, [])

    def restore(self, key: bytes, stored: bytes) -> None:
        rows = orjson.loads(stored)
        self._set(int(key[2:]), [_Place(window, Decimal(amount), *rest) for window, amount, *rest in rows])

    def sweep(self, now: Millis) -> None:
        while self._expiry and self._expiry[0][0] <= now:
            _, number = heappop(self._expiry)
            places = self._places.get(number, [])
            live = [place for place in places if place.until is None or place.until > now]
            if len(live) < len(places):
                self._set(number, live)  # The stored record may keep its expired places: they expire again on restore.
                if not live:
                    self._changelog.discard(_key(number), lambda key: int(key[2:]) in self._places)

    def _store(self, number: int, places: list[_Place]) -> None:
        held = self._places.get(number, [])
        if places == held:
            return
        if places:
            rows = [(place.window, str(place.amount), place.until, place.reserved) for place in places]
            self._changelog.put(_key(number), rows)
        else:
            self._changelog.delete(_key(number))
        self._set(number, places)

    def _set(self, number: int, places: list[_Place]) -> None:
        for place in self._places.pop(number, ()):
            self._count(place, -1, place.amount.copy_negate())
        if places:
            self._places[number] = places
            for place in places:
                self._count(place, 1, place.amount)
            if untils := [place.until for place in places if place.until is not None]:
                heappush(self._expiry, (min(untils), number))

    def _count(self, place: _Place, count: int, amount: Decimal) -> None:
        if (window := self._windows.get(place.window)) is None:
            window = self._windows[place.window] = _Window()
        window.count += count
        window.reserved_count += count * place.reserved
        if not window.count:
            del self._windows[place.window]
        elif amount:
            window.total = EXACT.add(window.total, amount)
            if place.reserved:
                window.reserved_total = EXACT.add(window.reserved_total, amount)


def _excess(claim: Claim, count: int, before: Decimal, settings: Settings) -> str | None:
    limit = claim.limit
    shares = settings.partitions if limit.scope == "all" else 1
    if limit.max_count is not None:
        each, spare = divmod(limit.max_count, shares)
        if count > each + (settings.partition < spare):
            return f"This would make {count} within {_span(limit, shares)}; the limit is {limit.max_count}."
    if limit.max_sum is None:
        return None
    if EXACT.multiply(total := EXACT.add(before, claim.amount), shares) > exact(limit.max_sum):
        amount = f"{total.normalize():f}" if total < 10**15 else f"{total:.3e}"
        return f"This would total {amount} within {_span(limit, shares)}; the limit is {limit.max_sum}."
    return None


def _span(limit: Limit, shares: int) -> str:
    return format_duration(limit.window) + (f" on one of {shares} partitions that share it" if shares > 1 else "")


def _finding(claim: Claim, excess: str, queue: str) -> Finding:
    limit = claim.limit
    return Finding(
        id=limit.id,
        kind="limit",
        claim=f"{limit.message} {excess}" if limit.message else excess,
        queue=limit.queue or queue,
        overridable=False if limit.override == "never" else None,
    )
