"""A stand-in model on loopback, for demos, benchmarks and tests: real HTTP in both APIs, with scripted answers."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import orjson
from aiohttp import web

from secondpass.agents.critic.settings import Api, Endpoint

APPROVE: Mapping[str, Any] = {"verdict": "approve", "confidence": 0.95, "findings": []}


def evidence_of(body: Mapping[str, Any]) -> dict[str, Any]:
    """The evidence in the body of a critic's request: the line inside the fence."""
    evidence: dict[str, Any] = orjson.loads(body["messages"][-1]["content"].split("\n")[1])
    return evidence


@dataclass(frozen=True)
class ModelRequest:
    api: Api
    body: dict[str, Any]
    headers: Mapping[str, str] = field(repr=False)

    @property
    def model(self) -> str | None:
        return self.body.get("model")

    @property
    def system(self) -> str:
        return str(self.body["system"][0]["text"] if self.api == "anthropic" else self.body["messages"][0]["content"])

    @cached_property
    def evidence(self) -> dict[str, Any]:
        return evidence_of(self.body)


@dataclass(frozen=True)
class Reply:
    """An answer, and how it is delivered."""

    answer: Mapping[str, Any] | str = ""
    """With a status other than 200, the error's message."""
    status: int = 200
    headers: Mapping[str, str] | None = None
    delay: float = 0
    """Seconds before the response. `math.inf` hangs until the client gives up."""
    trickle: float = 0
    """Seconds between bytes of the body."""
    finish_reason: str | None = None
    body: bytes | None = None
    """Sent as it is, in place of a well-formed body."""


Answered = Reply | Mapping[str, Any] | str
Responder = Callable[[ModelRequest], Answered | Awaitable[Answered]]


class MockModel:
    """Serves what `respond(request)` returns: an answer as a dict or text, or a `Reply`. An exception is a 500.

    async with MockModel(lambda request: APPROVE) as model:
        settings = CriticSettings(standard=model.endpoint())
    """

    def __init__(self, respond: Responder, port: int = 0) -> None:
        self.respond = respond
        self.port = port
        self.in_flight = 0
        self.peak = 0
        self._runner: web.ServerRunner | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def endpoint(self, model: str = "canned", **fields: Any) -> Endpoint:
        return Endpoint(self.url, model, **fields)

    async def start(self) -> None:
        """After `stop`, listens on the same port again."""
        if self._runner is None:
            server = web.Server(self._handle, handler_cancellation=True, access_log=None)
            self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=4096).start()
            self.port = self._runner.addresses[0][1]

    async def stop(self) -> None:
        """Drops the calls in flight, and refuses connections."""
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if http.method != "POST" or not http.path.endswith(("/chat/completions", "/v1/messages")):
            return web.Response(status=404, body=_error("POST to /v1/chat/completions or /v1/messages"))
        raw = await http.content.read()
        try:
            request = ModelRequest(
                "anthropic" if http.path.endswith("/messages") else "openai", orjson.loads(raw), http.headers
            )
        except orjson.JSONDecodeError as error:
            return web.Response(status=400, body=_error(f"not JSON: {error}"))
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            reply = await self._reply(request)
            if reply.delay:
                await asyncio.sleep(min(reply.delay, 86_400))
            body = _render(request, reply, len(raw)) if reply.body is None else reply.body
            headers = {"Content-Type": "application/json", **(reply.headers or {})}
            if not reply.trickle:
                return web.Response(status=reply.status, body=body, headers=headers)
            response = web.StreamResponse(status=reply.status, headers=headers)
            await response.prepare(http)
            for index in range(len(body)):
                await response.write(body[index : index + 1])
                await asyncio.sleep(reply.trickle)
            return response
        finally:
            self.in_flight -= 1

    async def _reply(self, request: ModelRequest) -> Reply:
        try:
            result = self.respond(request)
            answer = await result if inspect.isawaitable(result) else result
        except Exception as error:
            return Reply(f"{type(error).__name__}: {error}", status=500)
        return answer if isinstance(answer, Reply) else Reply(answer)


def _error(message: str) -> bytes:
    return orjson.dumps({"type": "error", "error": {"type": "api_error", "message": message}})


def _render(request: ModelRequest, reply: Reply, request_bytes: int) -> bytes:
    text = reply.answer if isinstance(reply.answer, str) else json.dumps(dict(reply.answer))  # orjson hides NaN.
    if reply.status != 200:
        return _error(text)
    given, written = request_bytes // 4, len(text) // 4
    body: dict[str, Any] = {"id": "canned", "model": request.model or "canned"}
    if request.api == "anthropic":
        body.update(type="message", role="assistant", content=[{"type": "text", "text": text}])
        body.update(
            stop_reason=reply.finish_reason or "end_turn", usage={"input_tokens": given, "output_tokens": written}
        )
    else:
        message = {"role": "assistant", "content": text}
        body["object"] = "chat.completion"
        body["choices"] = [{"index": 0, "message": message, "finish_reason": reply.finish_reason or "stop"}]
        body["usage"] = {"prompt_tokens": given, "completion_tokens": written, "total_tokens": given + written}
    return orjson.dumps(body)
