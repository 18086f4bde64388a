"""Compatibility only: the old path of `secondpass.agents.rules.rulebook`."""

from secondpass.agents.rules.rulebook import CompiledAction, Rulebook

__all__ = ["CompiledAction", "Rulebook"]
