"""Which opinions count, and what the policy makes of them."""

import json

import pytest

from secondpass.agents.engine.events import Event, read_record
from secondpass.schemas.audit import Origin
from tests.support.core import DAY, SECOND, Gate, answer, found, opinion, policy, said, written

BANDS = {"flag_below": 0.9, "clarify_below": 0.7, "escalate_below": 0.5}
TABLE = {
    0.86: ("execute", "execute", "execute"),
    0.85: ("execute", "execute", "escalate"),
    0.65: ("execute", "execute", "escalate"),
    0.64: ("flag", "escalate", "escalate"),
}
FAILURES = {
    "critic_timeout": {"status": "timeout"},
    "critic_error": {"status": "error", "error": "429 slow down"},
    "critic_unparseable": {"status": "truncated"},
}


def cell(verdict):
    return "flag" if verdict.flagged else verdict.outcome


@pytest.mark.parametrize("confidence", TABLE)
def test_every_cell_of_the_threshold_table(confidence):
    gates = [Gate(policy(criticality=level)) for level in ("low", "medium", "high")]
    verdicts = [gate.decide(text=answer("approve", confidence)) for gate in gates]
    assert tuple(map(cell, verdicts)) == TABLE[confidence]
    assert all(v.reason == ("approved" if v.outcome == "execute" else "low_confidence") for v in verdicts)


@pytest.mark.parametrize("level", ["low", "medium", "high"])
@pytest.mark.parametrize("reason", FAILURES)
def test_a_failed_critic_escalates_with_no_invented_finding(level, reason):
    gate = Gate(policy(criticality=level))
    gate.propose()
    verdict = gate.hear(**FAILURES[reason])
    assert (said(verdict), verdict.findings, verdict.confidence) == (("escalate", reason), [], None)
    assert FAILURES[reason].get("error", "") in verdict.detail


def test_a_cell_can_be_changed_in_the_policy_and_again_for_one_action():
    top, unsure = {"thresholds": {"high": {"unsure": "flag"}}}, answer("approve", 0.7)
    assert cell(Gate(policy(top)).decide(text=unsure)) == "flag"
    assert cell(Gate(policy(top, thresholds={"unsure": "execute"})).decide(text=unsure)) == "execute"


def test_failing_open_is_flagged_and_an_agent_cannot_bring_it_about():
    gate = Gate(policy(criticality="low", thresholds={"failed": "flag"}))
    gate.propose("a", 1)
    gate.propose("b", 2, deadline=written(gate.now + 1))
    gate.propose("c", 3, expires_at=written(gate.now + 1))
    gate.wait(10 * SECOND)
    assert [(verdict.id, verdict.flagged, verdict.reason) for verdict in gate.executed] == [
        ("a", True, "critic_timeout")
    ]


@pytest.mark.parametrize(
    "text",
    ["", "{}", '{"verdict": "approve", "confi', answer("approve", 1.2), answer() + answer("reject"), "approve", "null"],
)
def test_an_unclear_answer_is_unparseable(text):
    assert said(Gate().decide(text=text)) == ("escalate", "critic_unparseable")


def test_an_agents_confidence_can_only_make_the_gate_more_careful():
    assert Gate().decide(confidence=0.7).reason == "low_confidence"
    assert Gate().decide(confidence=1.0, text=answer("approve", 0.7)).reason == "low_confidence"
    assert Gate(policy(critic="none")).decide(confidence=0.7).reason == "low_confidence"


@pytest.mark.parametrize(("delay", "reason"), [(10 * SECOND - 1, "approved"), (10 * SECOND, "critic_timeout")])
def test_late_approval_never_executes_even_if_it_beats_the_timer(delay, reason):
    gate = Gate()
    gate.propose()
    gate.now += delay
    gate.hear()
    assert gate.standing().reason == reason


def test_a_clock_that_steps_back_does_not_reopen_a_deadline():
    gate = Gate()
    gate.propose()
    gate.core.sweep(gate.now + 10 * SECOND)
    gate.hear()
    assert gate.standing().reason == "critic_timeout"


