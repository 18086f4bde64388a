"""What `doctor` checks. It writes nothing to Kafka, and asks each model one small question."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from aiokafka.errors import KafkaError

from secondpass.agents.critic import CriticSettings, ModelCritic
from secondpass.agents.engine.core import Incompatible
from secondpass.agents.review.answers import Unparseable, read_answer
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.webhooks.delivery import webhooks_of
from secondpass.schemas.base import wall_clock
from secondpass.schemas.policy import Policy
from secondpass.schemas.policy_file import PolicyError
from secondpass.schemas.review import Brief, Check, Review
from secondpass.streams.admin import provision
from secondpass.streams.admin.acls import Grant, grants
from secondpass.streams.admin.durability import hazards
from secondpass.streams.admin.rights import may_use, topic_rights
from secondpass.streams.kafka.cluster import Cluster, running

_PATIENCE = 20
_TRUSTED = ("execute", "opinions", "resolutions", "results", "rerouted", "reviews", "state", "audit", "feedback")
"""Whoever can write one of these can speak for the gate, the critic, an executor or a person."""
_BRIEF = Brief(action="refund", checklist=(Check(id="wrong-amount", check="The amount is not the item's price."),))
_EVIDENCE = '{"action":"refund","arguments":{"amount":20},"facts":{"item":{"name":"mug","price":20}}}'


class Note(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None = None


async def diagnose(cluster: Cluster, role: str, path: Path | None, critic: CriticSettings) -> AsyncIterator[Note]:
    """`role` is one of the ACLs' roles, or `all` for a worker that is both gate and critic."""
    roles, policy = ["gate", "critic"] if role == "all" else [role], None
    if path is not None:
        try:
            policy = Rulebook.load(path).policy
            yield Note("policy", "ok", f"{policy.name} ({policy.digest}) compiles")
        except (PolicyError, OSError) as error:
            yield Note("policy", "failed", str(error), "Correct the file, or --policy.")
    elif "gate" in roles:
        yield Note(
            "policy", "warning", "no policy was given, so neither it nor its topics are checked", "Add --policy."
        )
    if policy and "gate" in roles:
        for note in _environment(policy):
            yield note
    notes: list[Note] = []
    try:
        async with asyncio.timeout(_PATIENCE), running(cluster.admin()) as admin:
            count = len((await admin.describe_cluster())["brokers"])
            notes.append(Note("broker", "ok", f"{cluster.brokers} over {cluster.security.protocol}; brokers: {count}"))
            notes += await _rights(admin, cluster, roles, policy)
            if policy and "gate" in roles and all(note.status != "failed" for note in notes):
                notes += await _topics(cluster, policy)
    except (KafkaError, TimeoutError) as error:
        detail = str(error) or f"no answer within {_PATIENCE} s"
        fix = "Check --broker, the --tls and --sasl options, and that the brokers' advertised addresses can be reached."
        notes.append(Note("broker", "failed", detail, fix))
    for note in notes:
        yield note
    if "critic" in roles:
        async for note in _models(critic, policy):
            yield note


def _environment(policy: Policy) -> Iterator[Note]:
    try:
        if hooks := webhooks_of(policy):
            yield Note("webhooks", "ok", f"URLs are set for {', '.join(hook.queue for hook in hooks)}; none was called")
    except Failure as error:
        yield Note("webhooks", "failed", str(error), "Set it, or take webhook_env out of the policy.")
    if not os.environ.get("SECONDPASS_AUDIT_KEY"):
        yield Note("audit", "warning", "the trail would be chained but not signed", "Set SECONDPASS_AUDIT_KEY.")


