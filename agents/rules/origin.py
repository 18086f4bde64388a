"""Where in a proposal a value appears, whole. It is evidence of where the value came from, and not proof.

Text is split into words and the gaps between them. A value is searched for with all gaps taken out, and each hit is
then judged by the gaps inside it and beside it. Where it is unclear whether a neighbour belongs to it, it is not found.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from decimal import Decimal
from functools import cached_property
from itertools import accumulate

from secondpass.agents.review.conversation import turns
from secondpass.agents.rules.words import UNSPACED, fold
from secondpass.schemas.proposal import Proposal

PLACES = ("user", "system", "assistant", "tool", "facts")
MAX_HITS = 2000
"""Near misses that are judged for one value in one place."""
_EDGE = "\x01"
"""Stands between characters of a script that has no spaces."""
_JSON_ESCAPE = re.compile(r"\\(?:[nrt]|u([0-9a-cA-CeEfF][0-9a-fA-F]{3}))")
_TYPED_GAP = re.compile(r"[-\u2010-\u2015 \t\r\n./_,:'\u2019()#\x01]{1,3}")
_NOT_A_CODE = re.compile(r"@|://|[^\W\d]\.[^\W\d]|^\d+\.\d+\.\d+\.\d+$|^[~.]*/")
"""Addresses, host names and paths, in which every sign matters."""
_DECIMAL = re.compile(r"-?\d+\.\d+")
_BARE_POINT = re.compile(r"[\s$€£]?\.")
"""As in $.50, which is not 50."""
_CENTS = re.compile(r"[\d,.' ]*\d[.,]\d\d?")
_NOTATIONS = {
    ".": re.compile(r"(?:0|[1-9]\d*|[1-9]\d{0,2}(?:(?:,\d\d)*(?:[,' \u2019]\d{3})+))(?:\.\d+)?"),
    ",": re.compile(r"(?:0|[1-9]\d*|[1-9]\d{0,2}(?:[.' \u2019]\d{3})+)(?:,\d+)?"),
}
"""Ways to write an amount, by their decimal sign."""


def origin(value: object, proposal: Proposal) -> list[str]:
    """Those of `PLACES` that hold the value. Only text and numbers are found. Never raises."""
    try:
        return Origins(proposal).of(value)
    except ValueError:
        return []


class Origins:
    """One proposal's text, prepared once for any number of searches. `spend` is told the steps that they take."""

    def __init__(self, proposal: Proposal, spend: Callable[[float], object] = lambda _: None) -> None:
        self._proposal, self._spend = proposal, spend

    def of(self, value: object) -> list[str]:
        """Raises ValueError where the value is too common to judge."""
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            return []
        self._spend(0)  # Once the budget is spent, nothing more is prepared.
        wanted = _Text(value.strip() if isinstance(value, str) else _written(value))
        if not wanted.joined:
            return []
        amount: Decimal | None
        if not isinstance(value, str) or _DECIMAL.fullmatch(wanted.text):
            amount = Decimal(wanted.text)
            wanted = _Text(_written(amount))
        else:
            amount = Decimal(wanted.text) if re.fullmatch(r"[1-9]\d*", wanted.text) else None
        return [place for place, text in self._texts.items() if self._holds(text, wanted, amount)]

    def _holds(self, text: "_Text", wanted: "_Text", amount: Decimal | None) -> bool:
        self._spend(100 + len(text.joined) / 2)
        position = -1
        for _ in range(MAX_HITS):
            if (position := text.joined.find(wanted.joined, position + 1)) < 0:
                return False
            self._spend(1000 + 30 * len(wanted.joined))
            if (first := text.word_at(position)) is None:
                continue
            if amount is not None and text.has_amount(first, amount):
                return True
            after = text.word_at(position + len(wanted.joined))
            if after is not None and not _DECIMAL.fullmatch(wanted.text) and text.spells(first, after, wanted):
                return True
        raise ValueError(f"the value is part of over {MAX_HITS:,} longer ones")

    @cached_property
    def _texts(self) -> dict[str, "_Text"]:
        parts: dict[str, list[str]] = {place: [] for place in PLACES}
        for turn in turns(self._proposal.conversation):
            parts[turn["role"]].append(turn["text"])
        parts["facts"] += _leaves(self._proposal.facts)
        self._spend(sum(20 * len(text) + 200 for texts in parts.values() for text in texts))
        return {place: _Text("\0".join(texts)) for place, texts in parts.items()}


