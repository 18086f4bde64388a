"""A model server in a background thread, for sync and async tests alike, whose behaviour can be switched.

with ModelServer() as model:      # approves until told otherwise
    model.reject("wrong-amount")
    run("--critic-url", model.url)
    assert model.requests[0].evidence["action"] == "refund"
"""

import asyncio
import math
import random
import threading
import time

from secondpass.schemas.review import Brief, Check, Review
from secondpass.testing.mock_model import APPROVE, MockModel, Reply

BRIEF = Brief(action="refund", checklist=(Check(id="wrong-amount", check="The amount is not the item's price."),))


def a_review(seconds=30.0, **fields):
    """A review that is due in so many seconds."""
    usual = {
        "token": "t",
        "seen": "s",
        "subject": "customer-77",
        "id": "r-1",
        "evidence": '{"arguments":{"amount":98}}',
    }
    return Review(deadline=round((time.time() + seconds) * 1000), **usual | fields)


def approval(confidence=0.95):
    return {**APPROVE, "confidence": confidence}


def rejection(*patterns, confidence=0.9):
    finding = {"severity": "high", "location": "arguments", "claim": "It does not fit the facts.", "fix": "Check them."}
    return {"verdict": "reject", "confidence": confidence, "findings": [{"id": id, **finding} for id in patterns]}


class ModelServer:
    def __init__(self, respond=None):
        self.requests, self.answered = [], []
        self._respond = respond or (lambda request: APPROVE)
        self._delay = 0
        self._model = MockModel(self._answer)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="model-server", daemon=True)
        self.endpoint = self._model.endpoint

    def __enter__(self):
        self._thread.start()
        self.up()
        return self

    def __exit__(self, *_):
        self.down()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def url(self):
        return self._model.url

    @property
    def flags(self):
        return ["--critic-url", self.url, "--critic-model", "canned"]

    @property
    def in_flight(self):
        return self._model.in_flight

    @property
    def peak(self):
        """The most requests that were in flight at once."""
        return self._model.peak

    def respond(self, function):
        """Any function of the request, sync or async. It runs in the server's thread."""
        self._respond = function

    def always(self, answer):
        self.respond(lambda request: answer)

    def approve(self, confidence=0.95):
        self.always(approval(confidence))

    def reject(self, *patterns, confidence=0.9):
        self.always(rejection(*patterns, confidence=confidence))

    def script(self, *answers):
        """Each in turn, and then the last for ever."""
        waiting = iter(answers)
        self.respond(lambda request: next(waiting, answers[-1]))

    def random(self, seed, answers=None, max_delay=0.0):
        """A fresh draw for each request, so the same review may be answered in two ways."""
        draw = random.Random(seed)
        answers = answers or [approval(), approval(), approval(0.5), rejection(), "{", Reply("broken", status=500)]

        async def respond(request):
            answer = draw.choice(answers)
            await asyncio.sleep(draw.uniform(0, max_delay))
            return answer

        self.respond(respond)

    def delay(self, seconds):
        """Before whatever else it does, until set to 0."""
        self._delay = seconds

    def hang(self):
        self.always(Reply(delay=math.inf))

    def trickle(self, seconds_per_byte=0.2):
        self.always(Reply(APPROVE, trickle=seconds_per_byte))

    def rate_limit(self, retry_after=None):
        headers = None if retry_after is None else {"Retry-After": str(retry_after)}
        self.always(Reply("Rate limit reached", status=429, headers=headers))

    def fail(self, status=500, message="The server had an error"):
        self.always(Reply(message, status=status))

    def down(self):
        """Refuses connections until `up`."""
        asyncio.run_coroutine_threadsafe(self._model.stop(), self._loop).result(30)

    def up(self):
        asyncio.run_coroutine_threadsafe(self._model.start(), self._loop).result(30)

    async def _answer(self, request):
        self.requests.append(request)
        respond = self._respond
        if self._delay:
            await asyncio.sleep(self._delay)
        answer = respond(request)
        answer = await answer if asyncio.iscoroutine(answer) else answer
        self.answered.append((request, answer))
        return answer
