"""`run --workers`: real processes on a real broker."""

import asyncio
import json
import os
import re
import sys
from collections import Counter
from functools import partial
from signal import SIGINT, SIGKILL, SIGSTOP

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from secondpass.agents.critic import CriticSettings
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.monitoring.metrics import Metrics
from secondpass.ops.runtime import supervisor
from secondpass.ops.runtime.link import Link
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.audit import Settings
from secondpass.streams.gate.options import GateOptions
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import Topics
from tests.ops.operating.policies import refund, write_policy
from tests.ops.operating.servers import get, receiver
from tests.ops.operating.stand_in_worker import live
from tests.support.kafka import Reader, produce
from tests.support.model import ModelServer
from tests.support.processes import free_port, run_cli, wait_for
from tests.support.service import READY, service


def processes(command):
    """The latest of each worker."""
    return {int(n): int(pid) for n, pid in re.findall(r"worker (\d+) is process (\d+)", command.output)}


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def by_worker(port, name):
    families = text_string_to_metric_families(get(f"http://127.0.0.1:{port}/metrics")[1])
    samples = [sample for family in families for sample in family.samples]
    assert len({(sample.name, *sorted(sample.labels.items())) for sample in samples}) == len(samples)
    sums = Counter()
    for sample in samples:
        if sample.name == f"secondpass_{name}":
            sums[sample.labels.get("worker")] += sample.value
    return dict(sums)


def test_shares_add_up_to_the_total_and_none_is_empty():
    for workers in range(1, 12):
        for total in range(workers, 40):
            shares = [Link(number, workers, None).share(total) for number in range(1, workers + 1)]
            assert sum(shares) == total and 1 <= min(shares) >= max(shares) - 1


@pytest.mark.parametrize(
    ("flags", "setting"),
    [
        (["--critic-concurrency", 2], "--critic-concurrency"),
        (["--role", "gate", "--max-reviews", 2], "--max-reviews"),
        (["--service", "bank=http://127.0.0.1:1"], "SECONDPASS_SERVICE_BANK_CONCURRENCY"),
    ],
)
def test_a_total_that_cannot_be_shared_is_refused(tmp_path, broker, prefix, flags, setting):
    env = {"SECONDPASS_WORKERS": 3, "SECONDPASS_SERVICE_BANK_CONCURRENCY": 2}
    done = run_cli("run", "--policy", write_policy(tmp_path), "--broker", broker, "--prefix", prefix, *flags, env=env)
    assert done.returncode == 2 and f"{setting} is 2 in all, too few for 3 workers" in done.stderr


