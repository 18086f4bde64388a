"""A policy, compiled. Everything that can be wrong with one is found here, at start-up."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jsonschema_rs

from secondpass.agents.rules import expressions
from secondpass.agents.rules.cel_tree import Reference
from secondpass.agents.rules.expressions import ExpressionError, Expressions
from secondpass.schemas import wire
from secondpass.schemas.audit import CORE_VERSION
from secondpass.schemas.base import clip
from secondpass.schemas.policy import Action, Limit, Path, Pattern, Policy, Rule, Table, did_you_mean
from secondpass.schemas.policy_file import Layout, parse_policy, read_policy
from secondpass.schemas.review import Brief, Check
from secondpass.schemas.verdict import Finding


@dataclass(frozen=True)
class CompiledAction:
    name: str
    spec: Action
    core_version: int
    queue: str
    validator: Any
    checks: Expressions
    """Each rule's `when`, then `per` and `sum` of each limit, then the plan's steps."""
    locations: list[str]
    """For each rule, the field that it looks at first."""
    meters: list[str]
    """For each limit, a name for what it measures. Changing only its cap or window keeps the name."""
    risky: Expressions | None
    patterns: dict[str, tuple[int, Pattern]]
    table: Table
    strict: bool
    brief: Brief
    brief_digest: str
    brief_bytes: int
    hidden: list[list[str]]
    max_context: int | None

    @cached_property
    def findings(self) -> list[Finding]:
        """For each rule, what it says when it is true."""
        return [_finding(rule, at, self.queue) for rule, at in zip(self.spec.rules, self.locations, strict=True)]

    @cached_property
    def reads_now(self) -> bool:
        return self.checks.reads("now") or (self.risky is not None and self.risky.reads("now"))


class Rulebook:
    """Raises PolicyError, naming every fault's file and line."""

    def __init__(self, policy: Policy, layout: Layout | None = None, *, core_version: int = CORE_VERSION) -> None:
        layout = layout or Layout()
        if faults := [*policy.contradictions(), *_faults(policy)]:
            raise layout.error(faults)
        self.policy, self.core_version = policy, core_version
        self.actions: dict[str, CompiledAction] = {}
        for name, action in policy.actions.items():
            try:
                self.actions[name] = _compile(policy, name, action, core_version)
            except RuntimeError as error:
                raise layout.error([(("actions", name), f"too complex for CEL: {error!s:.200}")]) from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cls(*read_policy(path))

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*parse_policy(text))


def _validator(schema: Mapping[str, Any]) -> Any:
    def refuse(uri: str) -> Any:
        raise ValueError("a policy cannot refer to a schema elsewhere")

    return jsonschema_rs.validator_for(dict(schema), validate_formats=True, retriever=refuse)


def _compile(policy: Policy, name: str, action: Action, core_version: int) -> CompiledAction:
    values = policy.values | action.values
    sources = [rule.when for rule in action.rules]
    sources += [source for limit in action.limits for source in (limit.per or "''", limit.sum or "0")]
    sources += [action.plan.steps] if action.plan else []
    guidance = "\n\n".join(filter(None, (policy.context.guidance, action.context.guidance)))
    brief = Brief(
        action=name,
        description=action.description,
        checklist=tuple(Check(id=pattern.id, check=pattern.check) for pattern in action.patterns),
        guidance=guidance or None,
        may_clarify=action.bands is not None,
    )
    return CompiledAction(
        name=name,
        spec=action,
        core_version=core_version,
        queue=action.queue or policy.default_queue,
        validator=None if action.arguments is None else _validator(action.arguments),
        checks=Expressions(sources, values),
        locations=[_location(rule.when, values) for rule in action.rules],
        meters=[_meter(name, limit, values) for limit in action.limits],
        risky=Expressions([f"steps.map(step, {action.plan.risky}\n)"], values) if action.plan else None,
        patterns={pattern.id: (number, pattern) for number, pattern in enumerate(action.patterns, 1)},
        table=policy.table(action),
        strict=(action.posture or policy.posture) == "strict",
        brief=brief,
        brief_digest=wire.digest(brief),
        brief_bytes=len(wire.dumps(brief)),
        hidden=[path.split(".") for path in (*policy.context.hide, *action.context.hide)],
        max_context=action.context.max_bytes or policy.context.max_bytes,
    )


