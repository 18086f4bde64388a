"""The names of one gate's topics, and which partition a subject belongs to."""

import re
import struct
from dataclasses import dataclass
from functools import lru_cache

_MURMUR, _WORD = 0x5BD1E995, 0xFFFFFFFF


@lru_cache(maxsize=65_536)
def partition_of(subject: str, partitions: int) -> int:
    """As Kafka's Java client partitions by key. librdkafka differs, which is why the gate reroutes."""
    return (_murmur2(subject.encode()) & 0x7FFFFFFF) % partitions


def _murmur2(key: bytes) -> int:
    """By words. aiokafka's goes by bytes, which for a new subject costs more than fetching its record."""
    words, spare = divmod(len(key), 4)
    hash = 0x9747B28C ^ len(key)
    for word in struct.unpack_from(f"<{words}I", key):
        word = word * _MURMUR & _WORD
        hash = (hash * _MURMUR ^ (word ^ word >> 24) * _MURMUR) & _WORD
    if spare:
        hash = (hash ^ int.from_bytes(key[-spare:], "little")) * _MURMUR & _WORD
    hash = (hash ^ hash >> 13) * _MURMUR & _WORD
    return hash ^ hash >> 15


@dataclass(frozen=True)
class Topics:
    """`topics["execute"]`, `topics["escalate.finance"]`. All have the same number of partitions."""

    prefix: str = "secondpass"
    shadow: bool = False
    """A shadow gate reads the live `.proposed`. All else of it is under `<prefix>.shadow`."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,119}", self.prefix):
            raise ValueError(f"{self.prefix!r} cannot start a topic's name; use letters, digits, '.', '_' and '-'")

    def __getitem__(self, name: str) -> str:
        return f"{self.prefix}.shadow.{name}" if self.shadow and name != "proposed" else f"{self.prefix}.{name}"

    @property
    def gate_group(self) -> str:
        return self["gate"]

    @property
    def critic_group(self) -> str:
        return self["critic"]

    def webhook_group(self, queue: str) -> str:
        """One for each queue, so that a receiver that is down holds up no other."""
        return self[f"webhook.{queue}"]

    def transactional_id(self, partition: int) -> str:
        """One for each partition, not each worker: its next writer must fence the last."""
        return self[f"gate.{partition}"]
