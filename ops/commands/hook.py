"""`secondpass hook`. The entry point reaches this through `ops/hook/main.py`, which turns any failure into a block."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

import orjson
import typer

from secondpass.agents.critic.settings import CriticSettings
from secondpass.agents.lookups import Services
from secondpass.ops.commands.critic_options import critic_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import option
from secondpass.ops.commands.service_options import service_options
from secondpass.ops.hook import HookError, hosts
from secondpass.ops.hook.main import TIMEOUT, VARIABLES, seconds
from secondpass.ops.hook.remote import Gate, ask_gate
from secondpass.ops.hook.settings import FILES, settings_for
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import warn


def _option(flag: str, help: str) -> Any:
    return typer.Option(flag, envvar=VARIABLES[flag], help=help)


@with_options(critic=critic_options, services=service_options)
def hook(
    context: typer.Context,
    host: Annotated[Literal["claude-code", "codex", "cursor", "gemini"], _option("--host", "The coding agent.")],
    critic: CriticSettings,
    services: Services,
    policy: Annotated[Path | None, option("policy", "Judge here by this policy, with no Kafka.")] = None,
    gate: Annotated[
        str | None, _option("--gate", "Ask `secondpass serve` at this URL. The token is SECONDPASS_GATE_TOKEN.")
    ] = None,
    project: Annotated[Path | None, _option("--project", "The project's folder, if not the host's.")] = None,
    subject: Annotated[str | None, _option("--subject", "Whom the calls concern; USER:FOLDER if unsaid.")] = None,
    timeout: Annotated[str, _option("--timeout", "Block the call if there is no verdict by then.")] = TIMEOUT,
    wait: Annotated[str, _option("--wait", "With --gate, how much longer to wait for a reviewer.")] = "0s",
    print_settings: Annotated[
        bool, typer.Option("--print-settings", help="Print the host's settings that call this command, and exit.")
    ] = False,
) -> None:
    """Judge a coding agent's tool call before it runs.

    Reads the host's event on stdin and answers in the host's format. Any failure blocks the call.

    Example: secondpass hook --host claude-code --policy policy.yaml --print-settings
    """
    try:
        limits = seconds(timeout, "--timeout"), seconds(wait, "--wait")
        if gate and policy and _typed(context, "gate") != _typed(context, "policy"):
            gate, policy = (gate, None) if _typed(context, "gate") else (None, policy)
        if (gate is None) == (policy is None):
            raise HookError("give either --policy FILE or --gate URL")
        if policy:
            from secondpass.agents.rules.rulebook import Rulebook
            from secondpass.ops.hook import local

            rulebook = Rulebook.load(policy)
            local.require_no_memory(rulebook)
            services.require(rulebook)
            warn(rulebook.warnings)
        else:
            Gate(gate or "")
        if print_settings:
            print(f"Merge this into {FILES[host]}.", file=sys.stderr)
            settings = settings_for(host, _command(context, "policy" if policy else "gate"), sum(limits))
            print(orjson.dumps(settings, option=orjson.OPT_INDENT_2).decode())
            return
        event = hosts.read_event(host, sys.stdin.buffer.read(hosts.MAX_EVENT_BYTES + 1))
        proposal = hosts.proposal_for(host, event, _text(project), subject, _text(policy))
        if gate:
            decision = ask_gate(gate, proposal, *limits)
        else:
            import asyncio

            with redirect_stdout(sys.stderr):  # A look-up's own prints would spoil the answer.
                verdict = asyncio.run(local.judge(rulebook, proposal, critic, services))
            decision = local.decision_on(verdict, hosts.can_ask(host, event))
    except HookError as error:
        raise Failure(str(error)) from None
    print(hosts.answer(host, decision))


def _text(path: Path | None) -> str | None:
    return str(path) if path else None


def _typed(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _command(context: typer.Context, judge: str) -> list[str]:
    """This command with whole paths, since the host runs it from any folder and with its own PATH."""
    program = os.path.abspath(sys.argv[0])
    words = [program] if Path(program).stem == "secondpass" else [sys.executable, "-P", "-m", "secondpass.ops"]
    words.append("hook")
    for parameter in context.command.params:
        name = parameter.name or ""
        if name in ("host", judge) or (_typed(context, name) and name != "print_settings"):
            value = context.params[name]
            value = os.path.abspath(value) if name in ("policy", "project") else value
            if isinstance(value, bool):
                words.append((parameter.opts if value else parameter.secondary_opts)[0])
            else:
                values = value if isinstance(value, list | tuple) else [value]
                words += [word for each in values for word in (parameter.opts[0], str(each))]
    return words
