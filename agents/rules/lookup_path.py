"""A look-up's path: text with CEL between braces, filled in so that no value can lead anywhere else."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

from secondpass.agents.rules.cel_environment import ExpressionError, parses
from secondpass.agents.rules.cel_functions import exact
from secondpass.agents.rules.expressions import NUL_SIGN, Expressions, Unknown
from secondpass.agents.rules.scope import Scope
from secondpass.schemas.base import clip
from secondpass.schemas.policy import Lookup

MAX_PATH = 4000
"""Characters. Common servers refuse a request line of 8 KB."""


class CompiledLookup:
    def __init__(self, spec: Lookup, scope: Scope) -> None:
        texts, self._sources = split(spec.path)
        self._texts = [quote(text, safe="/?&=%:@!$'()*+,;") for text in texts]
        self._values = Expressions(self._sources, scope)
        self.service = spec.service
        self.needs = frozenset(found[1] for found in self._values.references if found[0] == "facts")
        """The earlier look-ups that its path reads."""

    def path(self, arguments: Mapping[str, Any], subject: str, facts: Mapping[str, Any]) -> str:
        """Percent-encoded. Raises ValueError with the cause."""
        values = self._values.evaluate({"args": arguments, "subject": subject, "facts": facts})
        path = self._texts[0]
        for source, value, text in zip(self._sources, values, self._texts[1:], strict=True):
            try:
                path += _encoded(value, in_query="?" in path) + text
            except ValueError as error:
                raise ValueError(f"{{{clip(source, 100)}}} cannot go in the path: {error}") from None
        if len(path) > MAX_PATH:
            raise ValueError(f"the path would be longer than {MAX_PATH} characters")
        return path


def split(path: str) -> tuple[list[str], list[str]]:
    """The plain parts, and the expressions between them. Raises ExpressionError."""
    texts, sources = [], []
    while "{" in path:
        text, _, path = path.partition("{")
        # An expression may hold braces of its own, so it ends at the first one where it is whole.
        ends = [found.start() for found in re.finditer("}", path)]
        if not ends:
            raise ExpressionError("a { is never closed")
        end = next((end for end in ends if parses(path[:end])), ends[0])
        texts.append(text)
        sources.append(path[:end])
        path = path[end + 1 :]
    _check_texts([*texts, path])
    return [*texts, path], sources


def _check_texts(texts: Sequence[str]) -> None:
    outline = "x".join(texts)
    if "}" in outline:
        raise ExpressionError("a } closes nothing; write %7D for the character itself")
    if "#" in outline:
        raise ExpressionError("what follows # is never sent; write %23 for the character itself")
    if any(re.search("%(?![0-9A-Fa-f]{2})", text) for text in texts):
        raise ExpressionError("% must be followed by two hex digits; write %25 for the character itself")
    if outline.startswith("//") or _climbs(unquote(outline.partition("?")[0])):
        raise ExpressionError("a path starts with one slash, and has no . or .. segment")


def _climbs(text: str) -> bool:
    return not {".", ".."}.isdisjoint(re.split(r"[/\\;]", text))


def _encoded(value: object, *, in_query: bool) -> str:
    if isinstance(value, Unknown):
        raise ValueError(value.cause)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float) and math.isfinite(value):
        return f"{exact(int(value) if value == int(value) else value):f}"
    if not isinstance(value, str):
        raise ValueError("it is null" if value is None else "it is not text, a number, true or false")
    if not value:
        raise ValueError("it is empty")
    if NUL_SIGN in value:
        raise ValueError("it holds a NUL character")
    # Some servers and proxies decode %2F before they resolve dots, so `../admin` would climb even when encoded.
    if value in (".", "..") or (not in_query and _climbs(value)):
        raise ValueError(f"{clip(value, 60)!r} would lead to another path")
    return quote(value, safe="")
