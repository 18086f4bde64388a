"""Which calls wait on which identity, and who has leave to act.

The gate gives one verdict however many calls and processes have asked. That verdict echoes the `traceparent` of the
record that opened the case, and each record that a client sends has a span id of its own. So a client can tell whether
that record was its own. If so, it passes the leave to one call.
"""

import asyncio
import re
import secrets
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from secondpass.schemas.verdict import Verdict

MAX_UNATTENDED = 50_000
_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-([0-9a-f]{2})")

Inbox = asyncio.Queue[Verdict | None]
"""None: the client is closing."""


@dataclass(slots=True)
class _Entry:
    inboxes: set[Inbox] = field(default_factory=set)
    traceparents: set[str] = field(default_factory=set)
    """Of our records that may have opened a case which is still undecided."""
    leave: Verdict | None = None
    """An approval of ours that no call has been given yet."""


class PendingCalls:
    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], _Entry] = {}
        self._unattended: OrderedDict[tuple[str, str], None] = OrderedDict()

    @contextmanager
    def listen(self, subject: str, id: str) -> Iterator[Inbox]:
        """Receives every verdict on this identity, and on records that claimed it."""
        key, inbox = (subject, id), Inbox()
        entry = self._entries.setdefault(key, _Entry())
        entry.inboxes.add(inbox)
        self._unattended.pop(key, None)
        try:
            yield inbox
        finally:
            entry.inboxes.remove(inbox)
            self._tidy(key, entry)

    def stamp(self, subject: str, id: str, traceparent: str | None) -> str:
        """The header for a proposal about to be sent, while listening. As W3C asks, a bad one starts a new trace."""
        given = _TRACEPARENT.fullmatch(traceparent) if isinstance(traceparent, str) else None
        trace, flags = given.groups() if given else (secrets.token_hex(16), "01")
        # Never the caller's span id: a retried request or a redelivered job brings the same one to another process.
        header = f"00-{trace}-{secrets.token_hex(8)}-{flags}"
        self.claim(subject, id, header)
        return header

    def claim(self, subject: str, id: str, traceparent: str) -> None:
        """While listening: an approval that echoes this is ours."""
        self._entries[subject, id].traceparents.add(traceparent)

    def hear(self, data: dict[str, Any]) -> None:
        key = data["subject"], data.get("proposed_id") or data["id"]
        if (entry := self._entries.get(key)) is None:
            return
        verdict = Verdict.model_validate(data)
        if verdict.proposed_id is None and verdict.final:
            if verdict.result:
                entry.leave = None
            elif verdict.outcome == "execute" and not verdict.repeat and verdict.traceparent in entry.traceparents:
                entry.leave = verdict
            entry.traceparents.clear()
        for inbox in entry.inboxes:
            inbox.put_nowait(verdict)
        self._tidy(key, entry)

    def hand_over(self, verdict: Verdict) -> Verdict:
        """The verdict as a call may see it: of all that ask, at most one gets `execute` without `repeat`."""
        if verdict.outcome != "execute":
            return verdict
        key = verdict.subject, verdict.id
        entry = self._entries.get(key)
        if entry is None or entry.leave is None or entry.leave.content != verdict.content:
            return verdict.model_copy(update={"repeat": True})
        leave, entry.leave = entry.leave, None
        self._tidy(key, entry)
        return leave

    def close(self) -> None:
        for entry in self._entries.values():
            for inbox in entry.inboxes:
                inbox.put_nowait(None)

    def _tidy(self, key: tuple[str, str], entry: _Entry) -> None:
        if entry.inboxes:
            return
        # Kept for a call that asks again. Forgetting one is safe: its approval then comes as a repeat.
        if entry.traceparents or (entry.leave and entry.leave.executed_by == "caller"):
            self._unattended[key] = None
            if len(self._unattended) > MAX_UNATTENDED:
                del self._entries[self._unattended.popitem(last=False)[0]]
        else:
            self._unattended.pop(key, None)
            del self._entries[key]
