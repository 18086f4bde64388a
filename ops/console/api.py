"""The JSON API. The page uses nothing else, so whatever a person can do a program can."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from aiohttp import web
from pydantic import Field

from secondpass.ops.cases.edits import read_arguments
from secondpass.ops.cases.send_back import back_for_review
from secondpass.ops.console import views
from secondpass.ops.console.access import Power, Reviewer
from secondpass.ops.console.guard import Problem, answer
from secondpass.ops.console.signin import SignIn
from secondpass.schemas import wire
from secondpass.schemas.base import Name, Request, wall_clock
from secondpass.schemas.resolution import Brake, Resolution, request_id
from secondpass.streams.client.reviewer import ReviewerClient
from secondpass.streams.views.case_index import Rank, Selection
from secondpass.streams.views.cases import Cases

GROUP = 5000
"""The most cases that one request sends back for review."""
_REFUSED = {"unknown": 404, "forbidden": 403, "invalid": 422, "not_approvable": 422}


class _Filter(Request):
    queue: Name | None = None
    reason: Name | None = None
    subject: str | None = None
    action: str | None = None
    agent: str | None = None
    q: str = Field(default="", max_length=300)

    def selection(self, reviewer: Reviewer) -> Selection:
        if self.queue and not reviewer.works(self.queue):
            raise Problem(403, f"You have no rights on the queue {self.queue}.")
        queues, reasons = [self.queue] if self.queue else reviewer.queues, [self.reason] if self.reason else None
        names = {"subject": self.subject, "action": self.action, "agent": self.agent}
        return Selection(queues=queues, reasons=reasons, search=self.q, **names)


class _Page(_Filter):
    after: str | None = None
    limit: int = Field(default=50, ge=1, le=500)


class Api:
    def __init__(self, cases: Cases, desk: ReviewerClient, sign_in: SignIn, queues: Sequence[str] = ()) -> None:
        self._cases, self._desk, self._sign_in, self._queues = cases, desk, sign_in, queues

    def routes(self) -> list[web.RouteDef]:
        # Subjects and ids go in the query, since they may hold any character, `/` and `..` included.
        return [
            web.get("/api/queues", self._overview),
            web.get("/api/cases", self._list),
            web.get("/api/case", self._case),
            web.get("/api/flagged", self._flagged),
            web.get("/api/subject", self._subject),
            web.post("/api/resolve", self._resolve),
            web.post("/api/review", self._review),
            web.post("/api/brake", self._brake),
        ]

    async def _overview(self, request: web.Request) -> web.Response:
        return answer(views.overview(self._cases, self._queues, self._sign_in.reviewer(request), wall_clock()))

    async def _list(self, request: web.Request) -> web.Response:
        reviewer, page, now = self._sign_in.reviewer(request), _Page.model_validate(dict(request.query)), wall_clock()
        found = list(islice(self._cases.select(page.selection(reviewer), _rank(page.after)), page.limit + 1))
        after = _cursor(found[-2].rank) if len(found) > page.limit else None
        return answer({"cases": [views.row(one, now) for one in found[: page.limit]], "after": after})

    async def _case(self, request: web.Request) -> web.Response:
        reviewer, cases = self._sign_in.reviewer(request), self._cases
        subject, id = _required(request.query, "subject"), _required(request.query, "id")
        if not await cases.until(lambda: (one := cases.get(subject, id)) is None or one.whole):
            raise Problem(503, "The case is changing. Try again.")
        if (one := cases.get(subject, id)) is None:
            ended = [views.past(item) for item in cases.history.of(subject, wall_clock()) if item.id == id]
            # Only what the loser of a race would be told: the queue that it ended in is no longer known.
            end = {name: ended[0][name] for name in ("outcome", "by")} if ended else None
            return answer({"error": "This case is not in a queue.", "ended": end}, 404)
        if not reviewer.works(one.verdict.queue):
            raise Problem(403, f"This case is in the queue {one.verdict.queue}, on which you have no rights.")
        return answer(views.detail(cases, one, reviewer, wall_clock()))

    async def _flagged(self, request: web.Request) -> web.Response:
        require(self._sign_in.reviewer(request), "incidents")
        if "id" in request.query:
            verdict = self._cases.flagged_one(_required(request.query, "subject"), request.query["id"], wall_clock())
            if verdict is None:
                raise Problem(404, "This action is no longer on the flagged list.")
            return answer(views.flagged(verdict))
        limit = _Page.model_validate(dict(request.query)).limit
        rows = [views.flagged_row(verdict) for verdict in self._cases.flagged(wall_clock(), limit)]
        return answer({"cases": rows, "total": self._cases.flagged_count})

    async def _subject(self, request: web.Request) -> web.Response:
        require(self._sign_in.reviewer(request), "incidents")
        history = self._cases.history.of(_required(request.query, "subject"), wall_clock())
        return answer({"recent": [views.past(item) for item in history]})

    async def _resolve(self, request: web.Request) -> web.Response:
        reviewer = self._sign_in.reviewer(request)
        body = await _body(request)
        if "arguments_json" in body:
            if "arguments" in body or not isinstance(text := body.pop("arguments_json"), str):
                raise Problem(400, "arguments_json is a string, and stands in place of arguments.")
            body["arguments"] = read_arguments(text)
        resolution = Resolution.model_validate(body | {"by": reviewer.name, "rights": reviewer.rights})
        if resolution.decision in ("incident", "clear"):
            require(reviewer, "incidents")
        receipt = await self._desk.resolve(resolution)
        await self._cases.catch_up(receipt)
        verdict = receipt.verdict
        if verdict and not (reviewer.works(verdict.queue) or (verdict.final and receipt.status == "applied")):
            receipt = receipt.model_copy(update={"verdict": None})  # A refusal is no way to read another queue.
        status = _REFUSED.get(receipt.refusal, 409) if receipt.refusal else 200 if receipt.status == "applied" else 202
        return answer(receipt, status)

    async def _review(self, request: web.Request) -> web.Response:
        reviewer = self._sign_in.reviewer(request)
        selection = _Filter.model_validate(wire.loads(await request.read())).selection(reviewer)
        found = back_for_review(self._cases, selection, by=reviewer.name, rights=reviewer.rights)
        group = list(islice(found, GROUP + 1))
        receipts = [receipt async for receipt in self._desk.resolve_all(group[:GROUP])]
        for receipt in {receipt.partition: receipt for receipt in receipts}.values():
            await self._cases.catch_up(receipt)
        refused = Counter(receipt.refusal for receipt in receipts if receipt.refusal)
        return answer({"sent": len(receipts) - refused.total(), "refused": dict(refused), "more": len(group) > GROUP})

    async def _brake(self, request: web.Request) -> web.Response:
        reviewer = require(self._sign_in.reviewer(request), "brake")
        receipts = await self._desk.brake(Brake.model_validate(await _body(request) | {"by": reviewer.name}))
        for receipt in receipts:
            await self._cases.catch_up(receipt)
        refused = [receipt for receipt in receipts if receipt.status != "applied"]
        detail = " ".join(dict.fromkeys(receipt.detail for receipt in refused or receipts))
        return answer({"status": "refused" if refused else "applied", "detail": detail}, 422 if refused else 200)


def require(reviewer: Reviewer, power: Power) -> Reviewer:
    if power not in reviewer.powers:
        raise Problem(403, f"This needs `may: [{power}]` in the access file.")
    return reviewer


def _required(query: Mapping[str, str], name: str) -> str:
    if not query.get(name):
        raise Problem(400, f"{name} is required.")
    return query[name].encode(errors="replace").decode()


async def _body(request: web.Request) -> dict[str, Any]:
    body = wire.loads(await request.read())
    if not isinstance(body, dict):
        raise Problem(400, "Send a JSON object.")
    if "by" in body or "rights" in body:
        raise Problem(400, "by and rights come from the sign-in.")
    return {"request_id": request_id()} | body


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
