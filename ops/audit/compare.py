"""Sets a shadow gate's verdicts beside the live gate's."""

from dataclasses import dataclass, field

from secondpass.ops.audit.backtest.changes import Change, Decision
from secondpass.ops.audit.records import Identity, Resolutions, identity, new_verdict
from secondpass.ops.audit.source import Source


@dataclass
class Comparison:
    compared: int = 0
    only_shadow: int = 0
    changes: list[Change] = field(default_factory=list)
    """`before` is the live verdict, and `after` the shadow's."""


async def compare(live: Source, shadow: Source) -> Comparison:
    """First verdicts only: nobody resolves a shadow's escalations."""
    theirs: dict[Identity, Decision | None] = {}
    async for record in shadow.records("Reading the shadow"):
        if (verdict := new_verdict(record)) and verdict.revision == 1:
            theirs[identity(record)] = Decision.of(verdict)
    result, changed, resolutions = Comparison(), dict[Identity, Change](), Resolutions()
    async for record in live.records("Reading the live gate"):
        key, verdict = identity(record), new_verdict(record)
        if verdict and verdict.revision == 1 and key in theirs:
            result.compared += 1
            if (before := Decision.of(verdict)) != (after := theirs.pop(key)):
                place = record.partition, record.seq, verdict.subject, verdict.id
                changed[key] = Change(*place, verdict.action, 1, before, after)
        if (said := resolutions.assessment(record)) and key in changed:
            changed[key].said = said
    result.only_shadow, result.changes = len(theirs), list(changed.values())
    return result
