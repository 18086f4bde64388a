"""Compatibility only: the old path of `secondpass.streams.kafka.cluster`."""

from secondpass.streams.kafka.cluster import MAX_MESSAGE_BYTES, Cluster, NoGate, running

__all__ = ["MAX_MESSAGE_BYTES", "Cluster", "NoGate", "running"]
