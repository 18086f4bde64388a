"""A case's places in the limits of its own subject, and what is said when it does not fit in any limit.

A proposal that fits counts toward the limit while it is pending. One that does not fit counts for one window from its
arrival, as any attempt would. An executed action counts for one window from then.
"""

from collections.abc import Callable, Container, Sequence
from functools import lru_cache

from secondpass.agents.rules.cel_functions import EXACT, exact
from secondpass.agents.rules.checks import Claim
from secondpass.agents.store.limits import Holder, Usage
from secondpass.agents.store.state import State
from secondpass.schemas.policy import format_duration
from secondpass.schemas.state import EarlierPlace, Table, identity
from secondpass.schemas.verdict import Finding, Reason

holder: Callable[[int], Holder] = Table.PLACES.key(b"%d").__mod__
"""By case number."""
_cap = lru_cache(maxsize=1024, typed=True)(exact)


def breaches(state: State, number: int, claims: Sequence[Claim], queue: str) -> dict[str, Finding]:
    """By window, the limits that these claims would exceed in place of whatever the case holds already."""
    found, own, kept_for = {}, holder(number), state.meta.kept_for
    for claim in claims:
        limit, window, _, key = claim
        used = state.limits.usage(window, own, state.now, kept_for[key] - limit.window, attempts=True)
        if excess := exceeded(state, claim, used):
            found[window] = finding(claim, excess, queue)
    return found


def uncounted(state: State, subject: str, claims: Sequence[Claim], queue: str) -> list[Finding]:
    text = "This limit is newer than the subject's erasure, and cannot count what the subject did before."
    lacking = (each for each in claims if state.memory.get(Table.UNCOUNTED.key(identity(subject, each.key)), state.now))
    return [finding(claim, text, queue, Reason.RULE_ERROR) for claim in lacking]


def hold(state: State, number: int, claims: Sequence[Claim], breached: Container[str]) -> None:
    places = [
        (window, amount, state.now + state.meta.kept_for[key], False)
        if window in breached
        else (window, amount, None, True)
        for _, window, amount, key in claims
    ]
    state.limits.hold(holder(number), places)


def spend(state: State, number: int, claims: Sequence[Claim]) -> None:
    places = [(window, amount, state.now + state.meta.kept_for[key], True) for _, window, amount, key in claims]
    state.limits.hold(holder(number), places)


def as_stored(claim: Claim) -> EarlierPlace:
    return EarlierPlace(key=claim.key, window=claim.window, amount=str(claim.amount), shared=claim.limit.scope == "all")


def exceeded(state: State, claim: Claim, used: Usage) -> str | None:
    """How the claim would exceed its limit, in words."""
    limit, (count, total) = claim.limit, used
    most, cap, shares = limit.max_count, limit.max_sum, 1
    if state.first_version and limit.scope == "all":  # It gave each partition an equal share of a shared limit.
        shares = state.settings.partitions
        most = most and most // shares + (state.settings.partition < most % shares)
    if most is not None and count >= most:
        return f"This would make {count + 1} within {format_duration(limit.window)}; the limit is {limit.max_count}."
    if cap is None:
        return None
    total = EXACT.add(total, claim.amount) if count else claim.amount
    if (total if shares == 1 else EXACT.multiply(total, shares)) > _cap(cap):
        amount = f"{total.normalize():f}" if total < 10**15 else f"{total:.3e}"
        return f"This would total {amount} within {format_duration(limit.window)}; the limit is {cap}."
    return None


def finding(claim: Claim, text: str, queue: str, code: Reason = Reason.LIMIT) -> Finding:
    """Its figures are the case's own. What others hold moves all the time, and a person could never catch up."""
    limit = claim.limit
    return Finding(
        id=limit.id,
        kind="limit",
        code=code,
        claim=f"{limit.message} {text}" if limit.message and code == Reason.LIMIT else text,
        queue=limit.queue or queue,
        overridable=False if limit.override == "never" else None,
        figures=f"{claim.window[:8]}:{claim.amount.normalize(EXACT)}",
    )
