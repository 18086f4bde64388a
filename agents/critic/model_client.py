"""Asks one model for one review, under one deadline: circuit breaker, pacing, retries and cost."""

import asyncio
import logging
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import aiohttp
import orjson

from secondpass.agents.critic.breaker import Breaker, Ticket
from secondpass.agents.critic.errors import CallFailed
from secondpass.agents.critic.pace import Pace, Permit
from secondpass.agents.critic.prompt import Prompt
from secondpass.agents.critic.providers import Completion, build_request
from secondpass.agents.critic.settings import Endpoint
from secondpass.agents.critic.slots import Slots
from secondpass.agents.critic.transport import Transport
from secondpass.agents.critic.usage import Usage, estimate_usage

log = logging.getLogger(__name__)

ATTEMPTS = 3
BACKOFF = 0.2
# Shares of the time that a model is given.
_RETRIES_BEGIN_BY = 0.75
_RETRIES_END_BY = 0.9
"""So that an outage reaches the gate as an error, with the provider's message, before the gate's own timer fires."""
_RAMP_WAIT = 0.5
_FAIR_CHANCE = 0.8
_LATELY = 2.0
"""Seconds since an answer within which "too busy" means busy, not down."""
SCHEMA_RETRY_AFTER = 300
"""Seconds for which a server that cannot give structured output is asked without it."""
_SCHEMA_FAILURES = 3


class Failure(NamedTuple):
    status: Literal["error", "timeout"]
    error: str
    outage: bool = False
    deferred: bool = False


@dataclass(slots=True, eq=False)
class Question:
    """A review on its way through one or two models, and what it has cost so far."""

    prompt: Prompt
    may_clarify: bool
    cost: float | None = None
    deferrable: bool = False
    structured: bool = True
    """False where the answer is not a review's, so that its schema is not asked for."""


