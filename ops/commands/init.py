"""`secondpass init`: a policy to start from, and proposals to try it on."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from secondpass.ops.commands.options import AsJson
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import printable


def init(
    directory: Annotated[Path, typer.Argument(file_okay=False, help="Made if it is missing.")] = Path(),
    tools: Annotated[
        Path | None,
        typer.Option(envvar="SECONDPASS_TOOLS", help="Draft the policy from OpenAI, Anthropic or MCP tools, as JSON."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write policy.yaml and proposals.jsonl, ready for `check`. Never overwrites a file."""
    policy, proposals = directory / "policy.yaml", directory / "proposals.jsonl"
    if present := [str(path) for path in (policy, proposals) if os.path.lexists(path)]:
        raise Failure(f"{' and '.join(present)} would be overwritten, so nothing was written; name another directory")
    texts = _draft(tools) if tools else (_starter(policy.name), _starter(proposals.name))
    directory.mkdir(parents=True, exist_ok=True)
    for path, text in zip((policy, proposals), texts, strict=True):
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    if as_json:
        print(json.dumps({"policy": str(policy), "proposals": str(proposals)}))
    else:
        command = shlex.join(["secondpass", "check", "--policy", str(policy), "--rules-only", str(proposals)])
        print(printable(f"Wrote {policy} and {proposals}. Try them:\n\n  {command}", multiline=True))


def _starter(name: str) -> str:
    from importlib.resources import files

    return files("secondpass.ops.starter").joinpath(name).read_text("utf-8")


def _draft(path: Path) -> tuple[str, str]:
    from secondpass.agents.rules.rulebook import Rulebook
    from secondpass.ops.starter.draft import draft_policy, draft_proposals
    from secondpass.ops.starter.tools import read_tools
    from secondpass.schemas.policy_file import PolicyError, parse_policy

    tools = read_tools(path)
    policy = draft_policy(tools)
    try:
        Rulebook(parse_policy(policy)[0])
    except PolicyError as error:
        raise Failure(f"{path} does not make a valid policy, so nothing was written:\n{error}") from None
    return policy, draft_proposals(tools)
