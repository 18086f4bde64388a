"""The allowance of open reviews, against simulated models on a simulated clock."""

import heapq
import math
from types import SimpleNamespace

import pytest

from secondpass.streams.gate import clock
from secondpass.streams.gate.admission import Admission


def drain(backlog, latency, capacity, timeout=10.0, ceiling=2048):
    """Returns the timeouts, and the most reviews that were open at once."""
    now, timeouts, peak = 0.0, 0, 0
    open_reviews, servers = [], [0.0] * capacity
    admission = Admission(ceiling, timeout, lambda: [SimpleNamespace(reviewing=len(open_reviews))], lambda: now)
    while backlog or open_reviews:
        while open_reviews and open_reviews[0][0] <= now:
            _, took = heapq.heappop(open_reviews)
            if took >= timeout:
                timeouts += 1
            else:
                admission.answered(took)
        for _ in range(min(backlog, admission.allowance() - len(open_reviews))):
            done = max(now, heapq.heappop(servers)) + latency
            heapq.heappush(servers, min(done, now + timeout))
            heapq.heappush(open_reviews, (min(done, now + timeout), done - now))
            backlog -= 1
        peak, now = max(peak, len(open_reviews)), now + 0.02
    return timeouts, peak


@pytest.mark.parametrize(("latency", "capacity"), [(0.05, 4), (0.2, 8), (0.5, 20), (1.0, 50), (5.0, 5000), (8.0, 5000)])
def test_a_backlog_on_a_healthy_model_has_no_timeouts(latency, capacity):
    assert drain(5000, latency, capacity)[0] == 0


def test_a_slow_model_with_room_gets_the_whole_ceiling_and_no_more():
    assert drain(5000, 5.0, 5000)[1] == 2048


def test_a_dead_models_proposals_wait_for_their_deadlines_together():
    assert drain(2000, math.inf, 5000) == (2000, 2000)


@pytest.mark.parametrize(
    ("others", "share"), [([(0, 0), (2, 0)], 30), ([(2, 0), (5, 90)], 15), ([(5, 90), (5, 90)], 10), ([(30, 90)], 16)]
)
def test_a_partition_gets_what_the_others_do_not_need(others, share):
    own = SimpleNamespace(reviewing=0, waiting_for_critic=100, capacity=None)
    partitions = [own, *(SimpleNamespace(reviewing=busy, waiting_for_critic=waiting) for busy, waiting in others)]
    assert Admission(32, 10, lambda: partitions).new_capacity(own, 0) == share


def test_the_clock_keeps_moving_when_the_wall_steps_back_and_then_rejoins_it(monkeypatch):
    wall, elapsed = 1000.0, 0.0
    monkeypatch.setattr(clock, "time", type("Time", (), {"time": lambda: wall + elapsed, "monotonic": lambda: elapsed}))
    now = clock.Clock()
    assert now() == 1_000_000
    wall, elapsed = 990.0, 10.0
    assert (now(), now.lead) == (1_009_000, 9000)
    elapsed = 200.0
    assert (now(), now.lead) == (1_190_000, 0)
