"""The quickstart's own files and commands, from an empty folder. Only the broker, the prefix and the port are ours."""

import json
import re
import shlex
import sys
from contextlib import ExitStack
from urllib.request import ProxyHandler, Request, build_opener

from tests.adoption.shop import ROOT
from tests.support.kafka import read_all
from tests.support.processes import CLI, Process, wait_for
from tests.support.service import READY

PAGE = (ROOT / "docs" / "quickstart.md").read_text()
PROGRAMS = {"secondpass": CLI, "python": [sys.executable]}
IMPORTS = "from secondpass import Cluster, Topics\n"


def blocks(language):
    return [block.splitlines() for block in re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.M | re.S)]


def write_files(folder, broker, prefix):
    for name, text in re.findall(r"^`(\w+\.\w+)`[^`]*```\w+\n(.*?)^```", PAGE, re.M | re.S):
        if name.endswith(".py"):
            assert text.count("9092") == 1
            text = IMPORTS + text.replace('"127.0.0.1:9092"', f"Cluster({broker!r}, Topics({prefix!r}))")
        (folder / name).write_text(text)


def ask(url, body=None):
    request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
        return json.load(response)


def printed(process):
    assert process.wait() == 0, process.output
    return process.output


def test_a_stopped_refund_is_corrected_paid_once_and_replayed(broker, prefix, tmp_path):
    _install, (kafka, gate, console, executor, agent), checks = blocks("sh")
    [told] = blocks("text")
    assert kafka == "secondpass kafka"  # The tests' broker stands in for it.
    write_files(tmp_path, broker, prefix)
    settings = {"SECONDPASS_BROKER": broker, "SECONDPASS_PREFIX": prefix, "SECONDPASS_CONSOLE_PORT": 0}

    with ExitStack() as terminals:

        def start(line):
            program, *arguments = shlex.split(line)
            return terminals.enter_context(Process([*PROGRAMS[program], *arguments], env=settings, cwd=tmp_path))

        start(gate).wait_for_line(READY)
        serving, _, waiting = map(start, (console, executor, agent))
        url = serving.wait_for_line(r"http://\S+")[0]
        [case] = wait_for(lambda: ask(f"{url}/api/cases")["cases"], what=lambda: f"a case after:\n{waiting.output}")
        assert (case["queue"], waiting.running) == ("finance", True)
        assert not (tmp_path / "payments.db").exists()

        seen = {key: case[key] for key in ("subject", "id", "digest", "revision")}
        ask(f"{url}/api/resolve", seen | {"decision": "approve", "arguments": {"order_id": "A-1", "amount": 98}})
        assert printed(waiting).splitlines() == told
        assert printed(start(agent)).splitlines() == told
        payments, story, replay = map(printed, [start(line) for line in checks])

    assert f"prints `{payments.strip()}`" in PAGE
    assert len(read_all(broker, f"{prefix}.execute")) == 1
    assert re.search(r"980.*above-order-total.*corrected to .*Paid 98\..*A repeat", story, re.S)
    assert re.search(r"Replayed \d+ records: the same", replay)
    assert {path.name for path in tmp_path.iterdir()} == {"policy.yaml", "agent.py", "pay.py", "payments.db"}
