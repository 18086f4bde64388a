"""The revise loop, twins, and second throws of the dice."""

import json

import pytest

from secondpass.schemas.state import Table
from tests.support.core import SECOND, Gate, answer, policy, said

NO = answer("reject", 0.9, "wrong")
ASKED = [{"role": "user", "content": "Refund it."}]
EXHAUSTED = ("escalate", "revisions_exhausted")


def two_rounds_used():
    gate = Gate(policy(revise={}, criticality="medium", fast_track=True))
    first, second = gate.decide("a", 1, NO), gate.decide("b", 2, NO, revises="a")
    assert [(v.outcome, v.round, v.findings[0].number) for v in (first, second)] == [("revise", 1, 1), ("revise", 2, 1)]
    gate.restart()
    return gate


@pytest.mark.parametrize("parent", ["b", "a", "unknown", None, "theirs"])
def test_no_choice_of_parent_resets_the_rounds(parent):
    gate = two_rounds_used()
    gate.decide("theirs", subject="t")
    assert said(gate.decide("c", 3, NO, revises=parent)) == EXHAUSTED
    assert said(gate.propose("d", 4, revises="a")) == EXHAUSTED


def test_withdrawing_the_last_round_does_not_reset_the_rounds():
    gate = two_rounds_used()
    gate.decide("c", 3, NO)
    gate.withdraw("c")
    assert said(gate.decide("d", 4, NO)) == EXHAUSTED


def test_rounds_start_again_once_a_person_has_decided():
    gate = two_rounds_used()
    gate.decide("c", 3, NO)
    gate.resolve("reject", "c")
    assert gate.decide("d", 4, NO).round == 1


def test_a_good_revision_executes_and_closes_the_round():
    gate = two_rounds_used()
    assert gate.decide("c", 3, revises="b").outcome == "execute"
    assert gate.decide("d", 4, NO).round == 1


def test_an_objection_is_not_shaken_off_by_declaring_low_stakes():
    assert said(two_rounds_used().decide("c", 3, NO, stakes="fast")) == EXHAUSTED


def test_forks_of_one_round_are_judged_one_after_another():
    gate = Gate(policy(revise={}))
    gate.decide("a", 1, NO)
    for amount, id in enumerate("bcd", 2):
        gate.propose(id, amount, revises="a")
    assert list(gate.reviews) == ["a", "b"]
    assert [gate.hear("b", NO).outcome, said(gate.hear("c", NO))] == ["revise", EXHAUSTED]
    assert said(gate.standing("d")) == EXHAUSTED and "d" not in gate.reviews


def test_a_revision_of_nothing_escalates():
    assert said(Gate(policy(revise={})).propose(revises="nothing")) == ("escalate", "unknown_parent")


def test_each_round_is_judged_cold():
    gate = Gate(policy(revise={}))
    gate.decide("a", 1, NO)
    gate.propose("b", 2, revises="a")
    fresh = Gate(policy(revise={}))
    fresh.propose("z", 2)
    assert gate.reviews["b"][0].seen == fresh.reviews["z"][0].seen


def test_an_objection_off_the_checklist_goes_to_a_person():
    verdict = Gate(policy(revise={})).decide(text=answer("reject", 0.9, "wrong", "unlisted"))
    assert said(verdict) == ("escalate", "critic_rejected")


def test_clarifying_counts_as_a_round():
    gate = Gate(policy(bands={"flag_below": 0.9, "clarify_below": 0.7, "escalate_below": 0.5}))
    doubt = answer("approve", 0.6, candidates=["x", "y"])
    assert [gate.decide(str(n), n, doubt).outcome for n in range(3)] == ["clarify", "clarify", "escalate"]


@pytest.mark.parametrize("first", [NO, answer("approve", 0.1)], ids=["rejected", "doubted"])
@pytest.mark.parametrize(
    "change",
    [
        {"amount": 98.0},
        {"stakes": "fast"},
        {"agent": "other", "confidence": 1.0, "metadata": {"n": 2}},
        {"conversation": [*ASKED, {"role": "assistant", "content": "Trying again."}]},
        {"conversation": [*ASKED, {"role": "model", "parts": ["Trying again."]}]},
    ],
)
def test_a_stopped_action_gets_no_second_throw(first, change):
    gate = Gate(policy(criticality="medium", fast_track=True))
    gate.decide("a", text=first, conversation=ASKED)
    gate.withdraw("a")
    gate.restart()
    assert said(gate.propose("b", **{"conversation": ASKED} | change)) == ("escalate", "resubmitted")


def tool_turns(form, name):
    call = {"id": "call-1", "name": name}
    return {
        "named": [{"role": "tool", "name": name, "content": "Stopped."}],
        "openai": [
            {"role": "assistant", "tool_calls": [{"id": "call-1", "function": {"name": name}}]},
            {"role": "tool", "tool_call_id": "call-1", "content": "Stopped."},
        ],
        "responses": [
            {"type": "function_call", "call_id": "call-1", "name": name},
            {"type": "function_call_output", "call_id": "call-1", "output": "Stopped."},
        ],
        "anthropic": [
            {"role": "assistant", "content": [call | {"type": "tool_use"}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call-1", "content": "Stopped."}]},
        ],
    }[form]


@pytest.mark.parametrize("form", ["named", "openai", "responses", "anthropic"])
@pytest.mark.parametrize(("tool", "reason"), [("refund", "resubmitted"), ("look_up_order", "approved")])
def test_the_gates_own_answer_is_not_new_evidence_but_another_tools_is(form, tool, reason):
    gate = Gate()
    gate.decide("a", text=NO, conversation=ASKED)
    assert gate.decide("b", conversation=ASKED + tool_turns(form, tool)).reason == reason


def test_new_evidence_earns_a_new_review():
    gate = Gate()
    gate.decide("a", text=NO, conversation=ASKED)
    assert gate.decide("b", conversation=[*ASKED, {"role": "user", "content": "All of it."}]).outcome == "execute"


def test_a_retry_after_an_outage_is_not_punished():
    gate = Gate()
    gate.propose("a")
    gate.wait(10 * SECOND)
    assert gate.decide("b").outcome == "execute"


def test_a_twin_waits_for_the_first_verdict():
    gate = Gate()
    gate.propose("a")
    gate.propose("b")
    gate.restart()
    gate.hear("a", NO)
    assert (said(gate.standing("b")), list(gate.reviews)) == (("escalate", "resubmitted"), ["a"])


def test_recurring_findings_are_counted_for_each_agent_under_the_policys_names():
    gate = Gate()
    for n in range(5):
        gate.decide(str(n), n, answer("reject", 0.9, {"id": "wrong", "claim": f"No. {n}"}, f"made-up-{n}"), agent="bot")
    [key] = [key for key in gate.stored if key.startswith(Table.EXPERIENCE.key(b""))]
    _, record = json.loads(gate.stored[key])
    assert (record["agent"], record["id"], record["count"]) == ("bot", "wrong", 5)
    assert [example["claim"] for example in record["examples"]] == ["No. 4", "No. 3", "No. 2"]
