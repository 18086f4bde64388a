"""The page's plots, as SVG that takes all its colours from the style sheet."""

from html import escape

from secondpass.ops.report.figures import Report
from secondpass.ops.report.sections import moment, percent

_WIDTH = 920


def _svg(label: str, height: int, parts: list[str], legend: dict[str, str]) -> str:
    keys = "".join(f'<span><i class="{kind}"></i>{name}</span>' for kind, name in legend.items())
    plot = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{label}">{"".join(parts)}</svg>'
    return f'<figure><div class="scroll" tabindex="0">{plot}</div><figcaption>{keys}</figcaption></figure>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _box(kind: str, x: float, y: float, width: float, height: float, title: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{kind}" {place}><title>{escape(title)}</title></rect>'


def _stacks(label: str, rows: list[tuple[str, dict[str, int]]], legend: dict[str, str]) -> str:
    most = max([1, *(sum(counts.values()) for _, counts in rows)])
    parts = []
    for index, (name, counts) in enumerate(rows):
        x, y = 110.0, index * 30
        parts.append(_text(x - 10, y + 16, name if len(name) < 15 else name[:13] + "…", "end"))
        for kind, count in counts.items():
            if count:
                width = max(1.5, (_WIDTH - 200) * count / most)
                parts.append(_box(kind, x, y, width, 22, f"{name}: {count:,} {legend[kind]}"))
                x += width
        parts.append(_text(x + 8, y + 16, f"{sum(counts.values()):,}"))
    return _svg(label, len(rows) * 30, parts, legend)


def funnel(report: Report) -> str:
    rows = [
        (s.stage, {"rest": s.entered - s.stopped - s.executed, "good": s.executed, "warn": s.stopped})
        for s in report.funnel
    ]
    return _stacks("Funnel by stage", rows, {"rest": "passed on", "good": "executed", "warn": "stopped"})


def queues(report: Report) -> str:
    rows = [
        (q.queue, {"good": q.in_time, "bad": q.breached, "rest": q.cases - q.in_time - q.breached})
        for q in report.queues
    ]
    return _stacks("SLA by queue", rows, {"good": "in time", "bad": "breached", "rest": "not yet due, or ended unseen"})


def periods(report: Report) -> str:
    left, top, height = 50, 22, 170
    highest = max(period.escalation_rate or 0 for period in report.periods)
    ceiling = next(bound for bound in (0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0) if highest <= bound)
    step = (_WIDTH - left) / len(report.periods)
    parts = []
    for share in (0, 0.5, 1):
        y = top + height * (1 - share)
        parts.append(f'<line x1="{left}" x2="{_WIDTH}" y1="{y}" y2="{y}"/>')
        parts.append(_text(left - 8, y + 4, f"{ceiling * share:.0%}", "end"))
    for index, period in enumerate(report.periods):
        middle, width = left + (index + 0.5) * step, min(step * 0.8, 48)
        if period.escalation_rate is not None:
            bar = max(1, height * period.escalation_rate / ceiling)
            title = f"{moment(period.start)}: {percent(period.escalation_rate)} of {period.actions:,}"
            parts.append(_box("warn", middle - width / 2, top + height - bar, width, bar, title))
        if period.incidents:
            title = f"<title>Incidents: {period.incidents:,}</title>"
            parts.append(f'<circle class="bad" cx="{middle:.1f}" cy="8" r="5">{title}</circle>')
    parts.append(_text(left, top + height + 20, moment(report.periods[0].start)))
    if len(report.periods) > 1:
        parts.append(_text(_WIDTH, top + height + 20, moment(report.periods[-1].start), "end"))
    return _svg("Escalation rate over time", top + height + 26, parts, {"warn": "escalated", "bad": "incident"})
