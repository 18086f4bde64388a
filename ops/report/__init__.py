"""How the gate is doing, from the index of its audit trail. It advises, and never applies."""

import asyncio
from datetime import datetime
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from secondpass.ops.audit.follower import IndexFollower
from secondpass.ops.audit.index import AuditIndex
from secondpass.ops.audit.source import Entry, Source, unreadable_caveats
from secondpass.ops.report.figures import Report
from secondpass.ops.report.page import STYLE, render_body, render_page
from secondpass.ops.report.tally import Tally

__all__ = ["STYLE", "Report", "build_report", "render_body", "render_page"]


async def build_report(
    trail: IndexFollower | Source, since: datetime | None = None, until: datetime | None = None
) -> Report:
    """Its cost follows the period, not the trail. An export is first indexed whole, in a temporary folder."""
    if isinstance(trail, IndexFollower):
        caveats = [] if trail.as_of else ["The index is still being built, so these figures are incomplete."]
        if trail.trouble:
            caveats.append(f"The index is not being updated: {trail.trouble}")
        caveats += await asyncio.to_thread(trail.caveats, since)
        async with trail.long_read:
            return await asyncio.to_thread(_count, trail.index, trail.name, trail.as_of, caveats, since, until)
    with TemporaryDirectory() as folder:
        index = AuditIndex(Path(folder, "export.sqlite"))
        positions = count()  # Each file of an archive counts its lines anew.
        async for batch in trail.batches("Indexing"):
            partitions: dict[int, list[Entry]] = {}
            for entry in batch:
                entry.position = next(positions)
                partitions.setdefault(entry.record.partition % 2**31 if entry.record else 0, []).append(entry)
            for partition, entries in sorted(partitions.items()):
                index.add(partition, entries)
        return _count(index, trail.name, None, trail.caveats(), since, until)


def _count(
    index: AuditIndex,
    name: str,
    as_of: datetime | None,
    caveats: list[str],
    since: datetime | None,
    until: datetime | None,
) -> Report:
    tally = Tally(max(filter(None, (as_of, index.latest_time())), default=None))
    for action in index.actions_between(since, until):
        tally.add(action)
    for call in index.model_calls_between(since, until):
        tally.add_call(call)
    policies = [policy for policy in index.policy_changes() if until is None or policy.since < until]
    earlier = sum(policy.since <= since for policy in policies) if since else 0
    return tally.report(name, caveats + unreadable_caveats(index.unreadable()), policies[max(0, earlier - 1) :])
