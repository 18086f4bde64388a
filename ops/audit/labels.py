"""Eval rows from what people said: incidents, cleared flags and reviewers' resolutions."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from secondpass.ops.audit.records import Identity, Resolutions, identity, new_verdict, opens_action
from secondpass.ops.audit.source import Source
from secondpass.schemas.resolution import Resolution
from secondpass.schemas.verdict import Verdict

# Judged later and alone, a proposal with these would be stale, or an orphan, whatever its merits.
_OF_ITS_TIME = ("deadline", "expires_at", "proposed_at", "revises")


class Row(TypedDict):
    proposal: dict[str, Any]
    label: Literal["approve", "escalate"]
    incident: bool
    note: str


@dataclass
class _Action:
    proposal: dict[str, Any]
    reason: str = ""
    rows: list[Row] = field(default_factory=list)
    """The last is the action as it ended."""

    def hear(self, resolution: Resolution, ending: Verdict | None) -> None:
        said = f" by {resolution.by}" + (f": {resolution.note}" if resolution.note else "")
        if resolution.decision == "incident":
            executed = self.rows.pop()["proposal"] if self.rows else self.proposal
            self._add(executed, "escalate", f"marked as an incident{said}", incident=True)
        elif ending is None:
            if not self.rows:
                self._add(self.proposal, "approve", f"flagged, and cleared{said}")
        elif ending.outcome == "reject":
            self._add(self.proposal, "escalate", f"escalated as {self.reason}, and rejected{said}")
        elif ending.arguments is not None:
            self._add(self.proposal, "escalate", f"escalated as {self.reason}, and corrected{said}")
            corrected = self.proposal | {"id": f"{ending.id[:246]}-corrected", "arguments": ending.arguments}
            self._add(corrected, "approve", f"the correction{said}")
        else:
            label: Literal["approve", "escalate"] = "escalate" if resolution.justified else "approve"
            self._add(self.proposal, label, f"escalated as {self.reason}, and approved{said}")

    def _add(
        self, proposal: dict[str, Any], label: Literal["approve", "escalate"], note: str, incident: bool = False
    ) -> None:
        self.rows.append(Row(proposal=proposal, label=label, incident=incident, note=note))


async def labels(trail: Source) -> list[Row]:
    """Reads the trail twice, so that it need hold only the proposals that someone has spoken of."""
    spoken_of = {identity(record) async for record in trail.records("Finding resolutions", b'"event":"resolution"')}
    resolutions, still_open = Resolutions(), set[Identity]()
    latest: dict[Identity, _Action] = {}
    actions: list[_Action] = []
    async for record in trail.records("Finding their proposals"):
        if (key := identity(record)) not in spoken_of:
            continue
        proposal = record.input if opens_action(record, is_open=key in still_open) else None
        if proposal and proposal.get("id") == record.id:  # A conflict is dismissed for its id, not on its merits.
            latest[key] = _Action({name: value for name, value in proposal.items() if name not in _OF_ITS_TIME})
            actions.append(latest[key])
            still_open.add(key)
        if action := latest.get(key):
            verdict = new_verdict(record)
            if verdict and verdict.final:
                still_open.discard(key)
            if resolution := resolutions.applied(record):
                action.hear(resolution, verdict)
            elif verdict:
                action.reason = verdict.reason
    return [row for action in actions for row in action.rows]
