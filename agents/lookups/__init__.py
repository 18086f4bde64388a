"""Fetches the facts that the core asks for, from HTTP services and Python functions."""

from secondpass.agents.lookups.services import Services, Target
from secondpass.agents.lookups.source import ServiceError

__all__ = ["ServiceError", "Services", "Target"]
