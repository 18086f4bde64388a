"""A backlog through the real admission, core and critic, against simulated models on a simulated clock."""

import asyncio
import json
import math
import random
import selectors
from collections import Counter
from types import SimpleNamespace

import pytest

from secondpass.agents.critic import CriticSettings, Endpoint, ModelCritic, model, protocol
from secondpass.agents.critic.errors import CallFailed
from secondpass.agents.critic.providers import Completion
from secondpass.agents.critic.transport import Transport
from secondpass.agents.engine.events import Event
from secondpass.agents.engine.local_gate import LocalGate
from secondpass.schemas.audit import Capacity
from secondpass.schemas.review import Opinion
from secondpass.streams.gate.admission import Admission
from tests.support.core import START, answer, policy, written

TIMEOUT = 10


class Skipping(asyncio.SelectorEventLoop):
    """Jumps to its next timer where another loop would sleep."""

    def __init__(self):
        self.now = 0.0
        super().__init__(selector := selectors.SelectSelector())
        selector.select = self._skip

    def _skip(self, seconds):
        self.now += seconds + 1e-6
        return []

    def time(self):
        return self.now


class Model:
    """Beyond its slots it `queues`, `refuses`, or is `deaf`: it queues, and goes on with calls that were hung up."""

    def __init__(self, latency, slots, full="queues", bars=lambda body: False):
        self.bars = bars
        self.latency = latency if callable(latency) else lambda body: latency
        self.slots, self.full, self.calls, self.busy, self.peak = asyncio.Semaphore(slots), full, Counter(), 0, 0

    async def post(self, body):
        self.calls[body] += 1
        await asyncio.sleep(0.01)
        if (self.full == "refuses" and self.slots.locked()) or self.bars(body):
            raise CallFailed("HTTP 429", transient=True, busy=True)
        return await (asyncio.shield(self._work(body)) if self.full == "deaf" else self._work(body))

    async def _work(self, body):
        async with self.slots:
            self.busy += 1
            self.peak = max(self.peak, self.busy)
            try:
                await asyncio.sleep(min(self.latency(body), 1e6))
            finally:
                self.busy -= 1
        return Completion(answer())


@pytest.fixture
def drain(monkeypatch):
    """Returns the count of each reason, the seconds in all, and the most that any one spent in review."""

    async def run(server, backlog, votes=1, concurrency=2048, paced=True, within=None, apart=0):
        now = asyncio.get_running_loop().time
        clock = SimpleNamespace(time=lambda: START / 1000 + now(), monotonic=now)
        monkeypatch.setattr(protocol, "time", clock)
        monkeypatch.setattr(model, "time", clock)
        monkeypatch.setattr(Transport, "post", lambda self, body: server.post(body))
        settings = CriticSettings(standard=Endpoint("http://127.0.0.1/v1"), concurrency=concurrency)

        asked_at = {}

        def on_step(step):
            if step.reviews:
                asked_at.setdefault(step.subject, now())
            if step.event and isinstance(heard := step.event.message, Opinion) and heard.status == "answered":
                admission.answered(heard.latency_ms / 1000)

        async def decide(number):
            proposal = {"id": "a", "subject": f"s{number}", "action": "refund", "arguments": {}}
            deadline = {"deadline": written(int((clock.time() + within) * 1000))} if within else {}
            verdict = await gate.decide(proposal | deadline)
            return verdict.reason, now() - asked_at.get(verdict.subject, now())

        admission, tasks = Admission(2048, TIMEOUT, lambda: [gate.core.statistics], now), []
        async with ModelCritic(settings, clock=now, paced=paced) as critic:
            gate = LocalGate(policy(votes=votes), critic, clock=lambda: int(clock.time() * 1000), on_step=on_step)
            while len(tasks) < backlog or gate.core.statistics.waiting_for_critic or not tasks[-1].done():
                arriving = min(backlog - len(tasks), 1 if apart else backlog)
                if capacity := admission.new_capacity(gate.core.statistics, arriving):
                    gate.apply(Event.of(Capacity(reviews=capacity)))
                tasks += [asyncio.create_task(decide(len(tasks) + number)) for number in range(arriving)]
                await asyncio.sleep(apart or 0.05)  # As often as the partition loop looks.
            reasons, spent = zip(*await asyncio.gather(*tasks), strict=True)
            gate.close()
        return Counter(reasons), now(), max(spent)

    def simulate(*arguments, **options):
        random.seed(1)
        with asyncio.Runner(loop_factory=Skipping) as runner:
            return runner.run(run(*arguments, **options))

    return simulate


