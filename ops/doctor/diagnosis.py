"""What `doctor` checks. It writes nothing to Kafka, and asks each model and each service one small question."""

import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from secondpass.agents.critic import CriticSettings
from secondpass.agents.lookups import Services
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.doctor.kafka_checks import check_kafka
from secondpass.ops.doctor.model_checks import check_models
from secondpass.ops.doctor.note import Note
from secondpass.ops.evaluation.certificate import Models, why_void
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.webhooks.delivery import webhooks_of
from secondpass.schemas.policy import Policy
from secondpass.schemas.policy_file import PolicyError
from secondpass.streams.kafka.cluster import Cluster


async def diagnose(
    cluster: Cluster, role: str, path: Path | None, critic: CriticSettings, services: Services | None = None
) -> AsyncIterator[Note]:
    """`role` is one of the ACLs' roles, or `all` for a worker that is both gate and critic."""
    roles, rulebook = ["gate", "critic"] if role == "all" else [role], None
    if path is not None:
        try:
            rulebook = Rulebook.load(path)
        except (PolicyError, OSError) as error:
            yield Note("policy", "failed", str(error), "Correct the file, or --policy.")
        else:
            yield Note("policy", "ok", f"{rulebook.policy.name} ({rulebook.policy.digest}) compiles")
            for warning in rulebook.warnings:
                yield Note("policy", "warning", warning)
    elif "gate" in roles:
        yield Note(
            "policy", "warning", "no policy was given, so neither it nor its topics are checked", "Add --policy."
        )
    policy = rulebook.policy if rulebook else None
    if policy and "gate" in roles:
        for note in _environment(policy):
            yield note
    if rulebook:
        for note in _calibration(rulebook, critic):
            yield note
    for note in await check_kafka(cluster, roles, policy):
        yield note
    if "gate" in roles:
        for note in await _services(services or Services(), rulebook):
            yield note
    if "critic" in roles:
        async for note in check_models(critic, policy):
            yield note


def _calibration(rulebook: Rulebook, critic: CriticSettings) -> Iterator[Note]:
    if (made := rulebook.policy.thresholds.calibration) is None:
        return
    if causes := list(why_void(rulebook, **(Models.of(critic)._asdict() if critic.standard else {}))):
        yield Note("policy", "failed", "\n".join(causes), "Run `secondpass calibrate` again.")
    else:
        yield Note("policy", "ok", f"the calibration of {made.at} holds for the model {made.model}")
    if critic.fallback:
        yield Note("policy", "warning", "the calibration does not cover what the fallback model approves")


def _environment(policy: Policy) -> Iterator[Note]:
    try:
        if hooks := webhooks_of(policy):
            yield Note("webhooks", "ok", f"URLs are set for {', '.join(hook.name for hook in hooks)}; none was called")
    except Failure as error:
        yield Note("webhooks", "failed", str(error), "Set it, or take webhook_env out of the policy.")
    if not os.environ.get("SECONDPASS_AUDIT_KEY"):
        yield Note("audit", "warning", "the trail would be chained but not signed", "Set SECONDPASS_AUDIT_KEY.")


async def _services(services: Services, rulebook: Rulebook | None) -> list[Note]:
    async with services:
        faults = await services.probe(rulebook)
    return [
        Note("service", "ok", f"{name} answered")
        if fault is None
        else Note(
            "service", "failed", f"{name}: {fault}", f"Check --service {name}= and SECONDPASS_SERVICE_{name.upper()}_*."
        )
        for name, fault in faults.items()
    ]
