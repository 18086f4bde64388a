"""How long `secondpass hook` takes, beside a bare Python and the same requests sent from a running process.

Run alone with `python -m bench.hook`. It needs no Kafka: `serve` runs on an embedded gate.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from statistics import median

import orjson
from aiohttp.test_utils import TestServer

from bench.rig import Row
from secondpass import Embedded
from secondpass.ops.hook.hosts import proposal_for
from secondpass.ops.hook.remote import ask_gate
from secondpass.ops.serve.api import Limits, application

POLICY = str(files("secondpass.ops.starter") / "templates" / "coding-agent" / "policy.yaml")
EVENT = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "pytest -q"}, "cwd": "/shop"}
# What pip writes as the `secondpass` script.
SCRIPT = "import re, sys\nfrom secondpass.ops.cli import main\nsys.exit(main())\n"


def timings(url: str, rounds: int, folder: Path) -> dict[str, float]:
    """Medians in milliseconds. The kinds take turns, so that a busy moment slows them all alike."""
    (script := folder / "script").write_text(SCRIPT)

    def hook(*flags: str) -> None:
        command = [sys.executable, str(script), "hook", "--host", "codex", *flags]
        done = subprocess.run(command, input=orjson.dumps(EVENT), capture_output=True, check=True)
        assert done.stdout.strip() == b"{}", done.stdout

    def request() -> None:
        assert ask_gate(url, proposal_for("codex", EVENT, None, None, None), 20, 0)[0] == "allow"

    kinds: dict[str, Callable[[], object]] = {
        "bare": lambda: subprocess.run([sys.executable, "-c", "pass"], capture_output=True, check=True),
        "request": request,
        "gate": lambda: hook("--gate", url),
        "policy": lambda: hook("--policy", POLICY),
    }
    times: dict[str, list[float]] = {name: [] for name in kinds}
    for _ in range(rounds + 1):
        for name, run in kinds.items():
            started = time.perf_counter()
            run()
            times[name].append((time.perf_counter() - started) * 1000)
    return {name: median(each[1:]) for name, each in times.items()}


def measure(broker: str | None = None, rounds: int = 30) -> Iterator[Row]:
    async def serving() -> dict[str, float]:
        async with TestServer(application(Embedded(POLICY), None, Limits())) as server:
            with tempfile.TemporaryDirectory() as folder:
                return await asyncio.to_thread(timings, str(server.make_url("")), rounds, Path(folder))

    ms = asyncio.run(serving())
    ratio = (ms["gate"] - ms["request"]) / ms["bare"]
    figure = (
        f"{ratio:.1f} times ({ms['gate']:.0f} ms, of which {ms['request']:.0f} are requests, against {ms['bare']:.0f})"
    )
    yield Row("`hook --gate` less its requests, against `python -c pass`", figure, "at most 3 times", ratio <= 3)
    yield Row("`hook --policy` with the template", f"{ms['policy']:.0f} ms", "", None)


if __name__ == "__main__":
    for row in measure(rounds=int(sys.argv[1]) if sys.argv[1:] else 30):
        print(f"{row.measure}: {row.figure}")
