"""Resolutions, queues and the brake."""

import pytest

from secondpass.schemas.proposal import action_digest
from tests.support.core import DAY, HOUR, MINUTE, QUEUES, SECOND, Gate, answer, found, policy, said

NO = answer("reject", 0.9, "wrong")
CHECKS = {
    "arguments": {"required": ["amount"], "properties": {"amount": {"type": "number"}}},
    "rules": [
        {"id": "large", "when": "args.amount > 1000", "queue": "risk"},
        {"id": "huge", "when": "args.amount > 5000", "queue": "finance"},
        {"id": "absurd", "when": "args.amount > 9000", "override": "never"},
    ],
}


def escalated(amount=980, text=NO, top=None, **action):
    gate = Gate(policy(top, **CHECKS | action))
    assert gate.decide("a", amount, text).outcome == "escalate"
    return gate


@pytest.mark.parametrize("second", ["approve", "reject"])
def test_of_two_reviewers_one_wins_and_the_loser_is_told_who(second):
    gate = escalated()
    gate.resolve("approve", by="ann")
    gate.restart()
    lost = gate.resolve(second, by="bob")
    assert (lost.status, lost.refusal, lost.verdict.by) == ("refused", "ended", ["ann"])
    assert [(verdict.reason, verdict.by) for verdict in gate.executed] == [("human", ["ann"])]


def test_a_repeated_resolution_succeeds_and_executes_once():
    gate = escalated()
    assert [gate.resolve("approve", request_id="click").status for _ in range(2)] == ["applied"] * 2
    assert len(gate.executed) == 1


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"digest": "0" * 64}, "changed"),
        ({"revision": 7}, "changed"),
        ({"id": "b"}, "unknown"),
        ({"subject": "t"}, "unknown"),
        ({"rights": ["risk"]}, "forbidden"),
        ({"rights": []}, "forbidden"),
        ({"arguments": {"amount": "98"}}, "invalid"),
    ],
)
def test_a_refused_approval_is_audited_and_changes_nothing(change, refusal):
    gate = escalated()
    before = gate.standing()
    assert gate.resolve("approve", **change).refusal == refusal
    assert (gate.standing(), gate.executed) == (before, []) and b'"refused"' in gate.audit[-1]


def test_a_case_with_the_critic_cannot_be_approved():
    gate = Gate()
    gate.propose()
    assert gate.resolve("approve", digest=action_digest("refund", {"amount": 98})).refusal == "busy"


def test_an_approval_at_the_moment_of_expiry_loses_even_if_it_beats_the_timer():
    gate = escalated()
    gate.wait(DAY - 1)
    gate.now += 1
    assert gate.resolve("approve").refusal == "ended"
    assert (said(gate.steps[-1].verdict), gate.executed) == (("expired", "expired"), [])


def test_an_edit_executes_once_and_keeps_both_versions():
    gate = escalated()
    gate.resolve("approve", arguments={"amount": 98})
    [record] = gate.executed
    assert (record.proposal["arguments"], record.original_arguments) == ({"amount": 98}, {"amount": 980})
    assert record.digest == action_digest("refund", {"amount": 98})
    assert gate.propose("a", 980).arguments == {"amount": 98}


def test_an_edit_that_trips_a_new_rule_goes_to_that_rules_queue_with_the_old_objection():
    gate = escalated()
    old = gate.standing()
    receipt = gate.resolve("approve", arguments={"amount": 2000})
    assert (receipt.status, receipt.verdict.queue, found(receipt.verdict)) == ("escalated", "risk", ["large", "wrong"])
    assert gate.resolve("approve", digest=old.digest, revision=None).refusal == "changed"
    assert (receipt.verdict.expires_at, gate.executed) == (old.expires_at, [])


def test_mending_the_types_does_not_skip_the_rules():
    gate = escalated("2000")
    assert gate.resolve("approve").refusal == "invalid"
    assert gate.resolve("approve", arguments={"amount": 2000}).status == "escalated"


@pytest.mark.parametrize("click", [{"request_id": "first"}, {"revision": 1}, {"revision": None}])
def test_a_double_click_does_not_approve_the_findings_that_the_first_uncovered(click):
    gate = escalated()
    gate.restart(policy(rules=[{"id": "new", "when": "true"}]))
    sent = gate.now
    gate.wait(SECOND)
    assert gate.resolve("approve", request_id="first").status == "escalated"
    assert gate.resolve("approve", timestamp=sent, **click).refusal == "changed"


def test_an_override_needs_rights_on_every_findings_queue():
    gate = escalated(6000)
    assert (gate.standing().queue, found(gate.standing())) == ("finance", ["large", "huge"])
    assert gate.resolve("approve", rights=["finance"]).refusal == "forbidden"
    assert gate.resolve("approve", rights=["finance", "risk"]).status == "applied"


@pytest.mark.parametrize("when", ["true", "facts.missing"])
def test_nobody_overrides_never(when):
    gate = escalated(rules=[{"id": "no", "when": when, "override": "never"}])
    assert gate.resolve("approve", force=True).refusal == "not_approvable"


def test_an_edit_cannot_be_used_to_get_past_never():
    gate = escalated()
    assert gate.resolve("approve", arguments={"amount": 9001}).status == "escalated"
    assert gate.resolve("approve").refusal == "not_approvable"
    assert gate.resolve("approve", arguments={"amount": 98}).status == "applied"


