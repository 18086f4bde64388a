"""What another policy would have done with the recorded history, and what people later said of those actions."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import zip_longest
from typing import NamedTuple

from pydantic import ValidationError

from secondpass.agents.critic import Critic, CriticSettings
from secondpass.agents.engine.answering import consult
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.audit.backtest.changes import Change, Decision
from secondpass.ops.audit.backtest.in_force import between, policy_in_force
from secondpass.ops.audit.backtest.recorded_answers import ReviewKey, review_key
from secondpass.ops.audit.backtest.time_order import in_time_order
from secondpass.ops.audit.backtest.trial import Trial, TriedAction
from secondpass.ops.audit.records import Assessment, Identity, Resolutions, identity, new_verdict
from secondpass.ops.audit.replay import holes, require_all_inputs
from secondpass.ops.audit.source import Source, open_topic
from secondpass.ops.audit.verify import START_GONE, Fault, Verifier
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import progress
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.base import Millis, explain, to_millis, wall_clock
from secondpass.schemas.policy import Policy
from secondpass.schemas.review import Brief, Opinion, Review
from secondpass.streams.kafka.cluster import Cluster

_CALLS_AT_ONCE = 16
_LASTING = ("policy", "brake", "capacity", "split")
"""Events whose effect does not expire."""


class Wanted(NamedTuple):
    brief: Brief
    review: Review


@dataclass
class Backtest:
    policy: str
    records: int = 0
    actions: int = 0
    incidents: int = 0
    erased: int = 0
    """Records that were passed over."""
    asked: int = 0
    ask_failures: Counter[str] = field(default_factory=Counter)
    changes: list[Change] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    wanted: list[Wanted] = field(default_factory=list)
    against: str | None = None
    """The policy that it is compared with, in place of the recorded decisions."""


def _reach(policy: Policy) -> Millis:
    """How long before a decision an action can have been proposed, and still bear on it."""
    limits = [*policy.limits, *(limit for action in policy.actions.values() for limit in action.limits)]
    windows = [each.window for each in (*limits, policy.history, policy.budget) if each]
    collected_late = any(action.executed_by == "caller" for action in policy.actions.values())
    counts_for = max([policy.remember, *windows]) + policy.remember * collected_late
    return counts_for + policy.max_age + max(q.expires_after for q in policy.queues.values())


class _Pass:
    def __init__(
        self, rulebook: Rulebook, since: datetime | None, from_model: Mapping[ReviewKey, Opinion], most_wanted: int
    ) -> None:
        self._since = to_millis(since) if since else None
        self._warm_from = None if self._since is None else self._since - _reach(rulebook.policy)
        self.result, self._most_wanted = Backtest(rulebook.policy.digest), most_wanted
        self._trial, self._resolutions = Trial(rulebook, from_model, self._compare), Resolutions()
        self._said: dict[Identity, Assessment] = {}
        self._changed: dict[Identity, Change] = {}
        self._incidents: set[Identity] = set()
        self._of_the_period: set[Identity] = set()

    async def run(self, trail: Source) -> Backtest:
        if trail.start:
            raise Failure("another policy cannot start from a checkpoint's state. Use `backtest --archive`.")
        verifier = Verifier(trail.opening, depth="order")
        for partition, setup in (await trail.setups()).items() if trail.cut else ():
            self._trial.configure(partition, setup.settings, 0)
        batches = in_time_order(trail, "Backtesting") if self._trial.shares_limits else trail.batches("Backtesting")
        async for batch in batches:
            for entry in batch:
                verifier.check(entry)
                if entry.record and entry.record.sealed:
                    self.result.erased += 1
                elif entry.record:
                    self._follow(entry.record)
        self._trial.finish()
        self.result.faults = holes(verifier.finish(await trail.closing()).faults)
        self.result.incidents = len(self._incidents)
        self.result.changes.sort(key=lambda change: (change.partition, change.seq))
        return self.result

    def _follow(self, record: AuditRecord) -> None:
        if self._warm_from and to_millis(record.at) < self._warm_from and record.event not in _LASTING:
            return
        if self._since and to_millis(record.at) >= self._since and (new := new_verdict(record)) and new.revision == 1:
            self._of_the_period.add(identity(record))
        if said := self._resolutions.assessment(record):
            self._note_assessment(identity(record), said)
        try:
            self.result.records += self._trial.follow(record)
        except ValidationError as error:
            where = f"Record {record.seq} of partition {record.partition}"
            raise Failure(f"{where} holds no {record.event} ({explain(error)}). Run `audit verify`.") from None

    def _note_assessment(self, key: Identity, said: Assessment) -> None:
        if said == "incident" and (self._since is None or key in self._of_the_period):
            self._incidents.add(key)
        if key in self._trial.actions:
            self._said[key] = said
        elif change := self._changed.get(key):
            change.said = said

    def _compare(self, action: TriedAction) -> None:
        key, result = (action.subject, action.id), self.result
        said = self._said.pop(key, "nothing")
        self._changed.pop(key, None)
        if self._since is not None and key not in self._of_the_period:
            return
        result.actions += 1
        for index, (then, now) in enumerate(zip_longest(action.before, action.after)):
            unknown = index == action.unknown_from
            before, after = Decision.of(then), None if unknown else Decision.of(now)
            if before == after and not unknown:
                continue
            place, missing = (action.partition, action.seq, *key), action.missing if unknown else []
            self._changed[key] = Change(
                *place, (then or now).action, index + 1, before, after, unknown, action.follows_unknown, said, missing
            )
            result.changes.append(self._changed[key])
            if missing == ["critic"] and (brief := action.opinions.brief) and len(result.wanted) < self._most_wanted:
                result.wanted += [Wanted(brief, review) for review in action.opinions.unanswered]
            return


async def backtest(trail: Source, rulebook: Rulebook, since: datetime | None = None) -> Backtest:
    require_all_inputs(trail)
    return await _Pass(rulebook, since, {}, 0).run(trail)


async def against_policy_in_force(trail: Source, tried: Backtest, since: datetime | None = None) -> Backtest:
    """Leaves out what the policy in force would have changed just as well."""
    if in_force := await policy_in_force(trail):
        changes = between((await backtest(trail, in_force, since)).changes, tried.changes)
        return replace(tried, changes=changes, against=in_force.policy.digest)
    return tried


async def backtest_lately(cluster: Cluster, rulebook: Rulebook, since: datetime) -> Backtest:
    """Beside the policy in force. It reads only the records that can bear on that time, so it misses an older pause."""
    async with open_topic(cluster) as trail:
        policies = [rulebook.policy, *(setup.policy for setup in (await trail.setups()).values())]
        skipped = await trail.skip_to(to_millis(since) - max(map(_reach, policies)))
        result = await against_policy_in_force(trail, await backtest(trail, rulebook, since), since)
    faults = [each for each in result.faults if not (each.partition in skipped and each.kind in (*START_GONE, "empty"))]
    return replace(result, faults=faults)


async def backtest_asking(
    trail: Source,
    rulebook: Rulebook,
    critic: Critic,
    settings: CriticSettings,
    most_calls: int,
    since: datetime | None = None,
) -> Backtest:
    """Asks for what a pass lacked, then goes over the trail again: one answer can raise the next question."""
    require_all_inputs(trail)
    answers: dict[ReviewKey, Opinion] = {}
    tried: set[ReviewKey] = set()
    failures = Counter[str]()
    slots = asyncio.Semaphore(min(_CALLS_AT_ONCE, settings.concurrency))

    async def ask(brief: Brief, review: Review) -> None:
        async with slots:
            timeout = (review.tier == "premium" and settings.premium_timeout) or settings.timeout
            opinion = await consult(critic, brief, review.model_copy(update={"deadline": wall_clock() + timeout}))
        # That the model fails today says nothing of what it would have answered then.
        if opinion.status == "answered":
            answers[review_key(review)] = opinion
        else:
            failures[opinion.error or opinion.status] += 1

    while True:
        result = await _Pass(rulebook, since, answers, most_calls).run(trail)
        fresh = [wanted for wanted in result.wanted if review_key(wanted.review) not in tried][
            : most_calls - len(tried)
        ]
        known = len(answers)
        tried.update(review_key(wanted.review) for wanted in fresh)
        with progress("Asking the model", len(fresh)) as advance:
            for call in asyncio.as_completed([ask(*wanted) for wanted in fresh]):
                await call
                advance()
        if len(answers) == known:
            result.asked, result.ask_failures = len(tried), failures
            return result
