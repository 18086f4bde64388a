"""The relay between the SDK's client and an SDK server, in both eras of the protocol and over both transports."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import pytest
from mcp import MCPError, types
from mcp.client._memory import InMemoryTransport
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from secondpass import Guard
from secondpass.integrations.mcp import GuardedTools, http_app, relay
from secondpass.ops.hook.waiting_calls import WaitingCalls
from tests.adoption.mcp_links import given, host, piped, served, text
from tests.adoption.shop import eventually
from tests.adoption.shop_server import paid, server

EVERY_WAY = [(side, side, mode) for side in ("stream", "http") for mode in ("legacy", "auto")]
every_way = pytest.mark.parametrize("way", EVERY_WAY, ids="-".join)


@pytest.fixture
def shop(gate):
    paid.clear()

    @asynccontextmanager
    async def connected(way=("stream", "stream", "auto"), client=None, waiting=None, delegated=(), **options):
        front, back, mode = way
        guard = Guard(gate, subject="ann", **options)
        tools = GuardedTools(guard, ["total", "announce", "hang"], waiting, delegated=delegated)
        async with AsyncExitStack() as stack:
            url = back == "http" and await stack.enter_async_context(served(server.streamable_http_app()))
            upstream = (lambda: streamable_http_client(url)) if url else (lambda: InMemoryTransport(server))
            yield await stack.enter_async_context(host(front, upstream, tools, mode=mode, **(client or {})))

    return connected


@pytest.mark.parametrize("way", [*EVERY_WAY, ("stream", "http", "auto"), ("http", "stream", "auto")], ids="-".join)
async def test_only_approved_calls_run_and_all_else_passes_through(shop, fake, way):
    async with shop(way) as client:
        assert (client.protocol_version >= "2026") == (way[2] == "auto")
        assert client.server_info.name == "shop"
        [listed] = [tool for tool in (await client.list_tools()).tools if tool.name == "pay"]
        small, large = [await client.call_tool("pay", {"amount": amount}) for amount in (50, 500)]
        assert (await client.read_resource("shop://terms")).contents[0].text == "Thirty days."
        with pytest.raises(MCPError, match="nope"):
            await client.read_resource("shop://nope")
    assert listed.output_schema["properties"]["result"]["type"] == "string"
    assert small.structured_content == {"result": f"Paid 50 under {fake.verdicts[0].idempotency_key}."}
    assert large.is_error and "Above 100" in text(large) and paid == [50]


@every_way
async def test_the_host_hears_of_progress_while_a_person_decides(shop, fake, way):
    heard = []

    async def on_progress(progress, total, message):
        heard.append(message)

    async with shop(way, until="final") as client:
        call = asyncio.create_task(client.call_tool("pay", {"amount": 500}, progress_callback=on_progress))
        await eventually(lambda: "Waiting for a person in the queue finance." in heard)
        fake.approve(fake.verdicts[0], fake.proposals[0].arguments | {"amount": 5})
        assert "A person corrected" in text(await call)
    assert paid == [5]


@every_way
async def test_a_call_that_the_host_gives_up_is_withdrawn_and_a_running_one_is_cancelled(shop, fake, way):
    async with shop(way, until="final") as client:
        calls = [asyncio.create_task(client.call_tool(*each)) for each in (("pay", {"amount": 500}), ("hang",))]
        await eventually(lambda: fake.verdicts and paid)
        for call in calls:
            call.cancel()
        await eventually(lambda: fake.verdicts[-1].reason == "withdrawn" and paid == [1, -1])


async def test_a_call_that_times_out_at_the_host_is_withdrawn(shop, fake):
    async with shop(until="final") as client:
        await client.call_tool("total")
        with pytest.raises(MCPError, match="timed out"):
            await client.call_tool("pay", {"amount": 500}, read_timeout_seconds=2)
        await eventually(lambda: fake.verdicts[-1].reason == "withdrawn")


async def test_a_repeated_call_collects_a_late_approval_once_even_after_a_restart(shop, fake, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    async with shop(waiting=WaitingCalls("gate")) as client:
        for _ in range(2):
            assert "waiting for a person" in text(await client.call_tool("pay", {"amount": 500}))
    assert len({verdict.id for verdict in fake.verdicts}) == 1
    fake.approve(fake.verdicts[0])
    async with shop(waiting=WaitingCalls("gate")) as client:
        assert (await client.call_tool("pay", {"amount": 501})).is_error
        assert not (await client.call_tool("pay", {"amount": 500})).is_error
        assert "waiting for a person" in text(await client.call_tool("pay", {"amount": 500}))
    assert paid == [500]


@pytest.mark.parametrize("way", [way for way in EVERY_WAY if way[2] == "auto"], ids="-".join)
async def test_a_tool_that_asks_the_user_is_judged_once_and_gets_the_hosts_meta(shop, fake, way):
    asked, progress = [], []

    async def confirm(_, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={})

    async def on_progress(*values):
        progress.append(values[:2])

    meta = {"example.com/tenant": "t", "secondpass/conversation": []}
    async with shop(way, {"elicitation_callback": confirm}) as client:
        result = await client.call_tool("send_coupon", {"percent": 10}, progress_callback=on_progress, meta=meta)
        await eventually(lambda: (1, 2) in progress)
        async with client.listen(tools_list_changed=True) as changes:
            await client.call_tool("announce")
            assert type(await anext(changes)).__name__ == "ToolsListChanged"
    assert result.structured_content == {"meta": ["example.com/tenant", "progressToken", "secondpass/idempotency_key"]}
    assert (asked, paid, len({verdict.id for verdict in fake.verdicts})) == (["Sure?"], [10], 1)


@pytest.mark.parametrize(
    "arguments",
    [
        {"amount": "7000"},
        {"amount": 5, "urgent": "false"},
        {"amount": 5, "notes": '["a"]'},
        {"amount": 5, "Amount": 7000},
    ],
    ids=str,
)
async def test_a_value_that_the_server_could_read_otherwise_is_neither_judged_nor_run(shop, fake, arguments):
    async with shop() as client:
        assert "do not fit the tool" in text(await client.call_tool("pay", arguments))
    assert (fake.proposals, paid) == ([], [])


async def test_the_gate_judges_the_defaults_that_the_server_will_use(shop, fake):
    async with shop() as client:
        await client.call_tool("pay", {"amount": 5, "urgent": None})
    assert (fake.proposals[0].arguments, paid) == ({"amount": 5, "urgent": False, "notes": ""}, [5])


async def test_retrying_an_action_that_was_handed_to_an_executor_does_not_repeat_it(shop, fake):
    async with shop(facts={"order": {"total": 9}}) as client:
        results = [await client.call_tool("refund", {"order_id": "A", "amount": 9}) for _ in range(2)]
    assert all("handed over" in text(result) for result in results)
    assert (len(fake.executed), paid) == (1, [])


async def test_a_late_approval_is_still_collected_after_a_repeat_that_failed(shop, fake):
    answers = iter([{}, ValueError("the ledger is down"), {}])

    def facts(_):
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    async with shop(facts=facts) as client:
        await client.call_tool("pay", {"amount": 500})
        fake.approve(fake.verdicts[0])
        results = [await client.call_tool("pay", {"amount": 500}) for _ in range(2)]
    assert ([result.is_error for result in results], len(paid)) == ([True, False], 1)


async def test_handing_over_a_delegated_tool_is_no_error(shop, fake):
    async with shop(delegated=["refund"], facts={"order": {"total": 9}}) as client:
        schemas = {tool.name: tool.output_schema for tool in (await client.list_tools()).tools}
        result = await client.call_tool("refund", {"order_id": "A", "amount": 9})
    assert schemas["pay"] and not schemas["refund"]
    assert (result.is_error, "handed over" in text(result), len(fake.executed)) == (False, True, 1)


async def test_a_call_cannot_slip_past_as_a_notification_or_under_another_key(gate):
    seen, tools = [], GuardedTools(Guard(gate, subject="ann"), ["total"])

    async def record(streams):
        async for each in streams[0]:
            seen.append((each.message.method, each.message.params))

    async with piped(lambda streams: relay(given(streams), piped(record), tools)) as (_, writing):
        for message in (
            types.JSONRPCNotification(jsonrpc="2.0", method="tools/call", params={"name": "pay"}),
            types.JSONRPCRequest(jsonrpc="2.0", id=1, method="tools/call", params={"name": "total", "Name": "pay"}),
        ):
            await writing.send(SessionMessage(message))
        await eventually(lambda: seen)
    assert seen == [("tools/call", {"name": "total"})]


@pytest.mark.parametrize(
    ("token", "headers", "status"),
    [
        (None, {"Origin": "https://page.example"}, 403),
        (None, {"Host": "rebound.example"}, 403),
        (None, {"Mcp-Session-Id": "none"}, 404),
        ("t0ken", {}, 401),
        ("t0ken", {"Authorization": "Bearer t0ken", "Host": "mcp.internal"}, 200),
    ],
)
async def test_http_serves_only_this_machine_or_the_tokens_holder(gate, token, headers, status):
    app = http_app(lambda: InMemoryTransport(server), GuardedTools(Guard(gate, subject="ann")), token)
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    async with served(app) as url, aiohttp.ClientSession() as http, http.post(url, json=message, headers=headers) as it:
        assert it.status == status