def _finding(rule: Rule, location: str, queue: str) -> Finding:
    return Finding(
        id=rule.id,
        kind="rule",
        severity=rule.severity,
        location=location,
        claim=rule.message or clip(rule.when),
        fix=rule.fix,
        queue=rule.queue or queue,
        overridable=False if rule.override == "never" else None,
    )


def _location(source: str, values: Mapping[str, str]) -> str:
    found = expressions.references(source) + expressions.references(expressions.with_values(source, values))
    roots = {"args": "arguments", "facts": "facts"}
    return next((".".join((roots[root], *keys)) for root, *keys in found if root in roots), "")


def _meter(action: str, limit: Limit, values: Mapping[str, str]) -> str:
    sources = [expressions.with_values(source or "null", values) for source in (limit.per, limit.sum)]
    measured = ["".join(source.split()) for source in sources]
    return wire.digest([action, limit.id, limit.scope, measured])[:12]


def _faults(policy: Policy) -> Iterator[tuple[Path, str]]:
    yield from _value_faults(policy, None, (), policy.values, [])
    for name, action in policy.actions.items():
        here: Path = ("actions", name)
        if action.arguments is not None:
            try:
                _validator(action.arguments)
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                path = (*here, "arguments", *getattr(error, "instance_path", ()))
                yield path, f"not a valid JSON Schema: {str(error).splitlines()[0]}"
                continue
        yield from _value_faults(policy, action, here, action.values, list(policy.values))
        names = [*policy.values, *action.values]
        for path, source, boolean in _sources(action):
            extra = ["step"] if path == ("plan", "risky") else []
            if (fault := _fault(policy, action, source, names + extra, boolean)) or (
                fault := _shared_value_fault(policy, action, source)
            ):
                yield (*here, *path), fault


def _value_faults(
    policy: Policy, action: Action | None, here: Path, values: Mapping[str, str], names: list[str]
) -> Iterator[tuple[Path, str]]:
    for name, source in values.items():
        if name in (*expressions.VARIABLES, "step", "steps", *names):
            yield (*here, "values", name), f"the name {name!r} is taken"
        elif fault := _fault(policy, action, source, names, False):
            yield (*here, "values", name), fault
        names = [*names, name]


def _shared_value_fault(policy: Policy, action: Action, source: str) -> str | None:
    """A value of the whole policy may read an argument that this action does not have."""
    try:
        found = expressions.references(expressions.with_values(source, policy.values | action.values))
    except RuntimeError:
        return None  # A value does not compile, which is reported on its own line.
    return next(filter(None, (_unknown_key(policy, action, reference) for reference in found)), None)


def _sources(action: Action) -> Iterator[tuple[Path, str, bool]]:
    for index, rule in enumerate(action.rules):
        yield ("rules", index, "when"), rule.when, True
    for index, limit in enumerate(action.limits):
        for key, source in (("per", limit.per), ("sum", limit.sum)):
            if source:
                yield ("limits", index, key), source, False
    if action.plan:
        yield ("plan", "steps"), action.plan.steps, False
        yield ("plan", "risky"), action.plan.risky, True


def _fault(policy: Policy, action: Action | None, source: str, names: list[str], boolean: bool) -> str | None:
    try:
        expressions.check(source, names, boolean=boolean)
    except ExpressionError as error:
        return str(error)
    found = expressions.references(source)
    return next(filter(None, (_unknown_key(policy, action, reference) for reference in found)), None)


def _unknown_key(policy: Policy, action: Action | None, reference: Reference) -> str | None:
    root, *keys = reference
    if root == "lists" and keys and keys[0] not in policy.lists:
        return f"there is no list {keys[0]!r}{did_you_mean(keys[0], policy.lists)}"
    schema: Any = action.arguments if action and root == "args" else None
    for key in keys:
        if not isinstance(schema, dict) or "properties" not in schema:
            break
        if key not in schema["properties"]:
            # These may list further names in ways that are not worth following.
            if schema.keys() & {"allOf", "anyOf", "oneOf", "$ref", "patternProperties", "then", "else"}:
                break
            return f"the schema lists no argument {key!r}{did_you_mean(key, schema['properties'])}"
        schema = schema["properties"][key]
    return None