def test_workers_act_as_one_gate_through_a_crash_a_push_and_ctrl_c(broker, prefix, tmp_path):
    port = free_port()
    with ModelServer() as model, receiver() as chat, Reader(broker, f"{prefix}.feedback") as feedback:
        flags = ["--workers", 3, "--monitor", port, "--json", "--critic-timeout", "60s", "--session-timeout", "3s"]
        flags += ["--erasable", "--state-dir", tmp_path / "state"]
        env = {"SECONDPASS_CRITIC_CONCURRENCY": 3, "CHAT_URL": chat.url}
        with service(broker, prefix, write_policy(tmp_path), *flags, *model.flags, env=env) as command:
            assert "starting 2 of 3 workers" in command.output
            assert get(f"http://127.0.0.1:{port}/readyz")[0] == 200
            wait_for(lambda: by_worker(port, "partitions_answering") == {"1": 1, "2": 1})
            model.delay(0.1)
            produce(broker, f"{prefix}.proposed", [refund(str(number)) for number in range(20)])
            feedback.wait_for_count(20)
            assert model.peak <= 3
            wait_for(lambda: sum(by_worker(port, "verdicts_total").values()) == 20)

            os.kill(processes(command)[1], SIGKILL)
            wait_for(lambda: get(f"http://127.0.0.1:{port}/readyz")[0] == 503)
            assert get(f"http://127.0.0.1:{port}/healthz")[0] == 200
            wait_for(lambda: by_worker(port, "partitions_answering") == {"1": 1, "2": 1})
            assert by_worker(port, "worker_restarts_total") == {"1": 1, "2": 0}

            queues = {"general": {"sla": "1h"}, "finance": {"sla": "1h", "webhook_env": "CHAT_URL"}}
            pushed = write_policy(tmp_path, "pushed.yaml", queues=queues)
            done = run_cli("policy", "push", pushed, "--broker", broker, "--prefix", prefix, "--by", "admin")
            assert done.returncode == 0, done.stderr
            produce(broker, f"{prefix}.proposed", [refund("large", 980)])
            wait_for(lambda: by_worker(port, "webhook_calls_total") == {None: 1})

            os.killpg(command.pid, SIGINT)  # As a terminal sends it.
            assert command.wait() == 0
        verdicts = [record.json for record in feedback.read_to_end()]
    assert Counter(verdict["outcome"] for verdict in verdicts) == {"execute": 20, "escalate": 1}
    assert len(chat.requests) == 1
    lines = [json.loads(line) for line in command.output.splitlines()]
    assert [line.get("worker") for line in lines if line["message"].startswith(READY)] == [None]
    assert {line["worker"] for line in lines[-2:] if "gave up partition" in line["message"]} == {1, 2}
    assert {line.get("worker") for line in lines if "unsafe for production" in line["message"]} == {None}


def test_a_workers_refusal_ends_the_command_once_and_drains_the_rest(broker, prefix, tmp_path):
    policy = write_policy(tmp_path)
    with service(broker, prefix, policy, "--workers", 2, "--role", "gate") as command:
        policy.write_text("version: 1\nactions: 7\n")
        os.kill(processes(command)[2], SIGKILL)
        assert command.wait() == 2
        assert all(map(gone, processes(command).values()))
    alone = run_cli("run", "--policy", policy, "--broker", broker, "--prefix", prefix)
    assert command.output.endswith(alone.stderr) and command.output.count("error: ") == 1
    assert re.search(r"\[worker 1\] .* gave up partition", command.output)


def test_workers_end_with_a_supervisor_that_is_killed(broker, prefix, tmp_path):
    with service(broker, prefix, write_policy(tmp_path), "--workers", 2, "--role", "critic") as command:
        assert command.output.count("no model is set") == 1
        if sys.platform == "linux":
            os.kill(processes(command)[1], SIGSTOP)
        assert command.kill() == -SIGKILL
        wait_for(lambda: [gone(pid) for pid in processes(command).values()] == [True, True])


async def test_an_outage_or_a_stuck_worker_is_retried_ever_more_slowly_and_a_refusal_is_not(
    broker, prefix, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("PYTHONSAFEPATH", "")  # So that it is put back.
    (lives := tmp_path / "lives").mkdir()
    work = partial(live, lives, ["freeze", ("Kafka is away", False), ("the state is another gate's", True)])
    rulebook = Rulebook.load(write_policy(tmp_path))
    options = GateOptions(Cluster(broker, Topics(prefix)), rulebook, Settings())
    command = supervisor.Supervisor(1, work, Metrics(rulebook.policy, "gate"), options, CriticSettings(), partitions=1)
    running = asyncio.create_task(command.run(asyncio.Event()))
    await command.started.wait()
    monkeypatch.setattr(supervisor, "SILENCE", 0.5)
    monkeypatch.setattr(supervisor, "_LATE", 0.25)
    (tmp_path / "started").touch()
    while "worker 1 has been silent" not in caplog.text:
        await asyncio.sleep(0.02)
    monkeypatch.setattr(supervisor, "SILENCE", 60)  # The next may take long to start.
    with pytest.raises(Failure, match="another gate's"):
        await running
    assert re.findall(r"starts again in (\S+) s: (exit code|.*)", caplog.text) == [
        ("0.5", "exit code"),
        ("1", "Kafka is away"),
    ]
