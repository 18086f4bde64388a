"""`secondpass hook --gate`, through a real `serve`."""

import asyncio
import json
import ssl

import pytest
import trustme
from aiohttp.test_utils import TestServer

from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.serve.access import Tokens
from secondpass.ops.serve.api import Limits, application
from secondpass.testing import FakeGate
from tests.adoption.shop import eventually
from tests.ops.hook.events import TEMPLATE, event, understood
from tests.support.processes import run_cli

TOKEN = "ann-laptop" * 4


@pytest.fixture(scope="module")
def rulebook():
    return Rulebook.parse(TEMPLATE.read_text().replace("editable: []", ""))


@pytest.fixture
def fake(rulebook):
    return FakeGate(rulebook)


@pytest.fixture
async def hook(fake, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (tmp_path / "tokens").write_text(f"ann {TOKEN}\n")
    server = TestServer(application(fake, Tokens(tmp_path / "tokens"), Limits()))
    await server.start_server(ssl=context)
    usual = {"XDG_STATE_HOME": tmp_path, "SSL_CERT_FILE": tmp_path / "ca.pem", "SECONDPASS_GATE_TOKEN": TOKEN}

    async def call(command, *flags, cwd="/my shop", tool=None, **env):
        sent = json.dumps(event("claude-code", cwd, tool, command=command, description=f"try {len(fake.verdicts)}"))
        flags = ["hook", "--host", "claude-code", "--gate", server.make_url(""), "--project", "/my shop", *flags]
        flags += ["--timeout", "2m"]
        return understood("claude-code", await asyncio.to_thread(run_cli, *flags, input=sent, env=usual | env))

    yield call
    await server.close()


async def test_everyday_work_runs_each_time_and_leaves_nothing_unfinished(hook, fake):
    assert [(await hook("pytest -q"))[0] for _ in range(2)] == ["allow", "allow"]
    await eventually(lambda: len(fake.results) == 2)
    assert {(each.agent, each.action, each.subject.partition(":")[2]) for each in fake.proposals} == {
        ("ann", "shell", "my shop")
    }


async def test_a_late_approval_is_collected_once_and_only_by_the_same_call(hook, fake):
    for _ in range(2):
        verb, reason = await hook("git push")
        assert verb == "deny" and "queue developers" in reason and "reach a remote" in reason
    assert len({verdict.id for verdict in fake.verdicts}) == 1
    fake.approve(fake.verdicts[0])
    assert (await hook("git push", cwd="/my shop/vendor"))[0] == "deny"
    assert [(await hook("git push"))[0] for _ in range(2)] == ["allow", "deny"]


async def test_it_can_wait_for_the_reviewer(hook, fake):
    fake.on_escalation = fake.approve
    assert (await hook("git push", "--wait", "2m"))[0] == "allow"
    fake.on_escalation = lambda case: fake.reject(case, "Not on a Friday.")
    verb, reason = await hook("git push", "--wait", "2m")
    assert verb == "deny" and "Not on a Friday." in reason


async def test_an_approval_of_another_command_does_not_let_this_one_run(hook, fake):
    fake.on_escalation = lambda case: fake.approve(case, fake.proposals[0].arguments | {"command": "git status"})
    verb, reason = await hook("git push -f", "--wait", "2m", tool="mcp__box__run")
    assert verb == "deny" and "git status" in reason
    assert [result.status for result in await eventually(lambda: fake.results)] == ["failed"]


@pytest.mark.parametrize(
    ("env", "cause"), [({"SECONDPASS_GATE_TOKEN": ""}, "SECONDPASS_GATE_TOKEN"), ({"SSL_CERT_FILE": ""}, "certificate")]
)
async def test_a_missing_token_or_an_untrusted_certificate_blocks(hook, fake, env, cause):
    verb, reason = await hook("ls", **env)
    assert (verb, cause in reason, fake.proposals) == ("deny", True, [])
