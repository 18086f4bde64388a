"""Counts how often each agent draws each finding. No decision reads the counts."""

from collections import defaultdict

from secondpass.agents.store.expiring import ExpiringStore
from secondpass.schemas.base import Millis
from secondpass.schemas.state import Table, identity
from secondpass.schemas.verdict import Finding, Verdict

_KEPT = 30 * 86_400_000
_EXAMPLES = 3
_MOST_UNSAVED = 1000


class FindingCounts:
    """A runaway agent draws one finding thousands of times in a batch, so its record is rewritten once, by `save`."""

    def __init__(self, memory: ExpiringStore) -> None:
        self._memory = memory
        self._unsaved: dict[tuple[str, str, str], list[tuple[Millis, str, Finding]]] = defaultdict(list)
        self._count = 0

    def note(self, verdict: Verdict, now: Millis) -> None:
        if verdict.agent is None or verdict.action is None:
            return
        # Only names from the policy: a model or an agent must not be able to invent keys without bound.
        known = {each.id: each for each in verdict.findings if each.number or each.kind in ("rule", "limit", "plan")}
        for id, finding in known.items():
            self._unsaved[verdict.agent, verdict.action, id].append((now, verdict.subject, finding))
        self._count += 1
        if self._count >= _MOST_UNSAVED:
            self.save()

    def save(self) -> None:
        for (agent, action, id), drawn in self._unsaved.items():
            key, first, last = Table.EXPERIENCE.key(identity(agent, f"{action}/{id}")), drawn[0][0], drawn[-1][0]
            before = self._memory.get(key, first) or {"count": 0, "examples": []}
            latest = (finding.on_wire() | {"subject": subject} for _, subject, finding in reversed(drawn[-_EXAMPLES:]))
            examples = [*latest, *before["examples"]][:_EXAMPLES]
            record = {"agent": agent, "action": action, "id": id, "last_at": last}
            self._memory.put(key, record | {"count": before["count"] + len(drawn), "examples": examples}, last + _KEPT)
        self._unsaved.clear()
        self._count = 0
