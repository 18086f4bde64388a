"""Looking back at executed actions: the flagged list, the random sample on it, and people's marks."""

import hmac
from typing import Any

from secondpass.agents.engine import unfinished
from secondpass.agents.engine.events import Step
from secondpass.agents.store.state import State
from secondpass.schemas.resolution import Refused, Resolution
from secondpass.schemas.state import FLAGGED_KEPT, Case, Table, identity
from secondpass.schemas.verdict import Sample, Verdict


def sample(state: State, case: Case, rate: float, *, doubted: bool) -> Sample:
    """The case's number is hashed too, so that an id that was passed over once may be chosen when it is used again."""
    assert state.settings.sample_key, "Driver.configure makes it"
    name = b"%d%s" % (case.number, identity(case.subject, case.id))
    if int.from_bytes(hmac.digest(state.settings.sample_key.encode(), name, "sha256")[:8]) < rate * 2**64:
        return Sample(rate=rate, chosen=True, doubted=doubted)
    return Sample(rate=rate)


def add(state: State, verdict: Verdict, enclosure: dict[str, Any]) -> None:
    state.memory.put(_key(verdict), verdict.on_wire() | enclosure, state.now + FLAGGED_KEPT)


def add_drawn(state: State, resolution: Resolution) -> dict[str, Any]:
    """The draw brings the verdict and the proposal from the audit trail, since the gate may have forgotten both."""
    verdict, draw, known = resolution.verdict, resolution.draw, state.standing(resolution.subject, resolution.id)
    assert verdict and draw
    if state.cases.get(verdict.subject, verdict.id) or (known and known.decided_at != verdict.decided_at):
        raise Refused("changed", "Its id has since been used for another action.")
    if not state.is_repeat(resolution, FLAGGED_KEPT):  # Or a copy would undo the mark.
        chosen = Sample(rate=verdict.sample.rate if verdict.sample else 0, chosen=True, doubted=verdict.doubted)
        add(state, verdict, {"flagged": True, "sample": chosen})
    return {"status": "applied", "detail": "Drawn for a spot check."}


def mark(state: State, step: Step, resolution: Resolution) -> dict[str, Any]:
    """The audit record is the mark. The state only drops the action from the flagged or the unfinished ones."""
    subject, id, clears = resolution.subject, resolution.id, resolution.decision == "clear"
    flagged, pending = state.memory.get(_key(resolution), state.now), unfinished.get(state, subject, id)
    known = state.standing(subject, id)
    if clears and not (flagged or pending):
        raise Refused("unknown", "No flagged or unfinished action is waiting under this id.")
    if state.cases.get(subject, id) or (known and known.outcome != "execute"):
        raise Refused("invalid", "It has not executed, so it cannot be an incident.")
    if not (known or flagged or pending or resolution.force):
        raise Refused("unknown", "The gate does not remember this action. If the id is right and it is old, force it.")
    answer: dict[str, Any] = {"status": "applied", "detail": "Cleared." if clears else "Marked as an incident."}
    if flagged and (listed := Verdict.model_validate(flagged | {"proposal": None})).sampled:
        if resolution.spot_check:
            state.memory.delete(_key(resolution))
            return answer | {"verdict": listed, "spot_check": True}
        # Whether an action gets checked must not depend on whether someone has complained of it.
        if clears and not pending:
            raise Refused("invalid", "It is in the random sample. Look at it, and mark it with --spot-check.")
        answer["detail"] += " It is in the random sample, and stays on the flagged list for its spot check."
        flagged = None
    if flagged:
        state.memory.delete(_key(resolution))
    elif clears:
        unfinished.finish(state, step, subject, id)
    return answer


def _key(about: Verdict | Resolution) -> bytes:
    return Table.FLAGGED.key(identity(about.subject, about.id))
