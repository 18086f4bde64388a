"""Text as a reader sees it: without case, width or invisible characters, and split into the words of its script."""

import re
import unicodedata
from collections.abc import Callable, Sequence

# Characters that show nothing, other than those of category Cf: joiners, fillers and variation selectors.
_INVISIBLE = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_ASCII_WORDS = re.compile(r"[a-z0-9]+|\S")
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1100-\u11ff\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7ff\uf900-\ufaff\U00020000-\U0003ffff]"
)
"""Thai, Lao, Tibetan, Burmese, Khmer, Chinese, Japanese and Korean, where no space need end a word."""
_RETYPED = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u2010\u0131άέήίόύώё", "'''\"\"-iαεηιουωе")  # noqa: RUF001
"""What phones and models put for quotes and hyphens, and letters that lose a dot or accent in capitals or in haste."""
_OPTIONAL_MARKS = re.compile("[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u0652\u0670]")
"""The vowel points of Hebrew and Arabic, and the stroke that stretches an Arabic word."""


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = _each(text, lambda char: "" if _is_invisible(char) else unicodedata.normalize("NFKD", char).casefold())
    # Normalising sorts each run of accents, in time that grows with the square of its length. Real text has a few.
    if accents := "".join(char for char in set(text) if unicodedata.combining(char)):
        text = re.sub(f"([{accents}]{{30}})[{accents}]+", r"\1", text)
    return unicodedata.normalize("NFC", text.replace("i\u0307", "i"))  # The Turkish capital İ folds to these two.


def mentions(text: str, phrases: Sequence[str]) -> bool:
    """Whether any phrase stands in the text as whole words."""
    if not all(isinstance(phrase, str) for phrase in phrases):
        raise TypeError("mentions needs a list of text")
    words = f" {_spaced(text)} "
    return any(wanted and f" {wanted} " in words for wanted in map(_spaced, phrases))


def mentions_in_ascii(text: str, phrases: Sequence[str]) -> bool:
    """`mentions` as core version 1 had it, where only ASCII letters and digits make a word."""

    def plain(text: str) -> str:
        visible = (char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")
        return " ".join("".join(visible).casefold().split())

    text = plain(text)
    return any(re.search(rf"(?<![a-z0-9]){re.escape(plain(phrase))}(?![a-z0-9])", text) for phrase in phrases)


def _spaced(text: str) -> str:
    """One space between words, where each sign, and each character of an unspaced script, is a word."""
    if not (text := fold(text)).isascii():  # Not in `fold`: to `origin`, an address that only looks alike is another.
        text = _OPTIONAL_MARKS.sub("", text).translate(_RETYPED)
    return " ".join(_ASCII_WORDS.findall(text) if text.isascii() else _each(text, _set_apart).split())


def _set_apart(char: str) -> str:
    return char if unicodedata.category(char)[0] in "LMN" and not UNSPACED.match(char) else f" {char} "


def _is_invisible(char: str) -> bool:
    return unicodedata.category(char) == "Cf" or bool(_INVISIBLE.match(char))


def _each(text: str, change: Callable[[str], str]) -> str:
    return text.translate({ord(char): change(char) for char in set(text)})
