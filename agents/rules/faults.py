"""What stops a policy from loading: a schema or expression that does not compile, or names what is not there."""

from collections.abc import Iterator, Mapping
from typing import Any

import jsonschema_rs

from secondpass.agents.rules import cel_environment, families, lookup_path
from secondpass.agents.rules.argument_schema import ArgumentSchema
from secondpass.agents.rules.cel_environment import ExpressionError
from secondpass.agents.rules.cel_tree import Reference
from secondpass.agents.rules.scope import needed, reads, references
from secondpass.schemas.policy import Action, Limit, Path, Policy, did_you_mean

_Faults = Iterator[tuple[Path, str]]


def faults(policy: Policy, core_version: int) -> _Faults:
    yield from policy.contradictions()
    for one, other, name in families.overlaps(policy.actions) if core_version > 1 else ():
        yield ("actions", other), f"{one!r} and {other!r} could both match one name, such as {name!r}; narrow one"
    yield from _value_faults(policy, None, (), policy.values, [])
    for name, action in policy.actions.items():
        yield from _action_faults(policy, name, action)


def limits_of(policy: Policy, name: str) -> Iterator[tuple[Path, Limit]]:
    """An action's own limits, then those of the top level that list it."""
    for index, limit in enumerate(policy.actions[name].limits):
        yield ("actions", name, "limits", index), limit
    for index, shared in enumerate(policy.limits):
        if name in shared.actions:
            yield ("limits", index), shared


def sources_of(policy: Policy, name: str) -> Iterator[tuple[Path, str]]:
    """Every expression that checks an action, with where it stands."""
    action, here = policy.actions[name], ("actions", name)
    for index, rule in enumerate(action.rules):
        yield (*here, "rules", index, "when"), rule.when
    for path, limit in limits_of(policy, name):
        for key, source in (("per", limit.per), ("sum", limit.sum)):
            if source:
                yield (*path, key), source
    if action.plan:
        yield (*here, "plan", "steps"), action.plan.steps
        yield (*here, "plan", "risky"), action.plan.risky


def _action_faults(policy: Policy, name: str, action: Action) -> _Faults:
    here: Path = ("actions", name)
    if action.arguments is not None:
        try:
            ArgumentSchema(action.arguments)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            path = (*here, "arguments", *getattr(error, "instance_path", ()))
            yield path, f"not a valid JSON Schema: {str(error).splitlines()[0]}"
            return
    yield from _value_faults(policy, action, here, action.values, list(policy.values))
    names = [*policy.values, *action.values]
    for path, source in sources_of(policy, name):
        known = [*names, "step"] if path[-1] == "risky" else names
        fault = _fault(policy, action, source, known, boolean=path[-1] in ("when", "risky"))
        # A value of the whole policy may read an argument that this action does not have.
        if fault := fault or _unknown_in_values(policy, action, source):
            yield path, fault if path[0] == "actions" else f"for {name}, {fault}"
    for index, argument in enumerate(action.editable or ()):
        if fault := _unknown_key(policy, action, ("args", argument)):
            yield (*here, "editable", index), fault
    for index, (key, lookup) in enumerate(action.lookups.items()):
        if fault := _path_fault(policy, action, lookup.path, list(action.lookups)[:index]):
            yield (*here, "lookups", key, "path"), fault


def _value_faults(
    policy: Policy, action: Action | None, here: Path, values: Mapping[str, str], names: list[str]
) -> _Faults:
    for name, source in values.items():
        if name in (*cel_environment.RESERVED, "step", "steps", *names):
            yield (*here, "values", name), f"the name {name!r} is taken"
        elif fault := _fault(policy, action, source, names):
            yield (*here, "values", name), fault
        names = [*names, name]


def _path_fault(policy: Policy, action: Action, path: str, earlier: list[str]) -> str | None:
    try:
        _, sources = lookup_path.split(path)
    except ExpressionError as error:
        return str(error)
    for source in sources:
        if fault := _fault(policy, action, source, [*policy.values, *action.values]):
            return fault
        found = _reads(policy, action, source)
        for root, *keys in found:
            if root not in ("args", "subject") and not (root == "facts" and keys and keys[0] in earlier):
                read = ".".join([root, *keys[:1]])
                return f"a path may read args, subject and the look-ups above it, but this one reads {read}"
        if fault := _first_unknown(policy, action, found):
            return fault
    return None


def _unknown_in_values(policy: Policy, action: Action, source: str) -> str | None:
    values = policy.values | action.values
    try:
        found = [each for name in needed(source, values) for each in references(values[name])]
    except RuntimeError:
        return None  # A value does not compile, which is reported on its own line.
    return _first_unknown(policy, action, tuple(each for each in found if each[0] not in values))


def _reads(policy: Policy, action: Action, source: str) -> tuple[Reference, ...]:
    try:
        return tuple(sorted(reads(source, policy.values | action.values)))
    except RuntimeError:
        return ()  # A value does not compile, which is reported on its own line.


def _fault(policy: Policy, action: Action | None, source: str, names: list[str], boolean: bool = False) -> str | None:
    try:
        cel_environment.check(source, names, boolean=boolean)
    except ExpressionError as error:
        return str(error)
    found = tuple(reference for reference in references(source) if reference[0] not in names)
    return _first_unknown(policy, action, found)


def _first_unknown(policy: Policy, action: Action | None, found: tuple[Reference, ...]) -> str | None:
    return next(filter(None, (_unknown_key(policy, action, reference) for reference in found)), None)


def _unknown_key(policy: Policy, action: Action | None, reference: Reference) -> str | None:
    root, *keys = reference
    if root == "lists" and keys and keys[0] not in policy.lists:
        return f"there is no list {keys[0]!r}{did_you_mean(keys[0], policy.lists)}"
    if root == "history" and policy.history is None:
        return "it reads history, which the policy does not keep; add `history: {window: 30d}` at the top level"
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
