"""Compatibility only: the old path of `secondpass.agents.engine.core`."""

from secondpass.agents.engine.core import Core, Incompatible, require_same_partitions

__all__ = ["Core", "Incompatible", "require_same_partitions"]
