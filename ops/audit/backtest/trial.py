"""Runs the recorded inputs under another policy, beside what was decided at the time."""

import hashlib
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import orjson

from secondpass.agents.engine.core import Core
from secondpass.agents.engine.driver import Driver
from secondpass.agents.engine.events import Event, Input, Step
from secondpass.agents.review.evidence import evidence
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.audit.backtest.places import PlaceTiming
from secondpass.ops.audit.backtest.recorded_answers import RecordedFacts, RecordedOpinions, ReviewKey
from secondpass.ops.audit.records import Identity, critic_failed, identity, new_verdict, opens_action
from secondpass.ops.audit.replay import divided, recorded_event
from secondpass.schemas import wire
from secondpass.schemas.audit import AuditRecord, Configuration, Origin, Settings, Split
from secondpass.schemas.base import Millis, to_millis
from secondpass.schemas.policy_change import Backfill
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.questions import LookupAnswer, PlaceAnswer, PlaceRequest
from secondpass.schemas.resolution import Receipt, Resolution
from secondpass.schemas.review import Opinion
from secondpass.schemas.verdict import Verdict
from secondpass.streams.kafka.topics import partition_of

_LATER = ("lookup", "place", "opinion", "resolution", "timer")


@dataclass(slots=True)
class TriedAction:
    """One action, as it went and as it would have gone."""

    partition: int
    seq: int
    subject: str
    id: str
    opinions: RecordedOpinions
    home: int
    """Its partition as the trail stands, which a split may change."""
    facts: RecordedFacts = field(default_factory=RecordedFacts)
    before: list[Verdict] = field(default_factory=list)
    after: list[Verdict] = field(default_factory=list)
    unknown_from: int | None = None
    """The index in `after` from which verdicts rest on an answer that nobody gave."""
    missing: list[str] = field(default_factory=list)
    """`critic`, or the facts that were never recorded."""
    follows_unknown: bool = False
    """An earlier unknown action may have changed this one's limits, history or rounds."""

    version_1_proposal: Proposal | None = None
    waited: bool = False
    critic_failed_at: int | None = None

    @property
    def ended_then(self) -> bool:
        return bool(self.before) and self.before[-1].final

    def mark_unknown(self, index: int, missing: list[str]) -> None:
        if self.unknown_from is None or index < self.unknown_from:
            self.unknown_from, self.missing = index, missing


def shared_limits(rulebook: Rulebook, action: str | None) -> set[str]:
    compiled = rulebook.actions.get(action or "")
    return {limit.key for limit in compiled.limits if limit.spec.scope == "all"} if compiled else set()


