"""Records on `.state`: the gate's memory of one partition, compacted by key.

A key is one letter, a slash and a name. The letters are those of `Table`. A case's name is `identity(subject, id)`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import compress
from operator import attrgetter, ne
from typing import Annotated, Any, Literal, NamedTuple

import orjson
from pydantic import AliasChoices, Field, TypeAdapter

from secondpass.schemas import wire
from secondpass.schemas.audit import Asked, Pushed, Settings, Split
from secondpass.schemas.base import Message, Millis, SchemaVersion
from secondpass.schemas.questions import LookedUp, PlaceAnswer
from secondpass.schemas.resolution import Resolution
from secondpass.schemas.review import Opinion
from secondpass.schemas.verdict import SENDER, Finding, Verdict

FLAGGED_KEPT: Millis = 7 * 86_400_000


class Table(StrEnum):
    CASE = "c"
    """`Case`, until its final outcome."""
    BODY = "b"
    """The case's proposal as it now stands. Apart, so that it is not written again with each change to the case."""
    PLACES = "p"
    """One holder's places in limits, as a list of [window, amount, until, reserved]. The name is a case number or,
    in a shared limit, `partition.number/window`."""
    META = "m"
    """`m/gate` is `GateMeta`; `m/log` is `LogMeta`; `m/barrier` is unique, and starts each transaction.
    `m/policy` is the `Policy` in force, and `m/previous_policy` the one before it. `m/erased` is the time of the
    latest erasure, on which a state directory compacts itself."""
    # The values of the rest are [forget_at, value].
    ENDED = "e"
    """`Ended`, as a list."""
    STOPPED = "s"
    """By fingerprint, the id of an action that the critic stopped."""
    ROUNDS = "r"
    """By subject and action, `Rounds` as a list."""
    EXPERIENCE = "x"
    """By agent, action and finding, an `Experience`."""
    FLAGGED = "f"
    """A flagged execution that nobody has looked at yet: its `Verdict`, with the proposal."""
    SPENT = "t"
    """By slice of time, what the models cost."""
    HISTORY = "h"
    """By subject and case number, a `PastAction` that has ended."""
    DROPPED = "d"
    """By subject, the time of the latest action that its history had no space for."""
    UNFINISHED = "u"
    """An approved action that its caller is to run, until it has a definite result: a `StoredUnfinished`."""
    REQUESTS = "q"
    """By digest, the pauses, resumes and costs that have had their effect."""
    GENERATION = "g"
    """By erased subject, which of its keys is in use, and the request that said so and when. It is kept for ever."""
    UNCOUNTED = "n"
    """By subject and limit, that the limit began after an erasure and lacks an action of the subject."""

    def __init__(self, letter: str) -> None:
        self._prefix = f"{letter}/".encode()

    def key(self, name: bytes) -> bytes:
        return self._prefix + name


GATE_KEY, LOG_KEY, ERASED_KEY = Table.META.key(b"gate"), Table.META.key(b"log"), Table.META.key(b"erased")


def identity(subject: str, id: str) -> bytes:
    return orjson.dumps((subject, id))


@dataclass(slots=True, kw_only=True)
class Inquiry:
    """The look-ups and shared limits that one screening of a case is waiting for, and their answers so far."""

    policy: str
    deadline: Millis | None = None
    """None until its first question."""
    lookups: dict[str, LookedUp] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    places: dict[str, PlaceAnswer] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    """Found before it began, and to be reported with the rest."""
    resolution: Resolution | None = None
    """The approval or preview that is waiting for it."""


