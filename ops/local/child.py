"""A child process that cannot outlive us."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# The kernel closes our end of the pipe however we die, `kill -9` included; `read` then returns.
_WATCHDOG = ("/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0")


class Child:
    """Runs a command in the process group of a watchdog, which kills that group once we are gone.

    Being outside our own group, the command is also spared the terminal's Ctrl-C: it stops when we say so.
    """

    def __init__(self, command: Sequence[str], directory: Path, log: Path) -> None:
        self._watchdog = subprocess.Popen(
            _WATCHDOG, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
        )
        try:
            with log.open("ab") as output:
                self.process = subprocess.Popen(
                    command,
                    cwd=directory,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self._watchdog.pid,
                )
        except BaseException:
            self._dismiss_watchdog()
            raise

    def end(self, grace: float = 0) -> None:
        """Give the process `grace` seconds to obey SIGTERM, then kill it. It is gone when this returns."""
        try:
            if grace:
                self.process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(grace)
        finally:
            self.process.kill()
            self.process.wait()
            self._dismiss_watchdog()

    def _dismiss_watchdog(self) -> None:
        with self._watchdog:  # Closes the pipe and reaps.
            self._watchdog.kill()
