import random

import pytest

from secondpass.agents.critic.breaker import COHORT, RAMP_START, Breaker


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def breaker(clock):
    return Breaker(clock)


def admit(breaker, count):
    return [ticket for _ in range(count) if (ticket := breaker.admit())]


def outage(breaker, clock, lasting=1.0):
    tickets = admit(breaker, COHORT)
    clock.now += lasting
    for ticket in tickets:
        breaker.failed(ticket, "HTTP 503")


def test_a_sustained_outage_opens_it(breaker, clock):
    outage(breaker, clock)
    assert (breaker.state, breaker.admit(), breaker.last_error) == ("open", None, "HTTP 503")


def test_a_blip_does_not(breaker, clock):
    outage(breaker, clock, lasting=0.3)
    breaker.answered()
    clock.now += 5
    breaker.failed(breaker.admit(), "HTTP 503")
    assert breaker.state == "closed"


def test_a_slow_model_that_fails_a_third_of_its_calls_at_once_does_not(breaker, clock):
    draw = random.Random(1)
    for _ in range(1000):  # Five seconds in which only failures have come back.
        clock.now += 0.005
        ticket = breaker.admit()
        if draw.random() < 1 / 3:
            breaker.failed(ticket, "HTTP 500")
    assert breaker.state == "closed"


def test_a_probe_that_hangs_does_not_hold_up_the_next(breaker, clock):
    outage(breaker, clock)
    for _ in range(3):
        clock.now += 1
        assert [ticket.probe for ticket in admit(breaker, 100)] == [True]


def test_recovery_ramps_up_and_is_complete_in_two_seconds(breaker, clock):
    outage(breaker, clock)
    breaker.answered()
    admitted = []
    for _ in range(5):
        admitted.append(len(admit(breaker, 5000)))
        clock.now += 0.5
    assert admitted == [RAMP_START, 24, 96, 384, 5000]


def test_a_relapse_opens_it_again(breaker, clock):
    outage(breaker, clock)
    breaker.answered()
    clock.now += 0.5
    outage(breaker, clock)
    assert breaker.state == "open"
