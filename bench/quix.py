"""A backlog of refunds that rules stop, beside Quix Streams with exactly-once."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from bench.backlog import drain
from bench.rig import ROUNDS, Rig, Row, model
from bench.workloads import Workload
from tests.support.data import ROOT
from tests.support.processes import Process
from tests.support.service import READY

VERSION = "3.28.1"
COUNT = 40_000


def python() -> Path:
    """Of an environment that has Quix Streams, whose caps on pydantic and confluent-kafka are below our pins."""
    home = user_cache_path("secondpass") / f"quixstreams-{VERSION}"
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", f"quixstreams=={VERSION}"], check=True)
        (home / "installed").touch()
    return home / "bin/python"


@contextmanager
def quix(rig: Rig, folder: str) -> Iterator[Process]:
    with Process([python(), "-P", ROOT / "bench/quix_app.py", rig.broker, rig.prefix, folder]) as process:
        process.wait_for_line(READY)
        yield process


def measure(broker: str) -> Iterator[Row]:
    workload, runs = Workload("refunds", stopped=True), {"peer": [], "in memory": [], "with `--state-dir`": []}
    with model() as (url, _):
        contenders = (
            quix,
            lambda rig, folder: rig.secondpass(url),
            lambda rig, folder: rig.secondpass(url, "--state-dir", folder),
        )
        for _ in range(ROUNDS):
            for results, start in zip(runs.values(), contenders, strict=True):
                with tempfile.TemporaryDirectory() as folder:
                    results.append(drain(broker, workload, COUNT, lambda rig, go=start, at=folder: go(rig, at)))
    peer = runs.pop("peer")
    for name, results in runs.items():
        rounds = sorted(zip(results, peer, strict=True), key=lambda pair: pair[0].rate / pair[1].rate)
        (ours, theirs), (least, *_, most) = rounds[ROUNDS // 2], [one.rate / other.rate for one, other in rounds]
        figure = f"{ours.rate / theirs.rate:.2f} times Quix Streams ({ours.rate:,.0f} against {theirs.rate:,.0f} "
        figure += f"a second; {ours.cpu * 1e6:.0f} against {theirs.cpu * 1e6:.0f} µs of CPU each; "
        figure += f"rounds from {least:.2f} to {most:.2f})"
        yield Row(f"backlog: refunds, stopped by rules, {name}", figure, "1 time", ours.rate >= theirs.rate)
