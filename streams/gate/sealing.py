"""Sets a gate up to be erasable, and seals what one partition writes."""

import logging
from typing import Any

import orjson

from secondpass.agents.engine.core import Core, Incompatible
from secondpass.agents.engine.events import Step
from secondpass.schemas import sealed, wire
from secondpass.schemas.base import to_time
from secondpass.schemas.key_tree import KeyTree
from secondpass.schemas.policy import Policy, format_duration
from secondpass.schemas.state import GATE_KEY, GATE_META
from secondpass.schemas.verdict import ALL_ERASED, Verdict
from secondpass.streams.admin import provision
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.keys import change_keys, read_keys
from secondpass.streams.views.trail_ends import read_latest

log = logging.getLogger(__name__)

_KEPT = ("audit", "state", "parked", "policies")
_PERSONAL = ("input", "verdict", "asked", "notice", "note")
_CLEAR = (
    *("id", "subject", "action", "agent", "outcome", "reason", "queue", "confidence", "idempotency_key", "policy"),
    *("decided_at", "revision", "repeat"),
)
"""The fields of a verdict that outlast an erasure."""


class Sealer:
    def __init__(self, keys: KeyTree, core: Core) -> None:
        self._keys, self._core = keys, core

    def record(self, step: Step, body: bytes) -> bytes:
        """`body` is an audit record up to its hash, and so is the result. Hashes of personal values are sealed too."""
        if (effects := step.effects) is None:
            return body
        body += b',"effects":' + wire.dumps(effects)
        record: dict[str, Any] = orjson.loads(body + b"}")
        clear = {name: value for name, value in record.items() if name not in _PERSONAL}
        if verdict := record.get("verdict"):
            clear["verdict"] = {name: verdict[name] for name in _CLEAR if name in verdict} | {"digest": ""}
        if places := [asked for asked in step.asked if asked.kind == "place"]:  # Other partitions' records follow them.
            clear["asked"] = places
        leaf = sealed.ERASED_LEAF if step.erased else self._keys.living(effects.subject, effects.generation)[1]
        return sealed.seal(self._keys, leaf, body, clear)[:-1]

    def state(self, changes: list[tuple[bytes, bytes | None]]) -> list[tuple[bytes, bytes | None]]:
        return [(key, value and sealed.seal_state(self._keys, self._leaf, key, value)) for key, value in changes]

    def _leaf(self, subject: str) -> bytes:
        return self._keys.living(subject, self._core.generation(subject))[1]


def all_erased(subject: str, step: Step) -> bytes:
    empty = dict.fromkeys(("action", "queue", "confidence")) | {"idempotency_key": "", "digest": ""}
    said = {"outcome": "reject", "reason": "erased", "policy": step.policy, "decided_at": to_time(step.at)}
    return wire.dumps(Verdict.model_validate({"id": ALL_ERASED, "subject": subject, "repeat": True} | empty | said))


def was_erasable(meta: bytes | None) -> bool:
    return bool((settings := GATE_META.validate_json(meta or b"{}").settings) and settings.erasable)


async def make_erasable(cluster: Cluster, policy: Policy, replication: int | None) -> None:
    """Makes the keys unless there are some, and refuses topics that would keep personal data for ever."""
    names = [cluster.topics[name] for name in provision.names(policy) if name not in _KEPT]
    async with running(cluster.admin()) as admin:
        await provision.create_keys_topic(admin, cluster, replication)
        settings = await provision.topic_settings(admin, [*names, topic := cluster.topics["keys"]])
    own = settings.pop(topic)
    if (own.get("cleanup.policy"), own.get("retention.ms"), own.get("retention.bytes", "-1")) != ("delete", "-1", "-1"):
        raise Incompatible(f"{topic} needs cleanup.policy=delete, retention.ms=-1 and retention.bytes=-1.")
    kept = {
        name: int(each["retention.ms"]) if "delete" in each["cleanup.policy"] else -1 for name, each in settings.items()
    }
    if for_ever := sorted(name for name, millis in kept.items() if millis < 0):
        raise Incompatible(f"{', '.join(for_ever)} would keep erased subjects' data for ever. Set retention.ms.")
    log.info("the topics that are not sealed have a retention of at most %s", format_duration(max(kept.values())))
    if not await read_keys(cluster):
        if any(map(was_erasable, (await read_latest(cluster, GATE_KEY)).values())):
            raise Incompatible(f"The state is sealed, and {topic} has lost the keys. Restore that topic.")
        await change_keys(cluster, lambda keys: keys or KeyTree())
