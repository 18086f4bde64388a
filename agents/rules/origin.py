"""Where in a proposal a value appears, whole. It is evidence of where the value came from, and not proof."""

import re
import unicodedata
from collections.abc import Iterator
from contextvars import ContextVar
from decimal import Decimal
from functools import cached_property

from secondpass.agents.review.conversation import turns
from secondpass.schemas.proposal import Proposal

PLACES = ("user", "system", "assistant", "tool", "facts")


def origin(value: object, proposal: Proposal) -> list[str]:
    """Those of `PLACES` that hold the value. Only text and numbers are found."""
    return Origins(proposal).of(value)


class Origins:
    """One proposal's text, prepared once for any number of searches."""

    def __init__(self, proposal: Proposal) -> None:
        self._proposal = proposal

    def of(self, value: object) -> list[str]:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            return []
        text = _fold(value) if isinstance(value, str) else _written(value)
        if not text.strip():
            return []
        pattern = re.compile(rf"(?<!\w){re.escape(text)}(?!\w)")
        return [place for place in PLACES if pattern.search(self._texts[place])]

    @cached_property
    def _texts(self) -> dict[str, str]:
        parts: dict[str, list[str]] = {place: [] for place in PLACES}
        for turn in turns(self._proposal.conversation):
            parts[turn["role"]].append(turn["text"])
        parts["facts"] += _leaves(self._proposal.facts)
        return {place: _fold("\0".join(texts)) for place, texts in parts.items()}


current: ContextVar[Origins] = ContextVar("origins")


def in_current_proposal(value: object) -> list[str]:
    return current.get().of(value)


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _written(number: float) -> str:
    return f"{Decimal(repr(number)).normalize():f}"


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, str):
        yield value
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield _written(value)