@dataclass(slots=True, kw_only=True)
class Case:
    """A proposal that has no final outcome yet. Only the decision core changes one."""

    subject: str
    id: str
    action: str | None
    agent: str | None = None
    content: str | None = None
    digest: str
    number: int
    """Its place in the partition's order of arrival."""
    arrived_at: Millis
    phase: Literal["waiting", "reviewing", "escalated"] = "waiting"
    wake_at: Millis | None = None
    """When its timer next fires."""
    traceparent: str | None = None
    proposed_id: str | None = None
    raw: str | None = None
    caller: str | None = None
    runner: str | None = SENDER
    """Who may run it, if it executes as things stand."""
    original_digest: str | None = None

    line: str | None = None
    """What it needs a turn at: the critic, or its services."""
    in_line: bool = False
    ready_at: Millis = 0
    """When it last stopped waiting in a line or for an inquiry. That time is not taken from its review."""
    inquiry: Inquiry | None = None
    facts_policy: str = ""
    """The policy under which its facts were looked up."""
    places: dict[str, str | None] = field(default_factory=dict)
    """By window, the amount that it holds in each shared limit. None where it has asked and not heard."""
    sign_offs: list[Finding] = field(default_factory=list)

    policy: str = ""
    """The policy that its review began under."""
    attempt: int = 0
    fingerprint: str = ""
    deadline: Millis | None = None
    asked: list[Asked] = field(default_factory=list)
    opinions: list[Opinion] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    """What the critic was shown of the subject's history, so that a review sent again is the same."""

    verdict: Verdict | None = None
    """Its latest verdict. Set from its first escalation on, also while it is back with the critic."""
    escalated_at: Millis | None = None
    changed_at: Millis = 0
    """When it last gained findings or arguments that an earlier look would have missed."""
    expires_at: Millis | None = None
    due_at: Millis | None = None
    breached: bool = False
    original_arguments: dict[str, Any] | None = None
    approvals: list[str] = field(default_factory=list)
    claimed_by: str | None = None
    claimed_until: Millis = 0
    notes: dict[str, str] = field(default_factory=dict)
    """By approver, the note that came with their approval."""
    lookups: list[LookedUp] = field(default_factory=list)
    """The facts in its proposal that the gate got for itself."""
    first_facts: dict[str, Any] = field(default_factory=dict)
    """What each looked-up fact was when the case opened, for those that have changed since."""
    shown: dict[str, Any] = field(default_factory=dict)
    """The values of `context.show`."""
    requests: list[str] = field(default_factory=list)
    """Resolutions that have already had their effect."""

    def record(self) -> bytes:
        """Most fields of most cases are at their defaults, and are left out."""
        fields = self._usual()
        if (rare := _rare(self)) != _DEFAULTS:
            fields.update(compress(zip(_RARE, rare, strict=True), map(ne, rare, _DEFAULTS)))
        return wire.dumps(fields)

    def _usual(self) -> dict[str, Any]:
        """Always written. A console of the first release needs most of them."""
        return {
            "subject": self.subject,
            "id": self.id,
            "action": self.action,
            "agent": self.agent,
            "content": self.content,
            "digest": self.digest,
            "number": self.number,
            "arrived_at": self.arrived_at,
            "phase": self.phase,
            "wake_at": self.wake_at,
            "proposed_id": self.proposed_id,
            "escalated_at": self.escalated_at,
            "changed_at": self.changed_at,
            "expires_at": self.expires_at,
            "due_at": self.due_at,
            "verdict": self.verdict and orjson.Fragment(wire.written(self.verdict)),
        }


CASE = TypeAdapter(Case)
_BLANK = Case(subject="", id="", action=None, digest="", number=0, arrived_at=0)
_RARE = [name for name in Case.__slots__ if name not in _BLANK._usual()]
_rare = attrgetter(*_RARE)
_DEFAULTS = _rare(_BLANK)


def stand_in(field_of: Callable[[str], Any]) -> dict[str, Any]:
    """A case with no more than the turn that it takes from others, at the critic or at a service."""
    kept = {name: value for name in ("subject", "id", "number", "line", "in_line") if (value := field_of(name))}
    phase = "reviewing" if field_of("phase") == "reviewing" else "waiting"
    return kept | {"phase": phase, "action": None, "digest": "", "arrived_at": 0}


class Ended(NamedTuple):
    """A remembered identity. Positional and short, because there are millions."""

    number: int
    content: str | None
    action: str | None
    outcome: str
    reason: str
    digest: str
    policy: str
    decided_at: Millis
    confidence: float | None
    rest: dict[str, Any]
    """The verdict's other fields that are not at their defaults, the `request` that ended it, and the windows of its
    shared `places`."""

    @property
    def erased(self) -> bool:
        return "erased" in self.rest


