"""Judges one call by a policy, with no Kafka and no memory of earlier calls."""

from contextlib import AsyncExitStack, closing
from typing import TYPE_CHECKING, Any

from secondpass.agents.critic.settings import CriticSettings
from secondpass.agents.engine.local_gate import LocalGate
from secondpass.agents.lookups import Services
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.hook import HookError
from secondpass.schemas.audit import Settings
from secondpass.schemas.verdict import DISMISS_ONLY, Reason, Verdict

if TYPE_CHECKING:
    from secondpass.ops.hook import Decision


def require_no_memory(rulebook: Rulebook) -> None:
    """A limit that is forgotten after each call would look enforced, and never be."""
    policy = rulebook.policy
    used = {
        "limits": policy.limits or any(action.limits for action in policy.actions.values()),
        "history": policy.history,
        "budget": policy.budget,
    }
    if keys := [key for key, value in used.items() if value]:
        raise HookError(f"the policy has {' and '.join(keys)}, but --policy remembers no earlier call. Use --gate")


async def judge(rulebook: Rulebook, proposal: dict[str, Any], critic: CriticSettings, services: Services) -> Verdict:
    async with AsyncExitStack() as stack:
        model = None
        if critic.standard:
            from secondpass.agents.critic import ModelCritic

            model = await stack.enter_async_context(ModelCritic(critic))
        settings = Settings(timeout=critic.timeout, premium_timeout=critic.premium_timeout)
        await stack.enter_async_context(services)
        gate = stack.enter_context(closing(LocalGate(rulebook, model, settings, services=services)))
        return await gate.decide(proposal | {"agent": proposal["facts"]["host"]})


def decision_on(verdict: Verdict, can_ask: bool) -> "Decision":
    if verdict.outcome == "execute":
        return "allow", ""
    claims = dict.fromkeys(f"- {each.claim} {each.fix}".rstrip() for each in verdict.findings)
    reasons = "\n".join(filter(None, [verdict.reason.meaning, verdict.detail, verdict.question, *claims]))
    approvable = verdict.outcome == "escalate" and verdict.reason not in DISMISS_ONLY
    # The person at the keyboard may approve what a reviewer may, and also a tool that the policy does not list.
    if verdict.reason is not Reason.UNKNOWN_ACTION:
        approvable &= all(finding.overridable is not False for finding in verdict.findings)
    if approvable and can_ask:
        return "ask", reasons
    advice = " It needs a person: ask the user to do it, and do not work around this check." if approvable else ""
    return "deny", f"Not carried out.{advice} {reasons}"
