"""Makes the topics that are missing, and refuses those that would break the guarantee."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidConfigurationError,
    InvalidRequestError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)

from secondpass.agents.engine.core import Incompatible
from secondpass.schemas.policy import Policy
from secondpass.streams.admin.support import refuse_event_hubs, require_apis
from secondpass.streams.kafka.cluster import MAX_MESSAGE_BYTES, Cluster, running

log = logging.getLogger(__name__)

DEFAULT_PARTITIONS = 4
INPUTS = ("proposed", "rerouted", "opinions", "resolutions", "results")
_OUTPUTS = ("state", "audit", "feedback", "execute", "events", "rerouted")
NAMES = tuple(dict.fromkeys([*INPUTS, "policies", "reviews", "parked", "sessions", *_OUTPUTS]))
"""The topics of every gate, without their prefix. Each queue adds one."""
_HOUR = 3_600_000
_SETTINGS: dict[str, dict[str, object]] = {
    "audit": {"retention.ms": -1, "retention.bytes": -1},
    "policies": {"retention.ms": -1, "retention.bytes": -1},
    "parked": {"retention.ms": -1, "retention.bytes": -1},
    # The active segment is never compacted, so it must roll for the state to level off.
    "state": {
        "cleanup.policy": "compact",
        "segment.bytes": 16 << 20,
        "segment.ms": _HOUR,
        "delete.retention.ms": _HOUR,
    },
    # Each tree starts a segment, so that the broker can delete the file of the one before.
    "keys": {"retention.ms": -1, "retention.bytes": -1, "segment.ms": 1},
    "sessions": {"retention.ms": 24 * _HOUR, "segment.ms": 6 * _HOUR},
    "reviews": {"retention.ms": _HOUR, "segment.ms": _HOUR},
}
_OPTIONAL = ("segment.ms", "segment.bytes", "delete.retention.ms", "min.insync.replicas", "max.message.bytes")
"""Least needed first. `hazards` warns of too few in-sync replicas, and the gate fits its records to the topics."""
_SETTING_REFUSED = (PolicyViolationError.errno, InvalidConfigurationError.errno, InvalidRequestError.errno)
_USUAL_MAX_BYTES = 1_000_000


def outputs(policy: Policy) -> list[str]:
    """The topics, without their prefix, that the gate writes in its transactions."""
    queues = [f"escalate.{queue}" for queue in policy.queues]
    return [*_OUTPUTS, *queues]


def names(policy: Policy) -> list[str]:
    return list(dict.fromkeys([*NAMES, *outputs(policy)]))


async def provision(
    cluster: Cluster, policy: Policy, partitions: int | None = None, replication: int | None = None
) -> int:
    """Returns the number of partitions. Safe to run from several workers at once."""
    topics = {cluster.topics[name]: name for name in names(policy)}
    refuse_event_hubs(cluster)
    async with running(cluster.admin()) as admin:
        await require_apis(admin)
        counts = await partition_counts(admin, topics)
        require_one_count(counts, partitions)
        if missing := topics.keys() - counts.keys():
            count = next(iter(counts.values()), partitions or DEFAULT_PARTITIONS)
            replicas = replication or min(3, admin.broker_count)
            await _create(admin, [new_topic(topic, topics[topic], count, replicas) for topic in sorted(missing)])
            log.info("made %d topics", len(missing))
            async with asyncio.timeout(60):
                while len(counts := await partition_counts(admin, topics)) < len(topics):
                    await asyncio.sleep(0.05)
            require_one_count(counts, partitions)
        state = cluster.topics["state"]
        if (cleanup := (await topic_settings(admin, [state]))[state].get("cleanup.policy")) != "compact":
            raise Incompatible(
                f"{state} has cleanup.policy={cleanup}, so Kafka would delete limits and open cases. Set it to compact."
            )
    return counts[state]


async def create_keys_topic(admin: Any, cluster: Cluster, replication: int | None) -> None:
    async with asyncio.timeout(60):
        while not await partition_counts(admin, [topic := cluster.topics["keys"]]):
            await _create(admin, [new_topic(topic, "keys", 1, replication or min(3, admin.broker_count))])


async def validate_missing(admin: Any, cluster: Cluster, policy: Policy) -> list[str]:
    """The topics that are missing. Raises Incompatible if the broker would refuse to make them, and makes none."""
    topics = {cluster.topics[name]: name for name in names(policy)}
    counts, replicas = await partition_counts(admin, topics), min(3, admin.broker_count)
    missing, count = sorted(topics.keys() - counts.keys()), next(iter(counts.values()), DEFAULT_PARTITIONS)
    await _create(admin, [new_topic(topic, topics[topic], count, replicas) for topic in missing], validate_only=True)
    return missing


async def topic_settings(admin: Any, topics: Iterable[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    settings = {}
    for response in await admin.describe_configs(resources):
        for code, _, _, topic, entries in response.resources:
            if code:
                raise for_code(code)(f"cannot read the settings of {topic}")
            settings[topic] = {entry[0]: entry[1] for entry in entries if entry[1] is not None}
    return settings


async def room(cluster: Cluster, policy: Policy) -> int:
    """The largest record batch that all of the gate's outputs accept right now."""
    async with running(cluster.admin()) as admin:
        return await room_in(admin, [cluster.topics[name] for name in outputs(policy)])


