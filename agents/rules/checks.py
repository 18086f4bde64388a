"""All that can be said of a proposal with no state and no model: types, rules, sources and plan gates."""

from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from typing import Any

from secondpass.agents.rules import plans
from secondpass.agents.rules.cel_functions import exact
from secondpass.agents.rules.expressions import Unknown
from secondpass.agents.rules.rulebook import CompiledAction, Rulebook
from secondpass.schemas import wire
from secondpass.schemas.base import Millis, clip, to_time
from secondpass.schemas.policy import Limit, Plan, Policy, Rule, did_you_mean
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.verdict import Finding, Reason

Stop = tuple[Reason, Finding]
_PLAN_CHUNK = 2000
"""CEL allows an evaluation 10,000 iterations."""


@dataclass(frozen=True, slots=True)
class Claim:
    """The place that a proposal would take in one limit."""

    limit: Limit
    window: str
    amount: Decimal


@dataclass(slots=True)
class Inspection:
    stops: list[Stop] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    timeless: bool = False
    """Whether the same proposal under the same policy would give the same at any time."""


def inspect(rulebook: Rulebook, proposal: Proposal, body: bytes, now: Millis) -> Inspection:
    """`body` is the proposal as JSON. Never raises: what cannot be checked is a stop."""
    action = rulebook.actions.get(proposal.action)
    if action is None:
        claim = clip(f"The policy does not list {proposal.action!r}{did_you_mean(proposal.action, rulebook.actions)}")
        finding = Finding(id="unknown_action", kind="type", location="action", claim=claim, overridable=False)
        return Inspection([(Reason.UNKNOWN_ACTION, finding)])
    try:
        if action.validator is not None and not action.validator.is_valid(proposal.arguments):
            errors = islice(action.validator.iter_errors(proposal.arguments), 10)
            return Inspection([_invalid(_path(error.instance_path), error.message) for error in errors])
        return _evaluate(rulebook.policy, action, proposal, b"\\u0000" in body, now)
    except Exception as error:
        claim = clip(f"The checks failed: {error!r}")
        return Inspection([(Reason.RULE_ERROR, Finding(id="checks", kind="gate", claim=claim, overridable=False))])


def _path(parts: list[str | int]) -> str:
    return clip("arguments" + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts), 200)


def _invalid(location: str, claim: str) -> Stop:
    finding = Finding(id="invalid_arguments", kind="type", location=location, claim=clip(claim), overridable=False)
    return Reason.INVALID_ARGUMENTS, finding


def _evaluate(policy: Policy, action: CompiledAction, proposal: Proposal, has_nul: bool, now: Millis) -> Inspection:
    variables: dict[str, Any] = {
        "args": proposal.arguments,
        "facts": proposal.facts,
        "subject": proposal.subject,
        "sources": [source.on_wire() for source in proposal.sources],
        "lists": policy.lists,
    }
    if action.reads_now:
        variables["now"] = to_time(now)
    if proposal.agent is not None:  # Left out, so that a rule about agents cannot pass over a nameless one.
        variables["agent"] = proposal.agent
    values = iter(action.checks.evaluate(variables, has_nul=has_nul))
    result = Inspection(timeless=not action.reads_now)
    for rule, finding in zip(action.spec.rules, action.findings, strict=True):
        if (value := next(values)) is True:
            result.stops.append((Reason.RULE, finding))
        elif value is not False:
            cause = value.cause if isinstance(value, Unknown) else "it is neither true nor false"
            result.stops.append(_unevaluated(action, rule, finding.location, cause))
    for limit, meter in zip(action.spec.limits, action.meters, strict=True):
        try:
            result.claims.append(_claim(limit, meter, proposal.subject, next(values), next(values)))
        except (TypeError, ValueError) as error:
            result.stops.append(_unevaluated(action, limit, "", str(error)))
    if proposal.sources:
        result.stops += _stale_sources(policy, action, proposal)
    if action.spec.plan:
        result.stops += _plan_stops(action, action.spec.plan, next(values), variables, has_nul)
    return result


def _unevaluated(action: CompiledAction, check: Rule | Limit, location: str, cause: str) -> Stop:
    return Reason.RULE_ERROR, Finding(
        id=check.id,
        kind="rule" if isinstance(check, Rule) else "limit",
        location=location,
        claim=f"Could not be evaluated: {cause}.",
        fix="Supply what it reads.",
        queue=check.queue or action.queue,
        overridable=False if check.override == "never" else None,
    )


def _claim(limit: Limit, meter: str, subject: str, per: object, amount: object) -> Claim:
    for value in (per, amount):
        if isinstance(value, Unknown):
            raise ValueError(value.cause)
    if per is None:
        raise ValueError("`per` is null")
    if (number := exact(amount)) < 0:
        raise ValueError("a negative amount would make room for others")
    scope = [meter, subject if limit.scope == "subject" else None, wire.whole_numbers(per)]
    return Claim(limit, wire.digest(scope)[:24], number)


def _stale_sources(policy: Policy, action: CompiledAction, proposal: Proposal) -> list[Stop]:
    stops: dict[str, Stop] = {}
    for index, source in enumerate(proposal.sources):
        known = policy.sources.get(source.id)
        if known and (source.version is None or str(source.version) != str(known.current)):
            cited = "no version" if source.version is None else f"version {clip(str(source.version), 80)}"
            finding = Finding(
                id=source.id,
                kind="source",
                location=f"sources[{index}].version",
                claim=f"It cites {cited} of {source.id}; the current one is {known.current}.",
                fix=f"Answer from version {known.current}.",
                queue=known.queue or action.queue,
            )
            stops.setdefault(source.id, (Reason.STALE_SOURCE, finding))
    return list(stops.values())


def _plan_stops(action: CompiledAction, plan: Plan, value: Any, variables: dict[str, Any], has_nul: bool) -> list[Stop]:
    assert action.risky is not None
    queue, location = plan.queue or action.queue, clip(plan.steps.strip().replace("args.", "arguments.", 1), 200)

    def unusable(reason: Reason, claim: str) -> list[Stop]:
        return [(reason, Finding(id="plan", kind="plan", location=location, claim=claim, queue=queue))]

    if isinstance(value, Unknown):
        return unusable(Reason.RULE_ERROR, f"The steps could not be found: {value.cause}.")
    try:
        steps = plans.read_steps(value)
        # The policy's word on risk is about the step that the gates see, so " deploy " is "deploy".
        seen = [raw | {"id": step.id, "action": step.action} for raw, step in zip(value, steps, strict=True)]
        risky: list[bool] = []
        for start in range(0, len(seen), _PLAN_CHUNK):
            [flags] = action.risky.evaluate(variables | {"steps": seen[start : start + _PLAN_CHUNK]}, has_nul=has_nul)
            if isinstance(flags, Unknown) or not all(isinstance(flag, bool) for flag in flags):
                cause = flags.cause if isinstance(flags, Unknown) else "it is neither true nor false"
                return unusable(Reason.RULE_ERROR, f"`risky` could not be evaluated: {cause}.")
            risky += flags
        return [(Reason.PLAN, found) for found in plans.check_plan(steps, risky, variables["facts"], location, queue)]
    except plans.NotAPlan as error:
        return unusable(Reason.PLAN, str(error))
