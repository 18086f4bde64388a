"""Checks the broker, our rights and the topics, without writing a record."""

import asyncio

from aiokafka.errors import ClusterAuthorizationFailedError, KafkaError

from secondpass.agents.engine.core import Incompatible
from secondpass.ops.doctor.note import Note
from secondpass.schemas.policy import Policy
from secondpass.streams.admin import provision
from secondpass.streams.admin.acls import Grant, grants
from secondpass.streams.admin.durability import hazards
from secondpass.streams.admin.rights import RightsUnknown, may_use, topic_rights
from secondpass.streams.admin.support import refuse_event_hubs, require_apis
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.patches import PatchedAdmin

_PATIENCE = 20
_TRUSTED = (
    "execute",
    "opinions",
    "resolutions",
    "policies",
    "results",
    "rerouted",
    "reviews",
    "state",
    "audit",
    "feedback",
    "keys",
)
"""Whoever can write one of these can speak for the gate, the critic, an executor or a person."""
_IDEMPOTENT_WRITERS = {"agent", "caller", "executor", "reviewer"}


async def check_kafka(cluster: Cluster, roles: list[str], policy: Policy | None) -> list[Note]:
    notes: list[Note] = []
    try:
        refuse_event_hubs(cluster)
        async with asyncio.timeout(_PATIENCE), running(cluster.admin()) as admin:
            count = admin.broker_count
            notes.append(Note("broker", "ok", f"{cluster.brokers} over {cluster.security.protocol}; brokers: {count}"))
            await require_apis(admin)
            notes += await _rights(admin, cluster, roles, policy)
            if _IDEMPOTENT_WRITERS.intersection(roles) and not _failed(notes):
                notes += await _idempotence(cluster)
            if policy and "gate" in roles:
                notes += await _topics(admin, cluster, policy, sound=not _failed(notes))
    except Incompatible as error:
        notes.append(Note("broker", "failed", str(error)))
    except (KafkaError, TimeoutError) as error:
        detail = str(error) or f"no answer within {_PATIENCE} s"
        fix = "Check --broker, the --tls and --sasl options, and that the brokers' advertised addresses can be reached."
        notes.append(Note("broker", "failed", detail, fix))
    return notes


def _failed(notes: list[Note]) -> bool:
    return any(note.status == "failed" for note in notes)


async def _idempotence(cluster: Cluster) -> list[Note]:
    try:
        async with running(cluster.producer()):
            return []
    except ClusterAuthorizationFailedError:
        fix = "Grant IdempotentWrite on the cluster. With MSK's IAM it is kafka-cluster:WriteDataIdempotently."
        return [Note("rights", "failed", "we may not write idempotently", fix)]


async def _rights(admin: PatchedAdmin, cluster: Cluster, roles: list[str], policy: Policy | None) -> list[Note]:
    topics, needed = cluster.topics, [grant for role in roles for grant in grants(role, cluster.topics)]
    known = {topics[name] for name in (provision.names(policy) if policy else _TRUSTED)}
    known |= {grant.name for grant in needed if grant.kind == "topic" and not grant.prefixed}
    try:
        held = await topic_rights(admin, sorted(known))
    except RightsUnknown:
        fix = "Compare what you granted with `secondpass acls`."
        return [Note("rights", "warning", "this broker does not list our rights, so they are not checked", fix)]
    if not held.get(topics["keys"]):  # Only an erasable gate has it.
        held.pop(topics["keys"], None)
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
        if cluster.security.uses_iam:
            fix = f"Attach the policy that this prints: secondpass acls {' '.join(roles)} --iam CLUSTER_ARN"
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


async def _topics(admin: PatchedAdmin, cluster: Cluster, policy: Policy, *, sound: bool) -> list[Note]:
    """`sound` says that no earlier check has failed."""
    try:
        if missing := await provision.validate_missing(admin, cluster, policy):
            fix = "Make them with `secondpass topics`."
            return [Note("topics", "failed", f"there is no {_some(missing)}", fix)] if sound else []
        if not sound:
            return []
        count = await provision.provision(cluster, policy)  # None is missing, so this only checks.
    except Incompatible as error:
        return [Note("topics", "failed", str(error))]
    notes = [Note("topics", "ok", f"all are there, with {count} partitions each")]
    for hazard in await hazards(cluster, policy):
        detail, _, fix = hazard.rpartition("; ")
        notes.append(Note("topics", "warning", detail, f"{fix[0].upper()}{fix[1:]}."))
    return notes


def _some(items: list[str], most: int = 6) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
