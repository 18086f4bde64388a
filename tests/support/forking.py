"""Starts our own programs by forking a process that has already imported them.

Importing takes most of a short command's time, and the tests start hundreds. Each is still a process of its own, with
its own arguments, environment, directory, files, signals and exit code. The docs' tests start the command afresh.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

_PRELOADED = (
    "ops.audit.export ops.audit.replay ops.audit.verify ops.commands.app ops.commands.run ops.console.server "
    "ops.evaluation.report ops.local ops.proposals.checker ops.runtime.worker ops.serve.api streams.critic.worker"
)
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")
_ROOT = Path(__file__).resolve().parents[2]

_context = multiprocessing.get_context("forkserver")
_first_environment = dict(os.environ)


def can_fork(command, env):
    """Only under pytest, since benchmarks measure start-up and memory."""
    changed = (name for name, value in env.items() if value != _first_environment.get(name))
    if any(name.startswith(_READ_AT_START) for name in changed):
        return False
    ours = command[:2] == [sys.executable, "-P"] and (command[2] == "-m" or command[2].endswith(".py"))
    return ours and "PYTEST_CURRENT_TEST" in os.environ


class Forked:
    """As much of `subprocess.Popen` as the tests use. The three streams are paths."""

    def __init__(self, command, env, cwd, stdin, stdout, stderr):
        _context.set_forkserver_preload([__name__, *(f"secondpass.{name}" for name in _PRELOADED.split())])
        streams = [str(path) for path in (stdin, stdout, stderr)]
        self._process = _context.Process(target=_run, args=(command[2:], env, str(cwd or Path.cwd()), streams))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()


def _run(arguments, env, cwd, streams):
    gc.freeze()  # A collection would touch, and so copy, every page that the parent filled.
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:] = [entry for entry in sys.path if entry and Path(entry) != _ROOT]
    sys.stdin.close()
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
        os.set_inheritable(number, True)
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stdout.reconfigure(line_buffering=True)
    try:
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            runpy.run_module(arguments[1], run_name="__main__")
        else:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # multiprocessing would skip them.
