"""Drawing past executions for a spot check, and what a person may see of one before they mark it."""

import random
from datetime import datetime
from typing import Any

from secondpass.ops.audit.follower import IndexFollower
from secondpass.ops.audit.index import AuditIndex
from secondpass.ops.audit.summary import ActionSummary
from secondpass.schemas import wire
from secondpass.schemas.resolution import Draw, Resolution, request_id
from secondpass.schemas.verdict import Verdict

_BEFORE_THE_MARK = ("subject", "id", "action", "agent", "outcome", "flagged", "digest", "decided_at", "lookups")
_ENVELOPE = 16 * 1024
_LEFT_OUT = {"evidence": "It is too large to show here. `secondpass audit show` has it."}


def blind(verdict: Verdict) -> dict[str, Any]:
    """A sampled verdict without whatever tells what the critic said, or whether it was asked."""
    return {name: getattr(verdict, name) for name in _BEFORE_THE_MARK} | {"spot_check": True}


def choose(index: AuditIndex, draw: Draw, now: datetime) -> tuple[list[ActionSummary], int]:
    """In random order, so that a draw that is cut short is random too. With it, how many there were to choose from."""
    chosen: list[ActionSummary] = []
    chance, seen = random.SystemRandom(), 0
    for action in index.actions_between(draw.since, draw.until):
        if not (action.verdict and action.verdict.automatic and draw.action in (None, action.action)):
            continue
        if action.spot_checked or action.awaits_spot_check(now):
            continue
        seen += 1
        if len(chosen) < draw.size:  # Reservoir sampling: the period may hold millions.
            chosen.append(action)
        elif (place := chance.randrange(seen)) < draw.size:
            chosen[place] = action
    chance.shuffle(chosen)
    return chosen, seen


async def resolution_for(trail: IndexFollower, action: ActionSummary, most_bytes: int, **fields: Any) -> Resolution:
    """A proposal that would not fit loses its evidence. Passing it over would make the draw less than random."""
    assert action.verdict
    proposal: dict[str, Any] | None = None
    for record in await trail.records_of(action.id, action.subject):
        given = record.input or {}
        if record.id != action.id or not action.at <= record.at <= action.verdict.decided_at:
            continue
        if record.event == "proposal" and proposal is None:
            proposal = given | {"facts": dict(given.get("facts") or {})}
        elif record.event == "lookup" and proposal and not record.note:  # An answer with a note was ignored.
            proposal["facts"][given["name"]] = given.get("value")
    for looked_up in action.verdict.lookups or ():
        if proposal and looked_up.status != "found":
            proposal["facts"].pop(looked_up.name, None)
    bare = {"id": action.id, "subject": action.subject, "action": action.action, "metadata": _LEFT_OUT}
    choices: list[Any] = [proposal, bare | {"arguments": action.arguments or {}}, bare | {"arguments": {}}]
    verdicts = [action.verdict.model_copy(update={"proposal": choice}) for choice in choices if choice]
    verdict = next((each for each in verdicts if _fits(each, most_bytes)), verdicts[-1])
    return Resolution(
        request_id=request_id(), decision="draw", subject=action.subject, id=action.id, verdict=verdict, **fields
    )


def _fits(verdict: Verdict, most_bytes: int) -> bool:
    try:
        wire.loads(written := wire.dumps([verdict]))  # Nested as deep as it will be.
    except ValueError:
        return False
    return len(written) + _ENVELOPE <= most_bytes
