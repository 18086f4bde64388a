"""An agent, `serve`, an executor and the console, all at work while their only broker goes away."""

import json
import re
import sys
import time
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

from tests.support.data import ROOT
from tests.support.kafka import Reader
from tests.support.processes import Process, start_cli, wait_for
from tests.support.service import service

_MOST_LINES = 100


def call(url, body=None):
    """The status and the JSON."""
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=90) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return error.code, json.load(error)


def done_by(process):
    return set(re.findall(r"^done (\S+)\n", process.output, re.MULTILINE))


def everything_comes_back(node, prefix, take_away, seconds=0):
    """`take_away` stops the broker. It stays away for `seconds` after `serve` has noticed, and while it starts."""
    broker = node.internal_address
    where, users = (
        ["--broker", broker, "--prefix", prefix],
        [sys.executable, "-P", Path(__file__).with_name("users.py")],
    )
    with ExitStack() as stack:
        policy = ROOT / "examples/agent/policy.yaml"
        gate = stack.enter_context(service(broker, prefix, policy, "--role", "gate", "--session-timeout", "3s"))
        serve, console = (stack.enter_context(start_cli(name, *where, "--port", 0)) for name in ("serve", "console"))
        agent, executor = (
            stack.enter_context(Process([*users, role, broker, prefix])) for role in ("agent", "executor")
        )
        serve_url, console_url = (each.wait_for_line(r"http://[\d.]+:\d+")[0] for each in (serve, console))

        def propose(percent, wait=60):
            proposal = {"id": uuid4().hex, "subject": uuid4().hex, "action": "send_coupon"}
            return call(f"{serve_url}/v1/proposals?wait={wait}", proposal | {"arguments": {"percent": percent}})

        def reject(case):
            return call(
                f"{console_url}/api/resolve",
                {"decision": "reject"} | {key: case[key] for key in ("subject", "id", "digest")},
            )

        def wait_for_work():
            before = [len(done_by(each)) for each in (agent, executor)]
            for process, count in zip((agent, executor), before, strict=True):
                wait_for(lambda: len(done_by(process)) >= count + 20, 120, lambda: process.output[-3000:])  # noqa: B023

        _, case = propose(90)
        wait_for_work()
        take_away()
        wait_for(lambda: call(f"{serve_url}/healthz")[0] == 503, what="serve to say that it is not healthy")
        until = time.monotonic() + seconds
        while True:
            assert propose(5, wait=1)[0] == 503
            if time.monotonic() > until:
                break
        node.start()

        wait_for(lambda: call(f"{serve_url}/healthz")[0] == 200)
        assert {(status, verdict["outcome"]) for status, verdict in (propose(5) for _ in range(10))} == {
            (200, "execute")
        }
        wait_for_work()
        for each in (case, propose(90)[1]):
            wait_for(lambda: each["id"] in str(call(f"{console_url}/api/cases")))  # noqa: B023
            status, receipt = reject(each)
            assert (status, receipt.get("status")) == (200, "applied"), receipt
        done = done_by(agent) | done_by(executor)
        with Reader(broker, f"{prefix}.results") as results:
            results.wait_until(lambda records: done <= {record.json["id"] for record in records})
        for process in (gate, serve, console, agent, executor):
            logged = [line for line in process.output.splitlines() if not line.startswith("done ")]
            assert process.running and "Traceback" not in process.output, "\n".join(logged[-40:])
            assert process is gate or len(logged) < _MOST_LINES, "\n".join(logged[:100])
