"""Makes sure that the host gets an answer. It would let the call run after a crash, a signal or too long a wait."""

from __future__ import annotations

import _thread
import json
import os
import re
import signal
import sys
import time

from secondpass.ops.hook import HookError, hosts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import Popen

TIMEOUT = "20s"
VARIABLES = {
    "--host": "SECONDPASS_HOOK_HOST",
    "--gate": "SECONDPASS_GATE",
    "--project": "SECONDPASS_PROJECT",
    "--subject": "SECONDPASS_HOOK_SUBJECT",
    "--timeout": "SECONDPASS_HOOK_TIMEOUT",
    "--wait": "SECONDPASS_HOOK_WAIT",
}
"""The flags that `--gate` takes. They are read here, since importing typer takes longer than all the rest."""
_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGALRM", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK")


def seconds(duration: str, flag: str) -> float:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)(ms|s|m|h)", duration)
    if not found:
        raise HookError(f"{flag} needs a number and a unit, as in 500ms, 20s or 5m")
    return float(found[1]) * {"ms": 0.001, "s": 1, "m": 60, "h": 3600}[found[2]]


class _Reply:
    """The first answer ends the process, whether it comes from the judging, a signal or the timer."""

    def __init__(self) -> None:
        self.host: str | None = None
        self.child: Popen[bytes] | None = None
        self._first = _thread.allocate_lock()

    def send(self, text: str) -> None:
        self._exit(1, text, 0)

    def block(self, cause: str) -> None:
        reason = f"Blocked, because the call could not be checked: {cause[:2000]}"
        if self.host in hosts.EVENTS:
            self.send(hosts.answer(self.host, ("deny", reason)))
        else:  # Every host takes this for a block.
            self._exit(2, f"secondpass: {reason}", 2)

    def block_after(self, delay: float, cause: str) -> None:
        time.sleep(delay)
        self.block(cause)

    def _exit(self, descriptor: int, text: str, code: int) -> None:
        if not self._first.acquire(blocking=False):
            return
        status = 2
        try:
            if self.child:
                self.child.kill()
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(text.encode(errors="replace") + b"\n")
            status = code
        except OSError:
            os.write(2, b"secondpass: Blocked, because the answer could not be written.\n")
        finally:
            os._exit(status)


def main(arguments: list[str]) -> None:
    """Never returns."""
    reply = _Reply()
    try:
        flags, others = _read_flags(arguments)
        reply.host = flags.get("--host")
        for name in (name for name in _SIGNALS if hasattr(signal, name)):
            signal.signal(getattr(signal, name), lambda number, _: reply.block(f"it got signal {number}"))
        reply.send(_judge(reply, arguments, flags, others))
    except HookError as error:
        reply.block(str(error))
    except BaseException as error:
        reply.block(f"{type(error).__name__}: {error}")
    while True:  # The timer is in the middle of answering.
        time.sleep(1)


def _read_flags(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    flags = {flag: os.environ[name] for flag, name in VARIABLES.items() if os.environ.get(name)}
    if any(word.partition("=")[0] == "--policy" for word in arguments):
        flags.pop("--gate", None)
    others, words = [], iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in VARIABLES:
            flags[flag] = value if equals else next(words, "")
        else:
            others.append(word)
    return flags, others


def _judge(reply: _Reply, arguments: list[str], flags: dict[str, str], others: list[str]) -> str:
    host = flags.get("--host")
    if host not in hosts.EVENTS:
        raise HookError(f"--host must be one of {', '.join(hosts.EVENTS)}")
    timeout = seconds(flags.get("--timeout", TIMEOUT), "--timeout")
    wait = seconds(flags.get("--wait", "0s"), "--wait")
    _thread.start_new_thread(reply.block_after, (timeout + wait, f"there was no verdict in {timeout + wait:g} s"))
    if sys.stdin.isatty():
        raise HookError("it reads the host's event on standard input. To set it up, add --print-settings")
    raw = sys.stdin.buffer.read(hosts.MAX_EVENT_BYTES + 1)
    event = hosts.read_event(host, raw)
    if "--gate" not in flags:
        return _in_child(reply, arguments, raw)
    if others:
        raise HookError(f"--gate does not go with {others[0].partition('=')[0]}")
    from secondpass.ops.hook.remote import ask_gate

    proposal = hosts.proposal_for(host, event, flags.get("--project"), flags.get("--subject"), None)
    return hosts.answer(host, ask_gate(flags["--gate"], proposal, timeout, wait))


def _in_child(reply: _Reply, arguments: list[str], raw: bytes) -> str:
    """The rules run native code, which no handler in its own process could interrupt or outlive."""
    from subprocess import PIPE, Popen

    command = [sys.executable, "-P", "-c", "from secondpass.ops.commands.app import run; run()", "hook", *arguments]
    environment = os.environ | {"TYPER_USE_RICH": "0", "NO_COLOR": "1"}
    reply.child = child = Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment)
    output, errors = child.communicate(raw)
    if child.returncode == 0 and output.startswith(b"{") and isinstance(json.loads(output), dict):
        return output.decode().strip()
    said = errors.decode(errors="replace").strip()
    cause = re.search(r"^[Ee]rror: (.*)", said, re.M | re.S)
    raise HookError(cause[1] if cause else said.rpartition("\n")[2] or f"judging ended with status {child.returncode}")
