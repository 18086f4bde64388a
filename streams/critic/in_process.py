"""Between a gate and a critic in one process, reviews and opinions need not go through Kafka.

The gate treats an opinion alike however it comes, and the audit records it either way. Whatever cannot be handed over
here, because the critic is full or the partition has moved, takes the topics. An opinion that dies with the process is
asked for again by the partition's next worker.
"""

from collections.abc import Callable
from typing import Protocol

from secondpass.schemas.review import Brief, Opinion, Review

Listener = Callable[[Opinion], bool]
"""Takes an opinion for its partition, or returns False. It must not block."""


class InProcessCritic(Protocol):
    """No method blocks, and none promises an opinion."""

    listeners: dict[int, Listener]
    """By partition, the gate in this process that is answering for it."""

    def offer(self, partition: int, brief: Brief, review: Review) -> bool:
        """Begins the review, or returns False if there is no room."""

    def publish(self, partition: int, opinion: Opinion) -> None:
        """Writes an opinion to `.opinions`, for whoever has the partition next."""
