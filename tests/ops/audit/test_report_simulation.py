"""The report's figures, beside a count that shares no code with it, over the seeded simulation's trails."""

import json
from collections import Counter, defaultdict
from datetime import datetime
from functools import cache
from itertools import groupby

import pytest

from secondpass.ops.report import build_report
from tests.agents.simulation.world import World
from tests.ops.audit.history import source
from tests.support.core import seeds

SEEDS = seeds(4)


@cache
def trail(seed):
    world = World(seed)
    world.run(400)
    return world.audit


def time(verdict, name="decided_at"):
    return datetime.fromisoformat(verdict[name])


def count(records, since):
    """Works from each action's list of verdicts, as an agent reading `.feedback` would have them."""
    lives, moved, results = defaultdict(list), set(), {}
    for record in records:
        verdict, key = record.get("verdict"), (record.get("subject"), record.get("id"))
        if verdict and not verdict["repeat"]:
            lives[key].append(verdict)
            if record.get("notice", {}).get("event") == "sla_breach":
                moved.add((key, verdict["revision"]))
        if verdict and verdict.get("result"):
            results[key] = verdict["result"]["status"]
    lives = {key: life for key, life in lives.items() if time(life[0]) >= since}
    now, counts, queues, false = time(records[-1], "at"), Counter(), defaultdict(Counter), Counter()
    for key, life in lives.items():
        first, last = life[0], life[-1]
        counts.update(["actions", first["outcome"]])
        counts["denied"] += (first["outcome"], first["reason"]) == ("reject", "rule")
        counts["failed"] += results.get(key) == "failed"
        runs = [(queue, list(run)) for queue, run in groupby(life, lambda verdict: verdict["queue"])]
        late, decided = set(), {}
        for (queue, run), (_, after) in zip(runs, [*runs[1:], (None, None)], strict=True):
            if queue:
                by_alarm = bool(after) and (key, after[0]["revision"]) in moved
                if by_alarm or (time(after[0]) if after else now) >= time(run[0], "due_at"):
                    late.add(queue)
                decided[queue] = bool(after) and after[0]["reason"] not in ("withdrawn", "expired")
        for queue in decided:
            queues[queue].update(cases=1, breached=queue in late, in_time=decided[queue] and queue not in late)
        if last["reason"] != "human":
            continue
        signed_off = any(found.get("then") == "sign_off" for verdict in life for found in verdict["findings"])
        checks = [f for f in life[-2]["findings"] if f["blocking"] and f["id"] != "paused"]
        if life[-2]["reason"] != "revisions_exhausted":
            checks = [found for found in checks if found.get("then") != "revise"]
        if not signed_off and (checks or life[-2]["reason"] != "paused"):
            needless = last["outcome"] == "execute" and "arguments" not in last
            counts.update(decided=1, false=needless)
            false.update({found["id"] for found in checks if needless and found["kind"] != "gate"})
    return counts, queues, false


async def compare(lines, since_record):
    records = list(map(json.loads, lines))
    since = time(records[since_record], "at")
    counts, queues, false = count(records, since)
    report = await build_report(source(lines), since)
    assert (report.actions, report.automated, report.escalated) == tuple(
        counts[name] for name in ("actions", "execute", "escalate")
    )
    assert (report.returned, report.denied) == (counts["revise"] + counts["clarify"], counts["denied"])
    assert (report.failed_executions, sum(report.endings.values())) == (counts["failed"], counts["escalate"])
    assert report.false_escalation_rate == (counts["false"] / counts["decided"] if counts["decided"] else None)
    assert {queue.queue: (queue.cases, queue.in_time, queue.breached) for queue in report.queues} == {
        name: (queue["cases"], queue["in_time"], queue["breached"]) for name, queue in queues.items()
    }
    by_check = Counter()
    for check in report.false_escalations:
        by_check[check.findings] += check.false
    assert {id: times for id, times in by_check.items() if id} == false
    calls = [r["input"] for r in records if r["event"] == "opinion" and time(r, "at") >= since]
    assert sum(tier.cost for tier in report.costs) == pytest.approx(sum(call.get("cost", 0) for call in calls))
    assert sum(period.actions for period in report.periods) == counts["actions"]
    return counts + sum(queues.values(), Counter())


async def test_the_report_agrees_with_an_independent_count():
    reached = Counter()
    for seed in SEEDS:
        lines = trail(seed)
        reached += await compare(lines, 0)
        await compare(lines[: len(lines) * 2 // 3], len(lines) // 4)  # A period, with cases still open at its end.
    assert {"execute", "revise", "false", "failed", "in_time", "breached"} <= set(reached)
