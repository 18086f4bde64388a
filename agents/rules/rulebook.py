"""A policy, compiled. Everything that can be wrong with one is found here, at start-up."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from secondpass.agents.rules.argument_schema import ArgumentSchema
from secondpass.agents.rules.expressions import Expressions
from secondpass.agents.rules.families import Families
from secondpass.agents.rules.faults import faults, limits_of
from secondpass.agents.rules.lookup_path import CompiledLookup
from secondpass.agents.rules.mistakes import Mistake
from secondpass.agents.rules.policy_mistakes import ActionMistakes
from secondpass.agents.rules.scope import Scope, needed, references
from secondpass.agents.rules.variables import types_of
from secondpass.schemas import wire
from secondpass.schemas.audit import CORE_VERSION
from secondpass.schemas.base import clip
from secondpass.schemas.policy import Action, Limit, Path, Pattern, Policy, PolicyLimit, Rule, Table
from secondpass.schemas.policy_file import Layout, parse_policy, read_policy
from secondpass.schemas.review import Brief, Check, Example
from secondpass.schemas.verdict import Finding, Reason


@dataclass(frozen=True, slots=True)
class CompiledLimit:
    spec: Limit
    key: str
    """A name for what it measures, the same in each of its actions. Changing only its cap or window keeps it."""


@dataclass(frozen=True)
class CompiledAction:
    name: str
    """Its key in the policy, which for a family of tools is the pattern."""
    spec: Action
    queue: str
    validator: ArgumentSchema | None
    checks: Expressions
    """Each rule's `when`, then `per` and `sum` of each limit, then the plan's steps."""
    locations: list[str]
    """For each rule, the field that it looks at first."""
    meters: list[str]
    """The keys of its own limits. It stays for callers of this constructor: read `limits`."""
    risky: Expressions | None
    patterns: dict[str, tuple[int, Pattern]]
    table: Table
    strict: bool
    brief: Brief
    brief_digest: str
    brief_bytes: int
    hidden: list[list[str]]
    max_context: int | None
    core_version: int = CORE_VERSION
    limits: list[CompiledLimit] = field(default_factory=list)
    """Its own, then those of the top level that list it."""
    lookups: dict[str, CompiledLookup] = field(default_factory=dict)
    show: list[str] = field(default_factory=list)
    shown: Expressions | None = None
    """The values that `show` names."""
    broken: dict[int, str] = field(default_factory=dict)
    """By its place in `checks`, why an expression cannot be what was meant."""
    misread: str | None = None
    """Why nothing that the policy says of this action can be trusted."""

    @cached_property
    def findings(self) -> list[Finding]:
        """For each rule, what it says when it is true."""
        return [_finding(rule, at, self.queue) for rule, at in zip(self.spec.rules, self.locations, strict=True)]

    @cached_property
    def variables(self) -> frozenset[str]:
        """Those that any of its expressions reads."""
        return frozenset(
            found[0] for each in (self.checks, self.risky, self.shown) if each for found in each.references
        )

    @cached_property
    def reads_origins(self) -> bool:
        return any("origin" in each.functions for each in (self.checks, self.risky, self.shown) if each)

    @cached_property
    def reads_now(self) -> bool:
        return "now" in self.variables

    @cached_property
    def reads_history(self) -> bool:
        return "history" in self.variables

    @cached_property
    def timeless(self) -> bool:
        """Whether its checks say the same of a proposal at any time."""
        return not (self.reads_now or self.reads_history)

    @cached_property
    def reads_host_facts(self) -> bool:
        """Whether a check reads a fact that the gate does not look up."""
        found = [*self.checks.references]
        if self.risky:
            found += [*self.risky.references, ("facts", "given"), ("facts", "requirements")]
        return any(root == "facts" and not (keys and keys[0] in self.lookups) for root, *keys in found)


class Rulebook:
    """Raises PolicyError, naming every fault's file and line."""

    def __init__(self, policy: Policy, layout: Layout | None = None, *, core_version: int = CORE_VERSION) -> None:
        layout = layout or Layout()
        if found := list(faults(policy, core_version)):
            raise layout.error(found)
        self.policy, self.core_version = policy, core_version
        self.actions: dict[str, CompiledAction] = {}
        problems = [(trap.path, trap.problem) for trap in layout.suspect]
        for name, action in policy.actions.items():
            try:
                self.actions[name] = _compile(policy, name, action, core_version, problems)
            except RuntimeError as error:
                raise layout.error([(("actions", name), f"too complex for CEL: {error!s:.200}")]) from None
        self.warnings = layout.lines(problems)
        """Mistakes that do not stop it from loading, each with its file, line and remedy."""
        if core_version > 1 and any("*" in name for name in self.actions):
            self.actions = Families(self.actions)
        self.services = frozenset(
            each.service for action in policy.actions.values() for each in action.lookups.values()
        )

    @property
    def has_certain_mistake(self) -> bool:
        """Whether some action is stopped as `rule_error` until the policy is mended. `warnings` says where."""
        return any(action.broken or action.misread for action in self.actions.values())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cls(*read_policy(path))

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*parse_policy(text))


