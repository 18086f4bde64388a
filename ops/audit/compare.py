"""Sets a shadow gate's verdicts beside the live gate's."""

from dataclasses import dataclass, field

from secondpass.ops.audit import meaning
from secondpass.ops.audit.backtest import Change, Decision
from secondpass.ops.audit.source import Source


@dataclass
class Comparison:
    compared: int = 0
    only_shadow: int = 0
    changes: list[Change] = field(default_factory=list)
    """`before` is the live verdict, and `after` the shadow's."""


async def compare(live: Source, shadow: Source) -> Comparison:
    """First verdicts only: nobody resolves a shadow's escalations."""
    theirs: dict[meaning.Identity, Decision | None] = {}
    async for record in shadow.records("Reading the shadow"):
        if (verdict := meaning.new_verdict(record)) and verdict.revision == 1:
            theirs[meaning.identity(record)] = Decision.of(verdict)
    result, changed = Comparison(), dict[meaning.Identity, Change]()
    async for record in live.records("Reading the live gate"):
        key, verdict = meaning.identity(record), meaning.new_verdict(record)
        if verdict and verdict.revision == 1 and key in theirs:
            result.compared += 1
            if (before := Decision.of(verdict)) != (after := theirs.pop(key)):
                place = record.partition, record.seq, verdict.subject, verdict.id
                changed[key] = Change(*place, verdict.action, 1, before, after)
        elif key in changed and (said := meaning.said(record)):
            changed[key].said = said
    result.only_shadow, result.changes = len(theirs), list(changed.values())
    return result
