import json
import random

import pytest

from secondpass.agents.critic import FunctionCritic
from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.local_gate import LocalGate
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.audit import replay as module
from secondpass.ops.audit.replay import replay
from secondpass.ops.audit.replay_under import replay_under
from tests.ops.audit.history import APPROVE, UNSURE, History, a_day, objection, refund, resealed, rulebook, source

VOTES = "criticality: high", "criticality: high\n    votes: 2"


def rough_history(seed, book):
    """Twins, limits, waits, and opinions that are late, repeated, forged or lost."""
    draw, history = random.Random(seed), History(book, subject_reviews=2)
    for number in range(80):
        history.wait(draw.choice([0, 0, 0, 0.5, 4, 200]))
        history.propose(refund(f"r{number}", draw.choice([10, 20, 30, 600]), f"c{draw.randrange(9)}"), None)
        for id in list(history.reviews)[-3:]:
            if draw.random() < 0.6:
                forged = {"token": "forged"} if draw.random() < 0.1 else {}
                vote = draw.randrange(len(history.reviews[id]))
                history.answer(id, draw.choice([APPROVE, APPROVE, UNSURE, objection(), "?"]), vote, **forged)
        if history.verdicts and draw.random() < 0.4:
            history.resolve(
                draw.choice(list(history.verdicts)), draw.choice(["approve", "reject", "review", "incident"])
            )
    history.wait(draw.choice([0, 100_000]))
    return history


@pytest.mark.parametrize("seed", range(12))
async def test_any_history_replays_the_same_also_under_a_policy_that_differs_only_in_name(seed):
    old, new = VOTES if seed % 2 else ("", "")
    history = rough_history(seed, rulebook(old, new))
    assert (await replay(history.source())).same
    policy = rulebook(old, new).policy.model_dump(mode="json", exclude_unset=True) | {"name": "renamed"}
    result = await replay_under(history.source(), Rulebook.parse(json.dumps(policy)))
    assert (result.differences, result.faults, result.records) == ([], [], len(history.records))


async def test_a_local_gate_replays_from_bare_records():
    trail, records = Trail(0), []
    critic = FunctionCritic(lambda brief, review: APPROVE)
    gate = LocalGate(rulebook(), critic, on_step=lambda step: records.append(trail.append(step)))
    assert (await gate.decide(refund("a"))).outcome == "execute"
    gate.close()
    result = await replay(source(records))
    assert (result.same, result.records) == (True, 3)


async def test_each_stretch_replays_under_the_policy_of_its_time():
    history = History()
    history.propose(refund("before", 400))
    history.propose(refund("across"), None)
    history.configure(stricter := rulebook("> 500", "> 300"))
    history.wait(1)
    history.answer("across", APPROVE)
    history.propose(refund("after", 400))
    assert (await replay(history.source())).same
    [difference] = (await replay_under(history.source(), stricter)).differences
    assert (difference.id, difference.recorded.outcome, difference.replayed.outcome) == (
        "before",
        "execute",
        "escalate",
    )


@pytest.mark.parametrize("book", [None, rulebook()])
async def test_a_verdict_that_the_inputs_do_not_give_is_reported(book):
    lines = a_day().lines()
    lines[3] = lines[3].replace(b'"confidence":0.95', b'"confidence":0.99')
    [difference] = (await replay_under(source(lines), book)).differences
    assert (difference.seq, difference.recorded, difference.replayed) == (3, {"confidence": 0.99}, {"confidence": 0.95})


async def test_a_timer_that_should_have_fired_is_reported():
    history = History()
    history.propose(refund("forgotten"), None)
    history.now += 60_000
    history.wait = lambda seconds: None
    history.propose(refund("next", 600))
    history.propose(refund("and-next", 600))
    [difference] = (await replay(history.source())).differences
    assert (difference.id, difference.what) == ("forgotten", "timer")


async def test_a_trail_with_holes_or_nonsense_is_never_the_same():
    lines = a_day().lines()
    nonsense = [*lines[:2], resealed(lines[2], input={"id": 1}), *lines[3:]]
    for damaged in (lines[:-3], [lines[0], *lines[2:]], nonsense, []):
        assert not (await replay(source(damaged))).same
    assert not (await replay_under(source(lines[:-3]), rulebook("shop", "renamed"))).same


async def test_replay_keeps_only_what_the_gate_keeps():
    history = History()
    for number in range(600):
        history.propose(refund(f"r{number}"))
        history.wait(43_200)
    partition = module._PartitionReplay(module.Replay(), {}, None, {})
    async for record in history.source().records(""):
        partition.follow(record)
    assert len(partition.driver.core.rows()) < 250
    assert len(partition.driver.core.changes()) < 600
