"""The report in a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from secondpass.ops.report.figures import Report
from secondpass.ops.report.sections import advice, headlines, scope, sections
from secondpass.ops.terminal.output import printable


def print_report(report: Report) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    console.print(Text(printable(scope(report)), "bold"))
    for caveat in report.caveats:
        console.print(Text(printable(caveat), "yellow"))
    if not report.actions:
        return
    console.print()
    for name, value, basis in headlines(report):
        console.print(Text.assemble(f"{name:<18}", (f"{value:>9}  ", "bold"), (basis, "dim")))
    for section in sections(report):
        console.print(
            Text.assemble((f"\n{section.title}", "bold"), (f"  {section.note if section.rows else 'None.'}", "dim"))
        )
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, header_style="dim")
        for name in section.columns:
            table.add_column(name.lstrip(">"), justify="right" if name.startswith(">") else "left", overflow="fold")
        for row in section.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        if section.rows:
            console.print(table)
    console.print(Text("\nAdvice", "bold"))
    for line in advice(report):
        console.print(Text(f"- {printable(line)}"))
