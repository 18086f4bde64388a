"""Remembers the id under which a call is waiting for a person, so that the same call can collect the answer later.

Coding agents and MCP hosts give each attempt a new id, and may restart in between. This is only a hint: the gate still
checks that the action and arguments are those of the case, and lets one caller run it.
"""

import os
import time

_FORGET_AFTER = 30 * 86_400


class WaitingCalls:
    """From a call, as text, to a proposal's id. One small file each, under ~/.local/state/secondpass."""

    def __init__(self, gate: str) -> None:
        home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self._gate, self._folder = gate, os.path.join(home, "secondpass", "waiting")

    def get(self, call: str, /) -> str | None:
        if not self._any():
            return None
        try:
            with open(self._file(call), encoding="ascii", errors="replace") as file:
                found = file.read()
        except FileNotFoundError:
            return None
        return found if found.isalnum() else None  # It goes into a URL.

    def __setitem__(self, call: str, id: str, /) -> None:
        os.makedirs(self._folder, mode=0o700, exist_ok=True)
        for entry in os.scandir(self._folder):
            self._remove(entry.path, older_than=time.time() - _FORGET_AFTER)
        with open(draft := os.path.join(self._folder, os.urandom(8).hex()), "w", encoding="utf-8") as file:
            file.write(id)
        os.replace(draft, self._file(call))

    def pop(self, call: str, _: None = None, /) -> None:
        if self._any():
            self._remove(self._file(call))

    def _any(self) -> bool:
        """Usually nothing is waiting, and then `hashlib` need not be imported."""
        return os.path.isdir(self._folder) and bool(os.listdir(self._folder))

    def _file(self, call: str) -> str:
        from hashlib import sha256

        return os.path.join(self._folder, sha256(f"{self._gate}\n{call}".encode(errors="replace")).hexdigest())

    @staticmethod
    def _remove(path: str, older_than: float = float("inf")) -> None:
        try:
            if os.stat(path).st_mtime < older_than:
                os.remove(path)
        except FileNotFoundError:  # Another process was first.
            return
