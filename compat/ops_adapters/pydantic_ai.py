"""Compatibility only: the old path of `secondpass.integrations.pydantic_ai`."""

from secondpass.integrations.pydantic_ai import GuardedToolset

__all__ = ["GuardedToolset"]
