"""`secondpass init`: a policy to start from, and proposals to try it on."""

import os
import shlex
import sys
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Annotated

import typer

from secondpass.ops.commands.options import AsJson, option
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import printable
from secondpass.schemas import wire

POLICY, PROPOSALS = "policy.yaml", "proposals.jsonl"


def init(
    directory: Annotated[Path, typer.Argument(file_okay=False, help="Made if it is missing.")] = Path(),
    tools: Annotated[
        Path | None,
        option("tools", "Draft the policy from a JSON file of OpenAI, Anthropic, Gemini, Bedrock or MCP tools."),
    ] = None,
    template: Annotated[
        str | None, option("template", "Start from a ready policy: coding-agent.", metavar="NAME")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a first policy, and proposals to try it on.

    It never overwrites a file. A tool that cannot be read is named and left out, so its calls escalate.

    Example: secondpass init my-gate --tools tools.json
    """
    if tools and template:
        raise Failure("give either --tools or --template, not both")
    texts, left_out = _draft(tools) if tools else (_template(template), [])
    if present := [str(directory / name) for name in texts if os.path.lexists(directory / name)]:
        raise Failure(f"{' and '.join(present)} would be overwritten, so nothing was written; name another directory")
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        with (directory / name).open("x", encoding="utf-8") as file:
            file.write(text)
    for fault in left_out:
        print(printable(f"Left out: {fault}"), file=sys.stderr)
    policy, proposals = str(directory / POLICY), str(directory / PROPOSALS)
    if as_json:
        report = {"policy": policy, "proposals": proposals if PROPOSALS in texts else None}
        print(wire.dumps(report | ({"left_out": left_out} if left_out else {})).decode())
    else:
        written = " and ".join(str(directory / name) for name in texts)
        trial = ["check", "--rules-only", proposals] if PROPOSALS in texts else ["lint"]
        command = shlex.join(["secondpass", trial[0], "--policy", policy, *trial[1:]])
        print(printable(f"Wrote {written}. To try it:\n\n  {command}", multiline=True))


def _template(name: str | None) -> dict[str, str]:
    starter = files("secondpass.ops.starter")
    if name is None:
        return {each: starter.joinpath(each).read_text("utf-8") for each in (POLICY, PROPOSALS)}
    folders: dict[str, Traversable] = {
        folder.name: folder for folder in starter.joinpath("templates").iterdir() if folder.joinpath(POLICY).is_file()
    }
    if name not in folders:
        raise Failure(f"there is no template {name!r}; choose from {', '.join(sorted(folders))}")
    return {file.name: file.read_text("utf-8") for file in sorted(folders[name].iterdir(), key=str) if file.is_file()}


def _draft(path: Path) -> tuple[dict[str, str], list[str]]:
    from secondpass.ops.starter.draft import draft_policy, draft_proposals, fault_of
    from secondpass.ops.starter.tools import read_tools

    read, left_out = read_tools(path)
    faults = {tool.name: fault for tool in read if (fault := fault_of(tool))}
    left_out += [f"{name!r} does not make a valid action: {fault}" for name, fault in faults.items()]
    if not (tools := [tool for tool in read if tool.name not in faults]):
        raise Failure("\n".join([f"{path} defines no tools that can be read, so nothing was written", *left_out]))
    return {POLICY: draft_policy(tools, left_out), PROPOSALS: draft_proposals(tools)}, left_out
