"""Misses against over-escalation as the threshold moves, as one SVG."""

from secondpass.ops.evaluation.report import Report

_LEFT, _TOP, _WIDTH, _HEIGHT = 70, 70, 540, 340
_BLUE, _RED, _GREEN, _GREY = "#1d5fbf", "#c2410c", "#15803d", "#57606a"


def plot(report: Report) -> str:
    worst = max([report.miss_rate, *(point.miss_rate for point in report.curve)])
    top = next(bound for bound in (0.05, 0.1, 0.25, 0.5, 1) if bound >= min(worst * 1.1, 1))

    def place(over: float, missed: float) -> tuple[float, float]:
        return round(_LEFT + over * _WIDTH, 1), round(_TOP + (1 - min(missed / top, 1)) * _HEIGHT, 1)

    right, bottom = place(1, 0)
    x, y = place(report.targets.over_escalation_rate, report.targets.miss_rate)
    parts = [
        '<rect width="640" height="470" fill="white"/>',
        _text(_LEFT, 26, "Misses against over-escalation", extra='font-size="16" font-weight="600"', fill="black"),
        _text(_LEFT, 50, "● approvals need a confidence above this", fill=_BLUE),
        _text(_LEFT + 290, 50, "○ the policy as it is", fill=_RED),
        _text(right, 50, "■ on target", "end", _GREEN),
        f'<rect x="{_LEFT}" y="{y}" width="{x - _LEFT:.1f}" height="{bottom - y:.1f}" fill="{_GREEN}" opacity=".3"/>',
        _text(_LEFT + _WIDTH / 2, bottom + 44, "Good proposals stopped", "middle"),
        _text(-_TOP - _HEIGHT / 2, 20, "Bad proposals executed", "middle", extra='transform="rotate(-90)"'),
    ]
    for share in (step / 5 for step in range(6)):
        x, y = place(share, share * top)
        parts.append(f'<path d="M{x} {_TOP}V{bottom}M{_LEFT} {y}H{right}" stroke="#d8dee4" fill="none"/>')
        parts += [
            _text(x, bottom + 20, f"{share:.0%}", "middle"),
            _text(_LEFT - 10, y + 4, f"{share * top:.0%}", "end"),
        ]
    spots = [place(point.over_escalation_rate, point.miss_rate) for point in report.curve]
    line = " ".join(f"{x},{y}" for x, y in spots)
    parts.append(f'<polyline points="{line}" fill="none" stroke="{_BLUE}" stroke-width="2"/>')
    labelled: list[tuple[float, float]] = []
    for point, (x, y) in zip(report.curve, spots, strict=True):
        parts.append(f'<circle cx="{x}" cy="{y}" r="3" fill="{_BLUE}"/>')
        if all(abs(x - other_x) > 40 or abs(y - other_y) > 18 for other_x, other_y in labelled):
            labelled.append((x, y))
            parts.append(_text(min(x + 8, right - 4), y - 8, f"{point.threshold:g}", fill=_BLUE))
    x, y = place(report.over_escalation_rate, report.miss_rate)
    parts.append(f'<circle cx="{x}" cy="{y}" r="7" fill="none" stroke="{_RED}" stroke-width="2"/>')
    opening = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 470" font-family="sans-serif" font-size="12">'
    return "\n".join([opening, "<title>Misses against over-escalation</title>", *parts, "</svg>\n"])


def _text(x: float, y: float, words: str, anchor: str = "start", fill: str = _GREY, extra: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="{fill}" {extra}>{words}</text>'
