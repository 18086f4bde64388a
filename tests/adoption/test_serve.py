import asyncio
import json
from contextlib import asynccontextmanager
from urllib.parse import quote

import aiohttp
import jsonschema_rs
import pytest
from aiohttp.test_utils import TestClient, TestServer

from secondpass.ops.serve.access import Allowance, Tokens
from secondpass.ops.serve.api import Limits, application
from secondpass.ops.serve.openapi import ONE, document
from secondpass.ops.terminal.failure import Failure
from tests.adoption.shop import eventually, proposal, unique
from tests.support.processes import run_cli, start_cli

ALICE, BOB = ({"Authorization": f"Bearer {name * 8}"} for name in ("alice", "bob"))
LARGE = {"amount": 500}
PROPOSALS = "/v1/proposals"


@pytest.fixture
def tokens(tmp_path):
    path = tmp_path / "tokens"
    path.write_text(f"# agents\nalice {'alice' * 8}\n\nbob\t{'bob' * 8}\n")
    return path


@asynccontextmanager
async def serving(fake, tokens, **limits):
    async with TestClient(TestServer(application(fake, tokens and Tokens(tokens), Limits(**limits)))) as client:
        yield client


@pytest.fixture
async def http(fake, tokens):
    async with serving(fake, tokens, max_bytes=2000) as client:
        yield client


def url(asked):
    return f"{PROPOSALS}/{quote(asked['subject'], safe='')}/{quote(asked['id'], safe='')}"


async def ask(http, method, path, who=ALICE, **options):
    """Also holds each answer against the OpenAPI document."""
    async with http.request(method, path, headers=who, **options) as response:
        body = None if response.status == 204 else await response.json()
    spec, bare = document(), path.partition("?")[0]
    template = bare if bare == PROPOSALS else f"{ONE}/result" if method == "POST" else ONE
    documented = spec["paths"][template][method.lower()]["responses"][str(response.status)]
    if body:
        jsonschema_rs.validate(documented["content"]["application/json"]["schema"] | spec, body)
    return response.status, body


async def test_a_token_fixes_the_agents_name(http, fake):
    trace = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
    status, verdict = await ask(http, "POST", PROPOSALS, ALICE | trace, json=proposal())
    assert (status, verdict["agent"], verdict["repeat"]) == (200, "alice", False)
    assert verdict["traceparent"].split("-")[1] == "1" * 32
    assert (await ask(http, "POST", PROPOSALS, json=proposal(agent="bob")))[0] == 403
    for stranger in ({}, {"Authorization": "Bearer " + "x" * 30}, {"Authorization": "alice" * 8}):
        assert (await ask(http, "POST", PROPOSALS, stranger, json=proposal()))[0] == 401
    assert len(fake.proposals) == 1


async def test_one_agent_cannot_read_withdraw_or_report_anothers(http, fake):
    asked = proposal(arguments=LARGE)
    await ask(http, "POST", PROPOSALS, json=asked)
    assert [(await ask(http, method, url(asked), BOB))[0] for method in ("GET", "DELETE")] == [404, 404]
    assert (await ask(http, "POST", PROPOSALS, BOB, json=asked))[1]["reason"] == "conflict"
    assert (await ask(http, "DELETE", url(asked), BOB))[0] == 404
    fake.approve(fake.verdicts[0])
    assert (await ask(http, "GET", url(asked), BOB))[1]["reason"] == "conflict"
    assert (await ask(http, "POST", url(asked) + "/result", BOB, json={"status": "failed"}))[0] == 409
    assert (await ask(http, "GET", url(asked)))[1]["repeat"] is False


async def test_a_proposal_that_was_lost_gives_no_right_to_anothers_verdict(http, fake):
    asked, fake.down = proposal(), True
    await ask(http, "POST", PROPOSALS + "?wait=0", BOB, json=asked)
    fake.down = False
    await ask(http, "POST", PROPOSALS, json=asked)
    assert (await ask(http, "DELETE", url(asked), BOB))[0] == 404
    assert "verdict" not in (await ask(http, "GET", url(asked), BOB))[1]


async def test_polling_gives_leave_to_act_once_and_takes_the_result(http, fake):
    asked = proposal(subject="a/b {c}", id="é/%2F?", arguments=LARGE)
    assert (await ask(http, "POST", PROPOSALS + "?wait=0", json=asked))[0] == 202
    status, pending = await ask(http, "GET", url(asked) + "?until=final")
    assert (status, pending["verdict"]["outcome"]) == (202, "escalate")
    polls = asyncio.gather(*(ask(http, "GET", url(asked) + "?until=final&wait=60") for _ in range(3)))
    await ask(http, "GET", url(asked))
    fake.approve(fake.verdicts[0], {"amount": 5})
    assert sorted(verdict["repeat"] for _, verdict in await polls) == [False, True, True]
    assert (await ask(http, "POST", url(asked) + "/result", json={"status": "succeeded"}))[0] == 204
    _, after = await ask(http, "GET", url(asked))
    assert (after["result"]["status"], after["arguments"], after["repeat"]) == ("succeeded", {"amount": 5}, True)


