"""The HTTP handlers."""

import math
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from aiohttp import web
from pydantic import ValidationError

from secondpass.ops.serve.access import Allowance, Tokens
from secondpass.ops.serve.latest_verdicts import Key, LatestVerdicts
from secondpass.ops.serve.messages import Answer, Pending, Polling, Problem, Report, Waiting, Withdrawing
from secondpass.ops.serve.openapi import document
from secondpass.schemas import wire
from secondpass.schemas.base import explain
from secondpass.schemas.hosts import is_loopback
from secondpass.schemas.verdict import Verdict
from secondpass.streams.client import AsyncClient, Unknown
from secondpass.streams.client.approval import as_sent
from secondpass.streams.client.asynchronous import reached
from secondpass.streams.client.errors import refusal
from secondpass.streams.client.exchange import as_repeat, awaits_its_caller
from secondpass.streams.client.transport import Transport

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_AGENT = web.RequestKey[str | None]("agent")
_PUBLIC = ("/openapi.json", "/healthz", "/readyz")
_COLLECT_TIMEOUT = 10
_REPLICA_LAG = 2
_NOT_FOUND = "No such proposal of yours is known here. Send it again, unchanged, to learn its verdict."


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 1 << 20
    rate: float = 100
    """Requests a second, for each agent."""
    at_once: int = 1000


class _Refused(Exception):
    def __init__(self, status: int, error: str, headers: dict[str, str] | None = None) -> None:
        self.response = _json(Problem(error=error), status, headers)


def application(
    transport: Transport, tokens: Tokens | None, limits: Limits, trouble: Callable[[], str | None] = lambda: None
) -> web.Application:
    """`trouble` says why Kafka cannot be reached, while that is so.

    Run it with `handler_cancellation`, or a request whose sender has hung up may collect an approval.
    """
    api = _Api(transport, tokens, limits)

    async def health(_: web.Request) -> web.Response:
        # The cause is in the log: it names brokers, and this route needs no token.
        return _json({"status": "Kafka cannot be reached"}, 503) if trouble() else _json({"status": "ok"})

    app = web.Application(middlewares=[api.admit], client_max_size=limits.max_bytes)
    one = "/v1/proposals/{subject:[^/]+}/{id:[^/]+}"
    app.router.add_post("/v1/proposals", api.propose)
    app.router.add_get(one, api.poll, allow_head=False)
    app.router.add_delete(one, api.withdraw)
    app.router.add_post(f"{one}/result", api.report)
    app.router.add_get("/openapi.json", _always(document()))
    app.router.add_get("/healthz", health)
    app.router.add_get("/readyz", health)
    app.cleanup_ctx.append(api.connected)
    app.on_shutdown.append(api.end_waits)
    return app