async def _rights(admin: Any, cluster: Cluster, roles: list[str], policy: Policy | None) -> list[Note]:
    topics, needed = cluster.topics, [grant for role in roles for grant in grants(role, cluster.topics)]
    known = {topics[name] for name in (provision.names(policy) if policy else _TRUSTED)}
    known |= {grant.name for grant in needed if grant.kind == "topic" and not grant.prefixed}
    held = await topic_rights(admin, sorted(known))
    lacking, missing = [], set()
    for grant in needed:
        if grant.kind != "topic":
            if not await may_use(admin, grant.kind, grant.name + ("0" if grant.prefixed else "")):
                lacking.append(f"{grant.operation} on the {grant.kind} {grant.name}{'*' if grant.prefixed else ''}")
            continue
        for topic in filter(grant.covers, held):
            if (operations := held[topic]) is None:
                missing.add(topic)
            elif grant.operation not in operations:
                lacking.append(f"{grant.operation} on {topic}")
    who, notes = " and ".join(roles), []
    if lacking:
        fix = f"As an admin: secondpass acls {' '.join(f'{role}=PRINCIPAL' for role in roles)} --apply"
        notes.append(Note("rights", "failed", f"as {who}, we lack {_some(lacking)}", fix))
    elif not missing:
        notes.append(Note("rights", "ok", f"we have all that the role of {who} needs"))
    if missing:
        fix = "Check --prefix, or make them with `secondpass topics`. A gate that may create topics does so itself."
        notes.append(Note("topics", "failed", f"there is no {_some(sorted(missing))}", fix))
    trusted = [topics[name] for name in _TRUSTED if "Write" in (held.get(topics[name]) or ())]
    if excess := [topic for topic in trusted if Grant("Write", "topic", topic, False) not in needed]:
        fix = "Turn on the broker's authorizer, and give each role a principal with only its `secondpass acls`."
        notes.append(Note("rights", "warning", f"as {who}, we could also write {_some(excess)}", fix))
    return notes


async def _topics(cluster: Cluster, policy: Policy) -> list[Note]:
    try:
        count = await provision.provision(cluster, policy)  # None is missing, so this only checks.
    except Incompatible as error:
        return [Note("topics", "failed", str(error))]
    notes = [Note("topics", "ok", f"all are there, with {count} partitions each")]
    for hazard in await hazards(cluster, policy):
        detail, _, fix = hazard.rpartition("; ")
        notes.append(Note("topics", "warning", detail, f"{fix[0].upper()}{fix[1:]}."))
    return notes


async def _models(settings: CriticSettings, policy: Policy | None) -> AsyncIterator[Note]:
    if settings.standard is None:
        yield Note("model", "warning", "none is set, so whatever needs the critic escalates", "Add --critic-url.")
    for flag, endpoint in {
        "critic": settings.standard,
        "premium": settings.premium,
        "fallback": settings.fallback,
    }.items():
        if endpoint is None:
            continue
        name, timeout = (
            f"{flag} at {endpoint.origin}",
            settings.timeout_for("premium" if flag == "premium" else "standard"),
        )
        if policy and policy.budget and endpoint.prices is None:
            yield Note("model", "failed", f"{name} has no price, but the policy has a budget", f"Add --{flag}-price.")
        review = Review(
            token="", seen="", subject="doctor", id="1", deadline=wall_clock() + timeout, evidence=_EVIDENCE
        )
        # Each alone, or a fallback would hide the failure of the model before it.
        async with ModelCritic(
            replace(settings, standard=endpoint, premium=None, fallback=None, concurrency=1)
        ) as model:
            opinion = await model.review(_BRIEF, review)
        if opinion.status != "answered":
            fix = f"Check --{flag}-url, --{flag}-model, SECONDPASS_{flag.upper()}_KEY and the timeout."
            yield Note("model", "failed", f"{name}: {opinion.error or opinion.status}", fix)
            continue
        try:
            read_answer(opinion.answer or "")
            yield Note("model", "ok", f"{name} answered in {opinion.latency_ms} ms, of {timeout} allowed")
        except Unparseable as error:
            yield Note("model", "failed", f"{name} gave an answer that cannot be read: {error}", "Use an abler model.")


def _some(items: list[str], most: int = 6) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
