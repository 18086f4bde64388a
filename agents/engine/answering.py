"""Gets the core's questions answered. Whatever goes wrong outside comes back as an answer that says so."""

from typing import TYPE_CHECKING, Protocol

from secondpass.schemas.base import Millis, clip
from secondpass.schemas.questions import LookupAnswer, LookupRequest
from secondpass.schemas.review import Brief, Opinion, Review

if TYPE_CHECKING:
    from secondpass.agents.critic import Critic


class LooksUp(Protocol):
    async def look_up(self, request: LookupRequest) -> LookupAnswer:
        """The request's deadline is on the wall clock."""


async def consult(critic: "Critic | None", brief: Brief, review: Review) -> Opinion:
    """Always an opinion: whatever goes wrong with a critic is its failure to judge."""
    try:
        if critic is not None:
            return await critic.review(brief, review)
        error = "No model is set."
    except Exception as failure:
        error = clip(f"The critic failed: {failure!r}")
    echo = {name: getattr(review, name) for name in ("token", "seen", "subject", "id", "vote")}
    return Opinion(**echo, status="error", error=error)


async def look_up(services: LooksUp | None, request: LookupRequest, lead: Millis = 0) -> LookupAnswer:
    """Always an answer. `lead` is how far the gate's clock is ahead of the wall."""
    try:
        if services is not None:
            return await services.look_up(request.model_copy(update={"deadline": request.deadline - lead}))
        error = f"No service {request.service!r} is set."
    except Exception as failure:
        error = clip(f"The look-up failed: {failure!r}")
    return LookupAnswer.to(request, "failed", error=error)
