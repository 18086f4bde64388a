"""Who is asking, and how much each may ask."""

import hashlib
import re
import time
from collections.abc import Callable
from pathlib import Path

from secondpass.ops.terminal.failure import Failure

_TOKEN = re.compile(r"[!-~]{16,}")


class Tokens:
    """A file of `AGENT TOKEN` lines. An agent may have several, so that one can be replaced without downtime."""

    def __init__(self, path: Path) -> None:
        self._agents: dict[bytes, str] = {}
        try:
            lines = path.read_text("utf-8-sig").splitlines()
        except UnicodeDecodeError:
            raise Failure(f"{path} is not UTF-8 text") from None
        for number, line in enumerate(lines, 1):
            words = line.split()
            if not words or words[0].startswith("#"):
                continue
            # No message quotes the line, since any part of it may be a secret.
            if len(words) != 2 or len(words[0]) > 256 or not words[0].isprintable():
                raise Failure(f"{path}, line {number}: write an agent's name, a space and its token")
            if not _TOKEN.fullmatch(words[1]):
                raise Failure(f"{path}, line {number}: a token is 16 or more ASCII characters: openssl rand -hex 24")
            if self._agents.setdefault(_hash(words[1]), words[0]) != words[0]:
                raise Failure(f"{path}, line {number}: another agent has the same token")
        if not self._agents:
            raise Failure(f"{path} has no tokens")
        self.agents = frozenset(self._agents.values())

    def agent(self, authorization: str) -> str | None:
        """Looks up a hash, so the time that it takes says nothing of the tokens."""
        scheme, _, token = authorization.partition(" ")
        return self._agents.get(_hash(token.strip())) if scheme.lower() == "bearer" else None


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Allowance:
    """One agent's share: a bucket of requests that holds a second's worth, and a cap on those under way."""

    def __init__(self, rate: float, at_once: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate, self._at_once, self._clock = rate, at_once, clock
        self._left = self._full = max(1.0, rate)
        self._at, self._under_way = clock(), 0

    def enter(self) -> float:
        """0, after which `exit` must be called; or else the seconds to wait."""
        now = self._clock()
        self._left, self._at = min(self._full, self._left + (now - self._at) * self._rate), now
        if self._left < 1:
            return (1 - self._left) / self._rate
        if self._under_way >= self._at_once:
            return 1
        self._left -= 1
        self._under_way += 1
        return 0

    def exit(self) -> None:
        self._under_way -= 1
