"""Eval rows from what people said: incidents, cleared flags and reviewers' resolutions."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from secondpass.agents.store.history import MAX_ARGUMENT_BYTES
from secondpass.ops.audit.records import Identity, Resolutions, identity, new_verdict, opens_action
from secondpass.ops.audit.source import Source
from secondpass.schemas import wire
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.base import to_millis
from secondpass.schemas.policy import History
from secondpass.schemas.resolution import Alarm, Resolution
from secondpass.schemas.verdict import Reason, Verdict

Row = dict[str, Any]
"""What `schemas.evaluation.EvalRow` reads, a `note` and, where a person found fault with the gate or the
proposal, their `decision` and when it was made, `decided_at`."""
# Judged later and alone, a proposal with these would be stale, or an orphan, whatever its merits.
_OF_ITS_TIME = ("deadline", "expires_at", "proposed_at", "revises", "caller", "peek")


@dataclass
class _Action:
    proposal: dict[str, Any]
    entry: dict[str, Any]
    """As it stands in the history of the subject's other actions."""
    asked: set[str] = field(default_factory=set)
    answers: dict[tuple[str, str], Any] = field(default_factory=dict)
    judged: Verdict | None = None
    circumstances: Row = field(default_factory=dict)
    """The time, facts and history of the last verdict on the arguments as they were proposed."""
    rows: list[Row] = field(default_factory=list)
    executed: Row = field(default_factory=dict)

    def note_lookups(self, record: AuditRecord) -> None:
        answer = record.input or {}
        if record.event == "lookup" and answer.get("token") in self.asked and answer.get("status") != "failed":
            self.asked.remove(answer["token"])
            self.answers[answer["service"], answer["path"]] = answer.get("value")
        self.asked |= {asked.token for asked in record.asked or () if asked.kind == "lookup"}

    def note_verdict(self, record: AuditRecord, verdict: Verdict, history: list[dict[str, Any]]) -> None:
        lookups: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for (service, path), value in self.answers.items():
            lookups[service][path] = value
        now = {"at": record.at} | {key: value for key, value in (("lookups", lookups), ("history", history)) if value}
        if verdict.outcome == "execute":
            self.executed = {"proposal": self._with(verdict.arguments)} | now
        if verdict.arguments is None and verdict.reason != Reason.HUMAN and not isinstance(record.notice, Alarm):
            self.judged, self.circumstances = verdict, now

    def note_resolution(self, resolution: Resolution, ending: Verdict | None, at: datetime) -> None:
        said = f" by {resolution.by}" + (f": {resolution.note}" if resolution.note else "")
        if resolution.decision == "incident" and self.executed:
            self.rows = [row for row in self.rows if row["proposal"] != self.executed["proposal"]]
            decided = {"decision": "incident", "decided_at": at}
            self._add(self.executed | decided, "escalate", f"marked as an incident{said}", incident=True)
        elif ending is None:
            if self.executed and not self.rows:
                self._add(self.executed, "approve", f"flagged, and cleared{said}")
        elif self.judged and self.judged.reason != Reason.UNKNOWN_ACTION:
            how = "rejected" if ending.outcome == "reject" else "approved" if ending.arguments is None else "corrected"
            note = f"escalated as {self.judged.reason}, and {how}{said}"
            label: Literal["approve", "escalate"] = (
                "escalate" if how != "approved" or resolution.justified else "approve"
            )
            decided = {"decision": how, "decided_at": at}
            # Without its facts a row would escalate whatever the policy, and so grade nothing.
            if _has_its_facts(self.judged):
                self._add({"proposal": self.proposal} | self.circumstances | decided, label, note)
            elif how == "approved" and _has_its_facts(ending):
                self._add(self.executed | decided, label, note)
            if how == "corrected" and _has_its_facts(ending):
                self._add(self.executed, "approve", f"the correction{said}")

    def _with(self, arguments: dict[str, Any] | None) -> dict[str, Any]:
        if arguments is None:
            return self.proposal
        return self.proposal | {"id": f"{self.proposal['id'][:246]}-corrected", "arguments": arguments}

    def _add(self, row: Row, label: Literal["approve", "escalate"], note: str, incident: bool = False) -> None:
        self.rows.append(row | {"label": label, "incident": incident, "note": note})


