"""An operator's pause of an action, an agent, a subject, or everything."""

from secondpass.agents.engine import erasure
from secondpass.agents.engine.events import Step
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.audit import Settings
from secondpass.schemas.resolution import Brake, Refused
from secondpass.schemas.state import Pause

_REMEMBERED_FOR = 30 * 86_400_000


def fit(pauses: list[Pause], settings: Settings) -> bool:
    """A sealed pause is up to four times the size."""
    return len(wire.dumps(pauses)) * (4 if settings.erasable else 1) <= settings.max_bytes


def apply(state: State, step: Step, order: Brake) -> str:
    """The receipt's detail. Raises Refused."""
    before, scope = state.meta.pauses, (order.action, order.agent, order.subject)
    others = [pause for pause in before if (pause.action, pause.agent, pause.subject) != scope]
    paused = len(others) < len(before)
    # All pauses share one state record. There is always room to pause everything.
    if order.brake == "pause" and any(scope) and not fit(others, state.settings):
        raise Refused("invalid", "There are too many pauses to keep another. Resume some, or pause everything.")
    if state.is_repeat(order, _REMEMBERED_FOR):
        # A copy that was on its way during an erasure would bring the note back.
        step.erased = bool(order.subject and erasure.generation(state, order.subject))
        if paused != (order.brake == "pause"):
            raise Refused("changed", "This request has had its effect, and a later one stands. Use a new request_id.")
        return "This request had already taken effect."
    if order.brake == "pause":
        state.meta.pauses = [*others, Pause(**order.model_dump(include=set(Pause.model_fields)), at=state.now)]
        return "Paused."
    state.meta.pauses = others
    detail = "Resumed." if paused else "There was no such pause."
    return detail + (f" Other pauses still in force: {len(others)}." if others else "")
