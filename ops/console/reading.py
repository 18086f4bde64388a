"""The JSON API's reading half. The page uses nothing but the API, so whatever a person can do a program can."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from aiohttp import web
from pydantic import Field

from secondpass.ops.cases.printing import unfinished_record
from secondpass.ops.console import views
from secondpass.ops.console.access import Reviewer
from secondpass.ops.console.backend import Backend
from secondpass.ops.console.history import history, may_see, past
from secondpass.ops.console.middleware import Problem, answer
from secondpass.ops.console.signin import SignIn
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.base import Name, Request, wall_clock
from secondpass.streams.views.case_index import Rank, Selection
from secondpass.streams.views.cases import Cases, OpenCase

_COUNTED = 1000
"""A search counts its matches up to here, so that its cost does not grow with the backlog."""


class Filter(Request):
    queue: Name | None = None
    reason: Name | None = None
    subject: str | None = None
    id: str | None = None
    action: str | None = None
    agent: str | None = None
    q: str = Field(default="", max_length=300)

    def selection(self, reviewer: Reviewer) -> Selection:
        if self.queue and not reviewer.works(self.queue):
            raise Problem(403, f"You have no rights on the queue {self.queue}.")
        queues, reasons = [self.queue] if self.queue else reviewer.queues, [self.reason] if self.reason else None
        names = {"subject": self.subject, "id": self.id, "action": self.action, "agent": self.agent}
        return Selection(queues=queues, reasons=reasons, search=self.q, **names)


class _Page(Filter):
    after: str | None = None
    limit: int = Field(default=50, ge=1, le=500)


class _SubjectPage(Request, extra="ignore"):
    subject: Name
    before: int | None = Field(default=None, ge=0, lt=2**63)
    limit: int = Field(default=50, ge=1, le=500)


class Reading:
    def __init__(self, backend: Backend, sign_in: SignIn) -> None:
        self._backend, self._cases, self._sign_in = backend, backend.cases, sign_in

    def routes(self) -> list[web.RouteDef]:
        # Subjects and ids go in the query, since they may hold any character, `/` and `..` included.
        return [
            web.get("/api/queues", self._overview),
            web.get("/api/cases", self._list),
            web.get("/api/case", self._case),
            web.get("/api/flagged", self._flagged),
            web.get("/api/unfinished", self._unfinished),
            web.get("/api/subject", self._subject),
        ]

    async def _overview(self, request: web.Request) -> web.Response:
        return answer(views.overview(self._backend, self._sign_in.reviewer(request), wall_clock()))

    async def _list(self, request: web.Request) -> web.Response:
        reviewer, page, now = self._sign_in.reviewer(request), _Page.model_validate(dict(request.query)), wall_clock()
        selection, pending = page.selection(reviewer), self._backend.pending.decisions()
        found = list(islice(self._cases.select(selection, _rank(page.after)), page.limit + 1))
        listed: dict[str, Any] = {
            "cases": [views.row(one, pending, now) for one in found[: page.limit]],
            "after": _cursor(found[-2].rank) if len(found) > page.limit else None,
        }
        if page.q:
            matches = sum(1 for _ in islice(self._cases.index.select(selection), _COUNTED + 1))
            listed |= {"matches": min(matches, _COUNTED), "more_match": matches > _COUNTED}
        return answer(listed)

    async def _case(self, request: web.Request) -> web.Response:
        reviewer, cases = self._sign_in.reviewer(request), self._cases
        subject, id = _required(request.query, "subject"), _required(request.query, "id")
        if (one := await open_case(cases, reviewer, subject, id)) is None:
            return answer({"error": "This case is not in a queue.", **await self._gone(reviewer, subject, id)}, 404)
        detail = views.detail(cases, one, self._backend.pending.decisions(), reviewer, wall_clock())
        earlier = views.earlier_rounds(cases, one, wall_clock())
        found = await history(self._backend.trail, reviewer, subject, 21)
        ended = [item for item in found["recent"] if not item["open"]][:20]
        rounds = [item for item in reversed(ended) if item["id"] in earlier]
        recent = [item for item in ended if item["id"] not in earlier]
        return answer(detail | {"rounds": rounds, "recent": recent, "caveat": found["caveat"]})

    async def _gone(self, reviewer: Reviewer, subject: str, id: str) -> dict[str, Any]:
        """How it `ended`, and its `history`, for someone with rights on the queue that it left."""
        gone: dict[str, Any] = {"ended": None, "history": None}
        left = self._cases.departure(subject, id)
        if left and left.ended and reviewer.works(left.queue):
            gone["ended"] = {"outcome": left.ended.outcome, "by": left.ended.rest.get("by", [])}
        with suppress(Failure):
            await self._backend.trail.catch_up(0.5)
            action = await self._backend.trail.action(subject, id)
            if action and may_see(reviewer, action) and (action.queues or "incidents" in reviewer.powers):
                gone["history"] = item = past(action)
                gone["ended"] = gone["ended"] if action.open else {"outcome": item["outcome"], "by": item["by"]}
        return gone

    async def _flagged(self, request: web.Request) -> web.Response:
        self._sign_in.reviewer(request, "incidents")
        if "id" in request.query:
            verdict = self._cases.flagged_one(_required(request.query, "subject"), request.query["id"], wall_clock())
            if verdict is None:
                raise Problem(404, "This action is not on the flagged list.")
            return answer(views.flagged(verdict, self._cases.policy))
        limit = _Page.model_validate(dict(request.query)).limit
        rows = [views.flagged_row(verdict) for verdict in self._cases.flagged(wall_clock(), limit)]
        return answer({"cases": rows, "total": self._cases.flagged_count})

    async def _unfinished(self, request: web.Request) -> web.Response:
        self._sign_in.reviewer(request, "incidents")
        actions = self._cases.unfinished(wall_clock(), _Page.model_validate(dict(request.query)).limit)
        return answer({"cases": [unfinished_record(one) for one in actions], "total": self._cases.unfinished_count})

    async def _subject(self, request: web.Request) -> web.Response:
        reviewer, page = self._sign_in.reviewer(request, "incidents"), _SubjectPage.model_validate(dict(request.query))
        found = await history(self._backend.trail, reviewer, page.subject, page.limit, page.before)
        with suppress(Failure):
            similar = [] if found["recent"] else await self._backend.trail.names("subject", page.subject, 10)
            found["similar"] = [name for name in similar if name != page.subject]
        waiting = islice(self._cases.select(Selection(subject=page.subject, queues=reviewer.queues)), page.limit)
        pending, now = self._backend.pending.decisions(), wall_clock()
        return answer(found | {"open": [views.row(one, pending, now) for one in waiting]})


async def open_case(cases: Cases, reviewer: Reviewer, subject: str, id: str) -> OpenCase | None:
    if not await cases.until(lambda: (one := cases.get(subject, id)) is None or one.whole):
        raise Problem(503, "The case is changing. Try again.")
    if (one := cases.get(subject, id)) and not reviewer.works(one.verdict.queue):
        raise Problem(403, f"This case is in the queue {one.verdict.queue}, on which you have no rights.")
    return one


def _required(query: Mapping[str, str], name: str) -> str:
    if not query.get(name):
        raise Problem(400, f"{name} is required.")
    return query[name].encode(errors="replace").decode()


def _cursor(rank: Rank) -> str:
    return f"{rank[0]}.{base64.urlsafe_b64encode(rank[1]).decode()}"


def _rank(cursor: str | None) -> Rank | None:
    if not cursor:
        return None
    due, _, name = cursor.partition(".")
    try:
        return int(due), base64.urlsafe_b64decode(name)
    except ValueError:
        raise Problem(400, "after must be the `after` of an earlier page.") from None