def test_an_opinion_on_another_proposal_does_not_count():
    gate = Gate()
    gate.propose("a", 1)
    gate.propose("b", 2)
    assert gate.hear("a", token=gate.reviews["b"][0].token) is None


def test_an_opinion_from_an_earlier_attempt_does_not_count():
    gate = Gate()
    gate.propose()
    [first] = gate.reviews["a"]
    gate.wait(10 * SECOND)
    gate.resolve("review")
    assert gate.apply(Event.of(opinion(first))).verdict is None
    assert gate.hear().outcome == "execute"


def test_a_changed_policy_asks_again_under_the_same_deadline():
    gate = Gate()
    gate.propose()
    [first] = gate.reviews["a"]
    gate.wait(SECOND)
    gate.restart(policy(posture="strict"))
    assert gate.reviews["a"][0].deadline == first.deadline
    assert gate.apply(Event.of(opinion(first))).verdict is None
    assert gate.hear().policy == gate.rulebook.policy.digest


@pytest.mark.parametrize(
    ("change", "reason"), [({"rules": [{"id": "no", "when": "true"}]}, "rule"), (None, "unknown_action")]
)
def test_a_policy_changed_during_a_review_screens_the_proposal_again(change, reason):
    gate = Gate()
    gate.propose()
    gate.restart(policy(**change) if change else policy({"actions": {}}))
    gate.hear()
    assert (gate.standing().reason, gate.executed) == (reason, [])


def test_a_restart_sends_only_the_missing_votes_again_unchanged():
    gate = Gate(policy(votes=3))
    gate.propose()
    gate.hear(vote=1)
    gate.restart()
    assert [reviews for _, reviews in gate.core.outstanding()] == [gate.reviews["a"][::2]]


def test_one_vote_counts_once_and_the_lowest_confidence_counts():
    gate = Gate(policy(votes=3))
    gate.propose()
    assert len({review.deadline for review in gate.reviews["a"]}) == 1
    assert [gate.hear(), gate.hear(), gate.hear(), gate.hear(vote=1, text=answer("approve", 0.87))] == [None] * 4
    verdict = gate.hear(vote=2)
    assert (verdict.outcome, verdict.confidence) == ("execute", 0.87)


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (answer("reject", 0.99, "wordy"), "critic_rejected"),
        (answer("approve", 0.7), "low_confidence"),
        ("", "critic_unparseable"),
        (None, "critic_timeout"),
    ],
)
def test_every_vote_must_approve(last, reason):
    gate = Gate(policy(votes=2))
    gate.propose()
    gate.hear()
    if last is not None:
        gate.hear(vote=1, text=last)
    gate.wait(10 * SECOND)
    assert said(gate.standing()) == ("escalate", reason)


def test_long_votes_never_outgrow_the_state_topic():
    gate = Gate(policy(votes=9), max_bytes=40_000)
    gate.propose()
    for vote in range(9):
        gate.hear(vote=vote, text=answer(reasoning="x" * 30_000))
    assert said(gate.standing()) == ("escalate", "critic_unparseable")


@pytest.mark.parametrize(
    ("posture", "text", "expected"),
    [
        ("balanced", answer("reject", 0.9, {"id": "wordy", "severity": "critical"}), ("flag", "approved")),
        ("balanced", answer("approve", 0.9, "wordy"), ("flag", "approved")),
        ("balanced", answer("reject", 0.7, "wordy"), ("escalate", "low_confidence")),
        ("balanced", answer("reject", 0.9), ("escalate", "critic_rejected")),
        ("balanced", answer("reject", 0.9, "wordy", "unlisted"), ("escalate", "critic_rejected")),
        ("balanced", answer("approve", 1, {"id": "wrong", "severity": "low"}), ("escalate", "critic_rejected")),
        ("strict", answer("approve", 1, "wordy"), ("escalate", "critic_rejected")),
    ],
)
def test_the_policy_and_never_the_model_says_what_blocks(posture, text, expected):
    verdict = Gate(policy(posture=posture)).decide(text=text)
    assert (cell(verdict), verdict.reason) == expected


