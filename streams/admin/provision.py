"""Makes the topics that are missing, and refuses those that would break the guarantee."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterable
from typing import Any

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAlreadyExistsError, TopicAuthorizationFailedError, for_code

from secondpass.agents.engine.core import Incompatible
from secondpass.schemas.policy import Policy
from secondpass.streams.kafka.cluster import MAX_MESSAGE_BYTES, Cluster, running

log = logging.getLogger(__name__)

DEFAULT_PARTITIONS = 4
INPUTS = ("proposed", "rerouted", "opinions", "resolutions", "results")
_HOUR = 3_600_000
_SETTINGS: dict[str, dict[str, object]] = {
    "audit": {"retention.ms": -1, "retention.bytes": -1},
    "parked": {"retention.ms": -1, "retention.bytes": -1},
    # The active segment is never compacted, so it must roll for the state to level off.
    "state": {
        "cleanup.policy": "compact",
        "segment.bytes": 64 << 20,
        "segment.ms": _HOUR,
        "delete.retention.ms": _HOUR,
    },
    "sessions": {"retention.ms": 24 * _HOUR, "segment.ms": 6 * _HOUR},
    "reviews": {"retention.ms": _HOUR, "segment.ms": _HOUR},
}


def outputs(policy: Policy) -> list[str]:
    """The topics, without their prefix, that the gate writes in its transactions."""
    queues = [f"escalate.{queue}" for queue in policy.queues]
    return ["state", "audit", "feedback", "execute", "events", "rerouted", *queues]


def names(policy: Policy) -> list[str]:
    return list(dict.fromkeys([*INPUTS, "reviews", "parked", "sessions", *outputs(policy)]))


async def provision(
    cluster: Cluster, policy: Policy, partitions: int | None = None, replication: int | None = None
) -> int:
    """Returns the number of partitions. Safe to run from several workers at once."""
    topics = {cluster.topics[name]: name for name in names(policy)}
    async with running(cluster.admin()) as admin:
        counts = await partition_counts(admin, topics)
        require_one_count(counts, partitions)
        if missing := topics.keys() - counts.keys():
            count = next(iter(counts.values()), partitions or DEFAULT_PARTITIONS)
            replicas = replication or min(3, len((await admin.describe_cluster())["brokers"]))
            await _create(admin, [new_topic(topic, topics[topic], count, replicas) for topic in sorted(missing)])
            async with asyncio.timeout(60):
                while len(counts := await partition_counts(admin, topics)) < len(topics):
                    await asyncio.sleep(0.05)
            require_one_count(counts, partitions)
        state = cluster.topics["state"]
        if (cleanup := (await topic_settings(admin, [state]))[state]["cleanup.policy"]) != "compact":
            raise Incompatible(
                f"{state} has cleanup.policy={cleanup}, so Kafka would delete limits and open cases. Set it to compact."
            )
    return counts[state]


async def topic_settings(admin: Any, topics: Iterable[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    settings = {}
    for response in await admin.describe_configs(resources):
        for code, _, _, topic, entries in response.resources:
            if code:
                raise for_code(code)(f"cannot read the settings of {topic}")
            settings[topic] = {entry[0]: entry[1] for entry in entries}
    return settings


async def room(cluster: Cluster, policy: Policy) -> int:
    """The largest record batch that all of the gate's outputs accept right now."""
    async with running(cluster.admin()) as admin:
        settings = await topic_settings(admin, [cluster.topics[name] for name in outputs(policy)])
    return min(MAX_MESSAGE_BYTES, *(int(topic["max.message.bytes"]) for topic in settings.values()))


async def partition_counts(admin: Any, topics: Iterable[str]) -> dict[str, int]:
    # All topics, because asking by name makes some brokers create them, with the wrong settings.
    wanted = set(topics)
    found = await admin.describe_topics()
    return {
        topic["topic"]: len(topic["partitions"]) for topic in found if topic["topic"] in wanted and topic["partitions"]
    }


def require_one_count(counts: dict[str, int], asked: int | None) -> None:
    if not counts:
        return
    [(usual, _)] = Counter(counts.values()).most_common(1)
    if odd := [f"{topic} has {count}" for topic, count in sorted(counts.items()) if count != usual]:
        raise Incompatible(
            f"All of the gate's topics must have the same number of partitions. Most have {usual}, "
            f"but {', '.join(odd)}. "
            "Kafka cannot take partitions away: start a gate under a new --prefix and move the agents to it."
        )
    if asked not in (None, usual):
        raise Incompatible(
            f"The topics have {usual} partitions, not {asked}, and a subject's state cannot move between partitions. "
            "Leave out --partitions, or start a gate under a new --prefix and move the agents to it."
        )


def new_topic(topic: str, name: str, partitions: int, replicas: int) -> NewTopic:
    usual = {
        "max.message.bytes": MAX_MESSAGE_BYTES,
        "min.insync.replicas": min(2, replicas),
        "cleanup.policy": "delete",
    }
    settings = {key: str(value) for key, value in (usual | _SETTINGS.get(name, {})).items()}
    return NewTopic(topic, partitions, replicas, topic_configs=settings)


async def _create(admin: Any, topics: list[NewTopic]) -> None:
    for topic, code, *message in (await admin.create_topics(topics, timeout_ms=60_000)).topic_errors:
        if code == TopicAuthorizationFailedError.errno:
            raise Incompatible(
                f"{topic} is missing or hidden from us, and we may not create it. "
                "An admin can run `secondpass topics`; `secondpass doctor` checks the rights."
            )
        if code not in (0, TopicAlreadyExistsError.errno):
            raise for_code(code)(f"cannot create {topic}: {''.join(filter(None, message))}")
    log.info("made %d topics", len(topics))
