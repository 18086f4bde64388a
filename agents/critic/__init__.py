"""The critic: asks a model for its opinion of a proposal. It only advises; the gate decides."""

from typing import TYPE_CHECKING

from secondpass.agents.critic.function import FunctionCritic
from secondpass.agents.critic.protocol import Critic
from secondpass.agents.critic.settings import CriticSettings, Endpoint, Prices

__all__ = ["Critic", "CriticSettings", "Endpoint", "FunctionCritic", "ModelCritic", "Prices"]

if TYPE_CHECKING:
    from secondpass.agents.critic.model import ModelCritic
else:

    def __getattr__(name: str) -> object:
        # aiohttp is slow to import, and `--help` needs only the settings.
        if name == "ModelCritic":
            from secondpass.agents.critic.model import ModelCritic

            return ModelCritic
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