def test_the_cap_of_three_findings_never_drops_the_one_that_blocks():
    wordy = [{"id": "wordy", "location": f"arguments.{n}"} for n in range(5)]
    verdict = Gate().decide(text=answer("reject", 0.9, *wordy, "wrong"))
    assert (found(verdict), verdict.queue) == (["wrong", "wordy", "wordy"], "finance")


def test_a_pattern_with_no_queue_asks_for_its_actions_queue():
    patterns = [{"id": "slow", "check": "x", "queue": "general"}, {"id": "plain", "check": "y"}]
    gate = Gate(policy(patterns=patterns, queue="treasury"))
    assert gate.decide(text=answer("reject", 0.9, "slow", "plain")).queue == "treasury"


def test_a_location_that_points_at_nothing_is_marked():
    findings = [{"id": "wrong", "location": "arguments.amount"}, {"id": "unasked", "location": "arguments.total"}]
    verdict = Gate().decide(text=answer("reject", 0.9, *findings))
    assert [(finding.number, finding.located) for finding in verdict.findings] == [(1, True), (2, False)]


def test_nothing_in_an_answer_changes_the_arguments():
    gate = Gate()
    gate.decide(text=answer("approve", 0.9, {"id": "wordy", "fix": "amount=1"}, arguments={"amount": 1}))
    assert gate.executed[0].proposal["arguments"] == {"amount": 98}


@pytest.mark.parametrize(
    ("confidence", "expected"),
    [(0.9, "execute"), (0.89, "flag"), (0.7, "flag"), (0.69, "clarify"), (0.5, "clarify"), (0.49, "escalate")],
)
@pytest.mark.parametrize("whose", ["critic", "agent"])
def test_each_band_fires_on_the_lower_confidence_and_says_why(confidence, expected, whose):
    critic, agent = (confidence, 1.0) if whose == "critic" else (1.0, confidence)
    text = answer("approve", critic, candidates=["Strap", "Watch"])
    verdict = Gate(policy(bands=BANDS)).decide(text=text, confidence=agent, sources=[{"id": "faq", "version": 2}])
    assert (cell(verdict), verdict.band, verdict.confidence) == (expected, expected, confidence)
    assert str(confidence) in verdict.detail and verdict.sources == ["faq@2"]


@pytest.mark.parametrize(
    ("question", "asked"),
    [
        ("Plan A, or Plan A Plus?", "Plan A, or Plan A Plus?"),
        ("Tell me more.", "Which do you mean: Plan A or Plan A Plus?"),
        ("Plan A Plus?", "Which do you mean: Plan A or Plan A Plus?"),
    ],
)
def test_a_question_names_every_candidate(question, asked):
    text = answer("approve", 0.6, candidates=["Plan A", "Plan A Plus"], question=question)
    assert Gate(policy(bands=BANDS)).decide(text=text).question == asked


@pytest.mark.parametrize("candidates", [[], ["Strap"], ["Strap", " strap ", ""]])
def test_doubt_without_two_distinct_candidates_escalates(candidates):
    verdict = Gate(policy(bands=BANDS)).decide(text=answer("approve", 0.6, candidates=candidates))
    assert said(verdict) == ("escalate", "low_confidence")


@pytest.mark.parametrize(
    ("stakes", "tier", "span"), [("fast", "standard", 10), ("standard", "standard", 10), ("high", "premium", 30)]
)
def test_only_high_stakes_get_the_premium_model_and_its_deadline(stakes, tier, span):
    gate = Gate(premium_timeout=30 * SECOND)
    assert gate.propose(stakes=stakes) is None
    assert (gate.reviews["a"][0].tier, gate.reviews["a"][0].deadline) == (tier, gate.now + span * SECOND)
    verdict = gate.hear(cost=0.25)
    assert (verdict.tier, verdict.cost) == (tier, 0.25)


