"""Picks the few facts that a reviewer sees first. It is a guess, so the page also offers all the rest."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from secondpass.ops.console.screen.rows import Path, leaves, scalars, target_of
from secondpass.schemas.policy import Action, Policy
from secondpass.schemas.verdict import Finding

_FEW, _SHOWN, _DEPTH, _WIDTH = 10, 7, 8, 200
_NAME = re.compile(r"\w+")
_LAST_STEP = re.compile(r"\w+\b(?!\[|\.\w+\b(?!\())")
"""A name in CEL that no index or field follows."""


def bearing_facts(
    facts: dict[str, Any],
    arguments: dict[str, Any],
    findings: Sequence[Finding],
    policy: Policy | None,
    action: Action | None,
) -> list[Path]:
    """What each check reads, or what the critic points at and speaks of. A few facts are all shown."""
    rows = {path: value for path, _, value in leaves(facts, "facts")}
    if len(rows) <= _FEW:
        return list(rows)
    given = {value for value in scalars(arguments) if len(value) > 2}
    chosen: list[Path] = []
    for found in findings[:_SHOWN]:
        source = _expression(found, policy, action) if policy and action else None
        text = source or found.claim.casefold()
        wanted = {name: at for at, name in enumerate(dict.fromkeys(_LAST_STEP.findall(text)))}
        search = _Search(set(_NAME.findall(text)), given, strict=source is not None)
        ends = [path for path in search.paths(facts, ("facts",)) if path[-1] in wanted]
        if source is None and len(target := target_of(found)) > 1:
            chosen += [path for path in rows if path[: len(target)] == target[: len(path)]][: _SHOWN - 2]
        if source is None:  # Such as the price that stands under an item's name.
            chosen += [path for path in rows if path[-1] in given]
        for end in sorted(ends, key=lambda path: wanted[path[-1]]):
            if end not in rows:  # A collection, as in `id in facts.cards`, is shown by its members' ids.
                chosen += [path for path in rows if path[:-2] == end and rows[path] == path[-2]]
            elif not (len(end) > 2 and end[-1].endswith("id") and str(rows[end]) in given):  # It repeats an argument.
                chosen.append(end)
    return list(dict.fromkeys(chosen))[:_SHOWN]


def _expression(found: Finding, policy: Policy, action: Action) -> str | None:
    """The check's CEL, with that of every named value that it uses."""
    checks = {("rule", rule.id): rule.when for rule in action.rules}
    checks |= {("limit", limit.id): f"{limit.sum} {limit.per}" for limit in (*policy.limits, *action.limits)}
    if (source := checks.get((found.kind, found.id))) is None:
        return None
    for name, value in reversed((policy.values | action.values).items()):
        if re.search(rf"(?<![\w.]){name}\b", source):
            source += f" {value}"
    return source


@dataclass
class _Search:
    """Walks the facts by way of `names`, and of the records that the `given` arguments name."""

    names: set[str]
    given: set[str]
    strict: bool
    """A check spells out every step. A model's words skip steps, but count only inside a named record."""

    def paths(self, node: Any, path: Path, *, inside: bool = False) -> Iterator[Path]:
        if self.strict or inside:
            yield path
        if not isinstance(node, dict | list) or len(path) > _DEPTH:
            return
        keyed = isinstance(node, dict)
        pairs = node.items() if isinstance(node, dict) else enumerate(node)
        members = [(str(key), item) for key, item in islice(pairs, _WIDTH)]
        fits = {key: self._fit(key if keyed else None, item) for key, item in members}
        best = max(fits.values(), default=0)
        for key, item in members:
            if best and fits[key] == best:
                yield from self.paths(item, (*path, key), inside=True)
            elif key in self.names or not (best or (self.strict and keyed)):
                yield from self.paths(item, (*path, key), inside=inside and key in self.names)

    def _fit(self, key: str | None, item: Any) -> int:
        """How many arguments a member is known by: in its key, in its id, or as a key one level down."""
        if not isinstance(item, dict):
            return 0
        if key is None:
            return sum(name.endswith("id") and str(value) in self.given for name, value in item.items())
        below = (name for value in item.values() if isinstance(value, dict) for name in value)
        parts = {key, *re.split(r"[@:/|]", key)}
        return len(parts & self.given) or (key not in self.names and not self.given.isdisjoint(below))
