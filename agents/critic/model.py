"""The critic that asks real models: chooses the tier, falls back, and writes the opinion."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import Callable
from typing import Any, Self

import aiohttp

from secondpass.agents.critic.breaker import State
from secondpass.agents.critic.model_client import Failure, ModelClient, Question
from secondpass.agents.critic.pace import Pace
from secondpass.agents.critic.prompt import build_prompt
from secondpass.agents.critic.protocol import opinion_on, seconds_left
from secondpass.agents.critic.providers import Completion
from secondpass.agents.critic.settings import CriticSettings, Endpoint
from secondpass.agents.critic.slots import Slots
from secondpass.agents.critic.usage import cut_message, may_be_a_context_size
from secondpass.schemas.base import clip
from secondpass.schemas.review import Brief, ModelTier, Opinion, Review

log = logging.getLogger(__name__)

NO_MODEL = "no model is set; set one with --critic-url and --critic-model"
FIRST_SHARE = 0.7
"""How much of the deadline a model may use when a fallback stands behind it."""

_PADDING = "\nThis line only tests the size of the context. " * 4
_SPARE_FILES = 256
# Local servers take placeholder keys such as "none", which may well be a word of the answer.
_SHORTEST_REAL_KEY = 16


class ModelCritic:
    """A `Critic` over HTTP. Enter it as an async context manager. `clock` times the circuit breakers, in seconds.

    `paced` fits the calls in flight to what each model can take. It is for a gate, which asks again what is deferred.
    """

    def __init__(
        self, settings: CriticSettings, *, clock: Callable[[], float] = time.monotonic, paced: bool = False
    ) -> None:
        self.settings = settings
        self._clock, self._paced = clock, paced
        self._session: aiohttp.ClientSession | None = None
        self._clients: dict[str, ModelClient] = {}

    async def __aenter__(self) -> Self:
        settings = self.settings
        roles = {"critic": settings.standard, "premium": settings.premium, "fallback": settings.fallback}
        if endpoints := {role: endpoint for role, endpoint in roles.items() if endpoint}:
            hosts = len({endpoint.origin for endpoint in endpoints.values()})
            slots = Slots(calls := _calls_that_fit(settings.concurrency, hosts))
            # The slots and the deadline are the only limits, so aiohttp's own are off.
            self._session = session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
            for role, endpoint in endpoints.items():
                timeout = settings.timeout_for("premium" if role == "premium" else "standard") / 1000
                pace = Pace(calls, timeout * self._share(role)) if self._paced else None
                self._clients[role] = ModelClient(endpoint, role, session, slots, self._clock, pace)
        return self

    def _share(self, role: str) -> float:
        return FIRST_SHARE if self.settings.fallback and role != "fallback" else 1

    async def __aexit__(self, *_: object) -> None:
        self._clients = {}
        if self._session:
            await self._session.close()

    @property
    def breakers(self) -> dict[str, State]:
        """For `critic`, `premium` and `fallback`, where set."""
        return {role: client.breaker.state for role, client in self._clients.items()}

    async def review(self, brief: Brief, review: Review) -> Opinion:
        tier: ModelTier = "premium" if review.tier == "premium" and self.settings.premium else "standard"
        started = time.monotonic()
        try:
            fields = await self._consult(brief, review, tier)
            return opinion_on(review, tier=tier, latency_ms=round((time.monotonic() - started) * 1000), **fields)
        except Exception as error:
            cause = f"the critic failed: {type(error).__name__}: {error!a}"
            for client in self._clients.values():
                cause = client.endpoint.redact(cause)
            log.error("%s", clip(cause))
            return opinion_on(review, tier=tier, status="error", error=clip(cause))

    async def _consult(self, brief: Brief, review: Review, tier: ModelTier) -> dict[str, Any]:
        if tier == "standard" and self.settings.standard is None:
            return {"status": "error", "error": NO_MODEL}
        if not self._clients:
            return {"status": "error", "error": "ModelCritic is not open; use it in `async with`"}
        left = seconds_left(review)
        if left <= 0:
            return {"status": "timeout", "error": "the deadline had passed before the model could be asked"}
        now = asyncio.get_running_loop().time
        began = now()
        question = Question(build_prompt(brief, review.evidence), brief.may_clarify, deferrable=bool(review.deferrable))
        role = "premium" if tier == "premium" else "critic"
        client, fallback = self._clients[role], self._clients.get("fallback")
        usual, share = self.settings.timeout_for(tier) / 1000, self._share(role)
        result = await client.ask(question, began + left * share, usual * share)
        if fallback and isinstance(result, Failure) and now() < began + left:
            first, client = result, fallback
            result = await client.ask(question, began + left, usual)
            if isinstance(result, Failure):
                result = result._replace(error=f"{first.error}; then the fallback: {result.error}")
        if isinstance(result, Completion) and not result.cut:
            result = result._replace(cut=await _slight_cut(client, question, result, began + left, usual))
        return _fields(result, client.endpoint) | {"fallback": client is fallback, "cost": question.cost}


async def _slight_cut(
    client: ModelClient, question: Question, answer: Completion, until: float, usual: float
) -> str | None:
    """Where the count of tokens looks like a context's size, sends a longer prompt to see whether the count grows.

    The second answer is not read, so the model gets no second chance to approve.
    """
    if answer.usage is None or not may_be_a_context_size(question.prompt, answer.usage):
        return None
    question.prompt, question.deferrable = question.prompt._replace(user=question.prompt.user + _PADDING), False
    longer = await client.ask(question, until, usual)
    if isinstance(longer, Failure):
        return f"the server may have cut the prompt to {answer.usage.input:,} tokens, and a test failed: {longer.error}"
    grew = longer.usage is not None and longer.usage.input > answer.usage.input
    return None if grew else cut_message(answer.usage, "more than that")


def _fields(result: Completion | Failure, endpoint: Endpoint) -> dict[str, Any]:
    if isinstance(result, Failure):
        deferred = result.deferred or None  # None is left off the wire.
        return {"status": result.status, "error": result.error, "model": endpoint.model, "deferred": deferred}
    fields: dict[str, Any] = {
        "status": "truncated" if result.cut else "answered",
        "answer": endpoint.redact(result.text, _SHORTEST_REAL_KEY),
        "error": clip(endpoint.redact(result.cut)) if result.cut else None,
        "model": clip(endpoint.redact(result.model, _SHORTEST_REAL_KEY), 200) if result.model else endpoint.model,
    }
    if usage := result.usage:
        fields.update(input_tokens=usage.input, cached_tokens=usage.cached, output_tokens=usage.output)
    return fields


def _calls_that_fit(wanted: int, hosts: int) -> int:
    """Raises the limit on open files as far as needed and allowed. Each host keeps its own idle connections."""
    if sys.platform == "win32":
        return wanted
    import resource

    needed = wanted * hosts + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    with contextlib.suppress(OSError, ValueError):
        raised = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    fit = max((soft - _SPARE_FILES) // hosts, 1)
    if fit < wanted:
        log.warning("only %d files may be open, so at most %d calls are in flight; raise `ulimit -n`", soft, fit)
    return fit
