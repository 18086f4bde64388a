"""The decision core: (state, event, time) to (new state, records), with no Kafka, HTTP or clock inside.

The live gate, `check`, `eval`, replay and backtest all run this one class.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import assert_never

from secondpass.agents.engine import intake, resolutions, reviews
from secondpass.agents.engine.events import Event, Step
from secondpass.agents.rules import checks
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.agents.store.state import GATE_KEY, State
from secondpass.schemas.audit import Configuration, Gap, Settings, Unreadable
from secondpass.schemas.base import Millis
from secondpass.schemas.proposal import Proposal, Withdrawal
from secondpass.schemas.resolution import Brake, Resolution
from secondpass.schemas.review import Brief, Opinion, Review
from secondpass.schemas.state import GateMeta, Table
from secondpass.schemas.verdict import Result

_AUDIT_FIELDS = 512
"""The most bytes that the audit adds to a policy."""


class Incompatible(Exception):
    """The stored state cannot go on under this policy or these settings. The message says what to do."""


def require_same_partitions(meta: GateMeta, partitions: int) -> None:
    if meta.settings and meta.settings.partitions != partitions:
        raise Incompatible(
            f"The topics had {meta.settings.partitions} partitions and now have {partitions}, so subjects would lose "
            "their limits and remembered ids. Start a gate under a new --prefix and move the agents to it."
        )


class Core:
    """One partition's decisions. Call `configure` first, and `tick` until it gives None before each `apply`.

    Nothing here blocks, and nothing is durable: a step counts only once it is committed together with `changes()`.
    If a call raises or a commit fails, throw the core away and build another from the stored state.
    """

    def __init__(self, stored: Mapping[bytes, bytes] | None = None) -> None:
        self.state = State(stored or {})

    def configure(
        self, rulebook: Rulebook, settings: Settings, now: Millis, *, accept_empty_windows: bool = False
    ) -> Step | None:
        """Brings a policy into force. There is a step to record only if it or the settings differ from the last."""
        state, meta, policy = self.state, self.state.meta, rulebook.policy
        require_same_partitions(meta, settings.partitions)
        if not accept_empty_windows and (names := list(self._uncounted_limits(rulebook, now))):
            raise Incompatible(
                f"These limits are new or changed, and would not count what has already executed: {', '.join(names)}. "
                "Start with --accept-empty-windows to let them count from now."
            )
        if (meta.policy, meta.settings, meta.core_version) == (policy.digest, settings, rulebook.core_version):
            state.rulebook, state.settings = rulebook, settings
            return None
        event = Event.of(
            Configuration(
                policy=policy,
                settings=settings,
                accept_empty_windows=accept_empty_windows,
                core_version=rulebook.core_version,
            )
        )
        room = min(settings.max_enclosed, settings.room - _AUDIT_FIELDS) if settings.room else settings.max_enclosed
        if len(event.body) > room:
            raise Incompatible(
                f"The policy has {len(event.body):,} bytes, and an audit record has room for "
                f"{room:,}. Shorten its lists or guidance, or raise the topics' max.message.bytes."
            )
        state.rulebook, state.settings = rulebook, settings
        step = self._begin(event, now)
        meta.policy, meta.settings, meta.core_version = policy.digest, settings, rulebook.core_version
        state.changelog.put(Table.META.key(b"policy"), policy)
        meta.meters = {
            meter: limit.window
            for action in rulebook.actions.values()
            for meter, limit in zip(action.meters, action.spec.limits, strict=True)
        }
        for case in state.cases:
            if case.phase == "reviewing":  # Opinions on another policy's question do not count, so it is asked anew.
                case.wake_at = case.deadline if case.policy == policy.digest else state.now
                state.cases.save(case)
        return step

    def prepare(self, events: Iterable[Event]) -> None:
        """Does ahead what needs no state or time, for events about to be applied. It changes no decision.

        The same code run for many proposals in a row stays in the processor's caches, and takes a third less time.
        """
        rulebook = self.state.rulebook
        proposals = [(event.message, event.body) for event in events if isinstance(event.message, Proposal)]
        for proposal, _ in proposals:
            _ = proposal.content
        self.state.precomputed_checks = {
            (rulebook.policy.digest, body): checks.inspect(rulebook, proposal, body, self.state.now)
            for proposal, body in proposals
            if proposal.action in rulebook.actions and not rulebook.actions[proposal.action].reads_now
        }

    def apply(self, event: Event, now: Millis) -> Step:
        state, message = self.state, event.message
        if isinstance(message, Configuration):
            raise TypeError("a policy comes into force through configure()")
        step = self._begin(event, now)
        step.subject, step.id = getattr(message, "subject", None), getattr(message, "id", None)
        match message:
            case Proposal():
                intake.propose(state, step, event, message)
            case Opinion():
                reviews.apply_opinion(state, step, message)
            case Resolution():
                resolutions.resolve(state, step, event, message)
            case Result():
                intake.record_result(state, step, message)
            case Withdrawal():
                intake.withdraw(state, step, event, message)
            case Unreadable():
                intake.reject_unreadable(state, step, event, message)
            case Brake():
                resolutions.brake(state, step, message)
            case Gap():
                intake.report_gap(state, step, event, message)
            case _:
                assert_never(message)
        return self._finish(step)

    def tick(self, now: Millis) -> Step | None:
        """Fires the earliest timer, if it is due."""
        timer = self.state.cases.next_timer()
        if timer is None or timer[0] > max(now, self.state.now):
            return None
        case, step = timer[1], self._begin(None, now)
        step.subject, step.id = case.subject, case.id
        if case.phase == "escalated" or (case.expires_at is not None and self.state.now >= case.expires_at):
            resolutions.on_timer(self.state, step, case)
        else:
            reviews.on_timer(self.state, step, case)
        return self._finish(step)

    @property
    def next_timer(self) -> Millis | None:
        timer = self.state.cases.next_timer()
        return timer[0] if timer else None

    def outstanding(self) -> Iterator[tuple[Brief, list[Review]]]:
        """After a restore, the reviews to send again. Their tokens are unchanged, so each still counts once."""
        state = self.state
        for case in state.cases:
            if case.phase == "reviewing" and case.action and case.policy == state.rulebook.policy.digest:
                yield state.rulebook.actions[case.action].brief, reviews.outstanding(state, case)

    def sweep(self, now: Millis) -> None:
        """Frees what has expired. It changes no decision, so it needs no audit record."""
        self._advance(now)
        self.state.finding_counts.save()
        self.state.memory.sweep(self.state.now)
        self.state.limits.sweep(self.state.now)

    def changes(self) -> list[tuple[bytes, bytes | None]]:
        """The state's records since the last call. None deletes a key."""
        self.state.finding_counts.save()
        self.state.changelog.put(GATE_KEY, self.state.meta)
        return self.state.changelog.take()

    def _advance(self, now: Millis) -> None:
        self.state.meta.clock = max(now, self.state.now)

    def _begin(self, event: Event | None, now: Millis) -> Step:
        self._advance(now)
        return Step(
            self.state.now, self.state.rulebook.policy.digest, event, core_version=self.state.rulebook.core_version
        )

    def _finish(self, step: Step) -> Step:
        # Only the end of a review or of a wait lets another case go on, and that is a timer or has a verdict.
        if step.subject is not None and self.state.cases.waiting and (step.event is None or step.verdict):
            reviews.wake_next(self.state, step.subject)
        return step

    def _uncounted_limits(self, rulebook: Rulebook, now: Millis) -> Iterator[str]:
        meta = self.state.meta
        for action in rulebook.actions.values():
            last = meta.last_executed.get(action.name)
            for meter, limit in zip(action.meters, action.spec.limits, strict=True):
                if limit.window > meta.meters.get(meter, 0) and last is not None and last + limit.window > now:
                    yield f"{action.name}/{limit.id}"
