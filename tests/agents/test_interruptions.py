"""A case stays safe when something changes while it waits for a look-up, a place in a shared limit, or a person."""

import pytest

from secondpass.agents.engine import reviews
from secondpass.agents.engine.events import Event
from secondpass.agents.engine.shared_limits import owner_of
from secondpass.agents.rules import checks
from secondpass.schemas.proposal import Proposal
from tests.support.core import SECOND, Gate, found, policy, replay, said

ORDER = {"order": {"service": "shop", "path": "/order"}}
RECORDS = {"/order": {"total": 98}}
LARGE = [{"id": "large", "when": "args.amount > 50", "then": "sign_off"}]


def shared(id="cap", **more):
    return {"id": id, "scope": "all", "window": "1h", "sum": "args.amount", "max_sum": 100} | more


def test_a_rollback_while_a_review_waits_for_new_facts_reviews_it_again():
    gate = Gate(first := policy())
    gate.propose()
    gate.restart(policy(lookups=ORDER))
    gate.restart(first)
    assert said(gate.hear()) == ("execute", "approved")
    assert replay(gate.audit) == gate.audit


def test_a_lowered_shared_cap_binds_a_case_that_is_with_the_critic():
    gate = Gate(policy(limits=[shared()]))
    gate.propose()
    gate.restart(policy(limits=[shared(max_sum=10)]))
    assert said(gate.standing()) == ("escalate", "limit")


@pytest.mark.parametrize(("cap", "status"), [(10, "escalated"), (99, "applied")])
def test_a_lowered_shared_cap_binds_a_case_that_waits_for_a_person(cap, status):
    gate = Gate(policy(critic="none", rules=LARGE, limits=[shared()]))
    gate.propose()
    gate.restart(policy(critic="none", rules=LARGE, limits=[shared(max_sum=cap)]))
    assert gate.propose("b", 5, subject="t").reason == "limit"
    assert gate.resolve("approve").status == status


def test_an_approval_that_is_refused_does_not_cost_the_case_its_place():
    gate = Gate(policy(critic="none", queue="treasury", lookups=ORDER, rules=LARGE, limits=[shared()]))
    gate.propose()
    gate.look_up(RECORDS)
    for status in "needs_approver", "refused":
        gate.resolve("approve")
        assert gate.look_up(RECORDS).notice.status == status
    gate.propose("b", 5, subject="t")
    assert gate.look_up(RECORDS).verdict.reason == "limit"


def two_limits_of_partition_1():
    """The one that is asked first is always full. The other has one place, and nobody may override it."""
    proposal = Proposal(id="a", subject="s", action="refund", arguments={"amount": 98})
    for n in range(200):
        limits = [shared(f"full{n}", max_sum=0), shared(f"last{n}", override="never")]
        rulebook = policy(critic="none", limits=limits)
        full, last = (claim.window for claim in checks.inspect(rulebook, proposal, 0).claims)
        if full < last and owner_of(full, 2) == owner_of(last, 2) == 1:
            return rulebook, last
    raise AssertionError("no such names")


def test_overriding_one_shared_limit_holds_the_place_in_the_others_until_it_is_spent():
    rulebook, last = two_limits_of_partition_1()
    gate, owner = (Gate(rulebook, partition=number, partitions=2) for number in range(2))

    def exchange():
        while asked := [request for request in gate.steps[-1].places if request.token]:
            gate.apply(Event.of(owner.apply(Event.of(asked[0])).grant))

    gate.propose()
    exchange()
    escalated = len(gate.steps)
    gate.resolve("approve")
    exchange()
    orders = [each.order for step in gate.steps[escalated:] for each in step.places if each.window == last]
    assert (gate.standing().outcome, orders) == ("execute", ["reserve", "spend"])


def test_a_case_that_did_not_fit_holds_no_place_while_it_waits_for_a_second_approver():
    gate = Gate(policy(critic="none", queue="treasury", limits=[shared("full", max_sum=0), shared("last")]))
    gate.propose()
    assert gate.resolve("approve").status == "needs_approver"
    assert found(gate.propose("b", subject="t")) == ["full"]


def test_a_pause_that_came_after_the_one_on_the_case_has_not_been_seen():
    gate = Gate(policy(critic="none"))
    gate.brake("pause", action="refund")
    gate.propose()
    gate.wait(SECOND)
    gate.brake("pause", subject="s", note="Fraud.")
    assert (gate.resolve("approve").status, gate.executed) == ("escalated", [])
    assert gate.resolve("approve").status == "applied"


def test_an_approval_whose_facts_outgrow_the_topics_never_executes_without_its_proposal():
    gate = Gate(policy(critic="none", lookups=ORDER), max_bytes=8000)
    gate.propose(facts={"text": "x" * 7500})
    gate.wait(10 * SECOND)
    gate.resolve("approve")
    assert (gate.look_up({"/order": "x" * 900}).notice.refusal, gate.executed) == ("invalid", [])


def test_a_restored_question_that_cannot_be_sent_again_runs_into_its_deadline(monkeypatch):
    gate = Gate(policy(lookups=ORDER, rules=LARGE))
    for id in "ab":
        gate.propose(id, subject=id)
        gate.look_up(RECORDS)
    gate.hear("b")
    gate.resolve("approve", "b", subject="b", arguments={"amount": 60, "note": "x" * 3000})
    gate.settings = gate.settings.model_copy(update={"max_bytes": 4000})
    gate.restart()
    monkeypatch.setattr(reviews, "evidence", None)
    assert [*gate.core.outstanding(), *gate.core.outstanding_lookups()] == []
    gate.wait(10 * SECOND)
    assert ("critic_timeout" in found(gate.standing("a", "a")), gate.steps[-1].notice.refusal) == (True, "invalid")
