"""Starts contenders on a broker, feeds them, and reads what they decide through a second client library."""

import asyncio
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import orjson
from confluent_kafka import Consumer, TopicPartition

from secondpass.agents.rules.rulebook import Rulebook
from secondpass.streams.admin.provision import provision
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import Topics
from tests.support import kafka
from tests.support.data import ROOT
from tests.support.processes import Process
from tests.support.service import READY, start_service

PARTITIONS = 4
ROUNDS = 3
"""A shared machine's speed drifts, so each ratio is taken so many times, and the median round is reported."""
PRODUCER = {"partitioner": "murmur2_random", "linger.ms": 0, "socket.nagle.disable": True, "max.in.flight": 5}


@dataclass(frozen=True)
class Row:
    """One line of the table."""

    measure: str
    figure: str
    target: str
    met: bool | None
    """None where there is no target."""
    bars: tuple[str, float, float] | None = None
    """For the plot: a label, our figure and the baseline's."""


def percentile(values: list[float], fraction: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * fraction))]


@contextmanager
def model(seconds: float = 0, *slots: int) -> Iterator[tuple[str, Process]]:
    with Process([sys.executable, "-m", "bench.model", seconds, *slots], cwd=ROOT) as process:
        yield process.wait_for_line(r"listening on (\S+)")[1], process


class Rig:
    """Fresh topics, which are deleted at the end of the `with` block."""

    def __init__(self, broker: str, policy: Path, partitions: int = PARTITIONS) -> None:
        self.broker, self.policy, self.partitions = broker, policy, partitions
        self.prefix = f"bench-{uuid.uuid4().hex[:8]}"
        self.cluster = Cluster(broker, Topics(self.prefix))

    def __enter__(self) -> "Rig":
        asyncio.run(provision(self.cluster, Rulebook.load(self.policy).policy, self.partitions))
        return self

    def __exit__(self, *_: object) -> None:
        admin = kafka.admin(self.broker)
        ours = [name for name in kafka.partition_counts(self.broker) if name.startswith(self.prefix)]
        for deleted in admin.delete_topics(ours).values():
            deleted.result()

    @contextmanager
    def secondpass(self, url: str | None, *flags: object, env: dict | None = None) -> Iterator[Process]:
        critic = ["--critic-url", url, "--critic-model", "mock"] if url else []
        with start_service(self.broker, self.prefix, self.policy, *critic, *flags, partitions=None, env=env) as process:
            process.wait_for_line(READY, 300)
            yield process

    @contextmanager
    def plain_faust(self, url: str, concurrency: int) -> Iterator[Process]:
        command = [sys.executable, "-m", "bench.plain_faust", self.broker, self.prefix, self.policy, url, concurrency]
        with Process(command, cwd=ROOT) as process:
            process.wait_for_line(READY)
            yield process

    def writer(self, **config: object) -> kafka.Writer:
        return kafka.Writer(self.broker, config=PRODUCER | config)

    def propose(self, proposals: list[dict]) -> None:
        with self.writer(**{"linger.ms": 20}) as writer:
            for proposal in proposals:
                writer.send(f"{self.prefix}.proposed", orjson.dumps(proposal), key=proposal["subject"])

    @contextmanager
    def consumer(self, name: str = "feedback") -> Iterator[Consumer]:
        settings = {"bootstrap.servers": self.broker, "group.id": "none", "enable.auto.commit": False, "log_level": 2}
        consumer = Consumer(settings | {"isolation.level": "read_committed", "socket.nagle.disable": True})
        consumer.assign([TopicPartition(f"{self.prefix}.{name}", number, 0) for number in range(self.partitions)])
        try:
            yield consumer
        finally:
            consumer.close()

    def watch(self, consumer: Consumer, count: int, timeout: float = 180) -> list[tuple[float, dict]]:
        """The next verdicts, each with the time at which it became visible."""
        seen, give_up = [], time.monotonic() + timeout
        while len(seen) < count:
            if time.monotonic() > give_up:
                raise TimeoutError(f"{len(seen)} of {count} verdicts came")
            if (record := consumer.poll(0.5)) is not None and not record.error():
                seen.append((time.time(), record.value()))
        return [(at, orjson.loads(value)) for at, value in seen]
