"""The latest verdict on each agent's proposals, for polling. It is rebuilt from `.feedback` at every start."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from typing import Any

import orjson

from secondpass.schemas.verdict import ALL_ERASED, Verdict
from secondpass.streams.client.asynchronous import Until, reached
from secondpass.streams.client.transport import OnVerdict, Outgoing, Transport

Key = tuple[str | None, str, str]
"""Agent, subject and id. Without tokens the agent is None: all callers are one."""


class LatestVerdicts:
    """A transport that notes what passes through it. Beyond `size`, it forgets what has been quiet for longest."""

    def __init__(self, transport: Transport, agents: Collection[str] | None, size: int = 200_000) -> None:
        self._transport, self._agents, self._size = transport, agents, size
        self._latest: OrderedDict[Key, bytes | None] = OrderedDict()
        self._proposers: dict[tuple[str, str], Key] = {}
        self._watchers: dict[Key, set[asyncio.Event]] = {}
        self._closing = False

    @asynccontextmanager
    async def open(self, on_verdict: OnVerdict, /) -> AsyncIterator[None]:
        def both(data: dict[str, Any]) -> None:
            on_verdict(data)
            self._note(data)

        async with self._transport.open(both):
            yield

    async def send(self, message: Outgoing, traceparent: str | None = None) -> str:
        return await self._transport.send(message, traceparent)

    def __contains__(self, key: Key) -> bool:
        return key in self._latest

    def expect(self, key: Key) -> None:
        """Tells "no verdict yet" from "never heard of it". It gives no right to anyone else's verdict."""
        if key not in self._latest:
            self._put(key, None)

    def latest(self, key: Key) -> Verdict | None:
        stored = self._latest.get(key)
        return Verdict.model_validate_json(stored) if stored else None

    async def wait(self, key: Key, until: Until, seconds: float) -> Verdict | None:
        """The latest verdict, as soon as there is no more to wait for, or else when the time is up."""
        changed = asyncio.Event()
        self._watchers.setdefault(key, set()).add(changed)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not (self._closing or ((verdict := self.latest(key)) and reached(verdict, until))):
                        await changed.wait()
                        changed.clear()
        finally:
            self._watchers[key].remove(changed)
            if not self._watchers[key]:
                del self._watchers[key]
        return self.latest(key)

    def end_waits(self) -> None:
        self._closing = True
        for watchers in self._watchers.values():
            for changed in watchers:
                changed.set()

    def _note(self, data: dict[str, Any]) -> None:
        if data["id"] == ALL_ERASED:
            self._latest = OrderedDict(each for each in self._latest.items() if each[0][1] != data["subject"])
            self._proposers = {each: key for each, key in self._proposers.items() if each[0] != data["subject"]}
            return
        identity = data["subject"], data.get("proposed_id") or data["id"]
        key: Key = (None if self._agents is None else data.get("agent"), *identity)
        if data.get("proposed_id"):
            if self._proposers.get(identity) == key:
                return  # A conflict never answers for the original.
        elif data.get("repeat"):
            key = self._proposers.get(identity, key)  # What release 0.1 remembered does not name the agent.
            if identity in self._proposers and not data.get("result") and data.get("executed_by") != "caller":
                return  # A repeat says less than the first verdict, and has news only of a result or a runner.
        else:
            self._proposers.pop(identity, None)  # The gate may have forgotten the id, and another agent used it since.
        if self._agents is not None and key[0] not in self._agents:
            return
        if not data.get("proposed_id"):
            self._proposers[identity] = key
        self._put(key, orjson.dumps(data))
        for changed in self._watchers.get(key, ()):
            changed.set()

    def _put(self, key: Key, stored: bytes | None) -> None:
        self._latest[key] = stored
        self._latest.move_to_end(key)
        if len(self._latest) > self._size:
            oldest, _ = self._latest.popitem(last=False)
            if self._proposers.get(oldest[1:]) == oldest:
                del self._proposers[oldest[1:]]
