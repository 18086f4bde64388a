"""The services that a deployment gives the gate, by name."""

import asyncio
import os
import re
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from secondpass.agents.critic.breaker import State
from secondpass.agents.lookups.function_source import Function, FunctionSource
from secondpass.agents.lookups.service import Service
from secondpass.agents.lookups.source import FetchFailed, ServiceError, variable
from secondpass.schemas.base import clip
from secondpass.schemas.policy import Lookup
from secondpass.schemas.questions import FactStatus, LookupAnswer, LookupRequest

if TYPE_CHECKING:
    from secondpass.agents.rules.rulebook import Rulebook

Target = str | Function
"""A base URL, `package.module:name`, or a function of the path, which may be async."""
Share = Callable[[int, str], int]
"""This process's part of a total, given the name of the setting."""

HTTP_CONCURRENCY = 64
FUNCTION_CONCURRENCY = 16
"""Fewer, since each call may hold a thread and a database connection."""
_HEAD_START = 0.25
"""Seconds before the deadline, so that the cause of a failure reaches the core before its own timer fires."""
_FUNCTION = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")
_PATH = re.compile(r'/[!"$-~]*')
_DOT_SEGMENT = re.compile(r"^[^?]*/(\.|%2e){1,2}([/?]|$)", re.IGNORECASE)


class Services:
    """Answers look-ups. Each service has its own connections, threads and breaker, so none can hold up another.

    Raises `ServiceError` for a bad target or setting. Use it on one event loop at a time, with `async with`.
    """

    def __init__(self, targets: Mapping[str, Target] | None = None, share: Share = lambda total, name: total) -> None:
        self.targets = dict(targets or {})
        self._services = {name: _service(name, target, share) for name, target in self.targets.items()}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for service in self._services.values():
            await service.source.close()

    def __contains__(self, name: str) -> bool:
        return name in self._services

    @property
    def breakers(self) -> dict[str, State]:
        """The state of each service's breaker."""
        return {name: service.breaker.state for name, service in self._services.items()}

    def require(self, rulebook: "Rulebook") -> None:
        """Raises `ServiceError` if the policy asks a service that was not given."""
        if missing := sorted(rulebook.services - self._services.keys()):
            flags = " ".join(f"--service {name}=URL" for name in missing)
            given = f" Given: {', '.join(self._services)}." if self._services else ""
            raise ServiceError(
                f"the policy looks up facts in {' and '.join(missing)}, but has no address to ask. "
                f"Add {flags}, or in Python services={{{missing[0]!r}: URL}}.{given}"
            )

    async def look_up(self, request: LookupRequest) -> LookupAnswer:
        """Returns by `request.deadline`, and raises nothing but cancellation. May be called many times at once."""
        started, left = time.monotonic(), request.deadline / 1000 - time.time()
        status: FactStatus = "failed"
        fields: dict[str, Any] = {}
        try:
            fact = await self._checked(request, left).get(request, max(left - _HEAD_START, left * 0.75))
            status, fields = ("found", {"value": fact[0]}) if fact else ("absent", {})
        except FetchFailed as failure:
            fields = {"error": clip(str(failure))}
        except Exception as error:
            fields = {"error": f"the look-up raised {type(error).__name__}"}
        return LookupAnswer.to(request, status, latency_ms=round((time.monotonic() - started) * 1000), **fields)

    async def probe(self, rulebook: "Rulebook | None" = None, seconds: float = 3) -> dict[str, str | None]:
        """Asks each service once. Gives what is wrong with each, or None if it answered, even with "no such record".

        The path is the policy's first for that service, with 0 for every value; without a policy it is `/`.
        """
        lookups = _first_lookups(rulebook) if rulebook else {}

        async def ask(name: str, service: Service) -> str | None:
            path = re.sub(r"\{[^/]*\}", "0", lookups[name].path) if name in lookups else "/"
            try:
                async with asyncio.timeout(seconds):
                    await service.source.fetch(path if _PATH.fullmatch(path) else "/")
            except TimeoutError:
                return f"{path}: no answer in {seconds:g}s"
            except FetchFailed as failure:
                return f"{path}: {failure}" if failure.outage else None
            return None

        faults = await asyncio.gather(*(ask(name, service) for name, service in self._services.items()))
        missing = {name: f"not given; add --service {name}=URL" for name in lookups}
        return missing | dict(zip(self._services, faults, strict=True))

    def _checked(self, request: LookupRequest, seconds_left: float) -> Service:
        if request.service not in self._services:
            raise FetchFailed(f"the service {request.service} was not given; add --service {request.service}=URL")
        # The core never asks for such a path. This is the last place where a mistake there can be stopped.
        if not _PATH.fullmatch(request.path) or _DOT_SEGMENT.match(request.path):
            raise FetchFailed("the path is not percent-encoded, or has a segment of dots")
        if seconds_left <= 0:
            raise FetchFailed("not asked, because the deadline had passed")
        return self._services[request.service]


def _first_lookups(rulebook: "Rulebook") -> dict[str, Lookup]:
    lookups = [lookup for action in rulebook.policy.actions.values() for lookup in action.lookups.values()]
    return {lookup.service: lookup for lookup in reversed(lookups)}


def _service(name: str, target: Target, share: Share) -> Service:
    if not (name.isascii() and name.isidentifier()):
        raise ServiceError("a service's name is made of letters, digits and _, as in the policy")
    if not isinstance(target, str) or _FUNCTION.fullmatch(target):
        concurrency = _concurrency(name, FUNCTION_CONCURRENCY, share)
        return Service(FunctionSource(name, target, concurrency), concurrency)
    from secondpass.agents.lookups.http_source import HttpSource  # aiohttp is slow to import.

    return Service(HttpSource(name, target), _concurrency(name, HTTP_CONCURRENCY, share))


def _concurrency(name: str, default: int, share: Share) -> int:
    text = os.environ.get(variable(name, "CONCURRENCY"), "").strip() or str(default)
    if not (text.isdecimal() and int(text) > 0):
        raise ServiceError(f"{variable(name, 'CONCURRENCY')} must be a whole number above zero")
    return share(int(text), variable(name, "CONCURRENCY"))
