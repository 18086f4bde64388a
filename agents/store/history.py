"""Each subject's recent actions. Each is a record of its own, so adding one costs the same however many there are."""

from heapq import nlargest
from typing import Any

import orjson

from secondpass.agents.store.expiring import ExpiringStore
from secondpass.agents.store.groups import history_group
from secondpass.agents.store.open_cases import PHASES, OpenCases
from secondpass.schemas import policy, wire
from secondpass.schemas.base import Millis, to_time
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.state import Case, PastAction, Table
from secondpass.schemas.verdict import DISMISS_ONLY

MAX_ARGUMENT_BYTES = 4096
Entry = dict[str, Any]


def _key(subject: str, number: int) -> bytes:
    return Table.HISTORY.key(orjson.dumps((subject, number)))


def _group(subject: str) -> str:
    return history_group(_key(subject, 0))


class History:
    def __init__(self, memory: ExpiringStore, cases: OpenCases) -> None:
        self._memory, self._cases = memory, cases

    def close(self, case: Case, outcome: str, now: Millis, kept_for: Millis, most: int) -> None:
        """Call it while the case is still open."""
        if action := self._as_action(case, outcome, now):
            self.add(case.subject, case.number, action, kept_for, most)

    def add(self, subject: str, number: int, action: PastAction, kept_for: Millis, most: int) -> None:
        self._memory.put(_key(subject, number), action, action.at + kept_for)
        while self._memory.totals(group := _group(subject)).count > most:
            forget_at, _, oldest, _, _ = next(self._memory.entries(group))
            if dropped := self._memory.get(oldest, 0):  # A store on disk also lists what an erased key has sealed.
                self._memory.put(Table.DROPPED.key(subject.encode()), dropped["at"], forget_at)
            self._memory.delete(oldest)

    def set_result(self, subject: str, number: int, status: str, now: Millis) -> None:
        if stored := self._memory.read(key := _key(subject, number)):
            forget_at, entry = orjson.loads(stored)
            if now < forget_at:
                self._memory.put(key, entry | {"result": status}, forget_at)

    def whole(self, case: Case, spec: policy.History, now: Millis) -> list[Entry] | None:
        """For rules. None if something within the window is missing."""
        dropped = self._memory.get(Table.DROPPED.key(case.subject.encode()), now)
        if dropped is not None and dropped > now - spec.window:
            return None
        entries = self.latest(case, spec, now, spec.max_actions + 1)
        return entries if len(entries) <= spec.max_actions else None

    def latest(self, case: Case, spec: policy.History, now: Millis, most: int) -> list[Entry]:
        """Oldest first: what arrived before this case, and whatever has executed since.

        Later arrivals that have not executed are left out, or two duplicates would each stop the other.
        """
        found: list[tuple[Millis, int, Entry]] = []
        for _, _, key, _, _ in self._memory.entries(_group(case.subject), now, reverse=True):
            entry = self._memory.get(key, now)
            if not entry or entry["at"] <= now - spec.window or len(found) == most:
                break
            if (number := orjson.loads(key[2:])[1]) < case.number or entry["outcome"] == "execute":
                found.append((entry["at"], number, entry))
        earlier = (
            each
            for phase in PHASES
            for each in self._cases.of(case.subject, phase).values()
            if each.number < case.number
        )
        for other in nlargest(most, filter(self._is_an_action, earlier), key=lambda other: other.number):
            if other.arrived_at > now - spec.window and (action := self._as_action(other, "open", other.arrived_at)):
                found.append((action.at, other.number, action.on_wire()))
        return [entry | {"at": to_time(at)} for at, _, entry in sorted(found, key=lambda each: each[:2])[-most:]]

    def _is_an_action(self, case: Case) -> bool:
        """Not junk, a conflict, or a withdrawal that overtook its proposal."""
        return self._cases.body(case) is not None and not (case.verdict and case.verdict.reason in DISMISS_ONLY)

    def _as_action(self, case: Case, outcome: str, at: Millis) -> PastAction | None:
        return past_action(self._cases.proposal(case), outcome, at) if self._is_an_action(case) else None


def past_action(proposal: Proposal, outcome: str, at: Millis) -> PastAction:
    kept = proposal.arguments if len(wire.dumps(proposal.arguments)) <= MAX_ARGUMENT_BYTES else None
    return PastAction(
        id=proposal.id,
        action=proposal.action,
        arguments=kept,
        agent=proposal.agent,
        outcome=outcome,
        result=None,
        at=at,
    )
