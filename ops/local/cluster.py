"""Three Kafka nodes, of which any one may be lost."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from secondpass.ops.local.broker import LocalKafka
from secondpass.ops.local.distribution import class_path
from secondpass.ops.terminal.output import progress

_REPLICATED: Mapping[str, object] = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": 3,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.num.partitions": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
}


class LocalCluster:
    """A cluster that runs for the length of a `with` block. `nodes` holds them by Kafka's broker id."""

    def __init__(self, *, properties: Mapping[str, object] | None = None, heap_mb: int = 512) -> None:
        self.nodes = {node_id: LocalKafka(node_id=node_id, heap_mb=heap_mb) for node_id in (1, 2, 3)}
        quorum = {"controller.quorum.voters": ",".join(node.voter for node in self.nodes.values())}
        for node in self.nodes.values():
            node.properties = {**_REPLICATED, **quorum, **(properties or {})}

    @property
    def address(self) -> str:
        """Every node's address, separated by commas."""
        return ",".join(node.address for node in self.nodes.values())

    def __enter__(self) -> Self:
        try:
            class_path()  # A download shows its own progress.
            with progress("Starting three Kafka nodes"):
                with ThreadPoolExecutor() as pool:
                    list(pool.map(LocalKafka.launch, self.nodes.values()))
                for node in self.nodes.values():
                    node.wait_until_ready()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop every node and delete its data."""
        for node in self.nodes.values():
            node.close()
