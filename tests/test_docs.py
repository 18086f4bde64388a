"""The docs name only pages, headings, commands and flags that exist."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from secondpass.ops.cli import app
from tests.support.processes import run_cli

ROOT = Path(__file__).resolve().parents[1]
README = ROOT / "README.md"
PAGES = [README, ROOT / "examples" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
CLI = get_command(app)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return [code for name, code in FENCED.findall(page.read_text()) if name == language]


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def invocations(page):
    """What follows `secondpass` in shell blocks, indented blocks and inline code."""
    code = [*blocks(page, "sh"), *blocks(page, ""), *re.findall(r"^    (.+)", prose(page), re.M)]
    code += re.findall(r"`([^`]+)`", prose(page))
    lines = "\n".join(code).replace("\\\n", " ")
    return re.findall(r"(?:^|[|&;] )(?:\w+=\S+ )*(?:\S*bin/)?secondpass +([^|&;#\n]+)", lines, re.M)


def unknown_word(invocation):
    command, words = CLI, shlex.split(invocation)
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        name = words.pop(0)
        if (command := command.commands.get(name)) is None:
            return name
    flags = {"--help"} | {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    ours = words[: words.index("--")] if "--" in words else words
    used = (match[0] for word in ours if (match := re.match(r"--?[a-z][\w-]*", word.lstrip("["))))
    return next((flag for flag in used if flag not in flags), None)


@every_page
def test_every_relative_link_resolves(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    assert [link for link in links if not resolves(page, link)] == []


@every_page
def test_every_command_and_flag_exists(page):
    assert {line: word for line in invocations(page) if (word := unknown_word(line))} == {}


def test_a_wrong_command_flag_or_link_would_be_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A title\n\n`secondpass rnu`\n\n    KEY=1 secondpass audit replya\n\n"
        "```sh\ntrue && .venv/bin/secondpass queue list \\\n  --json --nope\n```\n"
    )
    assert set(map(unknown_word, invocations(page))) == {"rnu", "replya", "--nope"}
    assert [resolves(page, link) for link in ("page.md#a-title", "#other", "other.md")] == [True, False, False]


def test_the_readmes_policy_loads(tmp_path):
    [policy] = blocks(README, "yaml")
    (tmp_path / "policy.yaml").write_text(policy)
    refund = '{"id": "r", "subject": "s", "action": "refund", "arguments": {"amount": 980}, '
    refund += '"facts": {"order": {"total": 98}}}'
    result = run_cli("check", "--policy", tmp_path / "policy.yaml", "--rules-only", "-", input=refund)
    assert result.returncode == 0, result.stderr
    assert '"reason":"rule"' in result.stdout


def test_ci_runs_the_readmes_test_command():
    [command] = [line for block in blocks(README, "sh") for line in block.splitlines() if line.endswith("pytest")]
    script = (ROOT / ".ci" / "run").read_text()
    # CI may differ in how much it prints, and in nothing else.
    script = re.sub(r" (--quiet|--durations=\d+|-ra)\b", "", script)
    steps = re.sub(r"^check ", ".venv/bin/", script, flags=re.M).splitlines()
    assert [step for step in steps if step in command.split(" && ")] == command.split(" && ")


def test_the_readmes_tool_is_stopped(tmp_path, monkeypatch, capsys):
    [policy], [program] = blocks(README, "yaml"), blocks(README, "python")
    (tmp_path / "policy.yaml").write_text(policy)
    monkeypatch.chdir(tmp_path)
    exec(program, names := {})
    names["gate"].close()
    assert "above-order-total" in (printed := capsys.readouterr().out) or "args.amount > facts.order.total" in printed


def test_the_readme_links_every_page():
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"docs/{page.name}" not in README.read_text()] == []
