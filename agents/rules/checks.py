"""All that can be said of a proposal with no state and no model: types, rules, sources and plan gates."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import orjson

from secondpass.agents.rules import cost, origin, plans
from secondpass.agents.rules.argument_schema import TooCostly
from secondpass.agents.rules.cel_functions import exact
from secondpass.agents.rules.expressions import Unknown
from secondpass.agents.rules.rulebook import CompiledAction, CompiledLimit, Rulebook
from secondpass.agents.rules.variables import History, values_of
from secondpass.schemas import wire
from secondpass.schemas.base import Millis, clip
from secondpass.schemas.policy import Limit, Plan, Policy, Rule, did_you_mean
from secondpass.schemas.proposal import DEFAULTS, Proposal
from secondpass.schemas.verdict import Finding, Reason

MAX_SHOWN = 32_000
"""Bytes, for all the values of `context.show`. They are stored with the case."""
_NOTHING = Decimal()
_PLAN_CHUNK = 2000
"""CEL allows an evaluation 10,000 iterations."""
_PLAN_STEP = 3000
"""What the plan gates spend on one step."""


class Claim(NamedTuple):
    """The place that a proposal would take in one limit."""

    limit: Limit
    window: str
    amount: Decimal
    key: str = ""
    """The limit's own, which all its windows share."""


@dataclass(slots=True)
class Inspection:
    findings: list[Finding] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    shown: dict[str, Any] = field(default_factory=dict)
    """The values of `context.show`, as JSON."""


def inspect(rulebook: Rulebook, proposal: Proposal, now: Millis, history: History | None = None) -> Inspection:
    """Never raises: what cannot be checked is a finding. `history` is None where some of it was dropped."""
    if findings := type_findings(rulebook, proposal):
        return Inspection(findings)
    try:
        return _evaluate(rulebook.policy, rulebook.actions[proposal.action], proposal, now, history)
    except Exception as error:
        return Inspection([_failed(error)])


def claims_of(rulebook: Rulebook, proposal: Proposal, now: Millis) -> list[Claim]:
    """Those that can be worked out for an action that has run, even if its arguments no longer fit the schema."""
    try:
        return _evaluate(rulebook.policy, rulebook.actions[proposal.action], proposal, now, None).claims
    except Exception:
        return []


def type_findings(rulebook: Rulebook, proposal: Proposal) -> list[Finding]:
    """Whether the policy lists the action, and the arguments fit its schema. Never raises."""
    action = rulebook.actions.get(proposal.action)
    if action is None:
        claim = f"The policy does not list {proposal.action!r}{did_you_mean(proposal.action, rulebook.actions)}"
        return [_mistyped(Reason.UNKNOWN_ACTION, "action", claim, proposal.action)]
    try:
        errors = action.validator and action.validator.errors(proposal.arguments, proposal.metadata.get(DEFAULTS))
        if not errors:
            return []
        return [
            _mistyped(Reason.INVALID_ARGUMENTS, _path(e.instance_path), e.message, [e.instance_path, e.schema_path])
            for e in errors
        ]
    except Exception as error:
        return [_failed(error)]


def _failed(error: Exception) -> Finding:
    claim = clip(
        f"Could not be evaluated: {error}." if isinstance(error, TooCostly) else f"The checks failed: {error!r}"
    )
    return Finding(id="checks", kind="gate", code=Reason.RULE_ERROR, claim=claim, overridable=False)


def _path(parts: list[str | int]) -> str:
    return clip("arguments" + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts), 200)


def _mistyped(code: Reason, location: str, claim: str, read: object) -> Finding:
    return Finding(
        id=code.value,
        kind="type",
        code=code,
        location=location,
        claim=clip(claim),
        overridable=False,
        figures=_figures(read),
    )


def _figures(read: object) -> str:
    return wire.digest(read)[:12]


def _figures_of(action: CompiledAction, proposal: Proposal, *indexes: int) -> str:
    given = {"args": proposal.arguments, "facts": proposal.facts}
    read = [action.checks.evidence[index].of(given) for index in indexes]
    for each in read:
        # An edit that passes through a browser turns 98.0 into 98.
        if "args" in each and b".0" in (text := cost.as_json(each["args"])) and len(text) < 100_000:
            each["args"] = wire.whole_numbers(each["args"])
    return _figures(read)


def _evaluate(
    policy: Policy, action: CompiledAction, proposal: Proposal, now: Millis, history: History | None
) -> Inspection:
    variables, budget = values_of(policy, action.variables, proposal, now, history), cost.Budget()
    if action.reads_origins:
        origin.current.set(origin.Origins(proposal, budget.require))
    values = action.checks.evaluate(variables, budget)
    for index, cause in action.broken.items():
        values[index] = Unknown(cause)

    result = Inspection([], [], {})
    if action.misread:
        claim = clip(f"Could not be evaluated: {action.misread}.")
        result.findings.append(
            Finding(id="policy", kind="gate", code=Reason.RULE_ERROR, claim=claim, overridable=False)
        )
    for index in range(count := len(action.findings)):
        if (value := values[index]) is False:
            continue
        finding, figures = action.findings[index], _figures_of(action, proposal, index)
        if value is True:
            result.findings.append(wire.extended(finding, figures=figures))
        else:
            cause = value.cause if isinstance(value, Unknown) else "it is neither true nor false"
            result.findings.append(_unevaluated(action, action.spec.rules[index], finding.location, cause, figures))
    index, subject = count, proposal.subject
    for limit in action.limits:
        try:
            result.claims.append(_claim(limit, subject, values[index], values[index + 1]))
        except (TypeError, ValueError) as error:
            figures = _figures_of(action, proposal, index, index + 1)
            result.findings.append(_unevaluated(action, limit.spec, "", str(error), figures))
        index += 2
    if proposal.sources:
        result.findings += _stale_sources(policy, action, proposal)
    if action.spec.plan:
        result.findings += _plan_findings(action, action.spec.plan, values[index], variables, budget)
    if action.shown:
        result.shown = dict(_shown(action.show, action.shown.evaluate(variables, budget)))
    return result