class Trial:
    """Calls `on_end` once for each action, when both histories are done with it or the trail ends.

    If the policy has shared limits, the records of all partitions must come in order of time.
    """

    def __init__(
        self, rulebook: Rulebook, from_model: Mapping[ReviewKey, Opinion], on_end: Callable[[TriedAction], None]
    ) -> None:
        self.actions: dict[Identity, TriedAction] = {}
        self.shares_limits = any(shared_limits(rulebook, name) for name in rulebook.actions)
        self._rulebook, self._from_model, self._on_end = rulebook, from_model, on_end
        self._drivers: dict[int, Driver] = {}
        self._places = PlaceTiming()
        self._origins: dict[int, Origin | None] = {}
        self._inputs: deque[tuple[int, Input]] = deque()
        """Answers and requests for places, which a driver may not be given while it is reporting a step."""
        self._doubtful_subjects, self._doubtful_limits = set[str](), set[str]()
        self._touched: set[Identity] = set()
        self._seq: dict[int, int] = {}

    def follow(self, record: AuditRecord) -> bool:
        """False for a record before its partition's first policy, which holds the settings."""
        partition, at = record.partition, to_millis(record.at)
        event = None if record.event == "timer" else recorded_event(record)
        self._seq[partition] = record.seq
        if event and isinstance(event.message, Configuration):
            self.configure(partition, event.message.settings, at)
        elif partition not in self._drivers:
            return False
        elif event and isinstance(split := event.message, Split):
            if partition == split.parent:
                self._split(split, at)
        else:
            self._run(record, event, at)
        for key in self._touched:
            if (action := self.actions.get(key)) and action.ended_then and action.after and action.after[-1].final:
                self._end(key)
        self._touched.clear()
        return True

    def finish(self) -> None:
        for key, action in list(self.actions.items()):
            if action.before and not action.after and self._phase(action):  # The trail ends while it is waiting.
                action.mark_unknown(0, [f"facts.{each.name}" for each in action.facts.pending] or ["critic"])
            self._end(key)

    def configure(self, partition: int, settings: Settings, at: Millis, core: Core | None = None) -> None:
        if core or partition not in self._drivers:
            self._drivers[partition] = Driver(partial(self._on_step, partition), core)
        elif (count := self._drivers[partition].core.settings.partitions) != settings.partitions:
            # It began under today's settings, and these are from before a split.
            first = settings.first_partitions or settings.partitions
            settings = settings.model_copy(update={"partitions": count, "first_partitions": first})
        self._drivers[partition].configure(self._rulebook, settings, at, accept_empty_windows=True)

    def _split(self, split: Split, at: Millis) -> None:
        parent = self._drivers[split.parent].core
        for partition, core in divided(parent, split, at).items():
            place = {"partition": partition, "partitions": split.partitions}
            self.configure(partition, parent.settings.model_copy(update=place), at, core)
        for action in self.actions.values():
            if (home := partition_of(action.subject, split.partitions)) in split.family:
                action.home = home

    def _run(self, record: AuditRecord, event: Event | None, at: Millis) -> None:
        partition, key = record.partition, identity(record)
        if self.shares_limits:
            self._fire_new_timers(at)
        # As the gate does: timers fire before each Kafka record, and not between the opinions of one pack.
        if event and not (record.origin and record.origin == self._origins.get(partition)):
            self._fire(partition, at)
        self._origins[partition] = record.origin
        ours = event and self._translated(record, event)
        self._note(record, message := event.message if event else None)
        if self.shares_limits:
            self._inputs += self._places.follow(record, message)
        if ours:
            self._drivers[partition].apply(ours, at)
        elif event is None:
            self._fire(partition, at, until=key)
        if action := self.actions.get(key):
            self._answer_lookups(action)
        self._deliver(at)

    def _fire(self, partition: int, at: Millis, until: Identity | None = None) -> None:
        """A timer fires when it is due, or, if it also fired at the time, when it did then."""
        driver = self._drivers[partition]
        while (due := driver.core.next_timer) is not None and due <= at:
            recorded = driver.core.next_timer_case == until
            driver.tick(at if recorded else due)
            self._deliver(driver.core.now)
            if recorded:
                return

    def _fire_new_timers(self, at: Millis) -> None:
        """A case that only the tried policy has must give its place back on time, also on a quiet partition."""
        for driver in list(self._drivers.values()):
            while (due := driver.core.next_timer) is not None and due <= at:
                action = self.actions.get(driver.core.next_timer_case or (None, None))
                if action and not action.ended_then:
                    break
                driver.tick(due)
                self._deliver(due)

    def _deliver(self, at: Millis) -> None:
        while self._inputs:
            partition, message = self._inputs.popleft()
            if isinstance(message, PlaceAnswer) and (action := self.actions.get((message.subject, message.id))):
                partition = action.home
            if partition not in self._drivers:  # It owns a window, and has written nothing yet.
                settings = next(iter(self._drivers.values())).core.settings
                self.configure(partition, settings.model_copy(update={"partition": partition}), at)
            self._drivers[partition].apply(Event.of(message), at)

    def _action(self, partition: int, subject: str, id: str) -> TriedAction:
        self._touched.add((subject, id))
        if (subject, id) not in self.actions:
            place = partition, self._seq.get(partition, 0), subject, id
            self.actions[subject, id] = TriedAction(*place, RecordedOpinions(self._from_model), partition)
        return self.actions[subject, id]

    def _phase(self, action: TriedAction) -> str | None:
        return self._drivers[action.home].core.phase(action.subject, action.id)

    def _note(self, record: AuditRecord, message: Input | None) -> None:
        """What happened at the time."""
        key, verdict, asked = identity(record), new_verdict(record), record.asked or []
        known = self.actions.get(key)
        opens = opens_action(record, is_open=known is not None and not known.ended_then)
        if record.subject is None or record.id is None or not (known or verdict or opens):
            return
        if not known and record.event in _LATER:  # It was proposed before the trail's start.
            return
        if opens and known:  # The gate had forgotten this id, and it is used again.
            self._end(key)
        action = self._action(record.partition, record.subject, record.id)
        if opens and record.core_version == 1 and isinstance(message, Proposal):
            action.version_1_proposal = message
        action.opinions.note(asked)
        action.facts.note(to_millis(record.at), message if isinstance(message, LookupAnswer) else None, asked, verdict)
        if verdict:
            action.before.append(verdict)

    def _translated(self, record: AuditRecord, event: Event) -> Event | None:
        message, action = event.message, self.actions.get(identity(record))
        if isinstance(message, LookupAnswer | PlaceRequest | PlaceAnswer | Backfill):
            return None  # The tried policy asks for itself, and has counted from the start.
        if action and isinstance(message, Opinion):
            ours = action.opinions.translate(message, to_millis(record.at), awaited=self._phase(action) == "reviewing")
            return Event.of(ours) if ours else None
        if action and isinstance(message, Resolution) and action.before and action.after:
            if isinstance(record.notice, Receipt) and record.notice.status == "refused" and not record.verdict:
                return None
            # Other SLAs number a case's revisions differently. The decision holds if they saw the same findings.
            then, now = ({found.id for found in side[-1].findings} for side in (action.before, action.after))
            revision = action.after[-1].revision if then >= now else 0
            return Event.of(message.model_copy(update={"revision": revision}), record.origin)
        return event

    def _on_step(self, partition: int, step: Step) -> None:
        verdict = step.verdict if step.verdict and not step.verdict.repeat else None
        self._inputs += self._places.send(partition, step)
        asks = step.asked and not step.verdict  # The look-ups for a late collection decide nothing.
        if step.subject is None or step.id is None or not (verdict or asks or step.waits):
            return
        action = self._action(partition, step.subject, step.id)
        action.waited = step.waits or (action.waited and not step.reviews)
        action.facts.pending += step.lookups
        self._answer_lookups(action)
        if step.reviews:
            answers = action.opinions.ask(step, self._version_1_seen(action, step), has_verdict=bool(action.before))
            self._inputs += [(partition, opinion) for opinion in answers]
        if verdict:
            self._on_verdict(action, verdict)

    def _answer_lookups(self, action: TriedAction) -> None:
        if action.facts.pending:
            answers = action.facts.answers(gate_may_ask=not (action.before or action.opinions.any_recorded))
            self._inputs += [(action.home, answer) for answer in answers]

    def _on_verdict(self, action: TriedAction, verdict: Verdict) -> None:
        index, limits = len(action.after), shared_limits(self._rulebook, verdict.action)
        action.after.append(verdict)
        action.facts.pending.clear()
        if index == 0:
            action.follows_unknown = action.subject in self._doubtful_subjects or bool(limits & self._doubtful_limits)
        if missing := action.facts.missing(verdict):
            action.mark_unknown(index, missing)
        if (failed := critic_failed(verdict)) and action.critic_failed_at is None:
            action.critic_failed_at = index
        if missing or (failed and action.opinions.any_missing):
            self._doubtful_subjects.add(action.subject)
            self._doubtful_limits |= limits

    def _version_1_seen(self, action: TriedAction, step: Step) -> str | None:
        """Version 1 laid out the same evidence differently. Its answer holds unless the critic is now shown more."""
        if (proposal := action.version_1_proposal) is None:
            return None
        compiled = self._rulebook.actions[proposal.action]
        if compiled.lookups or orjson.loads(step.reviews[0].evidence).keys() & {"history", "values"}:
            return None
        text = wire.dumps(evidence(replace(compiled, core_version=1), proposal))
        return hashlib.sha256(compiled.brief_digest.encode() + text).hexdigest()[:32]

    def _end(self, key: Identity) -> None:
        action = self.actions.pop(key)
        if (index := action.critic_failed_at) is not None:
            failed_then = index < len(action.before) and action.before[index].reason == action.after[index].reason
            if action.opinions.any_missing or (action.waited and not failed_then):
                action.mark_unknown(index, ["critic"])
        self._on_end(action)
