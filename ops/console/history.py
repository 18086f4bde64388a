"""What was done for a subject, by whom and why: from the audit index, as far as one reviewer may see it."""

import asyncio
from datetime import UTC, datetime
from typing import Any

from secondpass.ops.audit.follower import IndexFollower
from secondpass.ops.audit.summary import ActionSummary
from secondpass.ops.console.access import Reviewer
from secondpass.ops.console.screen.rows import as_json, changes
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.base import clip


def may_see(reviewer: Reviewer, action: ActionSummary) -> bool:
    """It takes rights on the queue that the action last stood in. One that was never a case belongs to no queue."""
    if action.escalation:
        return reviewer.works(action.escalation.queue)
    # The trail may start after its escalation, and then nothing says which queue that was.
    return action.verdict is None or action.first_verdict is not None or reviewer.works(None)


async def history(
    trail: IndexFollower, reviewer: Reviewer, subject: str, limit: int, before: int | None = None
) -> dict[str, Any]:
    """`recent`, newest first; the `before` of the next page; and a `caveat` where the list may be incomplete."""
    try:
        await trail.catch_up(0.5 if trail.as_of and not trail.trouble else 0)
        page = await trail.actions_of(subject, before, limit, visible=lambda action: may_see(reviewer, action))
        cut = "".join(await asyncio.to_thread(trail.caveats)) if page.next is None else ""
    except Failure as failure:
        return {"recent": [], "before": None, "caveat": f"The history cannot be shown: {failure}"}
    return {
        "recent": [past(each) for each in page.actions],
        "before": page.next,
        "caveat": caveat(trail) or cut or None,
    }


def caveat(trail: IndexFollower) -> str | None:
    if trail.trouble:
        return f"The audit trail cannot be read, so this may be incomplete: {trail.trouble}"
    if trail.as_of is None:
        return (
            f"The audit trail is still being read ({trail.done * 100 // max(trail.total, 1)}%), so this is incomplete."
        )
    return None


def past(action: ActionSummary) -> dict[str, Any]:
    verdict, arguments = action.verdict, action.arguments if action.edited is None else action.edited
    comparable = action.arguments is not None and action.edited is not None and not action.too_large
    told: dict[str, Any] = {
        "id": action.id,
        "action": action.action,
        "agent": action.agent,
        "open": action.open,
        "queue": verdict and verdict.queue,
        "outcome": verdict and verdict.outcome,
        "reason": verdict and verdict.reason,
        "meaning": verdict and verdict.reason.meaning,
        "detail": verdict and verdict.detail,
        "decided_at": verdict.decided_at if verdict else action.at,
        "arguments": None if arguments is None or action.too_large else clip(as_json(arguments), 1000),
        "edits": changes(action.arguments, action.edited, "arguments") if comparable else [],
        "by": (verdict and verdict.by) or [],
        "decisions": [
            {"by": one.by, "decision": one.decision, "status": one.status, "note": one.note, "at": one.at}
            for one in action.decisions
        ],
        "findings": verdict.findings if verdict else [],
        # A finding without a code was not checked again, and an edit may well have answered it.
        "overridden": [found.id for found in action.overridden if found.code or action.edited is None],
        "question": verdict and verdict.question,
        "flagged": bool(verdict and verdict.flagged),
        "result": action.result and action.result.status,
        "result_detail": action.result and action.result.detail,
        "incident": action.incident,
    }
    if action.awaits_spot_check(datetime.now(UTC)):
        withheld = "It waits for a spot check, so what the critic said is withheld."
        told |= {"reason": None, "meaning": withheld, "detail": None, "findings": [], "flagged": True}
    return told
