"""Compatibility only: the old path of `secondpass.streams.kafka.topics`."""

from secondpass.streams.kafka.topics import Topics, partition_of

__all__ = ["Topics", "partition_of"]
