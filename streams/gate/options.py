"""How a gate worker is set up."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from secondpass.agents.lookups import Services
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.audit import Settings
from secondpass.schemas.wire import MAX_RECORD_BYTES
from secondpass.streams.gate.state_dir import stores
from secondpass.streams.kafka.cluster import Cluster


@dataclass(frozen=True)
class GateOptions:
    cluster: Cluster
    rulebook: Rulebook
    settings: Settings
    """The partition and the room in the topics are filled in at each take-over."""
    session_timeout: float = 10.0
    max_reviews: int = 2048
    accept_empty_windows: bool = False
    services: Services = field(default_factory=Services)
    audit_key: bytes | None = field(default=None, repr=False)
    erasable: bool = False
    """A partition that has once been sealed stays so without it."""
    policy_file: Path | None = None
    """Where the rulebook came from. An edit to it is picked up."""
    require: Callable[[Rulebook], object] = lambda rulebook: None
    """Raises if this worker could not run a policy, as when it lacks a service."""
    state_dir: Path | None = None

    def stored_partitions(self) -> list[int]:
        """Those that the state directory has a store for, the last used first."""
        if self.state_dir is None:
            return []
        return list(dict.fromkeys(number for number, _ in stores(self.state_dir, self.cluster.topics["state"])))

    def settings_for(self, partition: int, room: int, *, erasable: bool = False) -> Settings:
        """Leaves space beside a proposal for findings, the audit's fields, and bytes that must be kept as base64."""
        if erasable:  # What is sealed is in base64, beside a part in the clear.
            room = (room - min(16 * 1024, room // 8)) * 3 // 4
        max_bytes = min(MAX_RECORD_BYTES, (room - min(64 * 1024, room // 3)) * 2 // 3)
        fields = {"partition": partition, "max_bytes": max_bytes, "room": room, "erasable": erasable or None}
        return self.settings.model_copy(update=fields)
