"""Fills a new limit, or a new history, with what the audit trail says has already happened."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any

from secondpass.agents.engine import edits, erasure, limits, shared_limits, unfinished
from secondpass.agents.engine.configuration import HISTORY
from secondpass.agents.engine.events import Step
from secondpass.agents.rules import checks
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.agents.store.history import past_action
from secondpass.agents.store.state import State, recall
from secondpass.schemas import wire
from secondpass.schemas.base import Millis, to_millis
from secondpass.schemas.policy_change import Backfill, EarlierAction
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.state import Table, identity
from secondpass.schemas.verdict import Verdict

_MOST_BYTES = 256 * 1024
_NO_EFFECT = ("A repeat", "Ignored")
"""How a record's note begins if its input changed no case. Not every repeat has a verdict to say so."""


def apply(state: State, step: Step, backfill: Backfill) -> None:
    kept_for, history = state.meta.kept_for, state.rulebook.policy.history
    for action in backfill.actions:
        if (ended := state.ended(action.subject, action.id)) and ended.decided_at == action.at:
            # A `failed` result frees places by the number and the shared windows that are remembered with the id.
            action = action.model_copy(update={"number": ended.number})
            if shared := {place.window for place in action.places if place.shared}:
                notes = ended.rest | {"places": sorted({*ended.rest.get("places", ()), *shared})}
                state.remember(recall(state.settings.prefix, action.subject, action.id, ended), ended.number, notes)
        if not unfinished.add_places(state, step, action):
            shared_limits.count_anew(state, step, action)
        if action.past and history and action.at + kept_for[HISTORY] > state.now:
            state.history.add(action.subject, action.number, action.past, kept_for[HISTORY], history.max_actions)
        for key in action.erased_from or ():
            if key == HISTORY:
                erasure.lose_history(state, action.subject, action.at, action.at + kept_for[key])
            else:
                state.memory.put(Table.UNCOUNTED.key(identity(action.subject, key)), 1, action.at + kept_for[key])
    if backfill.last:
        state.meta.unfilled = []