def test_the_fast_track_skips_only_the_critic():
    checks = {
        "arguments": {"properties": {"amount": {"type": "number"}}},
        "rules": [{"id": "big", "when": "args.amount > 100"}],
        "limits": [{"id": "one", "window": "1h", "max_count": 1}],
    }
    gate = Gate(policy(criticality="low", fast_track=True, **checks))
    verdicts = [gate.propose(str(n), amount, stakes="fast") for n, amount in enumerate([1, "x", 2, 101])]
    assert [verdict.reason for verdict in verdicts] == ["fast_track", "invalid_arguments", "limit", "rule"]
    assert gate.propose("doubt", subject="t", stakes="fast", confidence=0.1) is None


def test_the_spending_cap_escalates_until_its_window_has_passed():
    gate = Gate(policy({"budget": {"max_cost": 2}}), partitions=2)
    gate.propose("a", 1)
    gate.wait(10 * SECOND)
    gate.hear("a", cost=1.0)  # Too late to count, but paid for.
    gate.restart()
    assert said(gate.decide("b", 2)) == ("escalate", "budget")
    gate.wait(DAY + DAY // 24)
    assert gate.decide("c", 3).outcome == "execute"


def test_a_review_carries_its_proposals_traceparent():
    trace = f"00-{'a' * 32}-{'b' * 16}-01"
    origin = Origin(topic="proposed", partition=0, offset=0, traceparent=trace)
    [event] = read_record("proposed", b'{"id":"a","subject":"s","action":"refund","arguments":{}}', origin)
    assert [review.traceparent for review in Gate().apply(event).reviews] == [trace]


def test_the_critic_sees_no_metadata_reasoning_or_hidden_field():
    gate = Gate(policy({"context": {"guidance": "Be kind."}}, context={"hide": ["facts.users.email"]}))
    turns = [
        {"role": "thinking", "content": "SECRET"},
        {"role": "assistant", "reasoning": "SECRET", "content": [{"type": "thinking", "text": "SECRET"}, "Hello"]},
    ]
    gate.propose("SECRET", metadata={"a": "SECRET"}, facts={"users": [{"email": "SECRET"}]}, conversation=turns)
    text = gate.reviews["SECRET"][0].evidence
    assert "SECRET" not in text and json.loads(text)["conversation"] == [{"role": "assistant", "content": "Hello"}]
    assert gate.steps[-1].brief.guidance == "Be kind."


@pytest.mark.parametrize("path", ["subject", "arguments", "facts.*", "conversation", "conversation.*", "sources.*"])
def test_any_part_may_be_hidden(path):
    gate = Gate(policy(context={"hide": [path]}))
    verdict = gate.decide(facts={"a": 1}, conversation=[{"role": "user"}], sources=[{"id": "faq"}])
    assert verdict.outcome == "execute" and "[hidden]" in gate.reviews["a"][0].evidence


def test_evidence_that_does_not_fit_escalates_and_is_never_cut():
    gate = Gate(policy(context={"max_bytes": 1000}))
    assert said(gate.propose(facts={"a": "x" * 1000})) == ("escalate", "context_too_large")


def test_evidence_that_would_outgrow_its_record_escalates():
    gate = Gate(max_bytes=400_000)
    assert gate.decide("a", facts={"a": "x" * 399_000}).outcome == "execute"
    assert gate.decide("b", facts={"a": '"' * 199_000}).reason == "context_too_large"


def test_one_subject_cannot_use_up_the_critic():
    gate = Gate(subject_reviews=2, subject_backlog=2)
    verdicts = [gate.propose(str(n), n) for n in range(5)]
    assert (list(gate.reviews), said(verdicts[-1])) == (["0", "1"], ("escalate", "overloaded"))
    assert gate.decide("other", subject="t").outcome == "execute"
    gate.wait(9 * SECOND)
    gate.hear("1")
    assert (list(gate.reviews)[-1], gate.reviews["2"][0].deadline) == ("2", gate.now + 10 * SECOND)


def test_a_dead_critic_costs_a_whole_line_one_timeout():
    gate = Gate(subject_reviews=1)
    for n in range(20):
        gate.propose(str(n), n)
    gate.wait(10 * SECOND)
    assert {gate.standing(str(n)).reason for n in range(20)} == {"critic_timeout"}
