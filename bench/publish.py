"""Writes a run's table and plot into the docs."""

import os
import platform
import re
from html import escape

import psutil

from bench.rig import Row
from tests.support.data import ROOT

_MET = {True: "met", False: "MISSED", None: ""}


def line(row: Row) -> str:
    """For the terminal. The docs give the figure alone."""
    return f"| {row.measure} | {row.figure} | {row.target} | {_MET[row.met]} |"


def stolen_seconds() -> float:
    """For each core, how long a virtual machine's host has run something else. Only Linux says."""
    return getattr(psutil.cpu_times(), "steal", 0) / psutil.cpu_count()


def publish(rows: list[Row], stolen_share: float) -> None:
    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}"
    caption = f"Measured on {machine}. Its host took {stolen_share:.1%} of the time for other work."
    table = "\n".join([caption, "", "| measure | result |", "|---|---|"])
    table += "".join(f"\n| {row.measure} | {row.figure} |" for row in rows)
    page = ROOT / "docs/speed.md"
    marked = re.compile(r"(?<=<!-- results -->\n).*?(?=<!-- end of results -->)", re.S)
    page.write_text(marked.sub(lambda _: table + "\n", page.read_text()))
    (ROOT / "docs/speed.svg").write_text(_plot([row.bars for row in rows if row.bars]))


def _plot(groups: list[tuple[str, float, float]]) -> str:
    scale, height = 400 / max(max(ours, theirs) for _, ours, theirs in groups), 50 + 60 * len(groups)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {height}" font-family="sans-serif" font-size="13">',
        f'<rect width="800" height="{height}" fill="white"/>',
        '<text x="12" y="26" font-size="16" font-weight="bold">Proposals a second, from a backlog</text>',
    ]
    for index, (label, *rates) in enumerate(groups):
        top = 48 + 60 * index
        parts.append(f'<text x="236" y="{top + 26}" text-anchor="end">{escape(label)}</text>')
        for y, rate, name, colour in zip(
            (top, top + 23), rates, ("secondpass", "plain Faust"), ("#1f6feb", "#9aa4af"), strict=True
        ):
            parts.append(f'<rect x="246" y="{y}" width="{rate * scale:.0f}" height="20" fill="{colour}"/>')
            parts.append(f'<text x="{252 + rate * scale:.0f}" y="{y + 15}">{rate:,.0f} {name}</text>')
    return "\n".join([*parts, "</svg>\n"])
