"""Runs one partition's recorded inputs under another policy, beside what was decided at the time.

Tokens cover the policy, so a recorded opinion is matched to a new review by what the model was asked: the identity,
the vote and `seen`. Where nobody was asked, a failed opinion stands in, so that the action keeps its place in the
limits as it would while in doubt. The verdict that this gives is never reported as the new policy's.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from secondpass.agents.critic.protocol import opinion_on
from secondpass.agents.engine.core import Core
from secondpass.agents.engine.events import Event, Step
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.audit.records import Identity, identity, new_verdict, opens_action
from secondpass.ops.audit.replay import recorded_event, tidy
from secondpass.schemas.audit import AuditRecord, Configuration
from secondpass.schemas.base import Millis, to_millis
from secondpass.schemas.resolution import Receipt, Resolution
from secondpass.schemas.review import Brief, Opinion, Review
from secondpass.schemas.verdict import CRITIC_FAILURES, Verdict

Ballot = tuple[int, str]
"""What a review of one action is about: its vote and `seen`."""
Question = tuple[str, str, int, str]


def question(review: Review) -> Question:
    return review.subject, review.id, review.vote, review.seen


@dataclass(slots=True)
class _Recorded:
    token: str
    deadline: Millis
    opinion: Opinion | None = None


@dataclass(slots=True)
class Pair:
    """One action in both histories."""

    partition: int
    seq: int
    subject: str
    id: str
    before: list[Verdict] = field(default_factory=list)
    after: list[Verdict] = field(default_factory=list)
    unanswered_from: int | None = None
    """The index in `after` from which verdicts rest on an answer that nobody gave."""
    brief: Brief | None = None
    lacking: list[Review] = field(default_factory=list)
    """The reviews whose answers would settle it."""
    downstream: bool = False
    """An earlier action of this subject went unanswered, which may have changed this one's limits or rounds."""

    recorded: dict[Ballot, _Recorded] = field(default_factory=dict)
    reviews: dict[Ballot, Review] = field(default_factory=dict)
    heard: set[Ballot] = field(default_factory=set)
    waited: bool = False
    failed_at: int | None = None

    @property
    def over(self) -> bool:
        return bool(self.before and self.before[-1].final and self.after and self.after[-1].final)


