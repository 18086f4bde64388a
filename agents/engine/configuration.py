"""Brings a policy into force on one partition's state, or says why that would lose something."""

from collections.abc import Collection

from secondpass.agents.engine.events import Event
from secondpass.agents.rules.families import matches
from secondpass.agents.rules.rulebook import CompiledAction, Rulebook
from secondpass.agents.store.state import POLICY_KEY, PREVIOUS_POLICY_KEY, State
from secondpass.schemas import wire
from secondpass.schemas.audit import Configuration, Settings
from secondpass.schemas.base import Millis
from secondpass.schemas.state import GateMeta

HISTORY = "history"
"""Its window is kept beside those of the limits."""
_AUDIT_FIELDS = 512
"""The most bytes that the audit adds to a policy."""


class Incompatible(Exception):
    """The stored state cannot go on under this policy or these settings. The message says what to do."""


def require_same_partitions(meta: GateMeta, partitions: int) -> None:
    if meta.growing or meta.partitions > partitions:
        raise Incompatible(
            f"The gate is moving, or has moved, to {meta.partitions} partitions. Start this worker again once "
            f"`secondpass grow --partitions {meta.partitions}` has finished."
        )
    if meta.partitions not in (0, partitions):
        multiple = -(-partitions // meta.partitions) * meta.partitions
        raise Incompatible(
            f"The topics had {meta.partitions} partitions and now have {partitions}, so subjects would lose their "
            f"limits and remembered ids. Stop the workers and run `secondpass grow --partitions {multiple}`, "
            "or start a gate under a new --prefix."
        )


def new_windows(meta: GateMeta, rulebook: Rulebook, now: Millis) -> dict[str, str]:
    """The names, by key, of the windows that are new or longer and would not count what has already happened."""
    windows = [
        (limit.key, limit.spec.window, f"{action.name}/{limit.spec.id}", last + _collectable_for(rulebook, action))
        for name, last in meta.last_executed.items()
        for action in _successors(rulebook, name)
        for limit in action.limits
    ]
    if (history := rulebook.policy.history) and meta.cases:
        windows.append((HISTORY, history.window, HISTORY, meta.last_ended or meta.clock))
    return {
        key: label
        for key, window, label, last in windows
        if (window > meta.kept_for.get(key, 0) or key in meta.unfilled) and last + window > now
    }


def _collectable_for(rulebook: Rulebook, action: CompiledAction) -> Millis:
    return rulebook.policy.remember if action.spec.executed_by == "caller" and rulebook.core_version > 1 else 0


def _successors(rulebook: Rulebook, name: str) -> list[CompiledAction]:
    """The actions that may take what executed under an earlier policy's key. A family of tools can be split."""
    if "*" in name and rulebook.core_version > 1:
        return [action for key, action in rulebook.actions.items() if "*" in key or matches(name, key)]
    return [rulebook.actions[name]] if name in rulebook.actions else []


def require_full_windows(names: Collection[str], cause: str = "They are new or changed") -> None:
    if names:
        raise Incompatible(
            f"{cause}, so these would not count all that has already executed: {', '.join(names)}. "
            "Start with --accept-empty-windows to go on without it."
        )


def require_fit(event: Event, settings: Settings) -> None:
    most = min(settings.max_enclosed, settings.room - _AUDIT_FIELDS) if settings.room else settings.max_enclosed
    if len(event.body) > most:
        raise Incompatible(
            f"The policy has {len(event.body):,} bytes, and an audit record has room for "
            f"{most:,}. Shorten its lists or guidance, or raise the topics' max.message.bytes."
        )


def switch(state: State, change: Configuration) -> None:
    """Call it once the state has the new rulebook and settings."""
    meta, rulebook, policy = state.meta, state.rulebook, state.rulebook.policy
    limits = {limit.key: limit.spec for action in rulebook.actions.values() for limit in action.limits}
    if meta.policy and meta.core_version == 1 and not state.first_version:
        # A case that is open now may hold its place until it expires.
        longest = max(queue.expires_after for queue in policy.queues.values()) + policy.max_age
        shared = (key for key, limit in limits.items() if limit.scope == "all" and key in meta.kept_for)
        meta.split_until = {key: state.now + max(longest, meta.kept_for[key]) for key in shared}
    windows = {key: limit.window for key, limit in limits.items()} | (
        {HISTORY: policy.history.window} if policy.history else {}
    )
    meta.unfilled = sorted(new_windows(meta, rulebook, state.now)) if change.backfill else []
    if meta.policy and not state.first_version:
        longer = {key for key, window in windows.items() if window > meta.kept_for.get(key, 0)} | {*meta.unconfirmed}
        meta.unconfirmed = sorted(key for key, limit in limits.items() if limit.scope == "all" and key in longer)
    # A shortened window goes on keeping its older places, so that it can be changed back.
    before = {} if state.first_version else meta.kept_for
    meta.kept_for = {key: max(window, before.get(key, 0)) for key, window in windows.items()}
    if meta.policy != policy.digest:
        meta.pushed, meta.policy_since = change.pushed, state.now
        for case in state.cases.active():
            if case.places:  # They stay taken, but it must ask for them again, since a cap may be lower.
                case.places = dict.fromkeys(case.places)
                state.cases.save(case)
        if state.stored_policy:
            state.changelog.put(PREVIOUS_POLICY_KEY, state.stored_policy)
    meta.policy, meta.settings, meta.core_version = policy.digest, state.settings, rulebook.core_version
    state.stored_policy = wire.dumps(policy)
    state.changelog.put(POLICY_KEY, state.stored_policy)
    for case in state.cases.active():  # Answers to another policy's questions do not count, so those are asked anew.
        if case.inquiry and case.inquiry.policy != policy.digest:
            case.wake_at = state.now
        elif case.phase == "reviewing" and not case.inquiry and case.action:  # A stand-in has no timer.
            case.wake_at = case.deadline if case.policy == policy.digest else state.now
        else:
            continue
        state.cases.save(case)