class Rounds(NamedTuple):
    used: int
    open: bool
    ids: list[str]


class PastAction(Message):
    """One entry of a subject's `history`."""

    id: str
    action: str
    arguments: dict[str, Any] | None = None
    """Left out where they were too large to keep."""
    agent: str | None
    outcome: str
    """`open` until it ends."""
    result: str | None
    """The status that its executor or caller reported."""
    at: Millis
    """When it ended or, while it is open, when it arrived."""


class EarlierPlace(Message):
    key: str
    window: str
    amount: str
    shared: bool


class Unfinished(Message):
    subject: str
    id: str
    action: str
    agent: str | None = None
    approved_at: Millis
    collected_at: Millis | None = None
    """None while no caller has come for it."""
    expires_at: Millis | None = None


class StoredUnfinished(Unfinished):
    """Where the action has look-ups, it keeps its closed case and its proposal, to check a late collection with."""

    case: Case | None = None
    proposal: dict[str, Any] | None = None
    number: int = 0
    places: list[EarlierPlace] = []
    """Its places in limits, whose windows start only when it is collected."""


class Experience(Message):
    """How often one agent has drawn one finding, on one partition."""

    agent: str
    action: str
    id: str
    count: int
    last_at: Millis
    examples: list[Finding]


class Pause(Message):
    action: str | None = None
    agent: str | None = None
    subject: str | None = None
    by: str
    note: str | None = None
    at: Millis


@dataclass(slots=True, kw_only=True)
class GateMeta:
    schema_version: SchemaVersion = 1
    clock: Millis = 0
    cases: int = 0
    policy: str = ""
    core_version: int = 1
    settings: Settings | None = None
    kept_for: Annotated[dict[str, Millis], Field(validation_alias=AliasChoices("kept_for", "meters"))] = field(
        default_factory=dict
    )
    """By limit key, how long its places are kept: the longest window that the limit has had."""
    split_until: dict[str, Millis] = field(default_factory=dict)
    """By limit key, until when places that version 1 kept on each partition may still count in a shared limit."""
    unfilled: list[str] = field(default_factory=list)
    """The keys of new windows that are still being filled from the audit. Nothing may be decided meanwhile."""
    unconfirmed: list[str] = field(default_factory=list)
    """The keys of new shared limits that some other partition may not have filled yet."""
    pushed: Pushed | None = None
    policy_since: Millis = 0
    capacity: int | None = None
    last_executed: dict[str, Millis] = field(default_factory=dict)
    """By action. A new limit may start empty only if nothing would have been in it."""
    last_ended: Millis | None = None
    """Likewise for a new history, which holds every outcome. None in a state that an earlier release wrote."""
    last_answer_at: Millis = 0
    pauses: list[Pause] = field(default_factory=list)
    splits: list[Split] = field(default_factory=list)
    """Those that this state has come through, oldest first."""
    growing: bool = False
    """The last of them is not finished."""

    @property
    def partitions(self) -> int:
        """The count that this state is laid out for. 0 for a new partition."""
        return self.splits[-1].partitions if self.splits else self.settings.partitions if self.settings else 0

    @property
    def first_partitions(self) -> int:
        """The count before any split. Those partitions go on owning the shared limits and carrying the outputs."""
        return self.splits[0].before if self.splits else self.partitions


GATE_META = TypeAdapter(GateMeta)


class LogMeta(Message):
    """How far the partition has read its inputs and written its audit trail."""

    schema_version: SchemaVersion = 1
    offsets: dict[str, int] = Field(default_factory=dict)
    """By topic, the next offset to read."""
    log_ids: dict[str, tuple[str, int]] = Field(default_factory=dict)
    """By topic, its id and the leader epoch of the last batch read: which log the offset is in."""
    file_policy: str = ""
    """The digest of the last policy file that a worker brought. A pushed policy stands until that file changes."""
    seq: int = 0
    hash: str = ""
    signature: str | None = None
    """Of `seq` and `hash`, under the audit key."""
