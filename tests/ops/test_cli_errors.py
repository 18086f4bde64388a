import json
import logging
import os
import subprocess
import sys
from importlib.metadata import version

import pytest
from aiokafka.errors import KafkaConnectionError, TopicAuthorizationFailedError

from secondpass.ops import cli
from secondpass.ops.runtime.process import _PlainLines
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import printable
from secondpass.ops.terminal.verdicts import Printer
from secondpass.schemas.policy_file import PolicyError
from tests.support.processes import run_cli


@pytest.fixture
def fail_with(monkeypatch, capsys):
    """Run a command that raises an error. Returns the exit code and stderr."""

    def run(error):
        monkeypatch.setattr(cli.app, "registered_commands", [])
        monkeypatch.setattr(sys, "argv", ["secondpass", "fail"])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it.

        @cli.app.command()
        def fail():
            raise error

        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (Failure("no such \x1b[2Jqueue"), r"no such \x1b[2Jqueue"),
        (PolicyError("p.yaml:1: one\np.yaml:2: two"), "p.yaml:1: one\np.yaml:2: two"),
        (FileNotFoundError(2, "No such file", "p.yaml"), "p.yaml: No such file"),
        (KafkaConnectionError("refused"), "cannot reach Kafka"),
        (TopicAuthorizationFailedError("audit"), "Kafka: "),
        (ExceptionGroup("tasks", [Failure("inside a task")]), "inside a task"),
    ],
)
def test_expected_error_is_a_message_and_exit_2(fail_with, error, message):
    code, stderr = fail_with(error)
    assert code == 2
    assert stderr.startswith(f"error: {message}")


def test_bug_keeps_its_traceback_and_never_reads_as_a_failed_check(fail_with):
    code, stderr = fail_with(ExceptionGroup("tasks", [Failure("expected"), KeyError("bug")]))
    assert code == 2
    assert "Traceback" in stderr


def test_ctrl_c_is_quiet(fail_with):
    assert fail_with(KeyboardInterrupt()) == (130, "")


@pytest.mark.parametrize("size", [1, 100_000])
def test_closed_pipe_is_quiet(size):
    script = f"from secondpass.ops import cli; cli.app.command('say')(lambda: print('x' * {size})); cli.main()"
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as stdout:
        result = subprocess.run([sys.executable, "-c", script, "say"], stdout=stdout, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")


def test_version_is_the_installed_one():
    assert run_cli("--version").stdout == f"secondpass {version('secondpass')}\n"


def test_untrusted_text_cannot_steer_the_terminal():
    assert printable("a\x1b[2J\x9b\r\n\u202e\u200b\ud800") == r"a\x1b[2J\x9b\r\n\u202e\u200b\ud800"
    assert printable("退款 für Zoë\n\tok", multiline=True) == "退款 für Zoë\n\tok"


def test_json_output_cannot_steer_the_terminal_either(capsys):
    value = {"note": "\x9b2J\x7f\u202e 退款 \U0001f4b8 \\", "amount": 98.5}
    Printer(as_json=True).json(value)
    line = capsys.readouterr().out.removesuffix("\n")
    assert line.isascii() and line.isprintable()
    assert json.loads(line) == value


def test_a_logged_exception_cannot_steer_the_terminal():
    error = ValueError("no such \x1b[2Jqueue")
    logged = _PlainLines().format(logging.makeLogRecord({"msg": "failed", "exc_info": (ValueError, error, None)}))
    assert logged == "failed\nValueError: no such \\x1b[2Jqueue"
