"""The report as one HTML file: no script, nothing to fetch, and one style element that a CSP can name by its hash."""

import base64
import hashlib
import html
from importlib.resources import files

from secondpass.ops.report import plots
from secondpass.ops.report.figures import Report
from secondpass.ops.report.sections import Section, advice, headlines, scope, sections
from secondpass.ops.terminal.output import printable

STYLE = files(__package__).joinpath("page.css").read_text("utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()
CONTENT_SECURITY_POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'"
_PLOTS = {"funnel": plots.funnel, "periods": plots.periods, "queues": plots.queues}


def _text(text: str) -> str:
    return html.escape(printable(text))


def _table(section: Section) -> str:
    classes = [' class="number"' if name.startswith(">") else "" for name in section.columns]

    def row(tag: str, cells: list[str]) -> str:
        inner = "".join(f"<{tag}{kind}>{_text(cell)}</{tag}>" for kind, cell in zip(classes, cells, strict=True))
        return f"<tr>{inner}</tr>"

    head = row("th", [name.lstrip(">") for name in section.columns])
    body = "".join(row("td", cells) for cells in section.rows)
    return f'<div class="scroll" tabindex="0"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _section(report: Report, section: Section) -> str:
    if not section.rows:
        return f"<section><h2>{section.title}</h2><p>None.</p></section>"
    table = _table(section)
    if section.key == "periods":
        table = f"<details><summary>As a table</summary>{table}</details>"
    plot = _PLOTS[section.key](report) if section.key in _PLOTS else ""
    return f"<section><h2>{section.title}</h2><p>{_text(section.note)}</p>{plot}{table}</section>"


def _list(title: str, items: list[str]) -> str:
    return f"<section><h2>{title}</h2><ul>{''.join(f'<li>{_text(item)}</li>' for item in items)}</ul></section>"


def render_body(report: Report) -> str:
    """One `main` element, for a page that has `STYLE`."""
    cards = (
        f"<div><dt>{name}</dt><dd><b>{value}</b><small>{basis}</small></dd></div>"
        for name, value, basis in headlines(report)
    )
    parts = [
        f"<main><h1>secondpass report</h1><p>{_text(scope(report))}</p><dl>{''.join(cards)}</dl>",
        _list("Caveats", report.caveats) if report.caveats else "",
        _list("Advice", advice(report)),
        *(_section(report, section) for section in sections(report)),
        "</main>",
    ]
    return "\n".join(parts)


def render_page(report: Report) -> str:
    parts = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>secondpass report</title><style>{STYLE}</style></head><body>{render_body(report)}</body></html>\n",
    ]
    return "\n".join(parts)
