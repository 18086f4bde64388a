"""Programs whose job is to start another, and how to find that other in their arguments."""

import getopt
import re
from dataclasses import dataclass, field

from secondpass.agents.rules.paths import Unknowable
from secondpass.agents.rules.shell.words import UnknownWord

_UV_FLAGS = "frozen locked no-sync no-dev no-project all-extras all-groups offline quiet extra= group= python= package="
_UV_FLAGS += " active dev isolated no-cache all-packages with="
_OPTIONS = {
    "sudo": ("AbEHknPSu:g:p:", "preserve-env set-home non-interactive stdin user= group= prompt="),
    "doas": ("nu:", ""),
    "env": ("i0vu:C:", "ignore-environment null unset= chdir="),
    "command": ("pvV", ""),
    "builtin": ("", ""),
    "exec": ("cla:", ""),
    "time": ("pvf:", "portability verbose format="),
    "nohup": ("", ""),
    "setsid": ("cfw", "ctty fork wait"),
    "nice": ("n:", "adjustment="),
    "ionice": ("tc:n:", "class= classdata="),
    "stdbuf": ("i:o:e:", "input= output= error="),
    "timeout": ("vk:s:", "foreground preserve-status verbose kill-after= signal="),
    "busybox": ("", ""),
    "xargs": ("0rtxa:d:E:I:L:n:P:s:", "null no-run-if-empty verbose arg-file= delimiter= max-args= max-procs="),
    "npx": ("y", "yes no-install"),
    "uv run": ("qp:", _UV_FLAGS),
    **dict.fromkeys(
        ("poetry run", "pipenv run", "pdm run", "bundle exec", "npm exec", "pnpm exec", "yarn exec"), ("", "")
    ),
}
"""For getopt. An option that is not here could take a value or change what runs, so it makes the line unknown."""
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}
_NOT_FOLLOWED = re.compile(
    # These take commands in ways of their own, change what later words mean, or are syntax that the parser missed.
    r"su|runuser|pkexec|chroot|nsenter|unshare|flock|parallel|watch|script|strace|ltrace|taskset|chrt|fish|t?csh|pwsh"
    r"|alias|trap|shopt|setopt|enable|hash|let|fc|popd|coproc|noglob|nocorrect|repeat"
    r"|if|then|elif|else|fi|for|select|while|until|do|done|case|esac|function|[{}!]|\[\[|\]\]"
)
IN_THIS_SHELL = {"command", "builtin", "time", "eval"}


@dataclass
class Launch:
    """What one program is given for itself, and what it starts."""

    own: list[str]
    commands: list[list[str]] = field(default_factory=list)
    script: str | None = None
    assigned: list[str] = field(default_factory=list)
    directory: str | None = None


def launch(program: str, args: list[str], stdin: str | None) -> Launch:
    """`stdin` is the text of a here-document or here-string, if the program is given one that is known."""
    if _NOT_FOLLOWED.fullmatch(program):
        raise Unknowable(f"what {program} would run")
    if program in _SHELLS:
        return _shell(program, args, stdin)
    if program == "eval":
        return Launch([], script=" ".join(_known(args, program)))
    if program == "find":
        return _find(args)
    if args and (name := f"{program} {args[0]}") in _OPTIONS:
        found = _after_options(name, args[1:])
        found.own.insert(0, args[0])
        return found
    return _after_options(program, args) if program in _OPTIONS else Launch(args)


def _known(words: list[str], program: str) -> list[str]:
    if unknown := [word for word in words if isinstance(word, UnknownWord)]:
        raise Unknowable(f"what {program} would run, since that depends on {str(unknown[0])!r:.60}")
    return words


def _after_options(name: str, args: list[str]) -> Launch:
    short, long = _OPTIONS[name]
    try:
        pairs, rest = getopt.getopt(args, short, [*long.split(), "help", "version"])
    except getopt.GetoptError as error:
        raise Unknowable(f"what {name} would run with the option {error.opt!r:.30}") from None
    options, assigned = dict(pairs), []
    if name == "timeout":
        rest = rest[1:]
    own = _known(args[: len(args) - len(rest)], name)
    while name in ("env", "sudo", "time") and rest and "=" in rest[0]:
        assigned.append(_known(rest[:1], name)[0].partition("=")[0])
        rest = rest[1:]
    if name == "command" and options.keys() & {"-v", "-V"}:
        return Launch(args)
    if name == "xargs":
        mark, rest = options.get("-I"), rest or ["echo"]
        rest = [UnknownWord(word) if mark in word else word for word in rest] if mark else [*rest, UnknownWord("...")]
    directory = options.get("-C", options.get("--chdir")) if name == "env" else None
    return Launch(own, [rest] if rest else [], assigned=assigned, directory=directory)


def _shell(program: str, args: list[str], stdin: str | None) -> Launch:
    letters, at = "", 0
    while at < len(args) and args[at][:1] in ("-", "+"):
        option, at = args[at], at + 1
        if option in ("--version", "--help"):
            return Launch(args)
        if option in ("-", "--"):
            break
        if not re.fullmatch(r"[-+][celnsuvx]*o?|--(login|noprofile|norc|posix)", option):
            raise Unknowable(f"what {program} would run with the option {option!r:.30}")
        if not option.startswith("--"):
            letters, at = letters + option, at + option.endswith("o")
    _known(args[: at + 1], program)
    if "c" in letters and at < len(args):
        return Launch(args[:at], script=args[at])
    if at < len(args) and "s" not in letters and not args[at].startswith(("/dev/", "/proc/")):
        return Launch(args)  # A script in a file is a program like any other.
    if stdin is None or at < len(args):
        raise Unknowable(f"what {program} would read from its input and run")
    return Launch(args, script=stdin)


def _find(args: list[str]) -> Launch:
    _known(args, "find")  # Any of them could be -exec.
    found, words = Launch([]), iter(args)
    for word in words:
        found.own.append(word)
        if word in ("-execdir", "-okdir"):
            raise Unknowable(f"in which folders find {word} would run its command")
        if word in ("-exec", "-ok"):
            command: list[str] = []
            for each in words:
                if each == ";" or (each == "+" and command[-1:] == ["{}"]):
                    break
                command.append(UnknownWord(each) if "{}" in each else each)
            found.commands += [command] if command else []
    return found
