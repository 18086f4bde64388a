"""`secondpass run`: the service."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from secondpass.agents.critic import CriticSettings
from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.critic_options import critic_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.failure import Failure
from secondpass.schemas.policy import Policy, parse_duration

log = logging.getLogger(__name__)


def _option(name: str, help: str, **more: int) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(envvar=f"SECONDPASS_{name}", help=help, min=more.get("min"))
    return option


@with_options(cluster=cluster_options, critic=critic_options)
def run(
    policy: Annotated[Path, _option("POLICY", "The policy's YAML file.")],
    cluster: Cluster,
    critic: CriticSettings,
    role: Annotated[Literal["all", "gate", "critic"], _option("ROLE", "Which half to run.")] = "all",
    partitions: Annotated[
        int | None, _option("PARTITIONS", "For new topics; 4 if unsaid. It is for good.", min=1)
    ] = None,
    replication: Annotated[int | None, _option("REPLICATION", "For new topics; up to 3 if unsaid.", min=1)] = None,
    session_timeout: Annotated[
        str, _option("SESSION_TIMEOUT", "How long a silent worker keeps its partitions.")
    ] = "6s",
    max_reviews: Annotated[
        int, _option("MAX_REVIEWS", "Open reviews at which this worker stops intake.", min=1)
    ] = 2048,
    subject_reviews: Annotated[int, _option("SUBJECT_REVIEWS", "Open reviews that one subject may have.", min=1)] = 16,
    accept_empty_windows: Annotated[
        bool, _option("ACCEPT_EMPTY_WINDOWS", "Let new or changed limits count from now.")
    ] = False,
    shadow: Annotated[
        bool, _option("SHADOW", "Judge live proposals, but write only an audit trail, under <prefix>.shadow.")
    ] = False,
    log_level: Annotated[Literal["debug", "info", "warning"], _option("LOG_LEVEL", "How much to log.")] = "info",
) -> None:
    """Run the gate and the critic on Kafka. Makes missing topics. SECONDPASS_AUDIT_KEY signs the audit."""
    from secondpass.agents.rulebook import Rulebook
    from secondpass.ops.runtime import run_until_signalled, start_logging
    from secondpass.schemas.audit import Settings
    from secondpass.streams.owner import GateOptions
    from secondpass.streams.service import Service

    start_logging(log_level)
    rulebook = Rulebook.load(policy)
    if role != "gate":
        _check_models(rulebook.policy, critic)
    options = GateOptions(
        cluster=replace(cluster, topics=replace(cluster.topics, shadow=shadow)),
        rulebook=rulebook,
        settings=Settings(subject_reviews=subject_reviews),
        session_timeout=_seconds(session_timeout),
        max_reviews=max_reviews,
        accept_empty_windows=accept_empty_windows,
        audit_key=os.environb.get(b"SECONDPASS_AUDIT_KEY") or None,
    )
    run_until_signalled(Service(options, critic, role, partitions=partitions, replication=replication).run)


def _seconds(text: str) -> float:
    try:
        return parse_duration(text) / 1000
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--session-timeout") from None


def _check_models(policy: Policy, critic: CriticSettings) -> None:
    if critic.standard is None:
        log.warning("no model is set, so whatever needs the critic escalates; set one with --critic-url")
    endpoints = [endpoint for endpoint in (critic.standard, critic.premium, critic.fallback) if endpoint]
    if policy.budget and any(endpoint.prices is None for endpoint in endpoints):
        raise Failure("the policy has a budget, but a model has no price to count against it; see --critic-price")
