"""The checks that need each partition's audit records in order. They keep only the latest of each."""

import hashlib
from dataclasses import dataclass, field

from tests.faults.checker.history import millis


@dataclass
class Trail:
    policies: dict = field(default_factory=dict)
    """By digest, each policy that was in force, as the test wrote it."""
    now: int = 0
    """The time of the latest audit record."""
    clock: int = 0
    """The latest time that `.state` shows. It is later where a place has expired since, which leaves no record."""
    violations: list = field(default_factory=list)


def follow(history, policies):
    """`policies` are those that the test gave the gate. Their names tell them apart."""
    trail, latest, in_force = Trail(), {}, {}
    known, found = {policy["name"]: policy for policy in policies}, trail.violations
    audit, meta = history.in_order()
    for record in audit:
        entry, partition = record.json, record.partition
        seq, hash, before = latest.get(partition, (0, "", 0))
        sealed = hashlib.sha256(record.value[: record.value.rindex(b',"hash":"')]).hexdigest()
        if (entry["seq"], entry["prev"], entry["hash"]) != (seq + 1, hash, sealed):
            found.append(f"audit broken: partition {partition} after {seq}")
        if (at := millis(entry["at"])) < before:
            found.append(f"time ran backwards: partition {partition} at {entry['seq']}")
        latest[partition] = entry["seq"], entry["hash"], at
        if entry["event"] == "policy":
            in_force[partition] = entry["policy"]
            if policy := known.get(entry["input"]["policy"]["name"]):
                trail.policies[entry["policy"]] = policy
        verdict = entry.get("verdict")
        named = verdict["policy"] if verdict and not verdict.get("repeat") else entry["policy"]
        inherited = entry["event"] == "split" and entry["seq"] == 1  # A new partition's own policy record comes next.
        if not (inherited or (named == entry["policy"] == in_force.get(partition) and named in trail.policies)):
            found.append(f"not the policy in force: partition {partition} at {entry['seq']}")
    stored = {(record.partition, record.key): record.json for record in meta}
    for partition, (seq, hash, _) in latest.items():
        log = stored.get((partition, b"m/log"))
        if log is None or (log["seq"], log["hash"]) != (seq, hash):
            found.append(f"audit and state differ: partition {partition}")
    trail.now = max((at for _, _, at in latest.values()), default=0)
    trail.clock = max([trail.now, *(value["clock"] for (_, key), value in stored.items() if key == b"m/gate")])
    return trail
