"""The JSON API's writing half: resolutions, previews, sending back, and pauses."""

from itertools import islice
from typing import Any

from aiohttp import web
from pydantic import Field

from secondpass.ops.audit.index import NameKind
from secondpass.ops.cases.edits import read_arguments
from secondpass.ops.cases.pauses import known_names, warnings
from secondpass.ops.cases.preview import read_preview
from secondpass.ops.cases.send_back import back_for_review, send_back
from secondpass.ops.console import views
from secondpass.ops.console.access import Reviewer
from secondpass.ops.console.backend import Backend
from secondpass.ops.console.middleware import Problem, answer
from secondpass.ops.console.reading import Filter, open_case
from secondpass.ops.console.signin import SignIn
from secondpass.schemas import wire
from secondpass.schemas.base import Request, wall_clock
from secondpass.schemas.resolution import Brake, Receipt, Resolution, request_id

GROUP = 5000
"""The most cases that one request sends back for review."""
_REFUSED = {"unknown": 404, "forbidden": 403, "invalid": 422, "not_approvable": 422}


class _Names(Request):
    kind: NameKind
    name: str = Field(default="", max_length=256)


class Deciding:
    def __init__(self, backend: Backend, sign_in: SignIn, patience: float) -> None:
        self._cases, self._client, self._trail = backend.cases, backend.client, backend.trail
        self._sign_in, self._patience = sign_in, patience

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/resolve", self._resolve),
            web.post("/api/preview", self._preview),
            web.post("/api/review", self._review),
            web.post("/api/brake", self._pause),
            web.get("/api/names", self._names),
        ]

    async def _resolve(self, request: web.Request) -> web.Response:
        reviewer = self._sign_in.reviewer(request)
        resolution = _resolution(await _body(request), reviewer)
        if resolution.decision == "draw":
            raise Problem(400, "Nobody picks the sample by hand. Use `secondpass queue draw`.")
        if resolution.decision in ("incident", "clear"):
            self._sign_in.reviewer(request, "incidents")
        if resolution.seen and not (resolution.note or "").strip():
            one = self._cases.get(resolution.subject, resolution.id)
            if one and not set(resolution.seen) <= {found.key for found in one.verdict.findings}:
                raise Problem(400, "Overriding a new finding needs a note that says why.")
        receipt = await self._client.resolve(resolution)
        await self._cases.catch_up(receipt)
        return _answer(self._readable(receipt, reviewer))

    def _readable(self, receipt: Receipt, reviewer: Reviewer) -> Receipt:
        """A receipt is no way to read another queue's case, nor what the critic said before a spot check."""
        if receipt.spot_check or not (verdict := receipt.verdict):
            return receipt
        listed = self._cases.flagged_one(verdict.subject, verdict.id, wall_clock())
        left = self._cases.departure(verdict.subject, verdict.id)
        queue = verdict.queue or (left.queue if left else None)
        if (reviewer.works(queue) or reviewer.name in (verdict.by or ())) and not (listed and listed.sampled):
            return receipt
        detail = "It has already ended." if receipt.refusal == "ended" else receipt.detail
        return receipt.model_copy(update={"verdict": None, "detail": detail})

    async def _preview(self, request: web.Request) -> web.Response:
        reviewer = self._sign_in.reviewer(request)
        resolution = _resolution(await _body(request) | {"decision": "preview"}, reviewer)
        receipt = await self._client.resolve(resolution)
        if receipt.status != "previewed":
            return _answer(self._readable(receipt, reviewer))
        await self._cases.catch_up(receipt)
        one = await open_case(self._cases, reviewer, resolution.subject, resolution.id)
        if one is None or resolution.revision not in (None, one.verdict.revision):
            raise Problem(409, "The case has changed since it was looked at. Look again.")
        found = read_preview(one, resolution.arguments, receipt, self._cases.policy)
        return answer(views.preview(one, resolution.arguments, found, receipt, reviewer))

    async def _review(self, request: web.Request) -> web.Response:
        reviewer = self._sign_in.reviewer(request)
        selection = Filter.model_validate(wire.loads(await request.read())).selection(reviewer)
        found = back_for_review(self._cases, selection, by=reviewer.name, rights=reviewer.rights)
        group = list(islice(found, GROUP + 1))
        report = await send_back(self._cases, self._client, group[:GROUP], self._patience)
        counts = {"sent": report.sent, "refused": dict(report.refused), "outcomes": dict(report.outcomes)}
        return answer(counts | {"lines": report.lines(), "more": len(group) > GROUP})

    async def _pause(self, request: web.Request) -> web.Response:
        reviewer = self._sign_in.reviewer(request, "brake")
        order = Brake.model_validate(await _body(request) | {"by": reviewer.name})
        receipts = await self._client.brake(order)
        await self._cases.catch_up(*receipts)
        refused = [receipt for receipt in receipts if receipt.status != "applied"]
        said = {
            "status": "refused" if refused else "applied",
            "detail": " ".join(dict.fromkeys(receipt.detail for receipt in refused or receipts)),
            "warnings": await warnings(order, self._trail, self._cases.policy),
        }
        return answer(said, 422 if refused else 200)

    async def _names(self, request: web.Request) -> web.Response:
        """What a pause could name, and what is wrong with the name that has been typed so far."""
        self._sign_in.reviewer(request, "brake")
        asked = _Names.model_validate(dict(request.query))
        names, warning = await known_names(asked.kind, asked.name, self._trail, self._cases.policy)
        return answer({"names": names, "warning": warning})


async def _body(request: web.Request) -> dict[str, Any]:
    body = wire.loads(await request.read())
    if not isinstance(body, dict):
        raise Problem(400, "Send a JSON object.")
    if "by" in body or "rights" in body:
        raise Problem(400, "by and rights come from the sign-in.")
    return {"request_id": request_id()} | body


def _resolution(body: dict[str, Any], reviewer: Reviewer) -> Resolution:
    if "arguments_json" in body:
        if "arguments" in body or not isinstance(text := body.pop("arguments_json"), str):
            raise Problem(400, "arguments_json is a string, and stands in place of arguments.")
        body["arguments"] = read_arguments(text)
    return Resolution.model_validate(body | {"by": reviewer.name, "rights": reviewer.rights})


def _answer(receipt: Receipt) -> web.Response:
    if receipt.refusal:
        return answer(receipt, _REFUSED.get(receipt.refusal, 409))
    return answer(receipt, 200 if receipt.status in ("applied", "previewed") else 202)
