"""The proxy between the real MCP client and a real MCP server."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from secondpass.streams.client import Guard
from tests.adoption.shop import ROOT, unique
from tests.support.processes import CLI, environment, start_cli


@asynccontextmanager
async def host(gate, mode="auto", **options):
    from mcp import Client

    from secondpass.integrations.mcp import proxy
    from tests.adoption.shop_server import paid, server

    paid.clear()
    async with (
        Client(server) as upstream,
        Client(proxy(upstream, Guard(gate, subject="ann", **options), ["total"]), mode=mode) as client,
    ):
        yield client


def text(result):
    return "\n".join(block.text for block in result.content)


async def total(client):
    return (await client.call_tool("total")).structured_content["result"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_only_approved_calls_reach_the_server_and_a_retry_does_not(gate, fake, mode):
    meta = {"secondpass/id": "c1", "secondpass/conversation": [{"role": "user", "content": "Pay me."}]}
    async with host(gate, mode) as client:
        first, again = [await client.call_tool("pay", {"amount": 50}, meta=meta) for _ in range(2)]
        stopped = await client.call_tool("pay", {"amount": 500})
        assert await total(client) == 50
    assert text(first) == f"Paid 50 under {fake.verdicts[0].idempotency_key}."
    assert "not run again" in text(again)
    assert stopped.is_error and "too-much" in text(stopped)
    assert fake.proposals[0].conversation == meta["secondpass/conversation"]


async def test_a_persons_correction_is_what_the_server_gets(gate, fake):
    fake.on_escalation = lambda case: fake.approve(case, fake.proposals[0].arguments | {"amount": 5})
    async with host(gate, until="final") as client:
        assert "A person corrected" in text(await client.call_tool("pay", {"amount": 500}))
        assert await total(client) == 5


async def test_an_executors_action_does_not_reach_the_server_and_is_no_error(gate):
    async with host(gate, facts={"order": {"total": 9}}) as client:
        result = await client.call_tool("refund", {"order_id": "A", "amount": 9})
        assert (result.is_error, "handed over" in text(result), await total(client)) == (False, True, 0)


async def test_the_servers_error_is_reported_as_unknown(gate, fake):
    async with host(gate) as client:
        assert (await client.call_tool("pay", {"amount": 13})).is_error
    assert [result.status for result in fake.results] == ["unknown"]


async def test_the_command_guards_a_server_over_stdio_and_passes_the_rest_through(live, tmp_path):
    from mcp import Client, StdioServerParameters

    flags = ["mcp", "--broker", live.brokers, "--prefix", live.topics.prefix, "--unguarded", "total", "--"]
    arguments = [*CLI[1:], *flags, sys.executable, "-P", str(ROOT / "tests/adoption/shop_server.py")]
    meta, state = {"secondpass/subject": unique()}, {"XDG_STATE_HOME": tmp_path}
    async with Client(StdioServerParameters(command=CLI[0], args=arguments, env=environment(state))) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} >= {"pay", "refund", "total"}
        assert [(await client.call_tool("pay", {"amount": n}, meta=meta)).is_error for n in (50, 500)] == [False, True]
        assert "subject" in text(await client.call_tool("pay", {"amount": 1}))
        assert await total(client) == 50
        assert (await client.read_resource("shop://terms")).contents[0].text == "Thirty days."
        assert (await client.get_prompt("greet", {"name": "Ann"})).messages[0].content.text == "Hello, Ann."


async def test_the_command_guards_a_server_over_http_on_both_sides(live, tmp_path):
    from mcp import Client

    from tests.adoption.mcp_links import served
    from tests.adoption.shop_server import paid, server

    paid.clear()
    flags = ["mcp", "--broker", live.brokers, "--prefix", live.topics.prefix, "--subject", unique(), "--listen", "0"]
    async with served(server.streamable_http_app()) as url:
        with start_cli(*flags, "--", url, env={"XDG_STATE_HOME": tmp_path}) as process:
            ready = await asyncio.to_thread(process.wait_for_line, r"ready: (\S+)")
            for mode in ("auto", "legacy"):
                async with Client(ready[1], mode=mode) as client:
                    assert [(await client.call_tool("pay", {"amount": n})).is_error for n in (50, 500)] == [False, True]
            assert await asyncio.to_thread(process.stop) == 0
    assert paid == [50, 50]


def test_the_command_ends_with_its_server_though_the_host_is_still_there(live):
    flags = ["mcp", "--broker", live.brokers, "--prefix", live.topics.prefix, "--", sys.executable, "-c", "pass"]
    with subprocess.Popen([*CLI, *flags], stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=environment()) as process:
        assert process.wait(40) == 2 and b"did not answer as an MCP server" in process.stderr.read()
