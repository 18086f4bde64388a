"""All that the core remembers about one partition."""

from collections.abc import Mapping
from typing import Any

from secondpass.agents.rules.checks import Inspection
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.agents.store.expiring import ExpiringStore
from secondpass.agents.store.finding_counts import FindingCounts
from secondpass.agents.store.groups import NOT_EXPIRING
from secondpass.agents.store.history import History
from secondpass.agents.store.limits import Limits
from secondpass.agents.store.open_cases import OpenCases
from secondpass.schemas import wire
from secondpass.schemas.audit import Settings
from secondpass.schemas.base import Message, Millis, to_millis, to_time
from secondpass.schemas.policy import Budget
from secondpass.schemas.proposal import idempotency_key
from secondpass.schemas.state import GATE_KEY, GATE_META, Ended, GateMeta, Rounds, Table, identity
from secondpass.schemas.verdict import Verdict

POLICY_KEY, PREVIOUS_POLICY_KEY = Table.META.key(b"policy"), Table.META.key(b"previous_policy")
_CASE = ord(Table.CASE)
_BUDGET_SLICES = 24
_ENDED_REST = (
    "flagged",
    "findings",
    "executed_by",
    "by",
    "arguments",
    "result",
    "round",
    "question",
    "candidates",
    "original_digest",
    "runner",
)


class State:
    """Built from the state topic's latest record for each key. Every change is noted in `changelog`."""

    rulebook: Rulebook
    settings: Settings
    first_version: bool
    """True only while a trail of core version 1 is replayed."""

    def __init__(self, stored: Mapping[bytes, bytes], memory: ExpiringStore | None = None) -> None:
        """With `memory`, which has all that expires, `stored` has only the rest."""
        self.memory = ExpiringStore() if memory is None else memory
        self.changelog = self.memory.changelog
        self.cases = OpenCases(self.changelog)
        self.limits = Limits(self.memory)
        self.precomputed_checks: dict[tuple[str, bytes], Inspection] = {}
        """A cache by policy and proposal, which `Core.prepare` fills."""
        self.meta = GATE_META.validate_json(stored[GATE_KEY]) if GATE_KEY in stored else GateMeta()
        self.now = self.meta.clock
        self.stored_policy = stored.get(POLICY_KEY)
        # Copied whole and then thinned. Grown key by key, it would leave its smaller tables behind in the heap.
        expiring = dict(stored)
        for key in [key for key in stored if key[0] in NOT_EXPIRING]:
            value = expiring.pop(key)
            if key[0] == _CASE:
                self.cases.restore(value, stored.get(Table.BODY.key(key[2:])))
        self.memory.restore(expiring)
        self.finding_counts = FindingCounts(self.memory)
        self.history = History(self.memory, self.cases)

    def use(self, rulebook: Rulebook, settings: Settings) -> None:
        self.rulebook, self.settings, self.first_version = rulebook, settings, rulebook.core_version == 1
        limits = (limit.spec for action in rulebook.actions.values() for limit in action.limits)
        self.has_shared_limits = not self.first_version and any(limit.scope == "all" for limit in limits)

    def rows(self) -> dict[bytes, bytes]:
        return dict([*self.memory.items(b""), *self.cases.rows(), (GATE_KEY, wire.dumps(self.meta))])

    def advance(self, now: Millis) -> None:
        """The clock never goes back."""
        if now > self.now:
            self.now = self.meta.clock = now

    def standing(self, subject: str, id: str) -> Verdict | None:
        """The latest verdict on an identity, marked as a repeat."""
        if case := self.cases.get(subject, id):
            return case.verdict.model_copy(update={"repeat": True}) if case.verdict else None
        ended = self.ended(subject, id)
        return recall(self.settings.prefix, subject, id, ended, repeat=True) if ended else None

    def is_repeat(self, message: Message, within: Millis) -> bool:
        """Whether this very message has been seen. If not, it now has."""
        key = Table.REQUESTS.key(wire.digest(message)[:24].encode())
        if self.first_version or self.memory.get(key, self.now):
            return not self.first_version
        self.memory.put(key, 1, self.now + within)
        return False

    def ended(self, subject: str, id: str) -> Ended | None:
        row = self.memory.get(Table.ENDED.key(identity(subject, id)), self.now)
        return None if row is None else Ended(*row)

    def remember(self, verdict: Verdict, number: int, notes: Mapping[str, Any]) -> None:
        """`notes` are kept beside the verdict's own fields."""
        rest = {**notes, **{name: value for name in _ENDED_REST if (value := getattr(verdict, name))}}
        if rest.get("executed_by") == "executor":
            del rest["executed_by"]
        if verdict.revision > 1:
            rest["revision"] = verdict.revision
        head = (
            number,
            verdict.content,
            verdict.action,
            verdict.outcome,
            verdict.reason,
            verdict.digest,
            verdict.policy,
        )
        row = (*head, to_millis(verdict.decided_at), verdict.confidence, rest)
        key = Table.ENDED.key(identity(verdict.subject, verdict.id))
        self.memory.put(key, row, self.now + self.rulebook.policy.remember)

    def rounds(self, subject: str, action: str) -> Rounds | None:
        row = self.memory.get(Table.ROUNDS.key(identity(subject, action)), self.now)
        return None if row is None else Rounds(*row)

    def set_rounds(self, subject: str, action: str, rounds: Rounds) -> None:
        key = Table.ROUNDS.key(identity(subject, action))
        self.memory.put(key, tuple(rounds), self.now + self.rulebook.policy.remember)

    def stopped_as(self, fingerprint: str) -> str | None:
        id: str | None = self.memory.get(Table.STOPPED.key(fingerprint.encode()), self.now)
        return id

    def note_stopped(self, fingerprint: str, id: str) -> None:
        self.memory.put(Table.STOPPED.key(fingerprint.encode()), id, self.now + self.rulebook.policy.remember)

    def spent(self, budget: Budget) -> float:
        """Counts the oldest slice whole, so it errs towards having spent more."""
        size = max(1, budget.window // _BUDGET_SLICES)
        slices = range((self.now - budget.window) // size, self.now // size + 1)
        return float(sum(self.memory.get(Table.SPENT.key(b"%d" % (index * size)), self.now) or 0 for index in slices))

    def spend(self, budget: Budget, cost: float) -> None:
        size = max(1, budget.window // _BUDGET_SLICES)
        start = self.now // size * size
        key = Table.SPENT.key(b"%d" % start)
        self.memory.put(key, (self.memory.get(key, self.now) or 0) + cost, start + size + budget.window)


def recall(prefix: str, subject: str, id: str, ended: Ended, **changes: Any) -> Verdict:
    """The final verdict that a remembered identity had."""
    fields = ended._asdict() | {"executed_by": "executor" if ended.outcome == "execute" else None} | ended.rest
    fields |= {"id": id, "subject": subject, "queue": None, "decided_at": to_time(ended.decided_at)}
    return Verdict.model_validate(fields | {"idempotency_key": idempotency_key(prefix, subject, id)} | changes)
