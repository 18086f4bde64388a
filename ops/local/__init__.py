"""Apache Kafka itself, on loopback, with no Java or Docker installed. For demos, tests and benchmarks."""

from secondpass.ops.local.broker import LocalKafka
from secondpass.ops.local.cluster import LocalCluster
from secondpass.ops.local.distribution import class_path, java, java_command
from secondpass.ops.local.ports import free_port

__all__ = ["LocalCluster", "LocalKafka", "class_path", "free_port", "java", "java_command"]
