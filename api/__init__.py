"""A fail-closed review gate for AI agents' actions, on Kafka.

This module, `secondpass.testing` and `secondpass.integrations` are the public API. Each name is imported on first use,
so an agent loads only the client.
"""

TYPE_CHECKING = False  # Importing `typing` would slow the start of `secondpass hook`.

if TYPE_CHECKING:
    from secondpass.agents.critic import CriticSettings, Endpoint, FunctionCritic, ModelCritic, Prices
    from secondpass.agents.lookups import ServiceError, Services
    from secondpass.schemas.proposal import Proposal
    from secondpass.schemas.resolution import Brake, Resolution
    from secondpass.schemas.verdict import Finding, Reason, Result, Verdict
    from secondpass.streams.client import (
        AsyncClient,
        Call,
        Client,
        Delegated,
        Embedded,
        Guard,
        NothingHappened,
        NotRun,
        Repeated,
        Stopped,
        Unknown,
        approved_arguments,
        current_verdict,
    )
    from secondpass.streams.client.reviewer import ReviewerClient, Unanswered
    from secondpass.streams.executor import Approved, Executor
    from secondpass.streams.kafka.cluster import Cluster
    from secondpass.streams.kafka.security import Security
    from secondpass.streams.kafka.topics import Topics
    from secondpass.streams.views.experience import fetch_experience
else:  # Hidden from type checkers, which would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'secondpass' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"secondpass.{_MODULES.get(name, 'streams.client')}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__


_MODULES = {
    "Proposal": "schemas.proposal",
    **dict.fromkeys(("Finding", "Reason", "Result", "Verdict"), "schemas.verdict"),
    **dict.fromkeys(("CriticSettings", "Endpoint", "FunctionCritic", "ModelCritic", "Prices"), "agents.critic"),
    **dict.fromkeys(("Approved", "Executor"), "streams.executor"),
    **dict.fromkeys(("ServiceError", "Services"), "agents.lookups"),
    **dict.fromkeys(("Brake", "Resolution"), "schemas.resolution"),
    **dict.fromkeys(("ReviewerClient", "Unanswered"), "streams.client.reviewer"),
    "fetch_experience": "streams.views.experience",
    "Cluster": "streams.kafka.cluster",
    "Security": "streams.kafka.security",
    "Topics": "streams.kafka.topics",
}

__all__ = [
    "Approved",
    "AsyncClient",
    "Brake",
    "Call",
    "Client",
    "Cluster",
    "CriticSettings",
    "Delegated",
    "Embedded",
    "Endpoint",
    "Executor",
    "Finding",
    "FunctionCritic",
    "Guard",
    "ModelCritic",
    "NotRun",
    "NothingHappened",
    "Prices",
    "Proposal",
    "Reason",
    "Repeated",
    "Resolution",
    "Result",
    "ReviewerClient",
    "Security",
    "ServiceError",
    "Services",
    "Stopped",
    "Topics",
    "Unanswered",
    "Unknown",
    "Verdict",
    "approved_arguments",
    "current_verdict",
    "fetch_experience",
]
