"""Look-ups, history, shared limits and callers on three partitions, under crashes and freezes."""

from collections import Counter
from functools import cache

import pytest

from secondpass.agents.engine import callers, late_collection, lookups, shared_limits
from secondpass.agents.store.history import History
from tests.agents.simulation.cluster import Cluster
from tests.support.core import seeds

MOVES = 1200


@cache
def endings(seed):
    return Cluster(seed).run(MOVES)


@pytest.mark.parametrize("seed", seeds(12))
def test_no_cap_is_exceeded_no_place_leaks_and_nothing_executes_on_old_facts(seed):
    assert endings(seed)["execute/approved"] + endings(seed)["execute/human"] > 0


@pytest.mark.parametrize("seed", seeds(4))
def test_the_same_holds_while_each_partition_keeps_changing_its_policy(seed):
    seen = Cluster(seed).run(MOVES, policy_changes=12)
    assert seen["execute/approved"] + seen["execute/human"] > 0


def test_the_simulation_reaches_every_way_through():
    seen = +sum(map(endings, range(12)), Counter())
    verdicts = (
        "execute/approved execute/human escalate/limit escalate/lookup_failed escalate/sign_off reject/rule revise/rule"
    )
    stops = [f"escalate with {id}" for id in ("total", "payee", "moved", "twice")]
    receipts = [f"receipt {status}" for status in ("applied", "escalated", "previewed", "refused")]
    assert {*verdicts.split(), *stops, *receipts, "execute with total", "overtaken", "waits"} <= set(seen)
    assert {"collected late", "held back as stale"} <= set(seen)


@pytest.mark.parametrize("seed", seeds(10))
def test_payments_that_race_for_two_limits_fill_them_exactly(seed):
    world = Cluster(seed, unreliable=False)
    for number in range(9):
        world.propose(amount=80, subject=f"s{number}", payee="a")
    world.settle(0)
    reasons = Counter(verdict.reason for verdict in world.verdicts.values())
    assert reasons["limit"] == 6 and reasons["approved"] + reasons["critic_rejected"] == 3


def nothing(*_):
    return None


BROKEN = {
    "never gives a place back": (shared_limits, "release", nothing),
    "never tells the owner of an execution": (shared_limits, "spend", nothing),
    "counts each partition apart": (shared_limits, "_excess", lambda *_, **__: None),
    "never looks again": (lookups, "are_stale", nothing),
    "keeps the agent's facts": (lookups, "merged", lambda inquiry, proposal: inquiry.facts | proposal.facts),
    "forgets what executed": (History, "close", nothing),
    "hands an approval over unchecked": (late_collection, "check", lambda *_: []),
    "forgets who the runner is": (callers, "_name_runner", nothing),
}
FIRST_TO_TRY = {"forgets what executed": 8, "forgets who the runner is": 33}
"""Few seeds reach these, so the search starts at one that did."""


@pytest.mark.parametrize("fault", BROKEN)
def test_the_simulation_catches_a_broken_core(fault, monkeypatch):
    monkeypatch.setattr(*BROKEN[fault])
    with pytest.raises(AssertionError):
        for seed in range(FIRST_TO_TRY.get(fault, 0), 60):
            Cluster(seed).run(MOVES)
