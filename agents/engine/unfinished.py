"""Approved actions that their caller is to run, until they have a definite result, and their places in limits."""

from typing import Any

import orjson

from secondpass.agents.engine import limits, screening, shared_limits
from secondpass.agents.engine.events import Step
from secondpass.agents.store.groups import FOREVER, UNFINISHED
from secondpass.agents.store.state import State
from secondpass.schemas.base import Millis, to_millis
from secondpass.schemas.policy_change import EarlierAction
from secondpass.schemas.state import Case, StoredUnfinished, Table, Unfinished, identity
from secondpass.schemas.verdict import Verdict

_LISTED_FOR = 7 * 86_400_000


def get(state: State, subject: str, id: str) -> StoredUnfinished | None:
    stored = state.memory.get(_key(subject, id), state.now)
    return stored and StoredUnfinished.model_validate(stored)


def every(state: State) -> list[Unfinished]:
    stored = (state.memory.get(entry[2], state.now) for entry in state.memory.entries(UNFINISHED, state.now))
    return [Unfinished.model_validate(each) for each in stored if each]


def note_approved(state: State, step: Step, case: Case, verdict: Verdict, screened: screening.Screening) -> None:
    """Call it while the case is still open, once its places are spent."""
    kept: dict[str, Any] = {}
    proposal = screened.proposal
    if case.lookups:
        names = ("subject", "id", "action", "digest", "number", "arrived_at", "traceparent", "lookups")
        closed = Case(**{name: getattr(case, name) for name in names})
        kept = {"case": closed, "proposal": orjson.loads(state.cases.body(case) or b"")}
    action = StoredUnfinished(
        subject=verdict.subject,
        id=verdict.id,
        action=proposal.action,
        agent=verdict.agent,
        approved_at=state.now,
        collected_at=state.now if verdict.runner else None,
        expires_at=to_millis(proposal.expires_at) if proposal.expires_at else None,
        number=case.number,
        places=[limits.as_stored(claim) for claim in (*screened.claims, *screened.shared)],
        **kept,
    )
    save(state, action)
    if not verdict.runner:
        _count(state, step, action)


def note_collected(state: State, step: Step, action: StoredUnfinished, at: Millis | None) -> None:
    """None where it has been given back."""
    save(state, action := action.model_copy(update={"collected_at": at}))
    _count(state, step, action)


def add_places(state: State, step: Step, earlier: EarlierAction) -> bool:
    """For a new limit. False if the action is not an unfinished one."""
    if not ((action := _remembered(state, earlier.subject, earlier.id)) and action.approved_at == earlier.at):
        return False
    places = {place.window: place for place in (*action.places, *earlier.places)}
    save(state, action := action.model_copy(update={"number": earlier.number, "places": list(places.values())}))
    _count(state, step, action)
    return True


def stop_offering(state: State, step: Step, subject: str, id: str) -> None:
    """For an approval that nobody has collected, and nobody now can. It may have been carried out by hand."""
    if (action := _remembered(state, subject, id)) and action.collected_at is None:
        note_collected(state, step, action, min(state.now, action.expires_at or FOREVER))


def finish(state: State, step: Step, subject: str, id: str) -> None:
    stop_offering(state, step, subject, id)
    state.memory.delete(_key(subject, id))


def first_uncollected(state: State, subject: str) -> str | None:
    own = _key(subject, "")[:-2]
    keys = [key for _, _, key, _, _ in state.memory.entries(UNFINISHED, state.now) if key.startswith(own)]
    actions = (_remembered(state, *orjson.loads(key[2:])) for key in keys)
    return next((action.id for action in actions if action and action.collected_at is None), None)


def save(state: State, action: Unfinished) -> None:
    forget_at = state.now + max(_LISTED_FOR, state.rulebook.policy.remember)
    state.memory.put(_key(action.subject, action.id), action, forget_at)


def _count(state: State, step: Step, action: StoredUnfinished) -> None:
    """An approval counts from when it is collected, and until then for as long as it could be.

    Otherwise approvals could be saved up, each within the cap of its own window, and all run at once.
    """
    last_chance = min(state.now + state.rulebook.policy.remember, action.expires_at or FOREVER)
    about: dict[str, Any] = {"subject": action.subject, "id": action.id, "number": action.number}
    earlier = EarlierAction(at=action.collected_at or last_chance, places=action.places, **about)
    shared_limits.count_anew(state, step, earlier)


def _remembered(state: State, subject: str, id: str) -> StoredUnfinished | None:
    """It stays listed for longer than its id is remembered, and the id may since have been used again."""
    action = get(state, subject, id)
    return action if action and (ended := state.ended(subject, id)) and ended.decided_at == action.approved_at else None


def _key(subject: str, id: str) -> bytes:
    return Table.UNFINISHED.key(identity(subject, id))
