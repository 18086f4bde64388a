"""Applies `context.hide`: the values at its paths are hidden there, and wherever else in the evidence they stand."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any
from urllib.parse import quote

HIDDEN = "[hidden]"
MAX_SPELLINGS = 20_000
MAX_SEARCH = 200_000_000
"""Spellings times characters of evidence."""
_MAX_MATCHES = 200_000
_KEY_CHARS = 64
_DISTINCTIVE = 3
"""A value with fewer letters and digits, such as 42, is hidden elsewhere only beside its own key."""
_UNMISTAKABLE = 8
"""A value with as many is found inside longer words too, and however it is spaced or punctuated."""

_BREAK = "\0"
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_ESCAPED_SIGN = r"\\[nrt]|\\u00(?i:2[0-9a-f]|3[a-f]|40|60)|&(?:#0?39|#x27|apos|quot|amp);"
"""A line break or punctuation, as it stands in HTML and in the JSON that Go and .NET write."""
# Scripts that join their words count a character at a time. An escaped sign is matched only to be passed over.
_WORD = re.compile(rf"{_ESCAPED_SIGN}|([{_UNSPACED}\0]|[^\W_{_UNSPACED}]+)")


class TooMuchToHide(ValueError):
    """Searching the evidence for the hidden values would hold up the gate."""


def hide(value: Any, path: list[str], mark: str = HIDDEN) -> Any:
    if not path:
        return mark
    if isinstance(value, list):
        rest = path[1:] if path[0] == "*" else path
        return [hide(item, rest, mark) for item in value]
    if isinstance(value, dict):
        return {key: hide(item, path[1:], mark) if path[0] in ("*", key) else item for key, item in value.items()}
    return value


def values_at(value: Any, path: list[str], key: str = "") -> Iterator[tuple[str, Any]]:
    """Each string, number and boolean that `hide` would cover, with the key that it stands under."""
    if isinstance(value, list):
        rest = path[1:] if path[:1] == ["*"] else path
        for item in value:
            yield from values_at(item, rest, key)
    elif isinstance(value, dict):
        for name, item in value.items():
            if not path or path[0] in ("*", name):
                yield from values_at(item, path[1:], name)
    elif not path and value is not None:
        yield key, value


def hide_everywhere(document: Any, hidden: Iterable[tuple[str, Any]]) -> Any:
    """Hides what `values_at` found, in any string, number or key of the document. Raises `TooMuchToHide`."""
    pairs = {(key, _written(value)) for key, value in hidden}
    if not pairs:
        return document
    if len(pairs) > MAX_SPELLINGS:
        raise TooMuchToHide(f"context.hide covers {len(pairs):,} values, and the limit is {MAX_SPELLINGS:,}.")
    texts: dict[str, None] = {}
    _rewrite(document, texts.setdefault, set())
    scrubbed = dict(zip(texts, _scrub(list(texts), _spellings(pairs)), strict=True))
    return _rewrite(document, scrubbed.get, pairs)


def _rewrite(node: Any, new: Callable[[str], str | None], pairs: set[tuple[str, str]], key: str = "") -> Any:
    if isinstance(node, list):
        return [_rewrite(item, new, pairs, key) for item in node]
    if isinstance(node, dict):
        result = {}
        for number, (name, item) in enumerate(node.items(), 1):
            if (renamed := new(name) or name) != name and (renamed in result or renamed in node):
                renamed = f"{renamed} {number}"  # Two hidden keys must not become one.
            result[renamed] = _rewrite(item, new, pairs, name)
        return result
    if node is None:
        return None
    if (key, text := _written(node)) in pairs:
        return HIDDEN
    if (scrubbed := new(text) or text) == text or isinstance(node, bool):
        return node
    return scrubbed if isinstance(node, str) else HIDDEN if scrubbed.lstrip("-") == HIDDEN else node


def _written(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _spellings(pairs: set[tuple[str, str]]) -> dict[str, set[str] | None]:
    """By their letters and digits alone, the spellings to find. None stands for any spacing and punctuation."""
    found: dict[str, set[str] | None] = {}
    for key, text in pairs:
        if len(_letters(text)) < (_DISTINCTIVE if text.isascii() else 2) or text in ("True", "False"):
            if _letters(end_of_key := key[-_KEY_CHARS:]) and _letters(text):
                found[_letters(f"{end_of_key} {text}")] = None
            continue
        # As it stands inside a tool's JSON, inside a URL, and with its accents encoded either way. Only `json` escapes.
        forms = {text, json.dumps(text)[1:-1], quote(text, safe="", errors="replace")}
        for form in forms | {unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}:
            if len(letters := _letters(form)) >= _UNMISTAKABLE:
                found[letters] = None
            elif letters and (exact := found.setdefault(letters, set())) is not None:
                exact.add(_exact(form))
    return found


def _letters(text: str) -> str:
    return "".join(_WORD.findall(text)).replace(_BREAK, "").casefold()


def _exact(text: str) -> str:
    """Keeps 12.50 apart from 1250, and not 1,250."""
    return ".".join(filter(None, _WORD.findall(text.replace(",", "")))).casefold()


def _scrub(texts: list[str], spellings: Mapping[str, set[str] | None]) -> list[str]:
    """Searches all the texts at once, reduced to their letters and digits, and maps each match back to its words."""
    whole = _BREAK.join(text.replace(_BREAK, " ") for text in texts)
    if len(whole) * len(spellings) > MAX_SEARCH:
        raise TooMuchToHide(f"context.hide covers too many values to search for in {len(whole):,} characters.")
    words = [word for word in _WORD.finditer(whole) if word[1]]
    folded = [word[1].casefold() for word in words]
    offsets, letters = [0, *accumulate(map(len, folded))], "".join(folded)
    spans, matches = [], 0
    for wanted, exact in spellings.items():
        at = letters.find(wanted)
        while at >= 0:
            if (matches := matches + 1) > _MAX_MATCHES:
                raise TooMuchToHide(f"The values in context.hide occur more than {_MAX_MATCHES:,} times.")
            first, last = bisect_right(offsets, at) - 1, bisect_right(offsets, at + len(wanted) - 1) - 1
            start, end = words[first].start(), words[last].end()
            whole_words = offsets[first] == at and offsets[last + 1] == at + len(wanted)
            found = whole_words or len(wanted) >= _UNMISTAKABLE
            if found := found and (exact is None or _exact(whole[start:end]) in exact):
                spans.append((start, end))
            at = letters.find(wanted, at + (len(wanted) if found else 1))
    pieces, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += [whole[position:start], HIDDEN]
        position = max(position, end)
    scrubbed = ("".join(pieces) + whole[position:]).split(_BREAK)
    return [old if new == old.replace(_BREAK, " ") else new for old, new in zip(texts, scrubbed, strict=True)]
