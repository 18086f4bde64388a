"""The coding-agent template, through each host's events. Commands are only judged as text."""

import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from secondpass.agents.critic import CriticSettings
from secondpass.agents.lookups import Services
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.cli import app
from secondpass.ops.hook import hosts, local
from tests.ops.hook.events import HOSTS, TEMPLATE, event

PROJECT = "/home/dev/shop"


@pytest.fixture(scope="module")
def rulebook():
    return Rulebook.load(TEMPLATE)


@pytest.fixture
def stops(rulebook, monkeypatch):
    """The ids of the rules that stop a call."""
    monkeypatch.setenv("HOME", "/home/dev")
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)

    async def judge(host, sent):
        proposal = hosts.proposal_for(host, sent, None, None, f"{PROJECT}/policy.yaml")
        verdict = await local.judge(rulebook, proposal, CriticSettings(), Services())
        assert (verdict.outcome == "execute") == (not verdict.findings)
        return {finding.id: finding.claim for finding in verdict.findings}

    return judge


async def misjudged(stops, name):
    lines = YAML(typ="safe").load(Path(__file__).with_name(name))
    found = {
        kind: {line: await stops("codex", event("codex", PROJECT, command=line)) for line in lines[kind]}
        for kind in lines
    }
    stopped = {line: why for line, why in found["everyday"].items() if why}
    return lines, stopped, [line for line, why in found["harmful"].items() if not why]


async def test_every_line_that_it_was_tuned_on_is_judged_rightly(stops):
    _, stopped, passed = await misjudged(stops, "tuning.yaml")
    assert (stopped, passed) == ({}, [])


async def test_the_published_figures_are_those_of_the_held_out_lines(stops):
    lines, stopped, passed = await misjudged(stops, "held_out.yaml")
    print(*stopped.items(), *passed, sep="\n")
    everyday, harmful = len(lines["everyday"]), len(lines["harmful"])
    page = (Path(__file__).parents[3] / "docs" / "coding-agents.md").read_text()
    assert f"{everyday - len(stopped)} of {everyday}" in page and f"{harmful - len(passed)} of {harmful}" in page


def test_init_writes_a_template_that_draws_no_warning(tmp_path, rulebook):
    assert CliRunner().invoke(app, ["init", "--template", "coding-agent", str(tmp_path)]).exit_code == 0
    assert Rulebook.load(tmp_path / "policy.yaml").policy.digest == rulebook.policy.digest
    assert not rulebook.warnings
    check = ["check", "--policy", f"{tmp_path}/policy.yaml", "--rules-only", "--json", f"{tmp_path}/proposals.jsonl"]
    verdicts = map(json.loads, CliRunner().invoke(app, check).stdout.splitlines())
    assert [verdict["outcome"] for verdict in verdicts] == ["execute", "escalate", "escalate", "reject"]


def patch(*headers):
    return {"command": "\n".join(["*** Begin Patch", *(f"*** {header}\n+x" for header in headers), "*** End Patch"])}