@pytest.mark.parametrize("record", [b"junk", {"id": "a", "subject": "s", "action": "other", "arguments": {}}])
def test_what_is_malformed_or_unlisted_cannot_be_approved(record):
    gate = Gate()
    verdict = gate.send("proposed", record).verdict
    assert gate.resolve("approve", verdict.id, subject=verdict.subject, arguments={}).status == "refused"
    assert gate.resolve("reject", verdict.id, subject=verdict.subject).status == "applied"


def test_two_approvers_are_two_people():
    gate = escalated(text="", queue="treasury")
    assert gate.resolve("approve", by="ann").status == "needs_approver"
    gate.restart()
    assert gate.resolve("approve", by=" Ann").refusal == "forbidden"
    assert gate.resolve("approve", by="bob").verdict.by == ["ann", "bob"]


def test_an_edit_voids_the_first_approval():
    gate = escalated(text="", queue="treasury")
    gate.resolve("approve", by="ann")
    assert gate.resolve("approve", by="bob", arguments={"amount": 5}).status == "needs_approver"
    assert gate.resolve("approve", by="ann").status == "applied"
    assert gate.executed[0].proposal["arguments"] == {"amount": 5}


def test_renaming_a_queue_does_not_drop_its_second_approver():
    gate = escalated(text="", queue="treasury")
    gate.restart(
        policy({"queues": {"general": QUEUES["general"], "vault": QUEUES["treasury"]}}, critic="none", queue="vault")
    )
    assert gate.resolve("approve").status == "needs_approver"


def test_a_breach_is_one_event_for_each_queue_and_moving_never_extends_expiry():
    queues = QUEUES | {"finance": {"sla": "5m", "expires_after": "1h", "on_breach": "risk"}}
    gate = escalated(top={"queues": queues})
    gate.wait(5 * MINUTE)
    assert gate.steps[-1].outlet == "escalate.risk"
    gate.restart()
    gate.wait(55 * MINUTE)
    alarms = [(step.notice.queue, step.notice.moved_to) for step in gate.steps if step.notice]
    assert (alarms, gate.standing().outcome) == ([("finance", "risk"), ("risk", None)], "expired")


def test_a_claim_keeps_others_off_for_a_while():
    gate = escalated()
    gate.resolve("claim", by="ann")
    assert gate.resolve("reject", by="bob").refusal == "claimed"
    gate.wait(15 * MINUTE)
    assert gate.resolve("reject", by="bob").status == "applied"


def test_a_case_sent_back_after_an_outage_keeps_its_expiry_and_never_ends_as_revise():
    gate = escalated(text="", revise={})
    first = gate.standing()
    gate.wait(HOUR)
    assert gate.resolve("review").status == "applied"
    verdict = gate.hear(text=NO)
    assert (said(verdict), verdict.expires_at) == (("escalate", "critic_rejected"), first.expires_at)
    assert gate.resolve("review").refusal == "not_approvable"


def test_a_case_that_expires_while_back_with_the_critic_never_executes():
    gate = escalated(text="")
    gate.wait(DAY - SECOND)
    gate.resolve("review")
    gate.wait(SECOND)
    gate.hear()
    assert (gate.standing().outcome, gate.executed) == ("expired", [])


@pytest.mark.parametrize(
    ("stop", "kept"),
    [
        ({"proposed_at": "2020-01-01T00:00:00Z"}, "stale"),
        ({"text": answer("approve", 0.1)}, "low_confidence"),
        ({"text": answer("reject")}, "critic_rejected"),
        ({"text": NO}, "wrong"),
    ],
)
def test_a_pause_does_not_launder_a_judged_case_into_an_unjudged_one(stop, kept):
    gate = Gate()
    gate.decide(**stop)
    gate.brake("pause")
    assert found(gate.resolve("approve").verdict) == ["paused", kept]
    gate.brake("resume")
    assert gate.resolve("review").refusal == "not_approvable"


@pytest.mark.parametrize(
    ("scope", "stopped"),
    [
        ({}, True),
        ({"action": "refund"}, True),
        ({"agent": "bot"}, True),
        ({"action": "x"}, False),
        ({"agent": "x"}, False),
    ],
)
def test_the_brake_stops_what_matches_across_restarts_until_resumed(scope, stopped):
    gate = Gate()
    gate.propose("in-review", 1, agent="bot")
    gate.brake("pause", **scope)
    gate.restart()
    reasons = {gate.hear("in-review").reason, gate.decide("new", 2, agent="bot").reason}
    assert reasons == {"paused" if stopped else "approved"}
    gate.brake("resume", **scope)
    assert gate.decide("later", 3, agent="bot").outcome == "execute"


def test_pauses_never_outgrow_the_state_topic_and_everything_can_still_be_paused():
    gate = Gate(max_bytes=10_000)
    receipts = [gate.brake("pause", agent=f"bot-{n}", note="x" * 2000) for n in range(40)]
    assert (receipts[0].status, receipts[-1].status, gate.brake("pause").status) == ("applied", "refused", "applied")


def test_a_flagged_execution_is_listed_until_someone_looks():
    gate = Gate()
    gate.decide(text=answer("approve", 0.9, "wordy"))
    assert [gate.resolve("clear").status for _ in range(2)] == ["applied", "refused"]


def test_only_what_has_executed_can_be_an_incident():
    gate = escalated()
    assert gate.resolve("incident").refusal == "invalid"
    gate.resolve("approve")
    assert gate.resolve("incident").status == "applied"
