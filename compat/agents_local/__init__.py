"""Compatibility only: the old path of `secondpass.agents.engine.local_gate`."""

from secondpass.agents.engine.local_gate import LocalGate, consult

__all__ = ["LocalGate", "consult"]
