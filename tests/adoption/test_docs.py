"""The docs' code, as it is written but for the addresses."""

import asyncio
import json
import re
import shlex
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from secondpass.streams.client import Client
from secondpass.streams.executor import Executor
from tests.adoption.shop import ROOT, proposal, unique
from tests.adoption.test_frameworks import langchain_model, pydantic_model
from tests.support.processes import CLI, Process, environment

CALL = "refund", {"order_id": "A-1", "amount": 980}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


def run(block, names):
    code = block.replace('"127.0.0.1:9092"', "live")
    assert "9092" not in code
    exec(code, names)


def openai_agents():
    from agents import Runner
    from agents.testing import ScriptedModel, assistant_message, function_call

    model = ScriptedModel([[function_call(*CALL, call_id="d1")], [assistant_message("Done.")]])
    return model, lambda agent: asyncio.run(Runner.run(agent, "Refund me.")).to_input_list()


def langchain():
    from langchain_core.messages import AIMessage

    script = [AIMessage("", tool_calls=[{"name": CALL[0], "args": CALL[1], "id": "d2"}]), AIMessage("Done.")]
    return langchain_model(iter(script)), lambda agent: agent.invoke({"messages": ["Refund me."]})


def pydantic_ai():
    return pydantic_model((*CALL, "d3")), lambda agent: asyncio.run(agent.run("Refund me.")).all_messages()


def test_the_page_for_agents_runs(live, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    names, scripts, told = {"live": live}, {f.__name__: f for f in (openai_agents, langchain, pydantic_ai)}, []
    try:
        for block in blocks("agents.md", "python"):
            if adapter := re.search(r"adapters\.(\w+)", block):
                names["model"], converse = scripts[adapter[1]]()
            run(block, names)
            if adapter:
                told.append("above-order-total" in str(converse(names["agent"])))
    finally:
        names["gate"].close()
    assert told == [True] * 3
    assert "Not carried out. It is waiting for a person to decide;" in capsys.readouterr().out


def test_the_page_for_executors_runs(live, monkeypatch):
    closed, asked = unique(), [proposal("refund", unique())]
    asked.append(proposal("refund", closed))
    results = []

    async def until_both_are_reported(executor):
        stop = asyncio.Event()
        serving = asyncio.create_task(executor.serve(stop))
        with Client(live) as client:
            for each in asked:
                results.append((await asyncio.to_thread(client.propose, each, until="result", timeout=90)).result)
        stop.set()
        await serving

    monkeypatch.setattr(Executor, "run", lambda executor: asyncio.run(until_both_are_reported(executor)))
    bank = SimpleNamespace(is_closed=closed.__eq__, pay=lambda _, amount, idempotency_key: f"Paid {amount}.")
    [block] = blocks("executors.md", "python")
    run(block, {"live": live, "bank": bank})
    assert [(r.status, r.detail) for r in results] == [("succeeded", "Paid 9."), ("failed", "The account is closed.")]


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("openssl")), reason="needs curl and openssl")
def test_the_page_for_http_runs(live, tmp_path):
    start, *requests = blocks("http.md", "sh")
    settings = {"SECONDPASS_BROKER": live.brokers, "SECONDPASS_PREFIX": live.topics.prefix, "SECONDPASS_SERVE_PORT": 0}
    with Process(["sh", "-ec", start.replace("secondpass", shlex.join(CLI))], env=settings, cwd=tmp_path) as serve:
        address = serve.wait_for_line(r"ready: http://(\S+)")[1]
        script = 'curl() { command curl "$@"; echo; }\n' + "".join(requests).replace("127.0.0.1:8700", address)
        token = {"TOKEN": (tmp_path / "tokens").read_text().split()[1], "no_proxy": "127.0.0.1"}
        output = subprocess.check_output(["sh", "-ec", script], env=environment(token), timeout=90)
    first, pending, last = map(json.loads, output.splitlines())
    assert (first["outcome"], pending["status"], last["reason"]) == ("escalate", "pending", "withdrawn")
