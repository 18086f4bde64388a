"""The subcommands of `secondpass`, and what becomes of their errors.

Exit codes: 0 done, 1 checked and found wanting, 2 could not do it, 130 interrupted, 141 the reader of stdout left.
"""

import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from secondpass.ops.terminal.failure import Failure

GROUPS = {
    "Getting started": ("demo", "init", "kafka"),
    "For policy authors": ("check", "lint", "eval", "eval-rows", "calibrate", "learn", "backtest", "policy"),
    "For agent developers": ("hook", "mcp", "serve", "propose", "experience", "schemas"),
    "For reviewers": ("console", "queue"),
    "For operators": ("run", "doctor", "pause", "resume", "parked", "tail", "topics", "grow", "acls"),
    "For auditors": ("audit", "report", "erase"),
}
"""A command NAME is the attribute NAME of `commands/NAME.py`: a function, or a `typer.Typer` of subcommands."""


class _LazyCommands(Mapping[str, Any]):
    """Imports a command when it is asked for, so that running one does not load the others."""

    def __init__(self, loaded: Mapping[str, Any]) -> None:
        self._groups = {name: group for group, names in GROUPS.items() for name in names}
        self._loaded = dict(loaded)

    def get(self, name: str, default: Any = None) -> Any:
        # Mapping's own would take a KeyError in the command's module for "no such command".
        return self[name] if name in self._groups or name in self._loaded else default

    def __getitem__(self, name: str) -> Any:
        if name not in self._loaded:
            group, attribute = self._groups[name], name.replace("-", "_")
            command = getattr(import_module(f"secondpass.ops.commands.{attribute}"), attribute)
            holder = typer.Typer(pretty_exceptions_enable=False)
            if isinstance(command, typer.Typer):
                holder.add_typer(command, name=name, rich_help_panel=group)
            else:
                holder.command(name, rich_help_panel=group)(command)
            self._loaded[name] = typer.main.get_group(holder).commands[name]
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._groups)

    def __len__(self) -> int:
        return len(self._groups)


class _Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _LazyCommands(self.commands)  # type: ignore[assignment]

    def invoke(self, ctx: Any) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            # Caught here because typer would exit 1. Python flushes again as it exits, so give it somewhere to write.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(141) from None


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"secondpass {version('secondpass')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """A fail-closed review gate for AI agents' actions, on Kafka.

    Each command's own --help has its options and an example. To see the gate at work, run `secondpass demo`.
    """


def explain(error: BaseException) -> str | None:
    """The message for an error that users can cause, or None for a bug of ours."""
    if isinstance(error, Failure):  # The usual case, which need not wait for the imports below.
        return str(error)
    from aiokafka.errors import KafkaConnectionError, KafkaError

    from secondpass.agents.engine.core import Incompatible
    from secondpass.agents.lookups import ServiceError
    from secondpass.schemas.policy_file import PolicyError
    from secondpass.streams.kafka.cluster import NoGate

    match error:
        case BaseExceptionGroup():
            messages = [explain(inner) for inner in error.exceptions]
            return None if None in messages else "\n".join(dict.fromkeys(filter(None, messages)))
        case PolicyError() | Incompatible() | NoGate() | ServiceError():
            return str(error)
        case KafkaConnectionError():
            return f"cannot reach Kafka ({error}). See `secondpass doctor`; `secondpass kafka` starts a local one."
        case KafkaError():
            return f"Kafka: {error}"
        case OSError() if error.filename and error.strerror:
            return f"{error.filename}: {error.strerror}"
        case OSError():
            return str(error) or type(error).__name__
    return None


def run() -> None:
    try:
        app(prog_name="secondpass")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        from secondpass.ops.terminal.output import printable

        message = explain(error)
        report = traceback.format_exc().rstrip() if message is None else f"error: {message}"
        print(printable(report, multiline=True), file=sys.stderr)
        sys.exit(2)