class EarlierActions:
    """Follows one partition's audit records, in order, and works out what some windows of a new policy must hold."""

    def __init__(self, rulebook: Rulebook, keys: Collection[str], now: Millis) -> None:
        self._rulebook, self.keys, policy = rulebook, frozenset(keys), rulebook.policy
        windows = {limit.key: limit.spec.window for action in rulebook.actions.values() for limit in action.limits}
        windows[HISTORY] = policy.history.window if policy.history else 0
        self._since = {key: now - windows[key] for key in keys}
        self.since = min(self._since.values())
        self.read_from = self.since - max(queue.expires_after for queue in policy.queues.values()) - policy.max_age
        """Most actions that ended within a window were proposed since. An outage or an older policy allows earlier."""
        if any(action.executed_by == "caller" for action in policy.actions.values()):
            self.read_from -= policy.remember  # For so long an approval can wait to be collected.
        self.unread = False
        """One ended whose proposal was not among the records that were followed."""
        self.skipped = False
        """The trail has records before `read_from`."""
        self.seq = 0
        self.uncounted = 0
        """Executions that a window should count, and whose amount or key cannot be worked out."""
        self.deleted = False
        """A window reaches back before the trail's first remaining record."""
        self.accepted = False
        """The latest policy came into force with `--accept-empty-windows`."""
        self._policy = ""
        self._open: dict[tuple[str, str], dict[str, Any]] = {}
        self._ended: list[EarlierAction] = []
        self._latest: dict[tuple[str, str], int] = {}
        self._uncollected: set[tuple[str, str]] = set()

    def follow(self, record: dict[str, Any]) -> None:
        self.seq, given, said = record["seq"], record.get("input"), record.get("verdict")
        key = record.get("subject", ""), record.get("id", "")
        if said and said["repeat"] and said.get("executed_by") == "caller" and key in self._latest:
            self._note_runner(key, said.get("runner") or said.get("result"), record["at"])
        if record.get("note", "").startswith(_NO_EFFECT):
            return
        if record["event"] in ("proposal", "unreadable") and given and given.get("id") == key[1]:
            self._open.setdefault(key, given if record["event"] == "proposal" else {})
        elif record["event"] == "lookup" and given and key in self._open and given["status"] == "found":
            self._open[key]["facts"] = (self._open[key].get("facts") or {}) | {given["name"]: given.get("value")}
        elif record["event"] == "policy" and given:
            self.accepted = given["accept_empty_windows"] or (self.accepted and record["policy"] == self._policy)
            self._policy = record["policy"]
        elif record["event"] == "erasure" and record.get("notice", {}).get("status") == "applied":
            self._forget(key[0])
        if said and said.get("result") and key in self._latest:
            self._note_result(self._latest[key], said["result"]["status"])
        elif said and not said["repeat"] and said["outcome"] != "escalate":
            # Version 1 did not record a case's number, so its record's stands in, below all real ones.
            given, number = self._open.pop(key, None), record.get("number", -self.seq)
            self._latest.pop(key, None)  # Of an earlier use of the id.
            self._end(Verdict.model_validate(said), given, number, erased="sealed" in record)

    def backfills(self, max_bytes: int, *, by_subject: bool = False) -> Iterator[Backfill]:
        """`by_subject` gives each record one subject, under whose key it can be sealed."""
        actions: list[EarlierAction] = []
        size, most = 0, min(max_bytes // 8 if by_subject else max_bytes, _MOST_BYTES)  # Its effects are written too.
        for action in sorted(self._ended, key=lambda action: action.subject) if by_subject else self._ended:
            size += len(wire.dumps(action))
            if actions and (size > most or (by_subject and action.subject != actions[0].subject)):
                yield Backfill(actions=actions)
                actions, size = [], len(wire.dumps(action))
            actions.append(action)
        if by_subject and actions:  # The last is for the whole partition, and must outlast any erasure.
            yield Backfill(actions=actions)
        yield Backfill(actions=[] if by_subject else actions, last=True)

    def _forget(self, subject: str) -> None:
        """What was read before its erasure, or was never sealed, must not come back under its next key."""
        for index, action in enumerate(self._ended):
            if action.subject == subject and action.past:
                self._ended[index] = action.model_copy(update={"past": None, "erased_from": [HISTORY]})

    def _end(self, verdict: Verdict, given: dict[str, Any] | None, number: int, *, erased: bool) -> None:
        at, action = to_millis(verdict.decided_at), self._rulebook.actions.get(verdict.action or "")
        latest = at + (self._rulebook.policy.remember if verdict.executed_by == "caller" and not verdict.runner else 0)
        wanted = {key for key, since in self._since.items() if (at if key == HISTORY else latest) > since}
        counted = wanted & {limit.key for limit in action.limits} if action and verdict.outcome == "execute" else set()
        if erased and verdict.action and (lost := counted | (wanted & {HISTORY})):
            # The subject's own windows fail closed for that subject alone. A shared one would do so for everyone.
            shared = {limit.key for limit in action.limits if limit.spec.scope == "all"} if action else set()
            self.uncounted += bool(counted & shared)
            subject, id = verdict.subject, verdict.id
            self._ended.append(EarlierAction(subject=subject, id=id, number=number, at=at, erased_from=sorted(lost)))
            return
        if not (counted or HISTORY in wanted):
            return
        if not given:
            self.unread |= given is None and verdict.action is not None and verdict.id[0] != "@"
            self.uncounted += verdict.outcome == "execute"
            return
        given |= {} if verdict.arguments is None else {"arguments": verdict.arguments}
        found = {each.name: each.status == "found" for each in verdict.lookups or ()}
        hosts_stand = all(finding.id != edits.OUTDATED_FACTS for finding in verdict.findings)
        facts = (given.get("facts") or {}).items()
        given["facts"] = {name: fact for name, fact in facts if found.get(name, hosts_stand)}  # Those that it ran on.
        proposal = Proposal.model_validate(given)
        is_what_ran = counted and proposal.digest == verdict.digest
        claims = checks.claims_of(self._rulebook, proposal, at) if is_what_ran else []
        places = [limits.as_stored(claim) for claim in claims if claim.key in counted]
        self.uncounted += len(places) < len(counted)
        past = past_action(proposal, verdict.outcome, at) if HISTORY in wanted else None
        self._latest[key := (verdict.subject, verdict.id)] = len(self._ended)
        (self._uncollected.add if latest > at else self._uncollected.discard)(key)
        self._ended.append(
            EarlierAction(subject=verdict.subject, id=verdict.id, number=number, at=at, places=places, past=past)
        )

    def _note_runner(self, key: tuple[str, str], runner: object, at: str) -> None:
        if not runner:
            self._uncollected.add(key)
        elif key in self._uncollected:
            self._uncollected.remove(key)
            collected = {"collected_at": to_millis(datetime.fromisoformat(at))}
            self._ended[self._latest[key]] = self._ended[self._latest[key]].model_copy(update=collected)

    def _note_result(self, index: int, status: str) -> None:
        action = self._ended[index]
        past = action.past and action.past.model_copy(update={"result": status})
        self._ended[index] = action.model_copy(
            update={"past": past, "places": [] if status == "failed" else action.places}
        )
