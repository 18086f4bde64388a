"""Limits with `scope: all`. One partition owns each window and grants its places; only the holder gives one back.

Requests and answers travel in the gate's transactions, so each arrives once and in order: a release can never overtake
its reserve. An owner answers at once and never makes a case wait, so two limits cannot deadlock. A case asks for its
windows in sorted order, so that two cases do not each take one limit's last place and both fail.

A split changes no window's owner and no holder's name, so what is on its way during one needs no care.
"""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from secondpass.agents.engine import limits, questions
from secondpass.agents.engine.events import Step
from secondpass.agents.rules.cel_functions import EXACT, exact
from secondpass.agents.rules.checks import Claim
from secondpass.agents.store.limits import UNUSED, Place, Usage
from secondpass.agents.store.state import State
from secondpass.schemas.policy_change import EarlierAction
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.questions import PlaceAnswer, PlaceRequest
from secondpass.schemas.state import Case, Table
from secondpass.schemas.verdict import Finding, Reason

ASK_AGAIN_AFTER = 200
"""Milliseconds, where a partition does not have the limit yet."""


class _Unanswered(Exception):
    """Some partition has yet to answer."""


def owner_of(window: str, partitions: int) -> int:
    return int(window[:8], 16) % partitions


def serve(state: State, request: PlaceRequest) -> PlaceAnswer | None:
    """The owner's side."""
    key, amount = Table.PLACES.key(f"{request.holder}/{request.window}".encode()), Decimal(request.amount)
    if request.order == "release":
        state.limits.release(key)
        return None
    if request.order == "spend":  # It has executed, perhaps by an override, so it counts whether or not it fits.
        state.limits.hold(key, [Place(request.window, amount, state.now + request.kept_for, True)])
        state.limits.note_shared(request.window, request.key)
        return None
    number = int(request.holder.partition(".")[2])
    kept_by_version_1 = request.holder == _holder(state, number) and request.window in state.limits.windows(
        limits.holder(number), state.now
    )
    own = limits.holder(number) if kept_by_version_1 else key
    used = state.limits.usage(request.window, own, state.now, request.kept_for - request.window_length, attempts=False)
    ready = state.meta.kept_for.get(request.key, 0) >= request.window_length
    granted = (
        ready
        and request.order == "reserve"
        and (request.max_count is None or used.actions < request.max_count)
        and (request.max_sum is None or EXACT.add(used.total, amount) <= Decimal(request.max_sum))
    )
    if ready and request.order == "reserve":
        state.limits.hold(key, [Place(request.window, amount, None, True)] if granted else [])
    state.limits.note_shared(request.window, request.key)
    return PlaceAnswer(
        token=request.token or "",
        subject=request.subject,
        id=request.id,
        window=request.window,
        count=used.actions,
        total=str(used.total),
        granted=granted,
        ready=ready,
    )


def gather(
    state: State, step: Step, case: Case, proposal: Proposal, claims: Sequence[Claim], queue: str, *, reserve: bool
) -> list[Finding] | None:
    """The limits that it does not fit in, or None while an answer is awaited. It asks for what it does not hold.

    Once one limit has refused it, the others are only counted, so that the person sees every finding. But a person may
    approve past that one, so for a case in a queue the others are reserved all the same.
    """
    found: list[Finding] = []
    for claim in sorted(claims, key=lambda claim: claim.window):
        if case.places.get(claim.window) == str(claim.amount):
            continue
        may_execute = not found or case.phase == "escalated"
        try:
            if excess := _excess(state, step, case, proposal, claim, reserve=reserve and may_execute):
                found.append(limits.finding(claim, excess, queue))
        except _Unanswered:
            if not questions.overdue(state, case):
                return None
            late = "The partition that counts this limit did not answer before the deadline."
            found.append(limits.finding(claim, late, queue, Reason.LOOKUP_FAILED))
    return found


def keep_only(state: State, step: Step, case: Case, claims: Sequence[Claim]) -> None:
    """Gives back every other place that the case holds or has asked for."""
    wanted = {claim.window: str(claim.amount) for claim in claims}
    unwanted = [window for window, held in case.places.items() if held is None or held != wanted.get(window)]
    release(state, step, case.subject, case.id, case.number, unwanted)
    case.places = {window: held for window, held in case.places.items() if window not in unwanted}


def release(state: State, step: Step, subject: str, id: str, number: int, windows: Iterable[str]) -> None:
    for window in sorted(windows):
        _send(state, step, order="release", window=window, subject=subject, id=id, number=number)


def spend(state: State, step: Step, case: Case, claims: Sequence[Claim]) -> None:
    keep_only(state, step, case, claims)
    for claim in claims:
        _send(state, step, order="spend", **_about(state, case, claim))


