"""`secondpass run`: the service."""

import logging
import os
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from secondpass.agents.critic import CriticSettings
from secondpass.agents.lookups import Services
from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.critic_options import critic_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import PolicyFile, address, audit_key, seconds
from secondpass.ops.commands.service_options import service_options
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.policy import Policy

log = logging.getLogger(__name__)


def _option(name: str, help: str, **more: int) -> typer.models.OptionInfo:
    """Unlike `options.option`, it leaves a switch its `--no-` form."""
    option: typer.models.OptionInfo = typer.Option(envvar=f"SECONDPASS_{name}", help=help, min=more.get("min"))
    return option


@with_options(cluster=cluster_options, critic=critic_options, services=service_options)
def run(
    context: typer.Context,
    policy: PolicyFile,
    cluster: Cluster,
    critic: CriticSettings,
    services: Services,
    role: Annotated[Literal["all", "gate", "critic"], _option("ROLE", "Which half to run.")] = "all",
    state_dir: Annotated[
        Path | None, _option("STATE_DIR", "Keep ids, limits and history here instead of in memory. It is a cache.")
    ] = None,
    workers: Annotated[
        int, _option("WORKERS", "Processes to run, up to one a partition. They share each concurrency.", min=1)
    ] = 1,
    partitions: Annotated[
        int | None, _option("PARTITIONS", "For new topics; 4 if unsaid. `grow` multiplies it.", min=1)
    ] = None,
    replication: Annotated[int | None, _option("REPLICATION", "For new topics; up to 3 if unsaid.", min=1)] = None,
    session_timeout: Annotated[
        str, _option("SESSION_TIMEOUT", "How long a silent worker keeps its partitions.")
    ] = "6s",
    max_reviews: Annotated[
        int | None,
        _option("MAX_REVIEWS", "Open reviews beyond which cases wait; --critic-concurrency if unsaid.", min=1),
    ] = None,
    subject_reviews: Annotated[int, _option("SUBJECT_REVIEWS", "Open reviews that one subject may have.", min=1)] = 16,
    accept_empty_windows: Annotated[
        bool, _option("ACCEPT_EMPTY_WINDOWS", "Go ahead although a new limit cannot count all the past.")
    ] = False,
    erasable: Annotated[
        bool, _option("ERASABLE", "Seal each subject's data under its own key, for `erase`. It stays on for good.")
    ] = False,
    shadow: Annotated[
        bool, _option("SHADOW", "Judge live proposals, but write only an audit trail, under <prefix>.shadow.")
    ] = False,
    log_level: Annotated[Literal["debug", "info", "warning"], _option("LOG_LEVEL", "How much to log.")] = "info",
    as_json: Annotated[bool, typer.Option("--json", envvar="SECONDPASS_JSON", help="Log JSON lines.")] = False,
    monitor: Annotated[
        str | None, _option("MONITOR", "Serve /metrics, /healthz and /readyz on HOST:PORT, or on a loopback PORT.")
    ] = None,
    traces_url: Annotated[
        str | None, _option("TRACES_URL", "Send spans to this OTLP/HTTP URL, which ends in /v1/traces.")
    ] = None,
    console_url: Annotated[
        str | None, _option("CONSOLE_URL", "Where reviewers open the console, for the links in webhooks.")
    ] = None,
) -> None:
    """Run the gate and the critic on Kafka.

    It makes missing topics, and picks up edits to the policy file. SECONDPASS_AUDIT_KEY signs the audit trail.

    Example: secondpass run --policy policy.yaml --critic-url http://127.0.0.1:11434/v1 --critic-model llama3
    """
    from secondpass.agents.rules.rulebook import Rulebook
    from secondpass.ops.commands.supervised import run_worker
    from secondpass.ops.runtime.link import Link
    from secondpass.ops.runtime.process import run_until_signalled, start_logging
    from secondpass.ops.runtime.worker import Worker
    from secondpass.ops.webhooks.settings import Webhook, is_http_url, webhooks_of
    from secondpass.schemas.audit import Settings
    from secondpass.streams.gate.options import GateOptions

    link: Link | None = context.obj
    start_logging(log_level, as_json=as_json, worker=link.number if link else None)
    if link:  # The supervisor gives the warnings below, and says when all are ready.
        log.setLevel(logging.ERROR)
        logging.getLogger("secondpass.streams.service").setLevel(logging.WARNING)

    def share(total: int, setting: str) -> int:
        if total < workers:
            raise Failure(f"{setting} is {total} in all, too few for {workers} workers; raise it, or lower --workers")
        return link.share(total) if link else total

    if role != "gate" or not max_reviews:
        critic = replace(critic, concurrency=share(critic.concurrency, "--critic-concurrency"))
    if role != "critic":
        max_reviews = max_reviews and share(max_reviews, "--max-reviews")
        services = Services(services.targets, share)
    rulebook = Rulebook.load(policy)
    for warning in rulebook.warnings:
        log.warning("%s", warning)
    if role != "gate" and critic.standard is None:
        log.warning("no model is set, so whatever needs the critic escalates; set one with --critic-url")
    if traces_url and not traces_url.startswith(("http://", "https://")):
        raise typer.BadParameter("must start with http:// or https://", param_hint="--traces-url")
    if console_url and (not is_http_url(console_url) or set(console_url) & set("#|<> ")):
        raise typer.BadParameter("must be a URL such as https://review.example.com", param_hint="--console-url")

    def webhooks(policy: Policy) -> list[Webhook]:
        return webhooks_of(policy, console_url) if role != "critic" and not shadow else []

    budget_at_start = rulebook.policy.budget

    def require(rulebook: Rulebook) -> None:
        if role == "gate" and rulebook.policy.budget and not budget_at_start:
            # The critics are elsewhere, and only their own start-up checks that they have prices to count with.
            raise Failure("a first budget needs a restart of the critics and the gates, with that policy as their file")
        if role != "critic":
            services.require(rulebook)
        if role != "gate":
            _require_prices(rulebook.policy, critic)
        webhooks(rulebook.policy)

    require(rulebook)
    if not console_url and any(hook.queue for hook in webhooks(rulebook.policy)):
        log.warning("webhooks will not link to their cases; set --console-url")
    if any(hook.key is None for hook in webhooks(rulebook.policy)):
        log.warning("webhooks go unsigned; set SECONDPASS_WEBHOOK_KEY if the receiver can check a signature")
    if cluster.security.protocol == "SASL_PLAINTEXT":
        log.warning("signing in to Kafka without TLS, so the network can read all that is sent; see --tls")
    options = GateOptions(
        cluster=replace(cluster, topics=replace(cluster.topics, shadow=shadow)),
        rulebook=rulebook,
        settings=Settings(subject_reviews=subject_reviews),
        session_timeout=seconds(session_timeout, "--session-timeout"),
        max_reviews=max_reviews or critic.concurrency,
        accept_empty_windows=accept_empty_windows,
        erasable=erasable,
        services=services,
        policy_file=policy,
        state_dir=_usable(state_dir) if state_dir and role != "critic" else None,
        require=require,
        audit_key=audit_key(),
    )
    monitor_at = address(monitor, "--monitor") if monitor else None
    worker = Worker(options, critic, role, partitions, replication, monitor_at, traces_url, webhooks)
    children = (workers, partial(run_worker, context.params)) if workers > 1 and not link else None
    run_until_signalled(partial(worker.run, link=link, children=children))


def _usable(state_dir: Path) -> Path:
    if sys.platform == "win32":
        raise Failure("--state-dir needs Linux or macOS; on Windows, run it under WSL")
    os.umask(0o077)  # RocksDB's files hold personal data, and it has no setting for their mode.
    try:
        state_dir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=state_dir).close()
    except OSError as error:
        raise Failure(f"--state-dir {state_dir} must be a folder that can be written: {error.strerror}") from error
    return state_dir.absolute()


def _require_prices(policy: Policy, critic: CriticSettings) -> None:
    endpoints = [endpoint for endpoint in (critic.standard, critic.premium, critic.fallback) if endpoint]
    if policy.budget and any(endpoint.prices is None for endpoint in endpoints):
        raise Failure("the policy has a budget, but a model has no price to count against it; see --critic-price")
