"""No limit is exceeded, none refuses what fits, and the places in `.state` are those that are owed.

These concern many subjects at once. So each part of a history gives rows, and the checks read all the rows in order.
"""

import re
from itertools import groupby
from operator import itemgetter

from tests.faults.checker.history import duration, millis, name

_SWEPT = 60_000
"""An expired place is deleted without an audit record, so the trail's last time can be this far behind."""
_LASTING = 3_600_000
"""No place leaves a window of this length during a test."""


def _limits(policy, action):
    """A policy that was never in force is None, and has none."""
    if policy is None or action not in policy["actions"]:
        return []
    several = (limit for limit in policy.get("limits", ()) if action in limit["actions"])
    return [*policy["actions"][action].get("limits", ()), *several]


def shared_limits(policy, action):
    return [limit for limit in _limits(policy, action) if limit.get("scope") == "all"]


def _claim(limit, subject, arguments):
    """The window that it falls in, and what it adds there."""
    whose = "everyone" if limit.get("scope") == "all" else subject
    per = arguments[limit["per"].removeprefix("args.")] if "per" in limit else None
    return f"{limit['id']} of {whose, per}", arguments["amount"] if "sum" in limit else 1


def _cap(limit):
    return limit.get("max_sum", limit.get("max_count"))


def spends(history, trail):
    """Rows of (window, time, change, cap). An execution must fit its own policy's caps, and counts under all."""
    for executed in history.executions:
        action, at = executed["action"], millis(executed["decided_at"])
        every = {limit["id"]: limit for policy in trail.policies.values() for limit in _limits(policy, action)}
        caps = {limit["id"]: _cap(limit) for limit in _limits(trail.policies.get(executed["policy"]), action)}
        for limit in every.values():
            window, amount = _claim(limit, executed["subject"], executed["proposal"]["arguments"])
            until = at + duration(limit["window"])
            yield window, at, amount, caps.get(limit["id"])
            yield window, min(until, history.failed_at.get(name(executed), until)), -amount, None


def exceeded(rows):
    """In order, what leaves a window comes before what enters it at the same time."""
    for window, changes in groupby(rows, itemgetter(0)):
        total = worst = 0
        for _, _, change, cap in changes:
            total += change
            worst = max(worst, total) if cap is not None and total > cap else worst
        if worst:
            yield f"limit exceeded: {window} reached {worst}"


def claims(history, trail):
    """Rows of (window, time, cap, amount) in lasting shared limits: a refusal, or with no cap a place perhaps held."""
    approved = {name(each) for each in history["resolutions"] if each["decision"] == "approve"}
    for verdict in history.verdicts:
        records, policy = history.trails[name(verdict)], trail.policies.get(verdict["policy"])
        first = next((record for record in records if record["event"] == "proposal"), None)
        for limit in shared_limits(policy, verdict.get("action")):
            if first is None or duration(limit["window"]) < _LASTING:
                continue
            window, amount = _claim(limit, verdict["subject"], first["input"]["arguments"])
            at = millis(verdict["decided_at"])
            refused = any((each["id"], each.get("code")) == (limit["id"], "limit") for each in verdict["findings"])
            if refused and first.get("core_version", 1) > 1:  # Version 1 gave each partition a share.
                yield window, at, _cap(limit), amount
            if not refused or name(verdict) in approved:
                yield window, at + 1 if refused else millis(first["at"]), None, amount


def refused_with_room(rows):
    for window, claimed in groupby(rows, itemgetter(0)):
        most = 0
        for _, _, cap, amount in claimed:
            if cap is None:
                most += amount
            elif most + amount <= cap:
                yield f"refused with room: {window} held at most {most}"


def places(history, trail):
    """Rows of (holder, kind, name, value): the places in shared limits that are `held`, and those that are owed."""
    for record in history.table("p"):
        if shared := re.fullmatch(r"p/(\d+\.\d+)/(.+)", record.key.decode()):
            [[_, _, until, _]] = record.json
            if not until or until > trail.clock:
                yield shared[1], "held", shared[2], bool(until)
    for record in history.table("c"):
        for window, amount in record.json.get("places", {}).items():
            yield f"{record.partition}.{record.json['number']}", "asked", window, amount is not None
    for record in history["audit"]:
        verdict, policy = record.get("verdict", {}), trail.policies.get(record["policy"])
        if "number" in record and verdict.get("outcome") == "execute" and name(record) not in history.failed_at:
            shared = shared_limits(policy, verdict["action"])
            counting = sum(millis(record["at"]) + duration(each["window"]) > trail.clock + _SWEPT for each in shared)
            if shared:
                yield f"{record['partition']}.{record['number']}", "executed", str(name(record)), counting


def misplaced(rows):
    """It holds once nothing is on its way between partitions."""
    for holder, own in groupby(rows, itemgetter(0)):
        found = {"held": {}, "asked": {}, "executed": {}}
        for _, kind, key, value in own:
            found[kind][key] = value
        held, asked, executed = found.values()
        for window, spent in held.items():
            if not (executed if spent else window in asked):
                yield f"place leaked: {holder}/{window}"
        if len(held) < sum(asked.values()) + sum(executed.values()):
            yield f"place lost: {holder} {list(executed)}"
