"""Serves the report inside the console's frame."""

import html
from datetime import UTC, datetime, timedelta

from aiohttp import web

from secondpass.ops.audit.follower import IndexFollower
from secondpass.ops.console.history import caveat
from secondpass.ops.console.middleware import Problem
from secondpass.ops.console.signin import SignIn
from secondpass.ops.report import build_report, render_body
from secondpass.ops.terminal.failure import Failure

_PERIODS = {"24h": ("Last 24 hours", 1), "7d": ("Last 7 days", 7), "30d": ("Last 30 days", 30), "all": ("All", None)}
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>secondpass report</title><link rel="icon" href="/static/mark.svg">
<link rel="stylesheet" href="/static/report.css"><link rel="stylesheet" href="/static/report-frame.css">
<script type="module" src="/static/report-frame.js"></script></head>
<body><header class="frame"><a href="/">← Back to the queues</a><nav aria-label="Period">{periods}</nav>
<p>{made}<a href="">Refresh</a></p></header>
{body}</body></html>
"""


class ReportRoute:
    def __init__(self, trail: IndexFollower, sign_in: SignIn) -> None:
        self._trail, self._sign_in = trail, sign_in

    async def handle(self, request: web.Request) -> web.Response:
        period = request.query.get("period", "7d")
        try:
            self._sign_in.reviewer(request, "report")
            return _page(period, await self._body(period), self._trail.as_of)
        except Problem as problem:
            if "text/html" not in request.headers.get("Accept", ""):
                raise
            if problem.status == 401:
                raise web.HTTPSeeOther("/?then=report") from None
            return _page(period, _message(str(problem)), None, problem.status)

    async def _body(self, period: str) -> str:
        if period not in _PERIODS:
            raise Problem(400, f"period must be one of: {', '.join(_PERIODS)}.")
        days = _PERIODS[period][1]
        await self._trail.catch_up(10)
        if self._trail.as_of is None:
            raise Problem(503, caveat(self._trail) or "")
        try:
            return render_body(await build_report(self._trail, datetime.now(UTC) - timedelta(days) if days else None))
        except Failure as failure:
            raise Problem(503, f"The audit trail could not be read: {failure}") from None


def _message(text: str) -> str:
    return f"<main><h1>No report</h1><p>{html.escape(text)}</p></main>"


def _page(period: str, body: str, as_of: datetime | None, status: int = 200) -> web.Response:
    periods = "".join(
        f'<a href="/report?period={name}" aria-current="{str(name == period).lower()}">{label}</a>'
        for name, (label, _) in _PERIODS.items()
    )
    age = (datetime.now(UTC) - as_of).total_seconds() if as_of else None
    made = "" if age is None else f'Figures from <span id="age" data-seconds="{age:.0f}">{age:.0f} s</span> ago. '
    return web.Response(
        text=_PAGE.format(periods=periods, made=made, body=body), status=status, content_type="text/html"
    )
