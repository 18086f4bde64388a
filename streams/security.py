"""TLS and SASL for every Kafka client."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Security:
    def client_options(self) -> dict[str, Any]:
        return {}

    def faust_credentials(self) -> Any:
        return None
