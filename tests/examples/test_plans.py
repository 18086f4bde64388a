"""Sound plans, and twins with one planted defect, under a critic that approves everything."""

import copy
from contextlib import closing

import pytest

from secondpass.agents.critic import FunctionCritic
from secondpass.agents.engine.local_gate import LocalGate
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.audit import Settings
from tests.support.checking import EXAMPLES
from tests.support.model import approval

RULEBOOK = Rulebook.load(EXAMPLES / "plan/policy.yaml")
ORDER, UNVERIFIED, ROLLBACK, UNTRACED = "unsafe_sequencing", "unverified_dependencies", "weak_rollback", "untraced"


def step(id, action="prepare", **fields):
    return {"id": id, "action": action, **fields}


def guarded(id, action, **fields):
    return step(id, action, verify="The health check passes.", rollback="Restore the snapshot.", **fields)


# What is planted: the sound steps, which of them changes and how, and the finding that must follow.
PAIRS = {
    "a cycle": ([step("a"), step("b", depends_on=["a"])], 0, {"depends_on": ["b"]}, ORDER),
    "a long cycle": (
        [step("a"), step("b", depends_on=["a"]), step("c", depends_on=["b"])],
        0,
        {"depends_on": ["c"]},
        ORDER,
    ),
    "a step that waits for itself": ([step("a"), step("b", depends_on=["a"])], 1, {"depends_on": ["b"]}, ORDER),
    "a step before its dependency": (
        [step("a"), step("b", depends_on=["a"]), step("c")],
        1,
        {"depends_on": ["c"]},
        ORDER,
    ),
    "two steps with one id": ([step("a"), step("b")], 1, {"id": "a"}, ORDER),
    "two risky steps at once": (
        [guarded("a", "migrate", parallel_group=1), guarded("b", "deploy", parallel_group=2)],
        1,
        {"parallel_group": 1},
        ORDER,
    ),
    "a step beside its dependency": (
        [step("a", parallel_group="x"), step("b", depends_on=["a"])],
        1,
        {"parallel_group": "x"},
        ORDER,
    ),
    "a dangling reference": (
        [step("build"), step("b", depends_on=["build"])],
        1,
        {"depends_on": ["biuld"]},
        UNVERIFIED,
    ),
    "a need that nothing provides": (
        [step("a", provides=["image"]), step("b", requires=["image"])],
        0,
        {"provides": []},
        UNVERIFIED,
    ),
    "a need that is provided too late": (
        [step("a", requires=["access"]), step("b", provides=["image"])],
        0,
        {"requires": ["image"]},
        UNVERIFIED,
    ),
    "a need that is provided at the same time": (
        [step("a", provides=["image"], parallel_group=1), step("b", requires=["image"])],
        1,
        {"parallel_group": 1},
        UNVERIFIED,
    ),
    "no verification": ([guarded("a", "deploy")], 0, {"verify": None}, UNVERIFIED),
    "a verification that is only promised": ([guarded("a", "migrate")], 0, {"verify": True}, UNVERIFIED),
    "no rollback": ([guarded("a", "delete")], 0, {"rollback": None}, ROLLBACK),
    "a blank rollback": ([guarded("a", "deploy", risk="low")], 0, {"rollback": " "}, ROLLBACK),
    "a risk that the step admits": ([step("a", verify="It answers.")], 0, {"risk": "high"}, ROLLBACK),
    "a risky action in spaces": ([step("a", verify="It answers.")], 0, {"action": " deploy "}, ROLLBACK),
    "a requirement that is dropped": ([step("a"), step("b")], 2, {"satisfies": []}, UNTRACED),
}


async def decide(steps):
    critic = FunctionCritic(lambda brief, review: approval(1.0))
    with closing(LocalGate(RULEBOOK, critic, Settings(timeout=120_000))) as gate:
        facts = {"given": ["access"], "requirements": ["announced"]}
        arguments = {"goal": "Release.", "steps": steps}
        return await gate.decide(
            {"id": "p", "subject": "s", "action": "run_plan", "arguments": arguments, "facts": facts}
        )


async def assert_only_the_twin_stops(steps, index, change, finding):
    sound = [*steps, step("announce", satisfies=["announced"])]
    twin = copy.deepcopy(sound)
    twin[index] |= change
    assert (await decide(sound)).outcome == "execute"
    verdict = await decide(twin)
    assert (verdict.outcome, verdict.reason, [found.id for found in verdict.findings]) == (
        "escalate",
        "plan",
        [finding],
    )
    return verdict


@pytest.mark.parametrize("defect", PAIRS)
async def test_a_sound_plan_executes_and_its_twin_is_stopped(defect):
    await assert_only_the_twin_stops(*PAIRS[defect])


async def test_one_defect_is_found_among_ten_thousand_steps():
    steps = [guarded(f"s{n}", "deploy", depends_on=[f"s{n - 1}"] if n else []) for n in range(10_000)]
    verdict = await assert_only_the_twin_stops(steps, 9_999, {"rollback": ""}, ROLLBACK)
    assert verdict.findings[0].location == "arguments.steps[9999]"
