"""The docs' code, as it is written but for the addresses."""

import asyncio
import json
import re
import shlex
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from secondpass import Client, Executor
from tests.adoption.resumable_agents import langchain_model, pydantic_model
from tests.adoption.shop import ROOT, approve, proposal, unique
from tests.support.processes import CLI, Process, environment

CALL = "send_coupon", {"percent": 90}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


def run(block, names):
    code = block.replace('"127.0.0.1:9092"', "live")
    assert "9092" not in code
    exec(code, names)


def openai_agents():
    from agents.testing import ScriptedModel, assistant_message, function_call

    model = ScriptedModel([[function_call(*CALL, call_id="openai_agents")], [assistant_message("Done.")]])
    return model, lambda run: run.to_input_list()


def langchain():
    from langchain_core.messages import AIMessage

    script = [AIMessage("", tool_calls=[{"name": CALL[0], "args": CALL[1], "id": "langchain"}]), AIMessage("Done.")]
    return langchain_model(iter(script)), lambda run: run["messages"]


def pydantic_ai():
    return pydantic_model((*CALL, "pydantic_ai")), lambda run: run.all_messages()


def test_the_page_for_agents_runs(live, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    names = {"live": live}
    try:
        for block in blocks("agents.md", "python"):
            run(block, names)
    finally:
        names["gate"].close()
    printed = capsys.readouterr().out
    assert "Not carried out. It is waiting for a person to decide;" in printed
    assert "Approved for an earlier call, so not run again." in printed


@pytest.mark.parametrize("framework", [langchain, openai_agents, pydantic_ai])
def test_the_page_for_frameworks_runs(live, framework):
    first, *others = blocks("frameworks.md", "python")
    [(start, resume)] = [block.split("# Later:") for block in others if f"integrations.{framework.__name__}" in block]
    model, transcript = framework()
    run(first, names := {"live": live, "model": model})
    with names["gate"] as gate:
        run(start, names)
        asyncio.run(approve(live, gate.collect("customer-79", framework.__name__), arguments={"percent": 20}))
        run(resume, names)
    assert "Sent a coupon for 20%." in str(transcript(names["run"]))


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
