"""Named values: what an expression reads through them, and how they are joined to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from secondpass.agents.rules import cel_tree, cel_types
from secondpass.agents.rules.cel_environment import parse
from secondpass.agents.rules.cel_rewrite import rewrite
from secondpass.agents.rules.cel_tree import Call, Expr, ListOf, Loop, Name, Reference
from secondpass.agents.rules.cel_types import Type
from secondpass.schemas.audit import CORE_VERSION

_HISTORY = """history.map(past, {
    "id": past.id, "action": past.action, ?"arguments": past.?arguments, "agent": past.agent,
    "outcome": past.outcome, "result": past.result, "at": timestamp(past.at)
})"""
"""The library takes no time inside a list, so `at` is given as text."""


def references(source: str) -> list[Reference]:
    return list(cel_tree.references(parse(source)))


def needed(source: str, values: Mapping[str, str]) -> list[str]:
    """The named values that an expression reads, directly or not, in the policy's order."""
    wanted, found = {root for root, *_ in references(source)}, []
    for name in reversed(list(values)):
        if name in wanted:
            wanted.update(root for root, *_ in references(values[name]))
            found.append(name)
    return found[::-1]


def reads(source: str, values: Mapping[str, str]) -> set[Reference]:
    """What an expression reads of the variables, through any named values."""
    found = set(references(source))
    for name in reversed(needed(source, values)):
        uses = {reference for reference in found if reference[0] == name}
        tree = parse(values[name])
        alias = None if getattr(tree, "test_only", False) else cel_tree.as_reference(tree)
        found = found - uses | ({(*alias, *use[1:]) for use in uses} if alias else set(references(values[name])))
    return found


class Scope:
    """The named values that one action's expressions share, and what is known of its variables."""

    def __init__(
        self, values: Mapping[str, str], variables: Mapping[str, Type] | None = None, core_version: int = CORE_VERSION
    ) -> None:
        self.values, self.core_version = values, core_version
        self._types = dict(variables or {})
        self.value_types: dict[str, dict[Expr, Type]] = {}
        for name, source in values.items():
            self.value_types[name] = self.infer(source)
            self._types[name] = self.value_types[name][parse(source)]
        self._rewritten: dict[str, Expr] = {}

    def infer(self, source: str, **local: Type) -> dict[Expr, Type]:
        return cel_types.infer(parse(source), self._types | local)

    def link(self, sources: Sequence[str], body: Callable[[list[Expr]], Expr]) -> Expr:
        """One tree for the sources and their named values. CEL works out each value once, when it is first read."""
        wanted = {name for source in sources for name in needed(source, self.values)}
        slots: dict[str, str] = {}
        entries = []
        if any(root == "history" for source in sources for root, *_ in reads(source, self.values)):
            entries, slots = [parse(_HISTORY)], {"history": "@index0"}
        for name in filter(wanted.__contains__, self.values):
            if name not in self._rewritten:
                self._rewritten[name] = rewrite(parse(self.values[name]), self.value_types[name], self.core_version)
            entries.append(_renamed(self._rewritten[name], slots))
            slots[name] = f"@index{len(entries) - 1}"
        tree = body([_renamed(rewrite(parse(each), self.infer(each), self.core_version), slots) for each in sources])
        return Call((ListOf(tuple(entries)), tree), "cel.@block") if entries else tree


def _renamed(expr: Expr, names: Mapping[str, str]) -> Expr:
    if isinstance(expr, Name):
        return Name((), names.get(expr.name, expr.name))
    inside = names
    if isinstance(expr, Loop):
        inside = {name: slot for name, slot in names.items() if name not in (expr.variable, expr.total)}
    operands = (_renamed(operand, inside if index > 1 else names) for index, operand in enumerate(expr.operands))
    return replace(expr, operands=tuple(operands))