class _Api:
    def __init__(self, transport: Transport, tokens: Tokens | None, limits: Limits) -> None:
        self._tokens, self._limits = tokens, limits
        self._verdicts = LatestVerdicts(transport, tokens.agents if tokens else None)
        self._client = AsyncClient(self._verdicts)
        self._allowances: dict[str | None, Allowance] = defaultdict(lambda: Allowance(limits.rate, limits.at_once))

    async def connected(self, _: web.Application) -> AsyncIterator[None]:
        async with self._client:
            yield

    async def end_waits(self, _: web.Application) -> None:
        self._verdicts.end_waits()
        await self._client.close(timeout=2)  # Whoever reports a result is told if it is not stored, and repeats it.

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path in _PUBLIC:
                return await handler(request)
            request[_AGENT] = agent = self._identify(request)
            allowance = self._allowances[agent]
            if wait := allowance.enter():
                raise _Refused(429, "Too many requests.", {"Retry-After": str(math.ceil(wait))})
            try:
                return await handler(request)
            finally:
                allowance.exit()
        except _Refused as refused:
            return refused.response
        except Unknown as unknown:
            if unknown.sent:
                return _pending(unknown.subject, unknown.id, unknown.verdict)
            return _json(Problem(error=f"{unknown} Send the same request again."), 503, {"Retry-After": "1"})
        except web.HTTPRequestEntityTooLarge:
            return _json(Problem(error=f"The body may have at most {self._limits.max_bytes:,} bytes."), 413)
        except web.HTTPClientError as error:
            return _json(Problem(error=f"{error.reason}. See /openapi.json."), error.status)
        except web.RequestPayloadError:
            return _json(Problem(error="The body could not be decoded."), 400)
        except ValueError as error:
            return _json(Problem(error=explain(error) if isinstance(error, ValidationError) else str(error)), 400)

    async def propose(self, request: web.Request) -> web.Response:
        query, agent = Waiting.model_validate(dict(request.query)), request[_AGENT]
        proposal = as_sent(await _body(request), agent)
        if agent not in (None, proposal.agent):
            raise _Refused(403, f"This token is for the agent {agent!r}.")
        self._verdicts.expect((agent, proposal.subject, proposal.id))
        trace = request.headers.get("traceparent")
        if not query.wait:
            await self._client.submit(proposal, traceparent=trace)
            return _pending(proposal.subject, proposal.id, None)
        return _answer(
            await self._client.propose(
                proposal, until=query.until, timeout=query.wait, traceparent=trace, peek=query.peek
            )
        )

    async def poll(self, request: web.Request) -> web.Response:
        query, key = Polling.model_validate(dict(request.query)), _key(request)
        verdict = await self._verdicts.wait(key, query.until, query.wait)
        if verdict and reached(verdict, query.until):
            if awaits_its_caller(verdict) and verdict.runner is None and not query.peek:
                agent, subject, id = key
                return _answer(await self._client.collect(subject, id, timeout=_COLLECT_TIMEOUT, agent=agent))
            return _answer(as_repeat(verdict) if verdict.executed_by == "caller" else verdict)
        if key not in self._verdicts:
            raise _Refused(404, _NOT_FOUND)
        return _pending(*key[1:], verdict)

    async def withdraw(self, request: web.Request) -> web.Response:
        query, key = Withdrawing.model_validate(dict(request.query)), _key(request)
        agent, subject, id = key
        known = self._verdicts.latest(key)
        if key not in self._verdicts or (known and known.proposed_id):
            raise _Refused(404, _NOT_FOUND)
        # Having sent this id does not make its case ours, so the gate checks the name too.
        verdict = await self._client.withdraw(subject, id, timeout=query.wait, agent=agent)
        if (known := self._verdicts.latest(key)) is None or known.proposed_id:
            raise _Refused(404, _NOT_FOUND)
        return _answer(verdict)

    async def report(self, request: web.Request) -> web.Response:
        report = Report.model_validate(await _body(request))
        # Another replica may have handed out the approval a moment before this one reads it.
        if (verdict := await self._verdicts.wait(_key(request), "final", _REPLICA_LAG)) is None:
            raise _Refused(404, _NOT_FOUND)
        if verdict.outcome != "execute" or verdict.executed_by != "caller":
            raise _Refused(409, "Only an approved action with executed_by: caller has a result of yours.")
        await self._client.report(verdict, report.status, report.detail)
        return web.Response(status=204)

    def _identify(self, request: web.Request) -> str | None:
        if self._tokens is None:
            # A web page can reach loopback through a name of its own that resolves there.
            if "Origin" in request.headers or not is_loopback(request.url.host):
                raise _Refused(401, "Without --tokens, only programs that address localhost are served.")
            return None
        if (agent := self._tokens.agent(request.headers.get("Authorization", ""))) is None:
            raise _Refused(401, "Send a known token as `Authorization: Bearer`.", {"WWW-Authenticate": "Bearer"})
        return agent


def _key(request: web.Request) -> Key:
    return request[_AGENT], request.match_info["subject"], request.match_info["id"]


async def _body(request: web.Request) -> dict[str, Any]:
    if request.content_type != "application/json":
        raise _Refused(415, "Send the body with `Content-Type: application/json`.")
    if not isinstance(body := wire.loads(await request.read()), dict):
        raise _Refused(400, "The body is not a JSON object.")
    return body


def _json(message: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"} | (headers or {})
    return web.Response(body=wire.dumps(message), status=status, headers=headers, content_type="application/json")


def _always(message: object) -> Handler:
    async def handler(_: web.Request) -> web.Response:
        return _json(message)

    return handler


def _answer(verdict: Verdict) -> web.Response:
    why = refusal(verdict)
    return _json(Answer(**dict(verdict), message=str(why) if why else None))


def _pending(subject: str, id: str, verdict: Verdict | None) -> web.Response:
    verdict = verdict and as_repeat(verdict)
    why = (verdict and refusal(verdict)) or Unknown(subject, id, "the gate has not answered yet.", sent=True)
    location = f"/v1/proposals/{quote(subject, safe='')}/{quote(id, safe='')}"
    return _json(Pending(subject=subject, id=id, verdict=verdict, message=str(why)), 202, {"Location": location})
