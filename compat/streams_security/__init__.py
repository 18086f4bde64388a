"""Compatibility only: the old path of `secondpass.streams.kafka.security`."""

from secondpass.streams.kafka.security import Security

__all__ = ["Security"]