async def room_in(admin: Any, topics: Iterable[str]) -> int:
    settings = await topic_settings(admin, topics)
    return min(
        MAX_MESSAGE_BYTES, *(int(topic.get("max.message.bytes", _USUAL_MAX_BYTES)) for topic in settings.values())
    )


async def partition_counts(admin: Any, topics: Iterable[str]) -> dict[str, int]:
    found = await admin.describe_topics(list(topics))
    return {topic["topic"]: len(topic["partitions"]) for topic in found if topic["partitions"]}


def require_one_count(counts: dict[str, int], asked: int | None) -> None:
    if not counts:
        return
    [(usual, _)] = Counter(counts.values()).most_common(1)
    if odd := [f"{topic} has {count}" for topic, count in sorted(counts.items()) if count != usual]:
        raise Incompatible(
            f"All of the gate's topics must have the same number of partitions. Most have {usual}, "
            f"but {', '.join(odd)}. "
            "Kafka cannot take partitions away: `secondpass grow` gives all of them more."
        )
    if asked not in (None, usual):
        raise Incompatible(
            f"The topics have {usual} partitions, not {asked}. "
            "Leave out --partitions, or move the gate to more with `secondpass grow`."
        )


def new_topic(topic: str, name: str, partitions: int, replicas: int) -> NewTopic:
    usual = {
        "max.message.bytes": MAX_MESSAGE_BYTES,
        "min.insync.replicas": min(2, replicas),
        "cleanup.policy": "delete",
    }
    settings = {key: str(value) for key, value in (usual | _SETTINGS.get(name, {})).items()}
    return NewTopic(topic, partitions, replicas, topic_configs=settings)


async def _create(admin: Any, topics: list[NewTopic], *, validate_only: bool = False) -> None:
    """A managed service may refuse a setting. One that we can do without is then left at the service's default."""
    while topics:
        wanted, topics = {topic.name: topic for topic in topics}, []
        response = await admin.create_topics(list(wanted.values()), timeout_ms=60_000, validate_only=validate_only)
        for name, code, *rest in response.topic_errors:
            message = "".join(filter(None, rest)) or for_code(code).__name__
            if code == TopicAuthorizationFailedError.errno:
                if not validate_only:
                    raise Incompatible(
                        f"{name} is missing or hidden from us, and we may not create it. "
                        "An admin can run `secondpass topics`; `secondpass doctor` checks the rights."
                    )
            elif code in _SETTING_REFUSED and (dropped := _drop_setting(wanted[name], message)):
                log.info("%s goes without our %s: %s", name, dropped, message)
                topics.append(wanted[name])
            elif code not in (0, TopicAlreadyExistsError.errno):
                error = for_code(code) if for_code(code).retriable else Incompatible
                raise error(f"The broker will not create {name}: {message}")


def _drop_setting(topic: NewTopic, complaint: str) -> str | None:
    """The one that the broker names, or else the one that matters least."""
    settings = topic.topic_configs
    named = [name for name in settings if re.search(rf"(?<![\w.]){re.escape(name)}", complaint)]
    if dropped := next((name for name in _OPTIONAL if name in (named or settings)), None):
        del settings[dropped]
    return dropped
