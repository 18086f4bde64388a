"""The client over the real decision core, without Kafka."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from random import Random

import pytest

from secondpass import (
    AsyncClient,
    Client,
    Delegated,
    Embedded,
    FunctionCritic,
    NotRun,
    Repeated,
    Stopped,
    Unknown,
    approved_arguments,
)
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.streams.client.approval import as_sent
from secondpass.testing import FakeGate
from tests.adoption.shop import EXAMPLE_POLICY, POLICY, eventually, pause, proposal, unique

LARGE = {"amount": 500}


def test_asking_again_never_runs_it_twice(gate):
    asked = proposal()
    assert approved_arguments(asked, gate.propose(asked)) == {"amount": 50}
    with pytest.raises(Repeated):
        approved_arguments(asked, gate.propose(asked))


async def test_of_many_calls_on_one_id_only_one_may_act(fake):
    asked = proposal()
    async with AsyncClient(fake) as client:
        verdicts = await asyncio.gather(*(client.propose(asked) for _ in range(20)))
    assert sorted((v.outcome, v.repeat) for v in verdicts) == [("execute", False)] + [("execute", True)] * 19


async def test_a_conflict_answers_only_the_call_that_caused_it(fake):
    first = proposal()
    calls = [first, first | {"arguments": {"amount": 51}}, first | {"arguments": {"amount": 51}}]
    async with AsyncClient(fake) as client:
        original, *conflicts = await asyncio.gather(*(client.propose(each, until="final") for each in calls))
    assert (original.outcome, original.repeat, original.id) == ("execute", False, first["id"])
    assert [(v.reason, v.proposed_id) for v in conflicts] == [("conflict", first["id"])] * 2
    assert conflicts[0].id != conflicts[1].id


async def test_dismissing_a_conflict_does_not_end_the_originals_wait(fake):
    asked = proposal(arguments=LARGE)
    async with AsyncClient(fake) as client:
        escalation = await client.propose(asked)
        waiting = asyncio.create_task(client.propose(asked, until="final"))
        await eventually(lambda: len(fake.proposals) == 2)
        fake.reject(await client.propose(asked | {"arguments": {"amount": 501}}))
        fake.approve(escalation)
        assert approved_arguments(asked, await waiting) == LARGE


@pytest.mark.parametrize("how", ["peek", "propose", "collect"])
async def test_a_call_made_after_an_approval_is_not_told_of_the_escalation_by_a_late_reply_to_another(how, fake):
    asked = proposal(arguments=LARGE)
    async with AsyncClient(fake) as client:
        await client.propose(asked)
        late = await client.propose(asked)
        fake.approve(late)
        send = fake.send

        async def after_the_late_reply(*message):
            client._exchanges.deliver(late.model_dump())
            return await send(*message)

        fake.send = after_the_late_reply
        collect = how == "collect"
        call = client.collect("ann", asked["id"]) if collect else client.propose(asked, peek=how == "peek")
        assert (await call).outcome == "execute"


def test_a_timeout_is_unknown_and_carries_the_id(gate, fake):
    asked, fake.down = proposal(), True
    with pytest.raises(Unknown) as unknown:
        gate.propose(asked, timeout=0.01)
    assert (unknown.value.subject, unknown.value.id, unknown.value.verdict) == ("ann", asked["id"], None)
    fake.down = False
    assert approved_arguments(asked, gate.propose(asked))


def test_an_approval_that_came_while_nobody_waited_is_collected_once(gate, fake):
    asked = proposal(arguments=LARGE)
    with pytest.raises(Unknown, match="a person has not answered") as unknown:
        gate.propose(asked, until="final", timeout=0.2)
    fake.approve(unknown.value.verdict, {"amount": 70})
    assert approved_arguments(asked, gate.propose(asked)) == {"amount": 70}
    assert gate.propose(asked).repeat


def told(gate, asked):
    with pytest.raises(NotRun) as why:
        approved_arguments(asked, gate.propose(asked | {"facts": {"later": unique()}, "conversation": [{"a": 1}]}))
    return why.value


def test_whoever_asks_again_is_told_the_truth_whatever_its_facts_now_say(gate, fake):
    asked, refused = proposal(arguments=LARGE), proposal(arguments={"amount": 501})
    escalation = gate.propose(asked)
    assert (why := told(gate, asked)).pending and "waiting for a person" in str(why)
    fake.reject(gate.propose(refused), "Wrong customer.")
    assert not (why := told(gate, refused)).pending and "Wrong customer." in str(why)
    fake.approve(escalation, {"amount": 70})
    verdict = gate.propose(asked | {"facts": {}})
    assert approved_arguments(asked, verdict) == {"amount": 70}
    assert "has not reported, so it may or may not have run" in str(told(gate, asked))
    gate.report(verdict, "succeeded", "Receipt 7.")
    assert '{"amount":70}. Result: succeeded (Receipt 7.)' in str(told(gate, asked))


@pytest.mark.parametrize("look", [Client.submit, partial(Client.propose, peek=True)], ids=["submit", "peek"])
def test_looking_leaves_an_approval_for_the_next_to_ask(gate, look):
    asked = proposal("send_coupon")
    assert getattr(look(gate, asked), "repeat", True)
    assert [gate.collect("ann", asked["id"]).repeat, gate.propose(asked).repeat] == [False, True]


def test_an_approval_that_is_given_back_goes_to_one_later_call(gate):
    asked = proposal()
    first = gate.propose(asked)
    with pytest.raises(ValueError, match="only the call"):
        gate.give_back(gate.propose(asked))
    gate.give_back(first)
    assert gate.propose(asked).repeat is False
    gate.give_back(first)
    assert gate.propose(asked).repeat


def test_a_caller_token_in_the_proposal_cannot_run_it_twice(gate):
    asked = proposal(caller="x" * 20)
    assert [gate.propose(asked).repeat for _ in range(2)] == [False, True]


class SlowCritic:
    def __init__(self):
        self.asked, self.answer = asyncio.Event(), asyncio.Event()
        self.gate = Embedded(Rulebook.parse(POLICY), FunctionCritic(self.review))

    async def review(self, *_):
        self.asked.set()
        await self.answer.wait()
        return {"verdict": "approve", "confidence": 0.99, "findings": []}


async def test_a_call_that_timed_out_under_review_leaves_the_approval_for_the_next():
    critic, asked = SlowCritic(), proposal()
    async with AsyncClient(critic.gate) as client:
        with pytest.raises(Unknown):
            await client.propose(asked, timeout=0.05)
        critic.answer.set()
        assert (await client.propose(asked, peek=True)).outcome == "execute"
        assert approved_arguments(asked, await client.propose(asked)) == {"amount": 50}


@pytest.mark.parametrize("seed", range(30))
async def test_however_calls_are_cancelled_exactly_one_gets_the_approval(seed):
    critic, asked, random = SlowCritic(), proposal(), Random(seed)
    async with AsyncClient(critic.gate) as client:
        calls = []
        for _ in range(30):
            if random.random() < 0.4:
                calls.append(asyncio.create_task(client.propose(asked | {"facts": {"n": len(calls)}})))
            elif calls and random.random() < 0.7:
                random.choice(calls).cancel()
            if random.random() < 0.1:
                critic.answer.set()
            await asyncio.sleep(0)
        critic.answer.set()
        answers = [*await asyncio.gather(*calls, return_exceptions=True), await client.propose(asked)]
    verdicts = [answer for answer in answers if not isinstance(answer, asyncio.CancelledError)]
    assert sorted((v.outcome, v.repeat) for v in verdicts) == [("execute", n > 0) for n in range(len(verdicts))]


class Outage(FakeGate):
    """Stores nothing while `reachable` is clear."""

    def __init__(self):
        super().__init__(Rulebook.parse(POLICY))
        self.reachable = asyncio.Event()
        self.reachable.set()

    async def send(self, message, traceparent=None):
        await self.reachable.wait()
        return await super().send(message, traceparent)


async def test_a_result_outlasts_an_outage_that_is_longer_than_its_call():
    async with AsyncClient(gate := Outage()) as client:
        verdict = await client.propose(proposal())
        gate.reachable.clear()
        with pytest.raises(Unknown, match="Kafka has not answered"):
            await client.report(verdict, "succeeded", timeout=0.01)
        asyncio.get_running_loop().call_soon(gate.reachable.set)
    assert [result.status for result in gate.results] == ["succeeded"]


async def test_a_result_that_closing_gives_up_is_logged(caplog):
    client = AsyncClient(gate := Outage())
    verdict = await client.propose(proposal(id="lost"))
    gate.reachable.clear()
    reporting = asyncio.create_task(client.report(verdict, "succeeded"))
    await asyncio.sleep(0)
    await client.close(timeout=0)
    with pytest.raises(Unknown, match="closed"):
        await reporting
    assert "The result of 'lost' for 'ann' was not stored: succeeded." in caplog.text


def test_a_withdrawn_proposal_cannot_be_approved(gate, fake):
    asked = proposal(arguments=LARGE)
    escalation = gate.propose(asked)
    assert gate.withdraw("ann", asked["id"]).reason == "withdrawn"
    with pytest.raises(AssertionError, match="already ended"):
        fake.approve(escalation)
    assert gate.propose(asked).outcome == "reject"


def test_a_withdrawal_that_came_first_answers_the_proposal(gate):
    gate.withdraw("ann", "early")
    assert gate.propose(proposal(id="early")).reason == "withdrawn"


@pytest.mark.parametrize("order", ["pause", "resume"])
def test_withdrawing_an_approval_that_nobody_collected_closes_it(gate, fake, order):
    asked = proposal(arguments=LARGE)
    fake.approve(gate.propose(asked))
    pause(gate, fake, order)
    assert gate.withdraw("ann", asked["id"]).repeat
    assert [result.status for result in fake.results] == ["failed"]
    assert gate.propose(asked).repeat


async def test_the_gate_ignores_a_withdrawal_in_another_agents_name(fake):
    asked = proposal(arguments=LARGE)
    async with AsyncClient(fake, agent="owner") as client:
        await client.propose(asked)
        with pytest.raises(Unknown):
            await client.withdraw("ann", asked["id"], agent="other", timeout=0.05)
        assert (await client.withdraw("ann", asked["id"], agent="owner")).repeat is False


@pytest.mark.parametrize("change", [{"arguments": {"amount": 51}}, {"id": "other"}, {"subject": "bob"}])
def test_an_approval_covers_only_what_was_approved(gate, change):
    asked = proposal()
    with pytest.raises(Stopped, match="another action"):
        approved_arguments(asked | change, gate.propose(asked))


def test_an_executors_action_is_never_the_callers(gate, fake):
    asked = proposal("refund")
    with pytest.raises(Delegated):
        approved_arguments(asked, gate.propose(asked))
    assert [verdict.proposal["arguments"] for verdict in fake.executed] == [asked["arguments"]]


def test_an_approval_is_not_acted_on_once_it_has_expired(gate):
    asked = proposal(expires_at=datetime.now(UTC) + timedelta(hours=1))
    verdict = gate.propose(asked)
    with pytest.raises(Stopped, match="expired"):
        approved_arguments(asked | {"expires_at": datetime.fromtimestamp(time.time() - 1, UTC)}, verdict)


@pytest.mark.parametrize("amount", [float("nan"), float("inf"), 2**70, object(), {1: 2}, "\ud800"])
def test_what_json_would_change_is_refused_before_it_is_sent(gate, fake, amount):
    with pytest.raises(ValueError):
        gate.propose(proposal(arguments={"amount": amount}))
    assert fake.proposals == []


def test_a_sent_proposal_shares_nothing_with_the_callers():
    asked = proposal(arguments={"items": [1]})
    sent = as_sent(asked)
    asked["arguments"]["items"].append(2)
    assert sent.arguments == {"items": [1]}


def test_the_revise_loop_changes_the_arguments_and_not_the_facts(gate, fake):
    fake.object_next("wrong-amount", fix="Pay 5.")
    asked = proposal()
    last, verdict = gate.revise(asked, lambda _, verdict: {"amount": 5, "facts": verdict.findings[0].fix})
    assert approved_arguments(last, verdict) == {"amount": 5, "facts": "Pay 5."}
    assert (last.revises, last.facts) == (asked["id"], asked["facts"])
    assert gate.revise(asked, lambda *_: last.arguments)[1].repeat


async def test_the_revise_loop_ends_when_the_gate_has_had_enough(fake):
    async def one_less(before, _):
        return {"amount": before.arguments["amount"] - 1}

    for _ in range(9):
        fake.object_next("wrong-amount")
    async with AsyncClient(fake) as client:
        _, verdict = await client.revise(proposal(), one_less)
    assert (verdict.reason, len(fake.proposals)) == ("revisions_exhausted", 3)


async def test_closing_ends_every_wait_as_unknown(fake):
    async with AsyncClient(fake) as client:
        waiting = asyncio.create_task(client.propose(proposal(arguments=LARGE), until="final", timeout=None))
        await eventually(lambda: fake.verdicts)
    with pytest.raises(Unknown, match="closed"):
        await waiting


def test_an_embedded_gate_needs_only_a_policy():
    with Client(Embedded(EXAMPLE_POLICY)) as client:
        outcomes = [client.propose(proposal("send_coupon", arguments={"percent": p})).outcome for p in (10, 90)]
    assert outcomes == ["execute", "escalate"]


async def test_an_approval_read_some_other_way_is_handed_over_once(fake):
    asked = proposal(arguments=LARGE)
    async with AsyncClient(fake) as client:
        fake.approve(await client.propose(asked))
        approval, fake.down = fake.verdicts[-1], True
        with pytest.raises(Unknown):
            client.hand_over(approval)
        fake.down = False
        assert approved_arguments(asked, client.hand_over(approval)) == LARGE
        assert client.hand_over(approval).repeat and (await client.propose(asked)).repeat
