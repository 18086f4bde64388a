"""The relay in front of two of the MCP project's own servers, which are written in TypeScript."""

import os
import sys
from pathlib import Path

import pytest
from mcp import StdioServerParameters, stdio_client, types

from secondpass import Client, Guard
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.integrations.mcp import GuardedTools
from secondpass.testing import FakeGate
from tests.adoption.mcp_links import host, text
from tests.adoption.shop import eventually

FOLDER = Path(sys.prefix) / "mcp-servers"
POLICY = """
version: 1
name: servers
queues: {general: {sla: 1h}}
default_queue: general
actions:
  "*": {criticality: low, critic: none, executed_by: caller}
  write_file:
    criticality: high
    critic: none
    executed_by: caller
    rules: [{id: secret, when: "path_matches(args.path, ['.env'])"}]
"""


def server(name, *arguments):
    program = FOLDER / "node_modules" / ".bin" / f"mcp-server-{name}"
    if not program.exists() and not os.environ.get("CI"):
        pytest.skip(f"npm install --prefix {FOLDER} @modelcontextprotocol/server-{name}")
    return lambda: stdio_client(StdioServerParameters(command=str(program), args=list(map(str, arguments))))


@pytest.fixture
def fake():
    return FakeGate(Rulebook.parse(POLICY))


@pytest.fixture
def tools(fake):
    with Client(fake) as client:
        yield GuardedTools(Guard(client, subject="ann"))


async def test_the_filesystem_server_writes_only_what_was_approved(tools, fake, tmp_path):
    async with host("stream", server("filesystem", tmp_path), tools) as client:

        async def write(name):
            return await client.call_tool("write_file", {"path": f"{tmp_path}/{name}", "content": "x"})

        assert "notes.txt" in (await write("notes.txt")).structured_content["content"]
        assert (await write("a/../.env")).is_error and not (tmp_path / ".env").exists()
        fake.approve(fake.verdicts[-1])
        assert not (await write("a/../.env")).is_error
    assert sorted(path.name for path in tmp_path.iterdir()) == [".env", "notes.txt"]


@pytest.mark.parametrize("front", ["stream", "http"])
async def test_the_everything_server_samples_elicits_and_notifies_through_it(tools, fake, front):
    logs, progress = [], []

    async def sample(_, params):
        reply = types.TextContent(text=params.messages[0].content.text[::-1])
        return types.CreateMessageResult(role="assistant", content=reply, model="test")

    async def elicit(_, params):
        return types.ElicitResult(action="accept", content={"name": "Ann Lee"})

    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri="file:///shop")])

    async def log(params):
        logs.append(params.data)

    async def on_progress(*values):
        progress.append(values[:2])

    callbacks = {"sampling_callback": sample, "elicitation_callback": elicit, "list_roots_callback": roots}
    async with host(front, server("everything"), tools, logging_callback=log, **callbacks) as client:
        weather = await client.call_tool("get-structured-content", {"location": "Chicago"})
        assert "olleh" in text(await client.call_tool("trigger-sampling-request", {"prompt": "hello"}))
        assert "Ann Lee" in text(await client.call_tool("trigger-elicitation-request"))
        assert "file:///shop" in text(await client.call_tool("get-roots-list"))
        steps = {"duration": 0.03, "steps": 3}
        await client.call_tool("trigger-long-running-operation", steps, progress_callback=on_progress)
        await client.call_tool("toggle-simulated-logging")
        await eventually(lambda: logs and (3, 3) in progress)
        await client.call_tool("toggle-simulated-logging")
    assert "temperature" in weather.structured_content
    assert [each for each in progress if each[1]] == [(1, 3), (2, 3), (3, 3)]
    assert [result.status for result in fake.results] == ["succeeded"] * 7
