import asyncio
import sys
import threading
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from secondpass import AsyncClient, Client, Guard, Proposal, Topics, approved_arguments, current_verdict
from secondpass.schemas import wire
from secondpass.streams.client.transport import KafkaTransport
from secondpass.streams.kafka.cluster import NoGate, running
from tests.adoption.shop import ROOT, approve, eventually, proposal, unique
from tests.support.kafka import read_all
from tests.support.model import approval
from tests.support.processes import Process, wait_for


async def test_thousands_of_calls_share_a_client_and_each_gets_its_own_verdict(live):
    asked = [proposal("send_coupon", f"s{n % 97}", arguments={"percent": n % 40 + 1}) for n in range(2000)]
    async with AsyncClient(live) as client:
        verdicts = await asyncio.gather(*(client.propose(each, timeout=120) for each in asked))
    expected = [(each["id"], "execute" if each["arguments"]["percent"] <= 20 else "escalate", False) for each in asked]
    assert [(verdict.id, verdict.outcome, verdict.repeat) for verdict in verdicts] == expected


async def test_of_two_clients_that_see_one_verdict_only_one_may_act(live, model):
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
            assert sorted((v.outcome, v.repeat) for v in await waits) == [("execute", False), ("execute", True)]
    finally:
        model.approve()


async def test_a_conflict_is_matched_by_its_position(live):
    asked = proposal(subject=unique())
    async with AsyncClient(live) as client:
        both = [asked, asked | {"arguments": {"amount": 51}}]
        original, conflict = await asyncio.gather(*map(client.propose, both))
    assert (original.outcome, original.repeat) == ("execute", False)
    assert (conflict.reason, conflict.id.startswith(f"@{live.topics['proposed']}:")) == ("conflict", True)


async def test_of_many_clients_that_wait_for_one_approval_exactly_one_may_act(live):
    asked, trace = proposal(subject=unique(), arguments={"amount": 500}), f"00-{'a' * 32}-{'b' * 16}-01"
    async with AsyncClient(live) as gone:
        escalation = await gone.propose(asked, traceparent=trace)
    async with AsyncExitStack() as stack:
        clients, waiting = [await stack.enter_async_context(AsyncClient(live)) for _ in range(4)], []
        calls = asyncio.gather(
            *(
                client.propose(asked | {"facts": {"n": n}}, until="final", traceparent=trace, on_wait=waiting.append)
                for n, client in enumerate(clients * 3)
            )
        )
        await eventually(lambda: len(waiting) >= 12)
        await approve(live, escalation, arguments={"amount": 7})
        [verdict] = [verdict for verdict in await calls if not verdict.repeat]
    assert (approved_arguments(asked, verdict), escalation.traceparent) == ({"amount": 7}, trace)
    sent = [r for r in read_all(live.brokers, live.topics["proposed"]) if r.json["id"] == asked["id"]]
    assert (sent[0].key, sent[0].headers) == (asked["subject"].encode(), {"traceparent": trace.encode()})


class RecordByRecord(KafkaTransport):
    """Sends by the method to which OpenTelemetry adds a traceparent of its own. Our producer sends batches."""

    async def send(self, message, traceparent=None):
        if not isinstance(message, Proposal):
            return await super().send(message)
        async with running(self._cluster.producer()) as producer:
            topic, key = self._cluster.topics["proposed"], message.subject.encode()
            await producer.send_and_wait(
                topic, wire.dumps(message), key, headers=[("traceparent", traceparent.encode())]
            )
        return ""


@pytest.mark.parametrize("transport", [KafkaTransport, RecordByRecord])
async def test_a_first_call_runs_under_opentelemetrys_aiokafka_instrumentation(live, transport):
    from opentelemetry.instrumentation.aiokafka import AIOKafkaInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, spans, instrumentor = TracerProvider(), InMemorySpanExporter(), AIOKafkaInstrumentor()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    instrumentor.instrument(tracer_provider=provider)
    try:
        async with AsyncClient(transport(live)) as client:

            @Guard(client, subject=unique(), traceparent=f"00-{'a' * 32}-{'b' * 16}-01")
            async def send_coupon(percent):
                return current_verdict()

            verdict = await send_coupon(10)
    finally:
        instrumentor.uninstrument()
    assert spans.get_finished_spans()
    [sent] = [r for r in read_all(live.brokers, live.topics["proposed"]) if r.json["id"] == verdict.id]
    assert (b"a" * 32 in sent.headers["traceparent"]) == (transport is KafkaTransport)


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


async def test_an_approval_is_handed_over_once_and_only_to_its_proposer(live):
    asked = proposal("send_coupon", unique())
    async with AsyncClient(live) as proposer, AsyncClient(live) as other:
        approval = await proposer.propose(asked, peek=True)
        assert other.hand_over(approval).repeat
        assert approved_arguments(asked, proposer.hand_over(approval)) == asked["arguments"]
        assert proposer.hand_over(approval).repeat and (await other.propose(asked)).repeat