async def test_a_conflict_does_not_replace_the_original_for_polling(http):
    asked = proposal("refund")
    await ask(http, "POST", PROPOSALS, json=asked)
    assert (await ask(http, "POST", PROPOSALS, json=asked | {"stakes": "high"}))[1]["reason"] == "conflict"
    assert (await ask(http, "GET", url(asked)))[1]["outcome"] == "execute"
    assert (await ask(http, "POST", url(asked) + "/result", json={"status": "failed"}))[0] == 409


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"id":"1","subject":"a","action":"pay","arguments":{"amount":1,"amount":900}}', 400, "duplicate"),
        (b'{"id":"1","subject":"a","action":"pay","arguments":{"amount":NaN}}', 400, "not valid JSON"),
        (b'{"id":"1","subject":"a","action":"pay","arguments":{},"fact":{}}', 400, "fact"),
        (b'{"id":"1","subject":"a","withdraw":true}', 400, "withdraw"),
        (b"[]", 400, "not a JSON object"),
        (b"\xff", 400, "not valid JSON"),
        (b" " * 2001, 413, "2,000 bytes"),
    ],
    ids=range(7),
)
async def test_an_unsound_body_is_refused_with_its_cause(http, fake, body, status, cause):
    answer = await ask(http, "POST", PROPOSALS, ALICE | {"Content-Type": "application/json"}, data=body)
    assert (answer[0], cause in answer[1]["error"], fake.verdicts) == (status, True, [])


async def test_an_unsound_query_is_refused(http):
    for query in ("wait=-1", "wait=nan", "until=later", "untill=final"):
        assert (await ask(http, "POST", f"{PROPOSALS}?{query}", json=proposal()))[0] == 400


async def test_one_agents_waiting_calls_do_not_use_up_anothers_share(fake, tokens):
    async with serving(fake, tokens, at_once=1) as http:
        waiting = asyncio.create_task(ask(http, "POST", PROPOSALS + "?until=final", json=proposal(arguments=LARGE)))
        await eventually(lambda: fake.verdicts)
        assert [(await ask(http, "POST", PROPOSALS, who, json=proposal()))[0] for who in (ALICE, BOB)] == [429, 200]
        fake.reject(fake.verdicts[0])
        assert (await waiting)[1]["outcome"] == "reject"


def test_the_rate_limit_refills_but_does_not_save_up():
    now = [0.0]
    allowance = Allowance(2, 100, lambda: now[0])
    assert [allowance.enter() for _ in range(3)] == [0, 0, 0.5]
    now[0] = 100
    assert [allowance.enter() for _ in range(3)] == [0, 0, 0.5]


async def test_without_tokens_web_pages_are_turned_away(fake):
    async with serving(fake, None) as http:
        assert (await ask(http, "POST", PROPOSALS, {}, json=proposal()))[0] == 200
        for page in ({"Origin": "http://shop.example"}, {"Host": "shop.example"}):
            assert (await ask(http, "POST", PROPOSALS, page, json=proposal()))[0] == 401
        assert (await ask(http, "POST", PROPOSALS, {}, data=json.dumps(proposal())))[0] == 415


@pytest.mark.parametrize("text", ["", "alice", "alice short", f"a {'s3cr3t' * 4}\nb {'s3cr3t' * 4}"])
def test_an_unsound_token_file_is_refused_without_quoting_it(tmp_path, text):
    (tmp_path / "tokens").write_text(text)
    with pytest.raises(Failure) as failure:
        Tokens(tmp_path / "tokens")
    assert "s3cr3t" not in str(failure.value)


def test_no_other_interface_is_served_without_tokens(broker, prefix):
    refused = run_cli("serve", "--host", "0.0.0.0", "--port", 0, "--broker", broker, "--prefix", prefix)
    assert (refused.returncode, "--tokens" in refused.stderr) == (2, True)


async def test_verdicts_and_their_owners_outlast_a_restart(live, tokens):
    @asynccontextmanager
    async def serve():
        flags = "--broker", live.brokers, "--prefix", live.topics.prefix, "--port", 0, "--tokens", tokens
        with start_cli("serve", *flags) as process:
            async with aiohttp.ClientSession(process.wait_for_line(r"ready: (http://127.0.0.1:\d+)")[1]) as http:
                yield http, process

    done, held = proposal(subject=unique()), proposal(subject=unique(), arguments=LARGE)
    async with serve() as (http, process):
        assert (await ask(http, "POST", PROPOSALS, json=done))[1]["repeat"] is False
        await ask(http, "POST", PROPOSALS, json=held)
        process.kill()
    async with serve() as (http, process):
        _, verdict = await ask(http, "GET", url(done))
        assert (verdict["outcome"], verdict["repeat"]) == ("execute", True)
        assert [(await ask(http, method, url(held), BOB))[0] for method in ("GET", "DELETE")] == [404, 404]
        assert (await ask(http, "DELETE", url(held)))[1]["reason"] == "withdrawn"
        assert process.stop() == 0
