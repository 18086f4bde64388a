"""The real CLI as a child process, and waiting for things to happen."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGTERM, default_int_handler, signal

from secondpass.ops.local import free_port
from tests.support.forking import Forked, can_fork

__all__ = ["CLI", "Process", "environment", "free_port", "run_cli", "start_cli", "wait_for"]

# -P keeps the working directory, and so the folder agents/, off the child's path.
CLI = (sys.executable, "-P", "-m", "secondpass.ops")

_INHERITED = ("SECONDPASS_CACHE_DIR", "SECONDPASS_INDEX_DIR", "SECONDPASS_MAVEN_URL")

# Run as a shell's background job, we would ignore SIGINT and pass that on to the children that we send it to.
signal(SIGINT, default_int_handler)


def wait_for(condition, timeout=60, what=None):
    """Return the first true value of `condition()`. `what` is text, or a function giving text, for the failure."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {(what() if callable(what) else what) or condition}")
        time.sleep(0.02)
    return value


def environment(extra=None):
    """Our environment without the developer's own SECONDPASS_* settings, plus `extra`."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("SECONDPASS_") or k in _INHERITED}
    return kept | {name: str(value) for name, value in (extra or {}).items()}


def run_cli(*arguments, input="", env=None, cwd=None, timeout=120):
    """Run `secondpass ARGUMENTS` to its end. Returns the CompletedProcess, with text output, whatever the exit code."""
    command, env = [*CLI, *map(str, arguments)], environment(env)
    input = input.encode() if isinstance(input, str) else input
    if can_fork(command, env):
        result = _run_forked(command, input, env, cwd, timeout)
    else:
        result = subprocess.run(command, input=input, capture_output=True, env=env, cwd=cwd, timeout=timeout)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    return result


def _run_forked(command, input, env, cwd, timeout):
    with tempfile.TemporaryDirectory(prefix="secondpass-test-") as folder:
        _, stdout, stderr = streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        for path, content in zip(streams, (input or b"", b"", b""), strict=True):
            path.write_bytes(content)
        child = Forked(command, env, cwd, *streams)
        try:
            if child.wait(timeout) is None:
                raise subprocess.TimeoutExpired(command, timeout, stdout.read_bytes(), stderr.read_bytes())
        finally:
            child.send_signal(SIGKILL)
        return subprocess.CompletedProcess(command, child.returncode, stdout.read_bytes(), stderr.read_bytes())


def start_cli(*arguments, env=None, cwd=None):
    """Start `secondpass ARGUMENTS` in the background. Use the result in a `with` block."""
    return Process([*CLI, *arguments], env=env, cwd=cwd)


class Process:
    """A child with stdout and stderr in one file. Leaving the `with` block kills it and its process group."""

    def __init__(self, command, *, env=None, cwd=None):
        self.command = [str(part) for part in command]
        descriptor, name = tempfile.mkstemp(prefix="secondpass-test-", suffix=".log")
        self.log = Path(name)
        self._last_output = None
        with open(descriptor, "wb") as log:
            if can_fork(self.command, env := environment(env)):
                self.popen = Forked(self.command, env, cwd, os.devnull, name, name)
            else:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                env = {"PYTHONUNBUFFERED": "1"} | env
                self.popen = subprocess.Popen(self.command, **streams, env=env, cwd=cwd, start_new_session=True)
        self.pid = self.popen.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def output(self):
        return self.log.read_text(errors="replace") if self._last_output is None else self._last_output

    @property
    def running(self):
        return self.popen.poll() is None

    def wait_for_line(self, pattern, timeout=90):
        """Return the first match of a regular expression in the output. Fails at once if the process ends first."""

        def found():
            running = self.running  # Before reading, or a last line could be missed.
            match = re.search(pattern, self.output, re.MULTILINE)
            assert match or running, f"exited {self.popen.returncode} without {pattern!r}:\n{self.output[-4000:]}"
            return match

        return wait_for(found, timeout, lambda: f"{pattern!r} in:\n{self.output[-4000:]}")

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self, timeout=60):
        """Return the exit code."""
        wait_for(lambda: not self.running, timeout, lambda: f"an exit after:\n{self.output[-4000:]}")
        return self.popen.returncode

    def stop(self, number=SIGTERM, timeout=60):
        """Send a signal and return the exit code."""
        self.signal(number)
        return self.wait(timeout)

    def kill(self):
        return self.stop(SIGKILL)

    def close(self):
        if self._last_output is not None:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, SIGKILL)
        self.popen.send_signal(SIGKILL)  # In its first moment it has no group of its own.
        self.popen.wait()
        self._last_output = self.output
        self.log.unlink()
        # Pytest shows this only for a test that failed.
        print(f"--- {' '.join(self.command)}\n{self._last_output[-8000:]}")
