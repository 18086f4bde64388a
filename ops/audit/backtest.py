"""What another policy would have done with the recorded history, and what people later said of those actions."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from pydantic import ValidationError

from secondpass.agents.critic import Critic, CriticSettings
from secondpass.agents.engine.local_gate import consult
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.audit.records import Assessment, Identity, Resolutions, identity
from secondpass.ops.audit.replay import holes, require_all_inputs
from secondpass.ops.audit.rerun import Pair, Question, Rerun, question
from secondpass.ops.audit.source import Source
from secondpass.ops.audit.verify import Fault, Verifier
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import progress
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.base import explain, wall_clock
from secondpass.schemas.review import Brief, Opinion, Review
from secondpass.schemas.verdict import Verdict

_CALLS_AT_ONCE = 16


@dataclass(frozen=True, slots=True)
class Decision:
    """The part of a verdict that two policies can agree on."""

    outcome: str
    reason: str
    queue: str | None
    flagged: bool
    findings: tuple[str, ...]

    @classmethod
    def of(cls, verdict: Verdict | None) -> "Decision | None":
        if verdict is None:
            return None
        findings = tuple(sorted(finding.id for finding in verdict.findings))
        return cls(verdict.outcome, verdict.reason.value, verdict.queue, verdict.flagged, findings)

    @property
    def route(self) -> str:
        return self.outcome + (f" to {self.queue}" if self.queue else "") + (", flagged" if self.flagged else "")

    def __str__(self) -> str:
        return f"{self.route} ({', '.join((self.reason, *self.findings))})"


@dataclass(slots=True)
class Change:
    partition: int
    seq: int
    subject: str
    id: str
    action: str | None
    revision: int
    """1 where the proposal's own verdict changes; more where only its escalation would have gone otherwise."""
    before: Decision | None
    after: Decision | None
    unanswered: bool = False
    """The new policy needs an answer that was never recorded, so `after` is unknown."""
    after_unanswered: bool = False
    """It follows an unanswered action of the same subject, whose outcome may bear on it."""
    said: Assessment = "nothing"

    @property
    def newly_stopped(self) -> bool:
        """It executed unseen, and would not have."""
        executed = [side is not None and side.outcome == "execute" for side in (self.before, self.after)]
        return self.revision == 1 and not self.unanswered and executed == [True, False]


class Wanted(NamedTuple):
    brief: Brief
    review: Review


@dataclass
class Backtest:
    policy: str
    records: int = 0
    actions: int = 0
    incidents: int = 0
    asked: int = 0
    ask_failures: Counter[str] = field(default_factory=Counter)
    changes: list[Change] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    wanted: list[Wanted] = field(default_factory=list)


class _Pass:
    def __init__(self, rulebook: Rulebook, answers: Mapping[Question, Opinion], most_wanted: int) -> None:
        self.result = Backtest(rulebook.policy.digest)
        self._rulebook, self._answers, self._most_wanted = rulebook, answers, most_wanted
        self._resolutions = Resolutions()
        self._reruns: dict[int, Rerun] = {}
        self._said: dict[Identity, Assessment] = {}
        self._changed: dict[Identity, Change] = {}
        self._incidents: set[Identity] = set()

    async def run(self, trail: Source) -> Backtest:
        verifier = Verifier(trail.opening, depth="order")
        async for batch in trail.batches("Backtesting"):
            for entry in batch:
                verifier.check(entry)
                if entry.record:
                    self._follow(entry.record)
        for rerun in self._reruns.values():
            rerun.finish()
        self.result.faults = holes(verifier.finish(await trail.closing()).faults)
        self.result.incidents = len(self._incidents)
        self.result.changes.sort(key=lambda change: (change.partition, change.seq))
        return self.result

    def _follow(self, record: AuditRecord) -> None:
        if record.partition not in self._reruns:
            if record.event != "policy":  # The head is cut. Settings come with the next policy, if there is one.
                return
            self._reruns[record.partition] = Rerun(self._rulebook, self._answers, self._settle)
        rerun = self._reruns[record.partition]
        self._listen(record, rerun)
        try:
            rerun.follow(record)
        except ValidationError as error:
            where = f"Record {record.seq} of partition {record.partition}"
            raise Failure(f"{where} holds no {record.event} ({explain(error)}). Run `audit verify`.") from None
        self.result.records += 1

    def _listen(self, record: AuditRecord, rerun: Rerun) -> None:
        if (said := self._resolutions.assessment(record)) is None:
            return
        key = identity(record)
        if said == "incident":
            self._incidents.add(key)
        if key in rerun.pairs:
            self._said[key] = said
        elif change := self._changed.get(key):
            change.said = said

    def _settle(self, pair: Pair) -> None:
        key, result = (pair.subject, pair.id), self.result
        said = self._said.pop(key, "nothing")
        self._changed.pop(key, None)
        result.actions += 1
        for index, (then, now) in enumerate(zip_longest(pair.before, pair.after)):
            unanswered = index == pair.unanswered_from
            before, after = Decision.of(then), None if unanswered else Decision.of(now)
            if before != after or unanswered:
                action, place = (then or now).action, (pair.partition, pair.seq, *key)
                change = Change(*place, action, index + 1, before, after, unanswered, pair.downstream, said)
                result.changes.append(change)
                self._changed[key] = change
                if unanswered and pair.brief and len(result.wanted) < self._most_wanted:
                    result.wanted += [Wanted(pair.brief, review) for review in pair.lacking]
                return


async def backtest(trail: Source, rulebook: Rulebook) -> Backtest:
    require_all_inputs(trail)
    return await _Pass(rulebook, {}, 0).run(trail)


async def backtest_asking(
    trail: Source, rulebook: Rulebook, critic: Critic, settings: CriticSettings, most_calls: int
) -> Backtest:
    """Asks for what a pass lacked, then goes over the trail again: one answer can raise the next question."""
    require_all_inputs(trail)
    answers: dict[Question, Opinion] = {}
    tried: set[Question] = set()
    failures = Counter[str]()
    slots = asyncio.Semaphore(min(_CALLS_AT_ONCE, settings.concurrency))

    async def ask(brief: Brief, review: Review) -> None:
        async with slots:
            timeout = (review.tier == "premium" and settings.premium_timeout) or settings.timeout
            opinion = await consult(critic, brief, review.model_copy(update={"deadline": wall_clock() + timeout}))
        # That the model fails today says nothing of what it would have answered then.
        if opinion.status == "answered":
            answers[question(review)] = opinion
        else:
            failures[opinion.error or opinion.status] += 1

    while True:
        result = await _Pass(rulebook, answers, most_calls).run(trail)
        fresh = [wanted for wanted in result.wanted if question(wanted.review) not in tried][: most_calls - len(tried)]
        known = len(answers)
        tried.update(question(wanted.review) for wanted in fresh)
        with progress("Asking the model", len(fresh)) as advance:
            for call in asyncio.as_completed([ask(*wanted) for wanted in fresh]):
                await call
                advance()
        if len(answers) == known:
            result.asked, result.ask_failures = len(tried), failures
            return result