@pytest.mark.parametrize(
    ("latency", "slots", "full", "backlog"),
    [
        (2.5, 32, "deaf", 800),
        (1, 4, "deaf", 300),
        (5, 32, "queues", 500),
        (8, 50, "queues", 500),
        (2, 1, "queues", 150),
        (0.2, 4, "refuses", 300),
        (4, 8, "refuses", 300),
        (4, 50, "refuses", 400),
    ],
)
def test_a_cold_backlog_on_a_small_healthy_model_is_all_reviewed(drain, latency, slots, full, backlog):
    reasons, seconds, _ = drain(Model(latency, slots, full), backlog)
    assert reasons == Counter(approved=backlog)
    assert seconds < 1.5 * backlog * latency / slots + 2 * TIMEOUT, "the model was left idle"


def test_without_pacing_that_backlog_times_out_in_bulk(drain):
    assert drain(Model(2.5, 32), 800, paced=False)[0]["critic_timeout"] > 400


def test_votes_that_cannot_all_fit_in_one_deadline_are_kept_as_they_come(drain):
    server = Model(4, 1)
    assert drain(server, 10, votes=3)[0] == Counter(approved=10)


def test_waiting_for_a_low_concurrency_is_no_timeout(drain):
    server = Model(5, 10_000)
    assert (drain(server, 300, concurrency=16)[0], server.peak) == (Counter(approved=300), 16)


def test_a_large_slow_model_gets_the_whole_backlog_at_once_and_each_call_once(drain):
    server = Model(5, 10_000)
    reasons, seconds, _ = drain(server, 2000)
    assert (reasons, server.peak, server.calls.total()) == (Counter(approved=2000), 2000, 2000)
    assert seconds < TIMEOUT


def test_a_large_model_whose_latency_varies_is_not_taken_for_a_small_one(drain):
    draw = random.Random(1)
    reasons, seconds, _ = drain(Model(lambda body: draw.uniform(1, 8), 10_000), 1000)
    assert reasons == Counter(approved=1000) and seconds < 6 * TIMEOUT


@pytest.mark.parametrize("server", [lambda: Model(math.inf, 10_000), lambda: Model(1, 0, "refuses")])
def test_a_dead_model_earns_no_review_more_time(drain, server):
    reasons, _, longest = drain(server(), 500)
    assert reasons.keys() <= {"critic_timeout", "critic_error"} and longest < TIMEOUT + 0.01


def test_a_call_that_hangs_among_quick_ones_is_a_timeout_and_is_not_asked_again(drain):
    def latency(body):
        return math.inf if '"s7' in json.loads(body)["messages"][-1]["content"] else 0.2

    server = Model(latency, 10_000)
    reasons, _, longest = drain(server, 200)
    assert (reasons, server.calls.total()) == (Counter(approved=189, critic_timeout=11), 200)
    assert longest < TIMEOUT + 0.01


def test_a_review_that_alone_is_always_refused_is_an_error_after_a_few_calls(drain):
    def too_large(body):
        return '"s40"' in json.loads(body)["messages"][-1]["content"]

    server = Model(0.2, 10_000, bars=too_large)
    reasons, _, longest = drain(server, 600, apart=0.1)
    assert reasons == Counter(approved=599, critic_error=1)
    assert max(server.calls.values()) <= 10 and longest < TIMEOUT


def test_a_review_that_can_get_no_later_deadline_keeps_its_call_to_the_end(drain):
    draw = random.Random(1)
    server = Model(lambda body: draw.uniform(4, 4.9), 10_000)
    assert drain(server, 30, within=5)[0] == Counter(approved=30)


def test_nor_is_one_asked_again_when_half_of_them_hang(drain):
    draw = random.Random(1)
    server = Model(lambda body: draw.choice([0.2, math.inf]), 10_000)
    reasons, _, longest = drain(server, 300)
    assert reasons["critic_timeout"] > 100 and server.calls.total() <= 330 and longest < 4 * TIMEOUT