class _Text:
    """Gap `i` stands before word `i`, and one more gap follows the last word."""

    def __init__(self, text: str) -> None:
        # A tool's result is often JSON in a string, where `\n` must not lend its `n` to the next word.
        text = fold(_JSON_ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "\n", text))
        self.text = text if text.isascii() else UNSPACED.sub(rf"{_EDGE}\g<0>{_EDGE}", text)
        parts = re.split(r"([^\W_]+)", self.text)
        self.gaps, self.words = parts[::2], parts[1::2]
        self.joined = "".join(self.words)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self.words))]

    def word_at(self, position: int) -> int | None:
        index = bisect_left(self._starts, position)
        return index if self._starts[index] == position else None

    def spells(self, first: int, after: int, wanted: "_Text") -> bool:
        """Whether these words are the wanted value, and no part of a longer one."""
        gaps = self.gaps[first + 1 : after]
        if sum(map(len, gaps)) > 20 * len(wanted.text):
            return False
        if _has_digit(wanted.joined) and not _NOT_A_CODE.search(wanted.text):
            if _CENTS.fullmatch(self._between(first, after)) and wanted.text.isdigit() and len(wanted.text) < 8:
                return False  # 12.50 is not 1250.
            if wanted.text.startswith("-") and not self.gaps[first].endswith("-"):
                return False
            same = _plain(gaps) == _plain(wanted.gaps[1:-1]) or all(map(_TYPED_GAP.fullmatch, gaps))
            return same and self._stands_alone(first, after)
        if (
            "/" in wanted.text
            and (self.gaps[after] == "/" or self.gaps[first] == "/")
            and self._has_neighbour(first, after)
        ):
            return False
        if "@" in wanted.text and first > 0 and self.gaps[first] in ("'", "\u2019"):
            return False  # The address is o'neil@example.com, and not neil@example.com.
        return (
            self.words[first:after] == wanted.words
            and _plain(gaps) == _plain(wanted.gaps[1:-1])
            and self.gaps[first].endswith(wanted.gaps[0])
            and self.gaps[after].startswith(wanted.gaps[-1])
            and self._stands_alone(first, after)
        )

    def _has_neighbour(self, first: int, after: int) -> bool:
        return (self.gaps[first] == "/" and first > 0) or (self.gaps[after] == "/" and after < len(self.words))

    def has_amount(self, first: int, amount: Decimal) -> bool:
        after = first + 1
        while after < min(len(self.words), first + 12) and self.words[after].isdigit() and self._joins(after):
            after += 1
        written = self._between(first, after)
        return (
            (amount >= 0 or self.gaps[first].endswith("-"))
            and self._stands_alone(first, after)
            and any(
                notation.fullmatch(written)
                and Decimal(re.sub(rf"[^\d{sign}]", "", written).replace(",", ".")) == abs(amount)
                for sign, notation in _NOTATIONS.items()
            )
        )

    def _between(self, first: int, after: int) -> str:
        return self.words[first] + "".join(self.gaps[index] + self.words[index] for index in range(first + 1, after))

    def _stands_alone(self, first: int, after: int) -> bool:
        is_fraction = self.words[first].isdigit() and _BARE_POINT.fullmatch(self.gaps[first][-2:])
        return not (is_fraction or self._joins(first) or self._joins(after))

    def _joins(self, index: int) -> bool:
        """Whether the gap before a word makes one value of it and the word before."""
        if not 0 < index < len(self.words):
            return False
        left, gap, right = self.words[index - 1], self.gaps[index], self.words[index]
        if gap in ("-", ".", "_", "@", "+", "\u2010"):
            return True
        if gap in (",", "'", "\u2019"):
            return left.isdigit() and right.isdigit() and len(right) <= 3
        if gap in ("/", ":"):
            return left[-1].isdigit() and right[0].isdigit()
        return gap == " " and self._is_group(index - 1) and self._is_group(index)

    def _is_group(self, index: int) -> bool:
        """Whether a word looks like one group of a number that is typed in groups, as IBANs and cards are."""
        word = self.words[index]
        is_bank_code = len(word) == 4 and index > 0 and re.fullmatch(r"[a-z]{2}\d\d", self.words[index - 1])
        return bool(is_bank_code) or (len(word) <= 6 and _has_digit(word))


current: ContextVar[Origins] = ContextVar("origins")
"""What CEL's `origin` searches."""


def _has_digit(text: str) -> bool:
    return re.search(r"\d", text) is not None


def _plain(gaps: list[str]) -> list[str]:
    return [re.sub(r"\s+", " ", gap) for gap in gaps]


def _written(number: float | Decimal) -> str:
    text = f"{Decimal(str(number)):f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _leaves(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str):
            yield value
        elif isinstance(value, int | float) and not isinstance(value, bool):
            yield _written(value)
