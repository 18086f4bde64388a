"""The core under crashes, repeats and reordering, against a reference model.

SECONDPASS_TEST_SEEDS=5000 runs more seeds; SECONDPASS_TEST_FIRST_SEED starts elsewhere.
"""

from collections import Counter
from functools import cache

import pytest

from secondpass.agents.engine import limits, resolutions, seen, waiting
from secondpass.agents.review import judgement
from secondpass.agents.rules import checks, plans
from secondpass.agents.store.expiring import ExpiringStore
from secondpass.agents.store.limits import Limits
from secondpass.agents.store.state import State
from tests.agents.simulation.terms import PLANS
from tests.agents.simulation.world import World
from tests.support.core import seeds

MOVES = 400


@cache
def endings(seed):
    return World(seed).run(MOVES)


@pytest.mark.parametrize("seed", seeds(25))
def test_the_core_keeps_its_promises_under_any_faults(seed):
    assert endings(seed).total() > 0


def test_the_simulation_reaches_every_kind_of_ending():
    reached = sum(map(endings, range(25)), Counter())
    reasons = {
        "execute": "approved fast_track human",
        "escalate": "malformed conflict stale invalid_arguments rule limit paused critic_rejected low_confidence "
        "resubmitted unknown_parent critic_timeout critic_unparseable overloaded stale_source plan budget",
        "revise": "critic_rejected",
        "clarify": "low_confidence",
        "reject": "human withdrawn",
        "expired": "expired",
    }
    assert {f"{outcome}/{reason}" for outcome, names in reasons.items() for reason in names.split()} <= set(reached)
    assert reached["lost steps"] > 0


def test_the_simulation_reaches_every_band_and_finding():
    reached = sum(map(endings, range(25)), Counter())
    bands = [
        ("execute", "execute"),
        ("execute", "flag"),
        ("clarify", "clarify"),
        ("escalate", "clarify"),
        ("escalate", "escalate"),
    ]
    assert {f"{outcome} in band {band}" for outcome, band in bands} <= set(reached)
    findings = {"cap", "handbook", *PLANS} - {"sound"}
    # Each stops some action, and a person approves some action past it.
    assert {f"{outcome} with {id}" for outcome in ("escalate", "execute") for id in findings} <= set(reached)


def nothing(*_):
    return None


def never_flags(action, confidence, grade=judgement.grade):
    earned, *rest = grade(action, confidence)
    return "execute" if earned == "flag" else earned, *rest


BROKEN = {
    "ignores limits": (limits, "breaches", lambda *_: {}),
    "forgets on restore": (ExpiringStore, "restore", nothing),
    "never gives a place back": (Limits, "release", nothing),
    "forgets ended ids": (State, "remember", nothing),
    "forgets what the critic stopped": (State, "note_stopped", nothing),
    "never frees memory": (ExpiringStore, "sweep", nothing),
    "takes approvals from stale screens": (resolutions, "_require_a_fresh_look", nothing),
    "takes any finding for a seen one": (seen, "is_among", lambda *_, **__: True),
    "lets twins through": (waiting, "behind_own_subject", nothing),
    "never wakes a waiting case": (waiting, "wake_next", nothing),
    "never flags": (judgement, "grade", never_flags),
    "clarifies with one candidate": (judgement, "_distinct", list),
    "takes any source for current": (checks, "_stale_sources", lambda *_: []),
    "takes any plan for sound": (plans, "check_plan", lambda *_: []),
    "takes a copy of a resume for a new one": (State, "is_repeat", nothing),
    "forgets what the critic cost": (State, "spend", nothing),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_the_simulation_catches_a_broken_core(fault, monkeypatch):
    monkeypatch.setattr(*BROKEN[fault])
    with pytest.raises(AssertionError):
        for seed in range(30):
            World(seed).run(MOVES)
