"""Counts which ways the proposals went, to show that the checks had something to find."""

from collections import Counter

from tests.faults.checker.history import name
from tests.faults.checker.limits import shared_limits


def mix(history, trail):
    audit, calls = history["audit"], history.logs.get("runs", ())
    counts = Counter(f"verdict {each['outcome']}/{each['reason']}" for each in history.verdicts)
    counts.update(f"ending {each['outcome']}/{each['reason']}" for each in history.endings if each["revision"] > 1)
    counts.update(f"executed by {each['executed_by']}" for each in history.executions)
    counts.update(
        f"result {each['input']['status']}" for each in audit if each["event"] == "result" and "verdict" in each
    )
    for event, label in ("lookup", "looked up"), ("opinion", "reviewed"), ("resolution", "resolved by people"):
        counts[label] = len({name(each) for each in audit if each["event"] == event})
    for verdict in history.verdicts:
        shared = {limit["id"] for limit in shared_limits(trail.policies.get(verdict["policy"]), verdict.get("action"))}
        counts["under a shared limit"] += bool(shared)
        counts.update(f"stopped by {each['id']}" for each in verdict["findings"] if verdict["reason"] == "limit")
    counts["proposals"] = len(set(map(name, history.logs["sent"])))
    counts["repeats"] = sum(each["event"] == "proposal" and "repeat" in each.get("note", "") for each in audit)
    counts["rerouted"] = sum(
        each["event"] == "proposal" and each["origin"]["partition"] != each["partition"] for each in audit
    )
    counts["audit records"] = len(audit)
    counts["handed over again"] = len(calls) - len(set(map(name, calls)))
    counts["left unfinished by a caller"] = len(history.table("u"))
    return counts