def count_anew(state: State, step: Step, action: EarlierAction) -> None:
    """Makes an ended case's places, shared or not, count for one window. One in a limit that is gone ends at once."""
    for place in action.places:
        if (until := (action.collected_at or action.at) + state.meta.kept_for.get(place.key, 1)) <= state.now:
            continue
        if place.shared:
            names = {"subject": action.subject, "id": action.id, "window": place.window, "amount": place.amount}
            _send(state, step, action.number, order="spend", kept_for=until - state.now, **names)
        else:
            state.limits.add(limits.holder(action.number), Place(place.window, Decimal(place.amount), until, True))


def _excess(state: State, step: Step, case: Case, proposal: Proposal, claim: Claim, *, reserve: bool) -> str | None:
    limit, owner = claim.limit, _owner(state, claim.window)
    elsewhere = _elsewhere(state, step, case, proposal, claim, owner)
    answer = _answer(
        state,
        step,
        case,
        proposal,
        claim,
        owner,
        order="reserve" if reserve else "count",
        max_count=None if limit.max_count is None else limit.max_count - elsewhere.actions,
        max_sum=None if limit.max_sum is None else str(EXACT.subtract(exact(limit.max_sum), elsewhere.total)),
    )
    if answer is None:
        raise _Unanswered
    if answer.granted:
        case.places[claim.window] = str(claim.amount)
        return None
    excess = limits.exceeded(state, claim, _sum([answer], elsewhere))
    return excess or ("The limit was full when it was asked." if reserve else None)


def _elsewhere(state: State, step: Step, case: Case, proposal: Proposal, claim: Claim, owner: int) -> Usage:
    """What the other partitions hold. They are asked in two cases, and one that is behind does not answer.

    Version 1 kept each place on its subject's partition, where it counts until it expires. And a new limit is not
    whole until each partition has sent the owner its past actions, which it does before it answers.
    """
    if claim.key not in state.meta.unconfirmed and state.now >= state.meta.split_until.get(claim.key, 0):
        return UNUSED
    others = [partition for partition in range(state.settings.partitions) if partition != owner]
    answers = [_answer(state, step, case, proposal, claim, partition, order="count") for partition in others]
    if None in answers:
        raise _Unanswered
    state.meta.unconfirmed = [key for key in state.meta.unconfirmed if key != claim.key]
    return _sum(filter(None, answers), UNUSED)


def _sum(answers: Iterable[PlaceAnswer], used: Usage) -> Usage:
    for answer in answers:
        used = Usage(used.actions + answer.count, EXACT.add(used.total, Decimal(answer.total)))
    return used


def _answer(
    state: State, step: Step, case: Case, proposal: Proposal, claim: Claim, partition: int, **order: Any
) -> PlaceAnswer | None:
    """What a partition has said of the claim's window in this inquiry. It is asked if it has not been."""
    name, token = f"{order['order']} {claim.amount} in {claim.window}@{partition}", None
    if case.inquiry and name in case.inquiry.places:
        return case.inquiry.places[name]
    if partition != state.settings.partition:
        if questions.is_asked(case, "place", name):
            return None
        if (asked := questions.ask(state, step, case, proposal, "place", name)) is None:
            return None
        token = asked.token
    if order["order"] == "reserve":
        case.places[claim.window] = None
    return _send(state, step, partition=partition, token=token, **order, **_about(state, case, claim))


def _about(state: State, case: Case, claim: Claim) -> dict[str, Any]:
    lengths = {"kept_for": state.meta.kept_for[claim.key], "window_length": claim.limit.window}
    names = {"subject": case.subject, "id": case.id, "number": case.number}
    return {"key": claim.key, "window": claim.window, "amount": str(claim.amount), **names, **lengths}


def _owner(state: State, window: str) -> int:
    return owner_of(window, state.settings.first_partitions or state.settings.partitions)


def _holder(state: State, number: int) -> str:
    """A case is named after the partition that gave it its number."""
    earlier = (split.parent for split in state.meta.splits if number <= (split.cases or 0))
    return f"{next(earlier, state.settings.partition)}.{number}"


def _send(state: State, step: Step, number: int, **fields: Any) -> PlaceAnswer | None:
    """This partition's own windows are served on the spot, so a gate with one partition never waits."""
    fields.setdefault("partition", _owner(state, fields["window"]))
    request = PlaceRequest(holder=_holder(state, number), **fields)
    if request.partition == state.settings.partition:
        if step.effects and request.order != "count":
            step.effects.served.append(request)
        return serve(state, request)
    step.places.append(request)
    return None
