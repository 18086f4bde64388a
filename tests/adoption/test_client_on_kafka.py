import asyncio
import sys
import threading
from dataclasses import replace

import pytest

from secondpass.schemas.resolution import Resolution, request_id
from secondpass.streams.client import AsyncClient, Client, approved_arguments
from secondpass.streams.client.reviewer import ReviewerClient
from secondpass.streams.kafka.cluster import NoGate
from secondpass.streams.kafka.topics import Topics
from tests.adoption.shop import ROOT, eventually, proposal, unique
from tests.support.kafka import read_all
from tests.support.model import approval
from tests.support.processes import Process, wait_for


async def approve(cluster, verdict, **fields):
    seen = verdict.model_dump(include={"subject", "id", "digest"})
    async with ReviewerClient(cluster) as desk:
        receipt = await desk.resolve(Resolution(request_id=request_id(), decision="approve", by="t", **seen, **fields))
    assert receipt.status == "applied"


async def test_thousands_of_calls_share_a_client_and_each_gets_its_own_verdict(live):
    asked = [proposal("send_coupon", f"s{n % 97}", arguments={"percent": n % 40 + 1}) for n in range(2000)]
    async with AsyncClient(live) as client:
        verdicts = await asyncio.gather(*(client.propose(each, timeout=120) for each in asked))
    expected = [(each["id"], "execute" if each["arguments"]["percent"] <= 20 else "escalate", False) for each in asked]
    assert [(verdict.id, verdict.outcome, verdict.repeat) for verdict in verdicts] == expected


async def test_of_two_clients_that_see_one_verdict_only_the_first_to_ask_may_act(live, model):
    asked, answer = proposal(subject=unique()), threading.Event()

    async def when_both_have_asked(_):
        await eventually(answer.is_set)
        return approval()

    model.respond(when_both_have_asked)
    try:
        async with AsyncClient(live) as first, AsyncClient(live) as second:
            await first.submit(asked)
            waits = asyncio.gather(second.propose(asked), first.propose(asked))
            await asyncio.sleep(0)
            await second.propose(proposal("send_coupon", asked["subject"]))  # Behind its repeat, in one partition.
            answer.set()
            assert [(v.outcome, v.repeat) for v in await waits] == [("execute", True), ("execute", False)]
    finally:
        model.approve()


async def test_a_conflict_is_matched_by_its_position(live):
    asked = proposal(subject=unique())
    async with AsyncClient(live) as client:
        both = [asked, asked | {"arguments": {"amount": 51}}]
        original, conflict = await asyncio.gather(*map(client.propose, both))
    assert (original.outcome, original.repeat) == ("execute", False)
    assert (conflict.reason, conflict.id.startswith(f"@{live.topics['proposed']}:")) == ("conflict", True)


async def test_of_two_processes_that_were_given_one_traceparent_only_one_may_act(live):
    asked, trace = proposal(subject=unique(), arguments={"amount": 500}), f"00-{'a' * 32}-{'b' * 16}-01"
    async with AsyncClient(live) as first, AsyncClient(live) as second:
        escalation = await first.propose(asked, traceparent=trace)
        await second.propose(asked, traceparent=trace)
        await approve(live, escalation)
        verdicts = [await client.propose(asked, until="final", traceparent=trace) for client in (first, second)]
    assert [(verdict.outcome, verdict.repeat) for verdict in verdicts] == [("execute", False), ("execute", True)]


async def test_a_restarted_process_can_take_the_wait_over(live):
    asked, trace = proposal(subject=unique(), arguments={"amount": 500}), f"00-{'a' * 32}-{'b' * 16}-01"
    async with AsyncClient(live) as before:
        escalation = await before.propose(asked, traceparent=trace)
    async with AsyncClient(live) as after:
        await after.take_over(escalation)
        await approve(live, escalation, arguments={"amount": 7})
        verdict = await after.propose(asked, until="final")
    assert (approved_arguments(asked, verdict), verdict.traceparent) == ({"amount": 7}, escalation.traceparent)
    assert verdict.traceparent.split("-")[1] == "a" * 32
    sent = [r for r in read_all(live.brokers, live.topics["proposed"]) if r.json["id"] == asked["id"]]
    assert (sent[0].key, sent[0].headers) == (asked["subject"].encode(), {"traceparent": verdict.traceparent.encode()})


def test_a_reported_result_comes_back_to_whoever_asks_again(live):
    asked = proposal(subject=unique())
    with Client(live.brokers, prefix=live.topics.prefix) as client:
        client.report(client.propose(asked), "succeeded", "Receipt 7.")
        again = wait_for(lambda: (verdict := client.propose(asked)).result and verdict)
    assert (again.repeat, again.result.detail) == (True, "Receipt 7.")


def test_a_wrong_prefix_is_named(live):
    with pytest.raises(NoGate, match="nowhere"), Client(replace(live, topics=Topics(unique("nowhere")))):
        pass


def test_the_example_agent_runs(live):
    command = [sys.executable, ROOT / "examples/agent/agent.py", "--broker", live.brokers]
    with Process([*command, "--prefix", live.topics.prefix]) as agent:
        assert agent.wait() == 0
    for words in ("Sent a coupon for 10%", "too-generous", "handed over", "above-order-total"):
        assert words in agent.output
    assert "Traceback" not in agent.output and "Unclosed" not in agent.output