class ModelClient:
    def __init__(
        self,
        endpoint: Endpoint,
        role: str,
        session: aiohttp.ClientSession,
        slots: Slots,
        clock: Callable[[], float],
        pace: Pace | None,
    ) -> None:
        self.endpoint = endpoint
        self.breaker = Breaker(clock)
        self._role = role
        self._transport = Transport(endpoint, session, role)
        self._slots, self._pace = slots, pace
        self._sent: dict[Question, float] = {}
        """When each call on the wire went out, oldest first."""
        self._clock = clock
        self._schema_off_until = -math.inf
        self._schema_failures = 0
        self._now = asyncio.get_running_loop().time

    async def ask(self, question: Question, until: float, usual: float) -> Completion | Failure:
        """Returns by `until`, on the loop's clock. `usual` is how many seconds a review normally gives this model."""
        ticket = self.breaker.admit() or await self._wait_for_ramp(until)
        if ticket is None:
            return self._breaker_refusal()
        result: Completion | Failure | None = None
        try:
            if self._pace:
                result = await self._paced(self._pace, question, ticket, until, usual)
                if isinstance(result, Failure) and not (question.deferrable and self._pace.answering):
                    result = result._replace(deferred=False)
            else:
                result = await self._attempts(question, ticket, until, usual)
            return result
        finally:
            self._settle(ticket, result)

    async def _paced(
        self, pace: Pace, question: Question, ticket: Ticket, until: float, usual: float
    ) -> Completion | Failure:
        if (permit := await pace.take(until, deferrable=question.deferrable)) is None:
            return Failure("timeout", "the model had no room for it in time", deferred=True)

        def hang_up_if_stuck() -> None:
            pace.unanswered(permit)
            if question.deferrable and pace.stuck(permit):
                if question in self._sent:
                    self._charge(question, None)
                hang_up.reschedule(0)

        try:
            async with asyncio.timeout(None) as hang_up:
                look = asyncio.get_running_loop().call_at(pace.last_moment(until), hang_up_if_stuck)
                try:
                    result = await self._attempts(question, ticket, until, usual, permit)
                finally:
                    look.cancel()
            if isinstance(result, Completion):
                pace.answered(permit)
            elif result.outage:
                pace.failed()
            return result
        except TimeoutError:
            return Failure("timeout", self._transport.describe("it lost its time in a queue"), deferred=True)
        finally:
            pace.release()

    async def _wait_for_ramp(self, until: float) -> Ticket | None:
        give_up = self._now() + (until - self._now()) * _RAMP_WAIT
        while self.breaker.state == "recovering" and (left := give_up - self._now()) > 0:
            await asyncio.sleep(min(left, random.uniform(0.05, 0.25)))
            if ticket := self.breaker.admit():
                return ticket
        return None

    async def _attempts(
        self, question: Question, ticket: Ticket, until: float, usual: float, permit: Permit | None = None
    ) -> Completion | Failure:
        began = self._now()
        span = until - began
        structured = question.structured and self._clock() >= self._schema_off_until
        schema_error: CallFailed | None = None
        failure: Failure | None = None
        attempt = 1
        while True:
            sent: float | None = None
            try:
                async with asyncio.timeout_at(began + span * _RETRIES_END_BY if failure else until), self._slots:
                    if self.breaker.state == "open" and not ticket.probe:
                        return failure or self._breaker_refusal()
                    sent = self._sent[question] = self._now()
                    try:
                        completion = await self._transport.post(self._body(question, structured))
                    finally:
                        del self._sent[question]
            except TimeoutError:
                if sent is None:
                    return failure or Failure("timeout", "no call was free in time; see --critic-concurrency")
                self._charge(question, None)  # A provider bills a call that we hung up on.
                waited = self._now() - sent
                silence = self._transport.describe(f"no answer in {waited:.1f} s")
                return failure or Failure("timeout", silence, outage=waited >= usual * _FAIR_CHANCE)
            except CallFailed as error:
                if structured and error.schema:
                    structured, schema_error = False, error
                    continue
                took = self._now() - (sent or self._now())
                crowded = error.busy and self._slow_down_if_crowded(permit, took)
                failure = Failure("error", str(error), error.outage and not crowded, deferred=crowded)
                if self.breaker.state == "open" or not (crowded or (error.transient and attempt < ATTEMPTS)):
                    return failure
                wait = error.retry_after + random.uniform(0.25, 1) * min(BACKOFF * attempt, span / 10)
                left = began + span * _RETRIES_BEGIN_BY - self._now()
                in_time = wait + took < left  # The next attempt may take as long to fail as this one did.
                if crowded and question.deferrable and (self._must_give_way() or not in_time):
                    await asyncio.sleep(min(error.retry_after, left))  # It will be straight back.
                    return failure
                if not in_time:
                    return failure
                attempt += 1
                await asyncio.sleep(wait)
            else:
                if structured:
                    self._schema_failures = 0
                elif schema_error:  # That the call works without the schema proves that the schema was at fault.
                    self._note_schema_failure(schema_error)
                self._charge(question, completion.usage, completion.text)
                return completion.checked_against(question.prompt)

    def _note_schema_failure(self, error: CallFailed) -> None:
        self._schema_failures += 1
        lacking = error.schema == "unsupported" or self._schema_failures >= _SCHEMA_FAILURES
        if lacking and (now := self._clock()) >= self._schema_off_until:
            self._schema_off_until = now + SCHEMA_RETRY_AFTER
            log.warning("asking without structured output for %d s, after: %s", SCHEMA_RETRY_AFTER, error)

    def _slow_down_if_crowded(self, permit: Permit | None, refusal_took: float) -> bool:
        """Whether a model that is too busy for this review is so because it is at work on others."""
        if self._pace is None or permit is None or self._pace.singled_out(permit):
            return False
        # Before the first answer, the only sign is a call that has been out far longer than a refusal takes.
        longest_out = self._now() - next(iter(self._sent.values()), math.inf)
        if at_work := self._pace.answered_within(_LATELY) or longest_out > 3 * refusal_took:
            self._pace.refused(permit)
        return at_work

    def _must_give_way(self) -> bool:
        return self._pace is not None and self._pace.answering and self._pace.overfull

    def _body(self, question: Question, structured: bool) -> bytes:
        endpoint = self.endpoint
        return orjson.dumps(
            build_request(
                endpoint.api,
                endpoint.model,
                question.prompt,
                may_clarify=question.may_clarify,
                structured=structured,
                params=endpoint.params,
            )
        )

    def _charge(self, question: Question, usage: Usage | None, text: str = "") -> None:
        if prices := self.endpoint.prices:
            question.cost = (question.cost or 0) + (usage or estimate_usage(question.prompt, text)).cost(prices)

    def _breaker_refusal(self) -> Failure:
        return Failure(
            "error", f"not asked, the circuit breaker is {self.breaker.state} after: {self.breaker.last_error}"
        )

    def _settle(self, ticket: Ticket, result: Completion | Failure | None) -> None:
        before = self.breaker.state
        if isinstance(result, Completion):
            self.breaker.answered()
        elif result is not None and result.outage:
            self.breaker.failed(ticket, result.error)
        else:
            self.breaker.excused(ticket)
        if self.breaker.state == "open" != before:
            log.warning("the %s model is down, so its reviews fail at once: %s", self._role, self.breaker.last_error)
        elif before == "open" != self.breaker.state:
            log.warning("the %s model answers again", self._role)
