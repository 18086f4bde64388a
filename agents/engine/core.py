"""The decision core: (state, event, time) to (new state, records), with no Kafka, HTTP or clock inside.

The live gate, `check`, `eval`, replay and backtest all run this one class, through `driver.Driver`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, assert_never

from secondpass.agents.engine import (
    backfilling,
    callers,
    configuration,
    edits,
    erasure,
    faults,
    intake,
    lookups,
    pauses,
    pipeline,
    questions,
    resolutions,
    reviews,
    shared_limits,
    waiting,
)
from secondpass.agents.engine.configuration import Incompatible, require_same_partitions
from secondpass.agents.engine.events import Event, Step
from secondpass.agents.engine.statistics import Statistics
from secondpass.agents.rules import checks
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.agents.store.expiring import ExpiringStore
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.audit import (
    AuditRecord,
    Capacity,
    Configuration,
    Effects,
    Gap,
    Pushed,
    Settings,
    Split,
    Unreadable,
)
from secondpass.schemas.base import Millis, to_millis
from secondpass.schemas.policy import Policy
from secondpass.schemas.policy_change import Backfill
from secondpass.schemas.proposal import Collection, Proposal, Withdrawal
from secondpass.schemas.questions import LookupAnswer, LookupRequest, PlaceAnswer, PlaceRequest
from secondpass.schemas.resolution import Brake, Erasure, Resolution
from secondpass.schemas.review import Brief, Opinion, Review
from secondpass.schemas.state import GATE_KEY, Case, PastAction
from secondpass.schemas.verdict import Result, Verdict

__all__ = ["Core", "Incompatible", "require_same_partitions"]


class Core:
    """One partition's decisions. Call `configure` first, and `tick` until it gives None before each `apply`.

    Nothing here blocks, and nothing is durable: a step counts only once it is committed together with `changes()`.
    If a call raises or a commit fails, throw the core away and build another from the stored state.
    """

    def __init__(self, stored: Mapping[bytes, bytes] | None = None, memory: ExpiringStore | None = None) -> None:
        self._state = State(stored or {}, memory)
        self.statistics = Statistics(self._state)

    def configure(
        self,
        rulebook: Rulebook,
        settings: Settings,
        now: Millis,
        *,
        accept_empty_windows: bool = False,
        backfill: bool | None = None,
        pushed: Pushed | None = None,
    ) -> Step | None:
        """Brings a policy into force. There is a step to record only if it or the settings differ from the last.

        With `backfill`, apply `Backfill` events until `unfilled` is empty, before any other input or timer.
        """
        state, meta, policy, version = self._state, self._state.meta, rulebook.policy, rulebook.core_version
        require_same_partitions(meta, settings.partitions)
        if not (accept_empty_windows or backfill):
            configuration.require_full_windows(configuration.new_windows(meta, rulebook, now).values())
        if (meta.policy, meta.settings, meta.core_version) == (policy.digest, settings, version):
            state.use(rulebook, settings)
            return None
        options: dict[str, Any] = {"accept_empty_windows": accept_empty_windows, "backfill": backfill, "pushed": pushed}
        event = Event.of(change := Configuration(policy=policy, settings=settings, core_version=version, **options))
        configuration.require_fit(event, settings)
        begins_sealing = settings.erasable and meta.settings and not meta.settings.erasable
        if begins_sealing and not pauses.fit(meta.pauses, settings):
            raise Incompatible("There are too many pauses to seal. Run without --erasable, and resume some first.")
        state.use(rulebook, settings)
        step = self._begin(event, now)
        configuration.switch(state, change)
        waiting.wake_lines(state)
        return step

    def prepare(self, events: Iterable[Event]) -> None:
        """Does ahead what needs no state or time, for events about to be applied. It changes no decision.

        The same code run for many proposals in a row stays in the processor's caches, and takes a third less time.
        """
        state, rulebook = self._state, self._state.rulebook
        proposals = [(event.message, event.judged) for event in events if isinstance(event.message, Proposal)]
        state.precomputed_checks = {}
        with suppress(Exception):  # `apply` will meet the same fault, and knows what to do about it.
            for proposal, _ in proposals:
                _ = proposal.digest
            for proposal, _ in proposals:
                _ = proposal.content
            for proposal, body in proposals:
                action = rulebook.actions.get(proposal.action)
                if action and action.timeless and not action.lookups:
                    inspection = checks.inspect(rulebook, proposal, state.now)
                    state.precomputed_checks[rulebook.policy.digest, body] = inspection

    def apply(self, event: Event, now: Millis) -> Step:
        if type(event.message) in (Configuration, Split):  # A model's `isinstance` is slow.
            raise TypeError("a policy comes into force through configure(), and a split makes new cores")
        if self._state.settings.erasable:
            event = erasure.without_stray_text(event)
        step, fields = self._begin(event, now), vars(event.message)
        step.subject, step.id = fields.get("subject"), fields.get("id")
        return self._run(step, self._on_event, event)

    def tick(self, now: Millis) -> Step | None:
        """Fires the earliest timer, if it is due."""
        timer = self._state.cases.next_timer()
        if timer is None or timer[0] > max(now, self._state.now):
            return None
        case, step = self._state.cases.get(*timer[1:]), self._begin(None, now)
        assert case is not None
        step.subject, step.id = case.subject, case.id
        return self._run(step, self._resume, case)

    def sweep(self, now: Millis) -> None:
        """Frees what has expired. It changes no decision, so it needs no audit record."""
        state = self._state
        state.advance(now)
        state.finding_counts.save()
        state.memory.sweep(state.now)

    def pack(self) -> None:
        """Does ahead a part of `changes`, while what it reads is in the processor's caches. It changes no decision."""
        self._state.cases.pack()

    def changes(self) -> list[tuple[bytes, bytes | None]]:
        """The state's records since the last call. None deletes a key."""
        if self._state.memory.failure:  # Whoever caught it, a decision may rest on what could not be read.
            raise self._state.memory.failure
        self.pack()
        self._state.finding_counts.save()
        self._state.changelog.put(GATE_KEY, self._state.meta)
        return self._state.changelog.take()

    def rows(self) -> dict[bytes, bytes]:
        """All that a new core needs to go on from here, for one whose state is not stored."""
        return self._state.rows()

    def discard_changes(self) -> None:
        """For a core whose state is not stored."""
        self._state.changelog.forget()

    def assume(self, record: AuditRecord, effects: Effects) -> None:
        """For replay, in place of the step that made a record of an erased subject."""
        self._state.advance(to_millis(record.at))
        erasure.assume(self._state, record, effects)
        waiting.wake_lines(self._state)

    def assume_history(self, subject: str, actions: Iterable[PastAction]) -> None:
        """Gives a subject a past, for test cases and eval rows. It leaves no audit record: not for a live gate."""
        state = self._state
        if spec := state.rulebook.policy.history:
            for action in actions:
                state.meta.cases += 1
                state.history.add(subject, state.meta.cases, action, spec.window, spec.max_actions)

    @property
    def now(self) -> Millis:
        return self._state.now

    @property
    def policy(self) -> str:
        """The digest of the policy that it last ran under. Empty for a new partition."""
        return self._state.meta.policy

    @property
    def settings(self) -> Settings:
        return self._state.settings

    @property
    def sample_key(self) -> str | None:
        return self._state.meta.settings.sample_key if self._state.meta.settings else None

    @property
    def pushed_policy(self) -> Policy | None:
        """The policy in force, if it was pushed."""
        stored = self._state.meta.pushed and self._state.stored_policy
        return Policy.model_validate(wire.loads(stored)) if stored else None

    @property
    def splits(self) -> list[Split]:
        return list(self._state.meta.splits)

    @property
    def unfilled(self) -> list[str]:
        return list(self._state.meta.unfilled)

    @property
    def has_changes(self) -> bool:
        return bool(self._state.changelog)

    @property
    def next_timer(self) -> Millis | None:
        timer = self._state.cases.next_timer()
        return timer[0] if timer else None

    @property
    def next_timer_case(self) -> tuple[str, str] | None:
        """The subject and id of the case that it is for."""
        timer = self._state.cases.next_timer()
        return timer[1:] if timer else None

    def standing(self, subject: str, id: str) -> Verdict | None:
        """The latest verdict on an identity, marked as a repeat."""
        return self._state.standing(subject, id)

    def generation(self, subject: str) -> int:
        """The least that the subject's key may have. It moves on with each erasure."""
        return erasure.generation(self._state, subject)

    def phase(self, subject: str, id: str) -> str | None:
        """`waiting`, `reviewing` or `escalated`. None unless the case is open."""
        case = self._state.cases.get(subject, id)
        return case.phase if case else None

    def outstanding(self) -> Iterator[tuple[Brief, list[Review]]]:
        """After a restore, the reviews to send again. Their tokens are unchanged, so each still counts once.

        One that cannot be made again, as after an upgrade, must not stop the partition. It runs into its deadline.
        """
        state = self._state
        for case in state.cases.active():
            if case.phase == "reviewing" and case.action and case.policy == self.policy and not case.inquiry:
                with suppress(Exception):
                    yield state.rulebook.actions[case.action].brief, reviews.outstanding(state, case)

    def outstanding_lookups(self) -> Iterator[LookupRequest]:
        """Likewise. Requests for places were committed with their step, and must not be sent again."""
        state = self._state
        for case in state.cases.active():
            if case.inquiry and case.action and case.inquiry.policy == self.policy:
                edit = case.inquiry.resolution.arguments if case.inquiry.resolution else None
                with suppress(Exception):
                    proposal, _ = edits.edited(state, case, edit)
                    yield from lookups.outstanding(state, case, state.rulebook.actions[case.action], proposal)

    def _begin(self, event: Event | None, now: Millis) -> Step:
        state = self._state
        state.advance(now)
        return Step(state.now, state.rulebook.policy.digest, event, core_version=state.rulebook.core_version)

    def _run(self, step: Step, act: Callable[..., None], cause: Event | Case) -> Step:
        state = self._state
        if state.settings.erasable:
            step.effects = Effects()
        try:
            act(step, cause)
        except Exception as error:  # The same record would raise it again after every restart.
            if state.memory.failure:  # No fault of the record's.
                raise
            faults.contain(state, step, error)
        if step.effects:
            erasure.note_effects(state, step, step.effects)
        # Only a timer, a verdict or a new review can let another of the subject's cases go on.
        if step.subject is not None and state.cases.counts["waiting"] and (step.event is None or step.verdict):
            waiting.wake_next(state, step.subject)
        if state.cases.lines.order:
            waiting.wake_lines(state)
        return step

    def _on_event(self, step: Step, event: Event) -> None:
        state, message = self._state, event.message
        match message:
            case Proposal():
                intake.propose(state, step, event, message)
            case Opinion():
                pipeline.apply_opinion(state, step, message)
            case LookupAnswer() | PlaceAnswer():
                self._on_answer(step, message)
            case PlaceRequest():
                step.grant = shared_limits.serve(state, message)
            case Resolution():
                resolutions.resolve(state, step, event, message)
            case Result():
                intake.record_result(state, step, message)
            case Withdrawal():
                intake.withdraw(state, step, event, message)
            case Collection():
                callers.on_collection(state, step, message)
            case Unreadable():
                intake.reject_unreadable(state, step, event, message)
            case Brake():
                step.subject = None  # Every partition has it, so it is no part of the subject's own story.
                resolutions.brake(state, step, message)
            case Erasure():
                erasure.apply(state, step, message)
            case Gap():
                intake.report_gap(state, step, event, message)
            case Capacity():
                state.meta.capacity = message.reviews
            case Backfill():
                backfilling.apply(state, step, message)
            case Configuration() | Split():
                pass  # `apply` has refused it.
            case _:
                assert_never(message)

    def _on_answer(self, step: Step, answer: LookupAnswer | PlaceAnswer) -> None:
        if accepted := questions.accept(self._state, step, answer):
            case, asked = accepted
            assert case.inquiry and asked.name
            if isinstance(answer, LookupAnswer):
                lookups.record(self._state, case, asked, answer)
            elif answer.ready:
                case.inquiry.places[asked.name] = answer
            else:
                case.wake_at = min(self.now + shared_limits.ASK_AGAIN_AFTER, asked.deadline)
                return self._state.cases.save(case)
            self._resume(step, case)
        elif isinstance(answer, LookupAnswer):
            callers.on_lookup(self._state, step, answer)
        return None

    def _resume(self, step: Step, case: Case) -> None:
        """Goes on with whatever the case was waiting for."""
        state = self._state
        if case.expires_at is not None and state.now >= case.expires_at:
            return resolutions.on_timer(state, step, case)
        if case.inquiry and case.inquiry.policy != self.policy:
            questions.restart(state, case)
        if case.inquiry and case.inquiry.deadline:
            case.wake_at = case.inquiry.deadline
        if case.inquiry and case.inquiry.resolution:
            return resolutions.resume(state, step, case, case.inquiry.resolution)
        if case.phase == "escalated":
            return resolutions.on_timer(state, step, case)
        return pipeline.resume(state, step, case)