class Rerun:
    """Calls `settle` once for each action, when both histories are done with it or the trail ends."""

    def __init__(self, rulebook: Rulebook, answers: Mapping[Question, Opinion], settle: Callable[[Pair], None]) -> None:
        self.core, self.pairs = Core(), dict[Identity, Pair]()
        self._rulebook, self._answers, self._settle = rulebook, answers, settle
        self._in_doubt: set[str] = set()
        self._touched: set[Identity] = set()
        self._replies: deque[Opinion] = deque()
        self._record: AuditRecord | None = None

    def follow(self, record: AuditRecord) -> None:
        """The first record must be a policy: it holds the settings."""
        previous, self._record, at = self._record, record, to_millis(record.at)
        if record.event == "timer":
            self._note(record)
            self._fire(at, until=identity(record))
        elif isinstance((event := recorded_event(record)).message, Configuration):
            self.core.configure(self._rulebook, event.message.settings, at, accept_empty_windows=True)
        else:
            if not (previous and record.origin and previous.origin == record.origin):  # As the gate: not within a pack.
                self._fire(at)
            ours = self._translated(record, event)
            self._note(record)
            if ours:
                self._take(self.core.apply(ours, at))
        for key in self._touched:
            if (pair := self.pairs.get(key)) and pair.over:
                self._close(key)
        self._touched.clear()
        tidy(self.core, record.seq)

    def finish(self) -> None:
        for key, pair in list(self.pairs.items()):
            if pair.before and not pair.after and self.core.state.cases.get(pair.subject, pair.id):
                self._doubt(pair, 0)  # The trail ends while the new policy is still waiting for the critic.
            self._close(key)

    def _pair(self, subject: str, id: str) -> Pair:
        assert self._record
        self._touched.add((subject, id))
        if (subject, id) not in self.pairs:
            pair = Pair(self._record.partition, self._record.seq, subject, id, downstream=subject in self._in_doubt)
            self.pairs[subject, id] = pair
        return self.pairs[subject, id]

    def _note(self, record: AuditRecord) -> None:
        """What happened at the time."""
        key, verdict = identity(record), new_verdict(record)
        known = self.pairs.get(key)
        opened = opens_action(record, is_open=bool(known and not (known.before and known.before[-1].final)))
        if record.subject is None or record.id is None or not (verdict or record.asked or opened):
            return
        if opened and key in self.pairs:  # The gate had forgotten this id, and it is used again.
            self._close(key)
        pair = self._pair(record.subject, record.id)
        pair.recorded |= {
            (asked.vote, asked.seen): _Recorded(asked.token, asked.deadline) for asked in record.asked or ()
        }
        if verdict:
            pair.before.append(verdict)

    def _translated(self, record: AuditRecord, event: Event) -> Event | None:
        message, pair = event.message, self.pairs.get(identity(record))
        if pair and isinstance(message, Opinion):
            ballot = next((ballot for ballot, asked in pair.recorded.items() if asked.token == message.token), None)
            if ballot is None:  # It answered nothing that was asked, and must not count now either.
                return Event.of(message.model_copy(update={"token": ""}))
            asked = pair.recorded[ballot]
            counts = asked.opinion is None and to_millis(record.at) < asked.deadline
            if counts:
                asked.opinion = message
            if ballot not in pair.reviews:
                return None
            if not counts:  # Late or repeated. It still cost what it cost.
                return Event.of(message.model_copy(update={"token": ""}))
            if self._awaits(pair):
                pair.heard.add(ballot)
            return Event.of(message.model_copy(update={"token": pair.reviews[ballot].token}))
        if pair and isinstance(message, Resolution) and pair.before and pair.after:
            if isinstance(record.notice, Receipt) and record.notice.status == "refused":
                return None
            # Other SLAs number a case's revisions differently. The person's word holds if they saw the same findings.
            same = {found.id for found in pair.before[-1].findings} >= {found.id for found in pair.after[-1].findings}
            revision = pair.after[-1].revision if same else 0
            return Event.of(message.model_copy(update={"revision": revision}), record.origin)
        return event

    def _awaits(self, pair: Pair) -> bool:
        case = self.core.state.cases.get(pair.subject, pair.id)
        return case is not None and case.phase == "reviewing"

    def _fire(self, at: Millis, until: Identity | None = None) -> None:
        """A timer fires when it is due, or, if it also fired at the time, when it did then."""
        while (timer := self.core.state.cases.next_timer()) and timer[0] <= at:
            recorded = (timer[1].subject, timer[1].id) == until
            if step := self.core.tick(at if recorded else timer[0]):
                self._take(step)
            if recorded:
                return

    def _take(self, step: Step) -> None:
        self._observe(step)
        while self._replies:
            self._observe(self.core.apply(Event.of(self._replies.popleft()), step.at))

    def _observe(self, step: Step) -> None:
        verdict = step.verdict if step.verdict and not step.verdict.repeat else None
        waits = (step.note or "").startswith("Waits")
        if step.subject is None or step.id is None or not (verdict or step.reviews or waits):
            return
        pair = self._pair(step.subject, step.id)
        pair.waited |= waits
        if step.reviews:
            asked = {(review.vote, review.seen): review for review in step.reviews}
            if step.event and isinstance(step.event.message, Opinion):  # One vote was deferred, and the rest stand.
                pair.reviews, pair.heard = pair.reviews | asked, pair.heard - asked.keys()
            else:
                pair.brief, pair.reviews, pair.heard, pair.waited = step.brief, asked, set(), False
            for ballot, review in asked.items():
                self._reply(pair, ballot, review)
        if verdict:
            if verdict.reason in CRITIC_FAILURES and pair.failed_at is None:
                pair.failed_at = len(pair.after)
                if pair.reviews.keys() - pair.recorded.keys() - pair.heard:
                    self._in_doubt.add(pair.subject)
            pair.after.append(verdict)

    def _reply(self, pair: Pair, ballot: Ballot, review: Review) -> None:
        recorded = pair.recorded.get(ballot)
        if known := (recorded and recorded.opinion) or self._answers.get(question(review)):
            pair.heard.add(ballot)
            self._replies.append(known.model_copy(update={"token": review.token, "deferred": None}))
        elif recorded is None and (pair.before or pair.recorded):  # Otherwise the gate may yet ask the same.
            self._replies.append(opinion_on(review, status="error", error="No answer was recorded."))

    def _doubt(self, pair: Pair, index: int) -> None:
        pair.unanswered_from = index
        pair.lacking = [review for ballot, review in pair.reviews.items() if ballot not in pair.heard]

    def _close(self, key: Identity) -> None:
        pair = self.pairs.pop(key)
        if (index := pair.failed_at) is not None:
            # A failure is the critic's only if each vote was heard, or was put to it at the time and never answered.
            unheard = [pair.recorded.get(ballot) for ballot in pair.reviews.keys() - pair.heard]
            failed_then = index < len(pair.before) and pair.before[index].reason == pair.after[index].reason
            if any(asked is None or asked.opinion for asked in unheard) or (pair.waited and not failed_then):
                self._doubt(pair, index)
        self._settle(pair)
