"""The `secondpass` command: its subcommands, and what becomes of their errors.

Exit codes: 0 done, 1 checked and found wanting, 2 could not do it, 130 interrupted, 141 the reader of stdout left.
"""

import os
import sys
import traceback
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import printable


class _Commands(TyperGroup):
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
    """A fail-closed review gate for AI agents' actions, on Kafka."""


def _register(name: str) -> None:
    """Add `commands/NAME.py`, whose attribute NAME is a function, or a `typer.Typer` of subcommands."""
    command = getattr(import_module(f"secondpass.ops.commands.{name}"), name)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name)
    else:
        app.command(name.replace("_", "-"))(command)


_register("run")
_register("console")
_register("queue")
_register("pause")
_register("resume")
_register("experience")
_register("demo")
_register("init")
_register("serve")
_register("mcp")
_register("parked")
_register("doctor")
_register("topics")
_register("acls")
_register("kafka")
_register("check")
_register("propose")
_register("tail")
_register("audit")
_register("backtest")
_register("report")
_register("eval")
_register("eval_rows")
_register("lint")
_register("schemas")


def _explain(error: BaseException) -> str | None:
    """The message for an error that users can cause, or None for a bug of ours."""
    from aiokafka.errors import KafkaConnectionError, KafkaError

    from secondpass.agents.engine.core import Incompatible
    from secondpass.schemas.policy_file import PolicyError
    from secondpass.streams.kafka.cluster import NoGate

    match error:
        case BaseExceptionGroup():
            messages = [_explain(inner) for inner in error.exceptions]
            return None if None in messages else "\n".join(dict.fromkeys(filter(None, messages)))
        case Failure() | PolicyError() | Incompatible() | NoGate():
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


def main() -> None:
    try:
        app(prog_name="secondpass")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        message = _explain(error)
        report = traceback.format_exc().rstrip() if message is None else f"error: {message}"
        print(printable(report, multiline=True), file=sys.stderr)
        sys.exit(2)
