"""A pause in words, and whether it names anything that the gate has seen."""

from difflib import get_close_matches
from typing import get_args

from secondpass.agents.rules.families import matches
from secondpass.ops.audit.follower import IndexFollower
from secondpass.ops.audit.index import NameKind
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.policy import Policy
from secondpass.schemas.resolution import Brake
from secondpass.schemas.state import Pause


def scope(pause: Pause | Brake) -> str:
    action = f"the action {pause.action}" if pause.action else "every action"
    agent = f" of the agent {pause.agent}" if pause.agent else ""
    return action + agent + (f" for the subject {pause.subject}" if pause.subject else "")


async def known_names(
    kind: NameKind, name: str, trail: IndexFollower, policy: Policy | None = None
) -> tuple[list[str], str | None]:
    """Names to offer, and a warning if `name` is none of them. A pause matches exactly, so a typo stops nothing."""
    try:
        known = await trail.names(kind, starting=name.strip())
        if kind != "subject" and name not in known:
            known += await trail.names(kind)
    except Failure:
        known = []
    known = list(dict.fromkeys([*known, *(policy.actions if policy and kind == "action" else ())]))
    # A policy may name a family of tools, but a pause names one of them.
    families = [one for one in known if kind == "action" and "*" in one]
    known = [one for one in known if one not in families]
    if not name or name in known or ("*" not in name and any(matches(family, name) for family in families)):
        return known, None
    if (trail.trouble or trail.as_of is None) and not (policy and kind == "action"):
        return known, f"The {kind} {name!r} could not be checked: {trail.trouble or 'the audit is still being read.'}"
    spellings = {one.casefold(): one for one in known}
    nearest = get_close_matches(name.strip().casefold(), spellings, n=1)
    hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
    return known, f"The gate has seen no {kind} named {name!r}, so this pause may stop nothing.{hint}"


async def warnings(order: Brake, trail: IndexFollower, policy: Policy | None = None) -> list[str]:
    named = {kind: name for kind in get_args(NameKind) if (name := getattr(order, kind))}
    if order.brake == "resume" or not named:
        return []
    if not trail.trouble:
        await trail.catch_up(5)
    return [warning for kind, name in named.items() if (warning := (await known_names(kind, name, trail, policy))[1])]
