"""Picks the few turns that a reviewer sees first. It is a guess, so the page also offers the whole conversation."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from math import log
from typing import Any

from secondpass.ops.console.screen.rows import Row
from secondpass.schemas.base import clip
from secondpass.schemas.verdict import Finding

_TURNS, _EXCERPT = 3, 240
_WORD = re.compile(r"[^\W_]{3,}")


def bearing_turns(turns: Sequence[Row], arguments: Sequence[Row], findings: Sequence[Finding]) -> list[dict[str, Any]]:
    """In order: those that a finding points at, the user's last and what it answers, and the closest in words."""
    words = [_words(turn["text"]) for turn in turns]
    spread = Counter(word for some in words for word in some)
    wanted = _words(" ".join(f"{row['json']} {row.get('names', '')}" for row in arguments[:50]))
    claimed = _words(" ".join(f"{found.claim} {found.fix}" for found in findings))

    def weight(some: set[str]) -> float:
        """A word counts for more the fewer turns hold it, and double in a finding."""
        return sum(
            (1 + (word in claimed)) * log(1 + len(turns) / max(spread[word], 1)) for word in some & (wanted | claimed)
        )

    users = [at for at, turn in enumerate(turns) if turn["role"] == "user"]
    users.sort(key=lambda at: (weight(words[at]), at), reverse=True)
    pointed = [at for at, turn in enumerate(turns) if turn["findings"]]
    last = max(users, default=0)
    answered = [at for at in range(last) if turns[at]["role"] == "assistant"][-1:]
    picks = dict.fromkeys([*sorted(users)[-1:], *users[:1], *answered, *users, *reversed(range(len(turns)))])
    chosen = range(len(turns)) if len(turns) <= _TURNS + 1 else sorted({*pointed[:2], *list(picks)[:_TURNS]})
    return [{"at": at, "excerpt": _excerpt(turns[at]["text"], weight)} for at in chosen]


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _excerpt(text: str, weight: Callable[[set[str]], float]) -> str | None:
    """The stretch that weighs most, from the start of a sentence. None where the whole is short."""
    if len(text) <= _EXCERPT and text.count("\n") < 4:
        return None
    text = " ".join(text.split())
    starts = [0, *(found.end() for found in re.finditer(r"[.!?:。] ", text[:20_000]))]
    start = max(starts, key=lambda at: weight(_words(" ".join(text[at : at + _EXCERPT].split()[:-1]))))
    return ("…" if start else "") + clip(text[start:], _EXCERPT)
