"""Compatibility only: the old path of `secondpass.integrations.mcp`."""

from secondpass.integrations.mcp import from_meta, proxy

__all__ = ["from_meta", "proxy"]