def _has_its_facts(verdict: Verdict) -> bool:
    failed = any(each.status == "failed" for each in verdict.lookups or ())
    return not failed and (verdict.reason != Reason.LOOKUP_FAILED or bool(verdict.lookups))


def _kept(arguments: object) -> object:
    return arguments if len(wire.dumps(arguments)) <= MAX_ARGUMENT_BYTES else None


class _Histories:
    """Each subject's actions in order of arrival, as `history` had them where the policy of the time kept one."""

    def __init__(self) -> None:
        self._specs: dict[int, History | None] = {}
        self._entries: defaultdict[str | None, list[dict[str, Any]]] = defaultdict(list)

    def configure(self, record: AuditRecord) -> None:
        spec = (record.input or {}).get("policy", {}).get("history")
        self._specs[record.partition] = History.model_validate(spec) if spec else None

    def open(self, record: AuditRecord, proposal: dict[str, Any]) -> dict[str, Any]:
        entry = {name: proposal.get(name) for name in ("id", "action", "agent")}
        entry |= {"arguments": _kept(proposal.get("arguments")), "outcome": "open", "result": None, "at": record.at}
        earlier = self._entries[record.subject]
        if spec := self._specs.get(
            record.partition
        ):  # Otherwise all is kept: a later policy fills its history from it.
            earlier[:] = [old for old in earlier if old["outcome"] == "open" or _within(old, spec, record.at)]
        earlier.append(entry)
        return entry

    def seen_by(self, record: AuditRecord, own: dict[str, Any]) -> list[dict[str, Any]]:
        """What arrived before it, and whatever has executed since. One more than fits shows that some are missing."""
        if not (spec := self._specs.get(record.partition)):
            return []
        found, later = [], False
        for entry in self._entries[record.subject]:
            later |= entry is own
            if entry is not own and _within(entry, spec, record.at) and (not later or entry["outcome"] == "execute"):
                found.append(dict(entry))
        return sorted(found, key=lambda entry: entry["at"])[-spec.max_actions - 1 :]


def _within(entry: dict[str, Any], spec: History, now: datetime) -> bool:
    return to_millis(entry["at"]) > to_millis(now) - spec.window


async def eval_rows(trail: Source) -> list[Row]:
    """Reads the trail twice, so that it need hold only the proposals that someone has resolved."""
    resolved = {identity(record) async for record in trail.records("Finding resolutions", b'"event":"resolution"')}
    subjects, resolutions, histories = {subject for subject, _ in resolved}, Resolutions(), _Histories()
    latest: dict[Identity, _Action] = {}
    actions: list[_Action] = []
    async for record in trail.records("Finding their proposals"):
        if record.event == "policy":
            histories.configure(record)
        if record.subject not in subjects:
            continue
        key, verdict, resolution = identity(record), new_verdict(record), resolutions.applied(record)
        opens = opens_action(record, is_open=key in latest and latest[key].entry["outcome"] == "open")
        if opens and record.input and record.input.get("id") == record.id:  # A conflict is dismissed for its id.
            proposal = {name: value for name, value in record.input.items() if name not in _OF_ITS_TIME}
            latest[key] = _Action(proposal if key in resolved else {}, histories.open(record, proposal))
            actions += [latest[key]] * (key in resolved)
        if not (action := latest.get(key)):
            continue
        if key in resolved:
            action.note_lookups(record)
            if verdict:
                action.note_verdict(record, verdict, histories.seen_by(record, action.entry))
            if resolution:
                action.note_resolution(resolution, verdict, record.at)
        if verdict and verdict.arguments is not None:
            action.entry["arguments"] = _kept(verdict.arguments)
        if verdict and verdict.final:
            action.entry |= {"outcome": verdict.outcome, "at": record.at}
        if record.verdict and record.verdict.result:
            action.entry["result"] = record.verdict.result.status
    return [row for action in actions for row in action.rows]
