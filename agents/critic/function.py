"""A critic made from a plain function, for tests."""

import asyncio
import inspect
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self

from secondpass.agents.critic.protocol import opinion_on, printable, seconds_left
from secondpass.schemas.base import clip
from secondpass.schemas.review import MAX_ANSWER_CHARS, Brief, Opinion, Review

RawAnswer = Mapping[str, Any] | str


class FunctionCritic:
    """Answers with what `fn(brief, review)` returns, as a dict or as text. An exception is an `error` opinion.

    A synchronous function runs on the event loop, so it must not block. If it overruns, its answer is a `timeout`.
    """

    def __init__(self, fn: Callable[[Brief, Review], RawAnswer | Awaitable[RawAnswer]]) -> None:
        self._fn = fn

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def review(self, brief: Brief, review: Review) -> Opinion:
        started = time.monotonic()
        fields = await self._ask(brief, review)
        latency = round((time.monotonic() - started) * 1000)
        return opinion_on(review, tier=review.tier, model="function", latency_ms=latency, **fields)

    async def _ask(self, brief: Brief, review: Review) -> dict[str, str]:
        late = {"status": "timeout", "error": "no answer by the deadline"}
        if seconds_left(review) <= 0:
            return late
        timer = asyncio.timeout(seconds_left(review))
        try:
            async with timer:
                result = self._fn(brief, review)
                answer = await result if inspect.isawaitable(result) else result
            # Not orjson, which would write NaN as null: the gate must see what the function said.
            text = answer if isinstance(answer, str) else json.dumps(answer)
        except Exception as error:
            if timer.expired():
                return late
            return {"status": "error", "error": clip(printable(f"{type(error).__name__}: {error}"))}
        if seconds_left(review) <= 0:
            return late
        if len(text) > MAX_ANSWER_CHARS:
            return {"status": "truncated", "error": f"the answer is longer than {MAX_ANSWER_CHARS} characters"}
        return {"status": "answered", "answer": printable(text)}
