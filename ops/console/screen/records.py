"""Finds the record in the facts that an id names, and says in a line what it is."""

import re
from collections import defaultdict, deque
from typing import Any, NamedTuple

from secondpass.ops.console.screen.rows import Path, as_json, scalars
from secondpass.schemas.base import clip

_ID_FIELD = re.compile(r"(?:^|(?P<noun>.+?)_?)(?:(?<![a-z])id|Id|ID)s?")
_TITLES = ("name", "title", "label")
_MOST = 20_000
"""Objects and lists that are looked through, from the top."""


class _Record(NamedTuple):
    id: str
    path: Path
    fields: dict[str, Any]
    inherited_title: str | None
    """That of the nearest record around it: a variant is known by its product's name."""


class Records:
    """A record is an object that stands under its id as a key, or that has an `id`, or `item_id` among `items`."""

    def __init__(self, facts: dict[str, Any], arguments: dict[str, Any]) -> None:
        self._by_id: defaultdict[str, list[_Record]] = defaultdict(list)
        self._by_parent: defaultdict[Path, dict[str, _Record]] = defaultdict(dict)
        self._arguments = set(scalars(arguments))
        waiting: deque[tuple[Any, Path, str, str | None]] = deque([(facts, (), "", None)])
        for _ in range(_MOST):
            if not waiting:
                break
            node, path, noun, title = waiting.popleft()
            if isinstance(node, list):
                members = [(str(index), item, noun) for index, item in enumerate(node)]
            else:
                members = [(key, item, key) for key, item in node.items()]
                for id in _ids(node, noun, keyed=len(path) > 1 and path[-1] == noun):
                    self._by_id[id].append(record := _Record(id, path, node, title))
                    self._by_parent[path[:-1]][id] = record
                title = _title(node) or title
            waiting += [(item, (*path, key), of, title) for key, item, of in members if isinstance(item, dict | list)]

    def describe(self, path: Path, value: object) -> str | None:
        record = self._find(path, value)
        return (_summary(record) or None) if record else None

    def alternatives(self, path: Path, value: object) -> list[dict[str, str]]:
        """The records that stand beside the one that a value names, such as the order's other items."""
        record = self._find(path, value)
        others = list(self._by_parent[record.path[:-1]].values())[:30] if record and len(record.path) > 1 else []
        return [{"id": other.id, "names": _summary(other)} for other in others]

    def mentioned_in(self, text: str) -> list[dict[str, str]]:
        """The ids in a finding's words that are not among the arguments."""
        ids = [id for id in dict.fromkeys(re.findall(r"[#\w][\w-]{3,}", text)) if id not in self._arguments]
        return [{"id": id, "names": names} for id in ids if (names := self.describe((), id))][:3]

    def _find(self, path: Path, value: object) -> _Record | None:
        # An amount of 98 names nothing, and nor does the word "address".
        called_id = any(_ID_FIELD.fullmatch(step) for step in path[-2:])
        if type(value) not in (str, int) or not (called_id or (isinstance(value, str) and re.search(r"\d", value))):
            return None
        # An item is that of the order which the arguments name, before it is one of the catalogue.
        found = self._by_id.get(str(value), ())
        return max(found, key=lambda record: not self._arguments.isdisjoint(record.path[:-1]), default=None)


def _ids(fields: dict[str, Any], noun: str, *, keyed: bool) -> set[str]:
    ids = {noun} if keyed else set()
    for name, value in fields.items():
        field = _ID_FIELD.fullmatch(name)
        if field and type(value) in (str, int) and _is_kind(field["noun"] or "", noun):
            ids.add(str(value))
    return ids


def _is_kind(one: str, collection: str) -> bool:
    return collection.casefold().endswith(tuple(one.casefold() + plural for plural in ("", "s", "es")))


def _title(fields: dict[str, Any]) -> str | None:
    return next((fields[key] for key in _TITLES if isinstance(fields.get(key), str)), None)


def _text(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)


def _part(name: str, value: object) -> str:
    """A word such as "leather" speaks for itself, but "12" and "no" need their names."""
    return (
        f"{name} {_text(value)}" if re.fullmatch(r"[\d.]{1,4}|yes|no|none|true|false", _text(value)) else _text(value)
    )


def _summary(record: _Record) -> str:
    plain: list[str] = []
    nested: list[str] = []
    for name, value in record.fields.items():
        if value is None or _ID_FIELD.fullmatch(name) or (name in _TITLES and isinstance(value, str)):
            continue
        if isinstance(value, list):
            nested.insert(0, ", ".join(filter(None, (_title(item) for item in value[:9] if isinstance(item, dict)))))
        elif isinstance(value, dict):
            flat = not any(isinstance(item, dict | list) for item in value.values())
            nested.append(
                ", ".join(_part(*pair) for pair in value.items() if pair[1] not in (None, "")) if flat else ""
            )
        else:
            plain.append(f"{name} {_text(value)}")
    return clip(" · ".join(filter(None, [_title(record.fields) or record.inherited_title, *plain, *nested])), 180)
