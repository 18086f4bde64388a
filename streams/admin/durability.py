"""Topic settings under which the gate runs, but could lose what it has decided."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from secondpass.schemas.policy import Policy
from secondpass.streams.admin.provision import names, topic_settings
from secondpass.streams.kafka.cluster import Cluster, running

_MAY_BE_LOST = ("reviews", "opinions", "sessions")
"""Losing one of these never costs a verdict."""


async def hazards(cluster: Cluster, policy: Policy) -> list[str]:
    """One line for each kind, naming the topics and the remedy."""
    topics = {cluster.topics[name]: name for name in names(policy) if name not in _MAY_BE_LOST}
    async with running(cluster.admin()) as admin:
        settings = await topic_settings(admin, topics)
        described = await admin.describe_topics(list(topics))
    found = defaultdict(list)
    for topic in sorted(described, key=lambda topic: topic["topic"]):
        replicas = min(len(partition["replicas"]) for partition in topic["partitions"])
        for hazard in hazards_of(topics[topic["topic"]], replicas, settings[topic["topic"]], policy):
            found[hazard].append(topic["topic"])
    return [f"{'every topic' if len(at) == len(topics) else ', '.join(at)}: {hazard}" for hazard, at in found.items()]


def hazards_of(name: str, replicas: int, settings: Mapping[str, str], policy: Policy) -> Iterator[str]:
    if replicas < 3:
        yield f"a replication factor of {replicas} cannot both keep verdicts and go on when a broker is lost; use 3"
    # Redpanda has no such setting: it always waits for a majority.
    if replicas > 1 and int(settings.get("min.insync.replicas", 2)) < 2:
        yield "a commit may rest on one broker alone; set min.insync.replicas=2"
    if settings.get("unclean.leader.election.enable") == "true":
        yield "a lagging replica may lead, and forget what executed; set unclean.leader.election.enable=false"
    if settings.get("write.caching") == "true":
        yield "Redpanda confirms a commit before it is on disk; set write.caching=false"
    cleanup = settings.get("cleanup.policy", "delete")
    if name == "state":
        if cleanup != "compact":
            yield "limits and open cases would be deleted; set cleanup.policy=compact"
        return
    if "compact" in cleanup:
        yield "compaction keeps only each subject's last record; set cleanup.policy=delete"
    kept = int(settings.get("retention.ms", -1))
    if name == "audit" and kept >= 0:
        yield "a trail without its start cannot be replayed; set retention.ms=-1, or export it in time"
    elif name == "parked" and kept >= 0:
        yield "a parked action would be forgotten, and those behind it lost; set retention.ms=-1"
    elif 0 <= kept < policy.remember:
        yield f"records may be deleted unread after a short outage; set retention.ms to {policy.remember} or more"
    if int(settings.get("retention.bytes", -1)) >= 0:
        yield "a burst may push out records that nobody has read; set retention.bytes=-1"
