"""A case's places in the limits of its own subject, and what is said when it does not fit in any limit.

A proposal that fits counts toward the limit while it is pending. One that does not fit counts for one window from its
arrival, as any attempt would. An executed action counts for one window from then.
"""

from collections.abc import Container, Sequence
from functools import lru_cache

from secondpass.agents.rules.cel_functions import EXACT, exact
from secondpass.agents.rules.checks import Claim
from secondpass.agents.store.limits import Holder, Place, Usage
from secondpass.agents.store.state import State
from secondpass.schemas.policy import format_duration
from secondpass.schemas.state import Table
from secondpass.schemas.verdict import Finding, Reason

_PLACES = Table.PLACES.key(b"%d")
_cap = lru_cache(maxsize=1024, typed=True)(exact)


def holder(number: int) -> Holder:
    return _PLACES % number


def breaches(state: State, number: int, claims: Sequence[Claim], queue: str) -> dict[str, Finding]:
    """By window, the limits that these claims would exceed in place of whatever the case holds already."""
    found, own = {}, holder(number)
    for claim in claims:
        shortened_by = state.meta.kept_for[claim.key] - claim.limit.window
        used = state.limits.usage(claim.window, own, state.now, shortened_by, attempts=True)
        if excess := exceeded(state, claim, used):
            found[claim.window] = finding(claim, excess, queue)
    return found


def hold(state: State, number: int, claims: Sequence[Claim], breached: Container[str]) -> None:
    places = [
        Place(claim.window, claim.amount, state.now + state.meta.kept_for[claim.key], False)
        if claim.window in breached
        else Place(claim.window, claim.amount, None, True)
        for claim in claims
    ]
    state.limits.hold(holder(number), places)


def spend(state: State, number: int, claims: Sequence[Claim]) -> None:
    places = [Place(claim.window, claim.amount, state.now + state.meta.kept_for[claim.key], True) for claim in claims]
    state.limits.hold(holder(number), places)


def exceeded(state: State, claim: Claim, used: Usage) -> str | None:
    """How the claim would exceed its limit, in words."""
    limit = claim.limit
    # Version 1 gave each partition an equal share of a shared limit.
    shares = state.settings.partitions if state.first_version and limit.scope == "all" else 1
    if limit.max_count is not None:
        each, spare = divmod(limit.max_count, shares)
        if (count := used.actions + 1) > each + (state.settings.partition < spare):
            return f"This would make {count} within {format_duration(limit.window)}; the limit is {limit.max_count}."
    if limit.max_sum is None:
        return None
    if EXACT.multiply(total := EXACT.add(used.total, claim.amount), shares) > _cap(limit.max_sum):
        amount = f"{total.normalize():f}" if total < 10**15 else f"{total:.3e}"
        return f"This would total {amount} within {format_duration(limit.window)}; the limit is {limit.max_sum}."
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
