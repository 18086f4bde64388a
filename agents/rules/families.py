"""Action keys with a `*`, such as `kubectl_*`, which stand for a family of tools."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any, TypeVar

_Action = TypeVar("_Action")


def matches(pattern: str, name: str) -> bool:
    """`*` is any text, or none. No other character is special."""
    first, *middle, last = pattern.split("*")
    position, end = len(first), len(name) - len(last)
    if position > end or not name.startswith(first) or not name.endswith(last):
        return False
    for part in middle:
        if (position := name.find(part, position, end)) < 0:
            return False
        position += len(part)
    return True


def overlaps(keys: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """Each pair of patterns that one name could match, with such a name."""
    for one, other in combinations([key for key in keys if "*" in key], 2):
        ones, others = one.split("*"), other.split("*")
        start, end = max(ones[0], others[0], key=len), max(ones[-1], others[-1], key=len)
        name = "".join([start, *ones[1:-1], *others[1:-1], end])
        if matches(one, name) and matches(other, name):
            yield one, other, name


class Families(dict[str, _Action]):
    """Actions by key. `[name]`, `get` and `in` fall back on the pattern that matches."""

    def __init__(self, actions: Mapping[str, _Action]) -> None:
        super().__init__(actions)
        self._patterns = [key for key in actions if "*" in key]

    def __missing__(self, name: str) -> _Action:
        for pattern in self._patterns if isinstance(name, str) else ():
            if name and matches(pattern, name):
                return self[pattern]
        raise KeyError(name)

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def __contains__(self, name: Any) -> bool:
        return self.get(name) is not None
