"""Gathers a policy's mistakes, and says which checks the certain ones put out of action."""

from collections.abc import Iterator
from difflib import get_close_matches

from secondpass.agents.rules import mistakes
from secondpass.agents.rules.argument_schema import subschemas
from secondpass.agents.rules.cel_environment import parse
from secondpass.agents.rules.faults import sources_of
from secondpass.agents.rules.mistakes import Mistake
from secondpass.agents.rules.scope import Scope, needed, reads
from secondpass.schemas.policy import Path, Policy, dotted

_KEYWORDS = [
    *("type", "enum", "const", "required", "properties", "additionalProperties"),
    *("patternProperties", "items", "minItems", "maxItems", "uniqueItems", "minimum"),
    *("maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("pattern", "format", "nullable", "anyOf", "oneOf", "allOf"),
    *("minProperties", "maxProperties", "prefixItems", "additionalItems", "minContains", "maxContains"),
    *("contains", "unevaluatedItems", "unevaluatedProperties", "propertyNames", "propertyOrdering"),
    *("dependentRequired", "dependentSchemas"),
]
_SHORT_FORMS = {"min": "minimum", "max": "maximum", "regex": "pattern"}


class ActionMistakes:
    def __init__(self, policy: Policy, name: str, scope: Scope) -> None:
        self._policy, self._name, self._scope = policy, name, scope
        self.found: dict[tuple[Path, Mistake], None] = {}
        """Each once, in order, with where it stands."""
        self.broken: dict[Path, str] = {}
        """By where a check stands, or () for the whole action, why it cannot be trusted."""
        for path, source in sources_of(policy, name):
            self._note(path, self._in_check(path, source))
        self._note((), self._in_action())

    def _note(self, check: Path, found: Iterator[tuple[Path, Mistake]]) -> None:
        for path, mistake in found:
            self.found[path, mistake] = None
            if mistake.certain:
                self.broken.setdefault(check, f"the policy is wrong at {dotted(path)}: {mistake.problem}")

    def _in_check(self, path: Path, source: str) -> Iterator[tuple[Path, Mistake]]:
        scope, own = self._scope, self._policy.actions[self._name].values
        types = scope.infer(source)
        yield from self._misread(path)
        for mistake in mistakes.in_expression(parse(source), types, boolean=path[-1] in ("when", "risky")):
            yield path, mistake
        for name in needed(source, scope.values):
            at: Path = ("actions", self._name, "values", name) if name in own else ("values", name)
            yield from self._misread(at)
            for mistake in mistakes.in_expression(parse(scope.values[name]), scope.value_types[name]):
                yield at, mistake
        for root, *keys in sorted(reads(source, scope.values)):
            for name in (keys[:1] or self._policy.lists) if root == "lists" else ():
                yield from self._misread(("lists", name))

    def _in_action(self) -> Iterator[tuple[Path, Mistake]]:
        here: Path = ("actions", self._name)
        yield from self._misread(())
        yield from self._misread(here)
        for path, schema in subschemas(self._policy.actions[self._name].arguments or {}, (*here, "arguments")):
            if "\b" in schema.get("pattern", ""):
                yield (*path, "pattern"), Mistake(r"in double quotes, YAML reads \b as a backspace; use single quotes")
            for key in schema:
                meant = [_SHORT_FORMS[key]] if key in _SHORT_FORMS else get_close_matches(key, _KEYWORDS, 1, 0.85)
                if meant and key not in _KEYWORDS:
                    yield (*path, key), Mistake(f"JSON Schema ignores {key!r}; did you mean {meant[0]!r}?", False)

    def _misread(self, path: Path) -> Iterator[tuple[Path, Mistake]]:
        if problem := self._policy.misread.get(dotted(path)):
            yield path, Mistake(problem)
