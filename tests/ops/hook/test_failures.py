"""A host lets the call run unless the hook clearly says no, so every failure must be a block with a reason."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from typer.testing import CliRunner

from secondpass.ops.cli import app
from tests.ops.hook.events import HOSTS, TEMPLATE, event, understood
from tests.ops.operating.servers import receiver
from tests.support.processes import CLI, environment, run_cli, wait_for

PATIENT = {"SECONDPASS_HOOK_TIMEOUT": "2m"}
APPROVED = {"outcome": "execute", "executed_by": "caller", "repeat": False}


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)


def hook(host, *flags, sent=None, env=None):
    sent = json.dumps(event(host, "/project", command="ls")) if sent is None else sent
    return understood(host, run_cli("hook", "--host", host, *flags, input=sent, env=PATIENT | (env or {})))


@contextmanager
def silent_port(listening=True):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listening:
            held.listen()
            held.settimeout(60)
        yield held, f"http://127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def started(host, *flags):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*CLI, "hook", "--host", host, *map(str, flags)], env=environment(), text=True, **pipes
    ) as it:
        try:
            it.stdin.write(json.dumps(event(host, "/project", command="ls")))
            it.stdin.close()
            yield it
        finally:
            it.kill()


def outcome(host, process):
    return understood(host, subprocess.CompletedProcess([], process.wait(60), process.stdout.read(), ""))


@pytest.mark.parametrize("host", HOSTS)
def test_a_dead_gate_blocks(host):
    with silent_port(listening=False) as (_, url):
        verb, reason = hook(host, "--gate", url)
    assert verb == "deny" and "cannot be reached" in reason


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ("", "not JSON"),
        ('{"tool_name": "Bash", "tool_in', "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "not a JSON object"),
        ("{}", "tool_name"),
        ('{"tool_name": "Bash", "tool_input": "ls"}', "tool_input"),
        ('{"tool_name": "Bash", "tool_input": {}, "cwd": 7}', "cwd"),
        ('{"tool_name": "apply_patch", "tool_input": {"command": "x"}}', "names no file"),
        ('{"hook_event_name": "BeforeTool"}', "expects the event PreToolUse"),
        (" " * (17 << 20), "larger than"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_event_blocks(sent, cause):
    with silent_port(listening=False) as (_, url):
        verb, reason = hook("codex", "--gate", url, sent=sent)
    assert verb == "deny" and cause in reason


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--gate"], "--gate needs a URL"),
        (["--gate", "http://gate.invalid"], "https://"),
        (["--gate", "URL", "--polcy", "x"], "--polcy"),
        (["--gate", "URL", "--policy", "x"], "--policy"),
        (["--gate", "URL", "--timeout", "soon"], "--timeout"),
        (["--host", "other"], "--host must be one of"),
        (["--polcy", "x"], "No such option"),
        ([], "either --policy FILE or --gate URL"),
        (["--policy", "missing.yaml"], "missing.yaml"),
    ],
)
def test_bad_flags_block(flags, cause):
    with silent_port(listening=False) as (_, url):
        verb, reason = hook("gemini", *(url if flag == "URL" else flag for flag in flags))
    assert verb == "deny" and cause in reason


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("default_queue: developers", "default_queue: nobody", "policy.yaml:"),
        ("lists:\n", "limits: [{id: few, window: 1h, max_count: 1, actions: [shell]}]\nlists:\n", "Use --gate"),
    ],
)
def test_a_policy_that_cannot_be_enforced_blocks(tmp_path, old, new, cause):
    (tmp_path / "policy.yaml").write_text(TEMPLATE.read_text().replace(old, new))
    verb, reason = hook("cursor", "--policy", tmp_path / "policy.yaml")
    assert verb == "deny" and cause in reason


@pytest.mark.parametrize(
    ("module", "code", "cause"),
    [
        ("typer", "raise ImportError('half installed')", "half installed"),
        ("typer", "import os; os._exit(0)", "status 0"),
        ("typer", "import os; os.kill(os.getpid(), 9)", "status -9"),
        ("json", "raise ImportError('half installed')", "half installed"),
    ],
)
def test_a_broken_installation_blocks(tmp_path, module, code, cause):
    (tmp_path / f"{module}.py").write_text(code)
    verb, reason = hook("claude-code", "--policy", TEMPLATE, env={"PYTHONPATH": tmp_path})
    assert verb == "deny" and cause in reason


def test_a_gate_that_never_answers_blocks_in_time():
    with silent_port() as (_, url):
        verb, reason = hook("claude-code", "--gate", url, "--timeout", "200ms")
    assert verb == "deny" and "no verdict in 0.2 s" in reason


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_blocks(number):
    with silent_port() as (held, url), started("codex", "--gate", url, "--timeout", "5m") as it, held.accept()[0]:
        it.send_signal(number)
        verb, reason = outcome("codex", it)
    assert verb == "deny" and f"signal {number}" in reason


def test_judging_that_hangs_is_ended_with_the_hook(tmp_path):
    os.mkfifo(tmp_path / "policy.yaml")
    with started("gemini", "--policy", tmp_path / "policy.yaml", "--timeout", "5m") as it:
        [child] = wait_for(psutil.Process(it.pid).children)
        wait_for(lambda: "-c" in child.cmdline() and child.memory_info().rss > 20e6)
        it.terminate()
        assert outcome("gemini", it)[0] == "deny"
    wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (200, b"<html>Sign in</html>"),
        (200, b"{}"),
        (204, b""),
        (500, json.dumps(APPROVED).encode()),
        (200, json.dumps(APPROVED | {"id": "another"}).encode()),
        (202, json.dumps({"verdict": APPROVED}).encode()),
    ],
)
def test_only_the_gates_own_approval_allows(status, body):
    with receiver(lambda _: (status, body)) as server:
        assert hook("cursor", "--gate", server.url)[0] == "deny"


def test_asking_a_gate_loads_nothing_heavy():
    with silent_port(listening=False) as (_, url):
        command = [sys.executable, "-X", "importtime", *CLI[1:], "hook", "--host", "codex", "--gate", url]
        sent = json.dumps(event("codex", "/project", command="ls"))
        done = subprocess.run(command, input=sent, capture_output=True, text=True, env=environment())
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.partition("| site\n")[2].splitlines()}
    assert "secondpass.ops.hook.remote" in loaded
    assert not loaded & {"typing", "typer", "pydantic", "asyncio", "ssl", "http", "dataclasses", "hashlib", "orjson"}


def printed_command(host, *flags):
    printed = CliRunner().invoke(app, ["hook", "--host", host, *flags, "--print-settings"])
    [[entry]] = json.loads(printed.stdout)["hooks"].values()
    return entry["hooks"][0] if "hooks" in entry else entry


def run_as_host(host, line, sent):
    done = subprocess.run(line, shell=True, input=json.dumps(sent), capture_output=True, text=True, env=environment())
    return understood(host, done)


@pytest.mark.parametrize(
    ("host", "command", "expected"),
    [("claude-code", "git push", "ask"), ("codex", "git push", "deny"), ("cursor", "ls", "allow")],
)
def test_the_printed_settings_work_from_any_folder(tmp_path, monkeypatch, host, command, expected):
    (tmp_path / "it's my policy.yaml").write_text(TEMPLATE.read_text())
    monkeypatch.chdir(tmp_path)
    entry = printed_command(host, "--policy", "it's my policy.yaml", "--timeout", "2m")
    monkeypatch.chdir(tmp_path / "..")
    assert entry["timeout"] > 120
    assert run_as_host(host, entry["command"], event(host, tmp_path, command=command))[0] == expected


def test_the_printed_settings_block_once_secondpass_is_uninstalled():
    entry = printed_command("gemini", "--gate", "https://gate.invalid")
    assert entry["timeout"] > 20_000
    assert run_as_host("gemini", entry["command"].replace(sys.executable, "/gone/python"), {})[0] == "deny"


@pytest.mark.parametrize(
    ("host", "sent", "expected"),
    [
        ("claude-code", event("claude-code", "/project", command="rm -rf ~"), "deny"),
        ("claude-code", event("claude-code", "/project", command=["ls"]), "deny"),
        ("gemini", event("gemini", "/project", command="git push"), "deny"),
        ("cursor", event("cursor", "/project", command="git push"), "deny"),
        ("cursor", {"hook_event_name": "beforeShellExecution", "command": "git push", "cwd": "/project"}, "ask"),
        ("cursor", {"hook_event_name": "beforeMCPExecution", "tool_name": "Task", "tool_input": "{}"}, "ask"),
        ("cursor", {"hook_event_name": "beforeReadFile", "file_path": "/project/.env"}, "deny"),
    ],
)
def test_the_user_is_asked_only_where_the_host_obeys_and_a_person_may_approve(host, sent, expected):
    done = CliRunner().invoke(app, ["hook", "--host", host, "--policy", str(TEMPLATE)], input=json.dumps(sent))
    assert understood(host, subprocess.CompletedProcess([], done.exit_code, done.stdout, ""))[0] == expected