def _unevaluated(action: CompiledAction, check: Rule | Limit, location: str, cause: str, figures: str) -> Finding:
    fix = "Supply what it reads."
    if cause == '"history" is missing':
        cause, fix = "part of this subject's history was not kept", "Check the subject's earlier actions yourself."
    elif cause.startswith("the policy is wrong"):
        fix = "Correct the policy."
    elif "the limit of" in cause:
        fix = "Send less, or make the rule simpler."
    final = check.override == "never" or (isinstance(check, Rule) and check.then == "deny")
    return Finding(
        id=check.id,
        kind="rule" if isinstance(check, Rule) else "limit",
        code=Reason.RULE_ERROR,
        location=location,
        claim=f"Could not be evaluated: {clip(cause, 400).rstrip('.')}.".replace("?.", "?"),
        fix=fix,
        queue=check.queue or action.queue,
        overridable=False if final else None,
        figures=figures,
    )


def _claim(limit: CompiledLimit, subject: str, per: object, amount: object) -> Claim:
    if type(per) is not str:
        if per is None or isinstance(per, Unknown):
            raise ValueError("`per` is null" if per is None else per.cause)
        per = wire.whole_numbers(per)
    spec, key, number = limit.spec, limit.key, _NOTHING
    if spec.sum:
        if isinstance(amount, Unknown):
            raise ValueError(amount.cause)
        if (number := exact(amount)) < _NOTHING:
            raise ValueError("a negative amount would make room for others")
    return Claim(spec, wire.digest((key, subject if spec.scope == "subject" else None, per))[:24], number, key)


def _shown(names: list[str], values: list[Any]) -> Iterator[tuple[str, Any]]:
    spare = MAX_SHOWN
    for name, value in zip(names, values, strict=True):
        if isinstance(value, Unknown):
            continue
        try:
            text = orjson.dumps(value, _duration, orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS)
        except TypeError:
            continue
        if len(text) <= spare:
            spare -= len(text)
            yield name, orjson.loads(text)


def _duration(value: object) -> str:
    if not isinstance(value, timedelta):
        raise TypeError
    return f"-{-value}" if value < timedelta() else str(value)


def _stale_sources(policy: Policy, action: CompiledAction, proposal: Proposal) -> list[Finding]:
    findings: dict[str, Finding] = {}
    for index, source in enumerate(proposal.sources):
        known = policy.sources.get(source.id)
        if (
            known
            and source.id not in findings
            and (source.version is None or str(source.version) != str(known.current))
        ):
            cited = "no version" if source.version is None else f"version {clip(str(source.version), 80)}"
            findings[source.id] = Finding(
                id=source.id,
                kind="source",
                code=Reason.STALE_SOURCE,
                location=f"sources[{index}].version",
                claim=f"It cites {cited} of {source.id}; the current one is {known.current}.",
                fix=f"Answer from version {known.current}.",
                queue=known.queue or action.queue,
                figures=_figures([source.version, known.current]),
            )
    return list(findings.values())


def _plan_findings(
    action: CompiledAction, plan: Plan, value: Any, variables: dict[str, Any], budget: cost.Budget
) -> list[Finding]:
    assert action.risky is not None
    queue, location = plan.queue or action.queue, clip(plan.steps.strip().replace("args.", "arguments.", 1), 200)

    def unusable(code: Reason, claim: str) -> list[Finding]:
        figures = _figures([variables["args"], variables["facts"]])
        return [
            Finding(id="plan", kind="plan", code=code, location=location, claim=claim, queue=queue, figures=figures)
        ]

    if isinstance(value, Unknown):
        return unusable(Reason.RULE_ERROR, f"The steps could not be found: {value.cause}.")
    if action.core_version > 1 and isinstance(value, list) and not budget.spend(_PLAN_STEP * len(value)):
        return unusable(Reason.RULE_ERROR, f"The plan could not be checked: {cost.OVER_LIMIT}.")
    try:
        steps = plans.read_steps(value)
        # The policy's word on risk is about the step that the gates see, so " deploy " is "deploy".
        seen = [raw | {"id": step.id, "action": step.action} for raw, step in zip(value, steps, strict=True)]
        risky: list[bool] = []
        for start in range(0, len(seen), _PLAN_CHUNK):
            [flags] = action.risky.evaluate(
                variables | {"steps": seen[start : start + _PLAN_CHUNK]}, budget, counted=start > 0
            )
            if isinstance(flags, Unknown) or not all(isinstance(flag, bool) for flag in flags):
                cause = flags.cause if isinstance(flags, Unknown) else "it is neither true nor false"
                return unusable(Reason.RULE_ERROR, f"`risky` could not be evaluated: {cause}.")
            risky += flags
        return plans.check_plan(steps, risky, variables["facts"], location, queue)
    except plans.NotAPlan as error:
        return unusable(Reason.PLAN, str(error))