def _compile(
    policy: Policy, name: str, action: Action, core_version: int, problems: list[tuple[Path, str]]
) -> CompiledAction:
    values = policy.values | action.values
    schema = None if action.arguments is None else ArgumentSchema(action.arguments, core_version)
    scope = Scope(values, types_of(policy, schema.schema if schema else None), core_version)
    sources = _sources(policy, name)
    broken: dict[Path, str] = {}
    if core_version > 1:
        mistakes = ActionMistakes(policy, name, scope)
        broken = mistakes.broken
        problems += [(path, each.problem + _consequence(name, each)) for path, each in mistakes.found]
    limits = [CompiledLimit(limit, _limit_key(policy, name, limit)) for _, limit in limits_of(policy, name)]
    show = list(dict.fromkeys((*policy.context.show, *action.context.show)))
    guidance = "\n\n".join(filter(None, (policy.context.guidance, action.context.guidance)))
    brief = Brief(
        action=name,
        description=action.description,
        checklist=tuple(Check(id=pattern.id, check=pattern.check) for pattern in action.patterns),
        guidance=guidance or None,
        precedents=tuple(Example(situation=each.situation, verdict=each.verdict) for each in action.precedents) or None,
        may_clarify=action.bands is not None,
    )
    return CompiledAction(
        name=name,
        spec=action,
        core_version=core_version,
        queue=action.queue or policy.default_queue,
        validator=schema,
        checks=Expressions(list(sources.values()), scope),
        broken={index: broken[path] for index, path in enumerate(sources) if path in broken},
        misread=next((why for path, why in broken.items() if path not in sources), None),
        locations=[_location(rule.when, values) for rule in action.rules],
        meters=[limit.key for limit in limits[: len(action.limits)]],
        limits=limits,
        lookups={key: CompiledLookup(lookup, scope) for key, lookup in action.lookups.items()},
        show=show,
        shown=Expressions(show, scope) if show else None,
        risky=Expressions([f"steps.map(step, {action.plan.risky}\n)"], scope) if action.plan else None,
        patterns={pattern.id: (number, pattern) for number, pattern in enumerate(action.patterns, 1)},
        table=policy.table(action),
        strict=(action.posture or policy.posture) == "strict",
        brief=brief,
        brief_digest=wire.digest(brief),
        brief_bytes=len(wire.dumps(brief)),
        hidden=_hidden(policy, action),
        max_context=action.context.max_bytes or policy.context.max_bytes,
    )


def _sources(policy: Policy, name: str) -> dict[Path, str]:
    """The expressions of `CompiledAction.checks`, by where each stands."""
    action, here = policy.actions[name], ("actions", name)
    sources: dict[Path, str] = {(*here, "rules", index, "when"): rule.when for index, rule in enumerate(action.rules)}
    for path, limit in limits_of(policy, name):
        sources |= {(*path, "per"): limit.per or "''", (*path, "sum"): limit.sum or "0"}
    return sources | ({(*here, "plan", "steps"): action.plan.steps} if action.plan else {})


def _consequence(name: str, mistake: Mistake) -> str:
    return f" (until then, every {name} is stopped as rule_error)" if mistake.certain else ""


def _hidden(policy: Policy, action: Action) -> list[list[str]]:
    hidden = [path.split(".") for path in (*policy.context.hide, *action.context.hide)]
    # What one action hides stays hidden where that action shows up in the history of another.
    others = [path.split(".") for other in policy.actions.values() for path in other.context.hide]
    return hidden + [["history", *path] for path in others if policy.history and path[0] == "arguments"]


def _finding(rule: Rule, location: str, queue: str) -> Finding:
    return Finding(
        id=rule.id,
        kind="rule",
        severity=rule.severity,
        location=location,
        claim=rule.message or clip(rule.when),
        fix=rule.fix,
        queue=rule.queue or queue,
        overridable=False if rule.override == "never" or rule.then == "deny" else None,
        code=Reason.SIGN_OFF if rule.then == "sign_off" else Reason.RULE,
        then=None if rule.then == "escalate" else rule.then,
    )


def _location(source: str, values: Mapping[str, str]) -> str:
    sources = [source, *(values[name] for name in needed(source, values))]
    roots = {"args": "arguments", "facts": "facts"}
    found = (reference for each in sources for reference in references(each))
    return next((".".join((roots[root], *keys)) for root, *keys in found if root in roots), "")


def _spelt_out(source: str, values: Mapping[str, str]) -> str:
    """Stored windows are keyed by this very text."""
    for name in reversed(needed(source, values)):
        source = f"cel.bind({name},{values[name]},{source})"
    return "".join(source.split())


def _limit_key(policy: Policy, name: str, limit: Limit) -> str:
    def measured(action: str) -> list[str]:
        values = policy.values | policy.actions[action].values
        return [_spelt_out(source or "null", values) for source in (limit.per, limit.sum)]

    if isinstance(limit, PolicyLimit):
        return wire.digest([limit.id, limit.scope, {action: measured(action) for action in limit.actions}])[:12]
    return wire.digest([name, limit.id, limit.scope, measured(name)])[:12]
