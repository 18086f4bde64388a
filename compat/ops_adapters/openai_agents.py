"""Compatibility only: the old path of `secondpass.integrations.openai_agents`."""

from secondpass.integrations.openai_agents import WholeConversation, guarded

__all__ = ["WholeConversation", "guarded"]
