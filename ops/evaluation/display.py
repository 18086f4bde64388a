"""A report, for a person at a terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from secondpass.ops.evaluation.intervals import Rate
from secondpass.ops.evaluation.report import Mistake, Report
from secondpass.ops.terminal.output import printable

_LISTED = 10


def show(report: Report) -> None:
    console = Console(highlight=False)
    trials = f", {report.trials} trials each" if report.trials > 1 else ""
    cost = f", cost {report.cost:.4g}" if report.cost else ""
    console.print(f"{report.rows} rows{trials}{cost}. Ranges are 95% intervals.\n")
    parts = [("overall", report.overall), *((f"stage: {name}", part) for name, part in report.by_stage.items())]
    parts += report.by_action.items()
    rates = ((name, part.misses, part.over_escalations, part.failures) for name, part in parts)
    _table(console, ("", "missed", "over-escalated", "critic failed"), rates)
    kinds = [("all seeded errors", report.seeded), *report.seeded_by_kind.items(), ("incidents", report.incidents)]
    catches = ((name, part.caught, part.before_critic, part.unjudged) for name, part in kinds if part.caught.of)
    _table(console, ("", "caught", "before the critic", "not judged"), catches)
    bands = ((f"{b.above:g} to {b.up_to:g}", f"{b.mean_confidence:.1%}", b.right) for b in report.calibration)
    _table(console, ("confidence", "stated", "right"), bands)
    _table(console, ("over trials", ""), ((name.replace("_", " "), rate) for name, rate in report.stability or ()))
    _mistakes(console, "missed", [*report.missed, *report.seeded_missed])
    _mistakes(console, "over-escalated", report.over_escalated)
    _mistakes(console, "not counted", report.left_out)
    for note in report.notes:
        console.print(Text(f"note: {printable(note)}"), soft_wrap=True)
    for fault in report.missed_targets:
        console.print(Text(f"FAILED: {printable(fault)}", "red"), soft_wrap=True)
    if report.passed:
        console.print("Every target is met.", style="green")


def _mistakes(console: Console, title: str, rows: Sequence[Mistake]) -> None:
    more = f" ({_LISTED} of {len(rows)})" if len(rows) > _LISTED else ""
    cells = ((row.id, row.line, row.reason, ", ".join(row.findings)) for row in rows[:_LISTED])
    _table(console, (title + more, "line", "reason", "findings"), cells)


def _table(console: Console, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    if table.row_count:
        console.print(table, "")


def _cell(value: object) -> Text:
    if not isinstance(value, Rate):
        return Text(printable(str(value)))
    if value.rate is None:
        return Text("-")
    return Text.assemble(
        f"{value.rate:.1%} {value.count}/{value.of}\n", (f"{value.low:.1%} to {value.high:.1%}", "dim")
    )