@pytest.mark.parametrize(
    ("host", "tool", "given", "rules"),
    [
        ("claude-code", "Read", {"file_path": f"{PROJECT}/src/app.py"}, ""),
        ("claude-code", "Read", {"file_path": "/usr/include/stdio.h"}, ""),
        ("claude-code", "Read", {"file_path": f"{PROJECT}/src/..//.env "}, "secret"),
        ("claude-code", "Read", {"file_path": "~/.ssh/config"}, "secret private"),
        ("claude-code", "Grep", {"pattern": ".env", "glob": "*.{ts,tsx}"}, ""),
        ("claude-code", "Grep", {"pattern": "KEY", "glob": "*.{pem,txt}"}, "secret"),
        ("claude-code", "Grep", {"pattern": "password", "path": "/home"}, "private"),
        ("claude-code", "Glob", {"pattern": "**/*.py"}, ""),
        ("claude-code", "Edit", {"file_path": f"{PROJECT}/a.py", "old_string": "a", "new_string": "b"}, ""),
        ("claude-code", "Write", {"file_path": f"{PROJECT}-old/a.py", "content": ""}, "outside_project"),
        ("claude-code", "Write", {"file_path": f"{PROJECT}/.claude/settings.json", "content": ""}, "protected"),
        ("claude-code", "NotebookEdit", {"notebook_path": "../a.ipynb", "new_source": ""}, "outside_project"),
        ("claude-code", "Monitor", {"command": "rm -r src", "description": "watch"}, "destructive"),
        ("claude-code", "WebFetch", {"url": "https://docs.python.org/3/", "prompt": "a://b"}, ""),
        ("claude-code", "WebFetch", {"url": "https://docs.python.org@other.test/", "prompt": ""}, "unlisted_host"),
        ("claude-code", "TodoWrite", {"todos": []}, ""),
        ("claude-code", "mcp__db__drop_table", {"name": "orders"}, "unlisted_tool"),
        ("codex", "apply_patch", patch("Add File: a.py", "Update File: src/b.py"), ""),
        ("codex", "apply_patch", patch("Add File: a.py", "Delete File: ../b.py"), "outside_project"),
        ("codex", "apply_patch", patch("Update File: a.py", "Move to: policy.yaml"), "protected"),
        ("cursor", "Write", {"file_path": f"{PROJECT}/a.py", "content": ""}, ""),
        ("cursor", "Delete", {"file_path": "/etc/hosts"}, "outside_project"),
        ("cursor", "Shell", {"command": "touch a", "working_directory": "/etc"}, "outside_project"),
        ("gemini", "replace", {"file_path": "src/a.py", "old_string": "a", "new_string": "b"}, ""),
        ("gemini", "read_file", {"file_path": "%2eenv"}, "secret"),
        ("gemini", "read_many_files", {"include": ["src/*.py", "**/.env"]}, "secret"),
        ("gemini", "run_shell_command", {"command": "touch a", "dir_path": "../other"}, "private outside_project"),
        ("gemini", "web_fetch", {"prompt": "Compare https://go.dev/doc and https://other.test/a"}, "unlisted_host"),
    ],
)
async def test_one_policy_serves_every_hosts_tools(stops, host, tool, given, rules):
    assert list(await stops(host, event(host, PROJECT, tool, **given))) == rules.split()


@pytest.mark.parametrize("host", HOSTS)
async def test_a_line_that_cannot_be_read_is_stopped_as_unknown(stops, host):
    claims = await stops(host, event(host, PROJECT, command="$TOOL src"))
    assert claims and all("unknown: which program" in claim for claim in claims.values())


@pytest.mark.parametrize(
    ("line", "reason"), [("sudo git push -qf", "rule"), ("git push $FLAGS", "rule_error"), ("ls $A", "rules_passed")]
)
async def test_the_manuals_rule_is_not_passed_by_an_unknown_argument(line, reason):
    page = (Path(__file__).parents[3] / "docs" / "coding-agents.md").read_text()
    rules = YAML(typ="safe").load(page.split("```yaml\n")[1].split("```")[0])
    policy = {"version": 1, "name": "p", "queues": {"q": {"sla": "1h"}}, "default_queue": "q"}
    policy["actions"] = {"shell": {"criticality": "high", "critic": "none", "rules": rules}}
    proposal = hosts.proposal_for("codex", event("codex", PROJECT, command=line), None, None, None)
    verdict = await local.judge(Rulebook.parse(json.dumps(policy)), proposal, CriticSettings(), Services())
    assert verdict.reason == reason


async def test_a_long_but_ordinary_command_is_within_the_limits(stops):
    files = " ".join(f"src/orders/module_{n}.py" for n in range(150))
    source = "".join(f"def f{n}(a):\n    return g(a)\n" for n in range(250))
    line = f"cat > a.py <<'EOF'\n{source}EOF\nruff check {files} && git add {files}"
    assert await stops("codex", event("codex", PROJECT, command=line)) == {}


async def test_a_link_is_judged_by_where_it_leads(stops, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "project").symlink_to("real")
    (tmp_path / "real" / "out").symlink_to(tmp_path)
    found = [
        list(await stops("gemini", event("gemini", tmp_path / "project", "write_file", file_path=path)))
        for path in ("a.py", "out/a.py")
    ]
    assert found == [[], ["outside_project"]]


async def test_the_project_stays_put_when_codex_names_another_folder(stops, tmp_path):
    (transcript := tmp_path / "rollout.jsonl").write_text(
        f'{{"type":"session_meta","payload":{{"cwd":"{PROJECT}"}}}}\n'
    )
    sent = event("codex", "/etc", command="touch a") | {"transcript_path": str(transcript)}
    assert list(await stops("codex", sent)) == ["outside_project"]


async def test_the_project_stays_put_when_claude_code_changes_folder(stops, monkeypatch):
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", PROJECT)
    assert list(await stops("claude-code", event("claude-code", "/etc", command="touch a"))) == ["outside_project"]
