import asyncio
import json
import ssl
from contextlib import asynccontextmanager
from urllib.parse import quote

import aiohttp
import jsonschema_rs
import pytest
import trustme
from aiohttp.test_utils import TestClient, TestServer

from secondpass import Verdict
from secondpass.ops.serve.access import Allowance, Tokens
from secondpass.ops.serve.api import Limits, application
from secondpass.ops.serve.https import server_context
from secondpass.ops.serve.latest_verdicts import LatestVerdicts
from secondpass.ops.serve.openapi import ONE, document
from secondpass.ops.terminal.failure import Failure
from tests.adoption.shop import approve, eventually, proposal, unique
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


async def test_a_result_is_taken_by_a_replica_that_has_yet_to_read_the_approval(http, fake, monkeypatch):
    asked, wait = proposal(arguments=LARGE), LatestVerdicts.wait
    await ask(http, "POST", PROPOSALS, json=asked)

    def late(self, *arguments):
        asyncio.get_running_loop().call_soon(fake.approve, fake.verdicts[0])
        return wait(self, *arguments)

    monkeypatch.setattr(LatestVerdicts, "wait", late)
    assert (await ask(http, "POST", url(asked) + "/result", json={"status": "succeeded"}))[0] == 204
    assert [result.status for result in fake.results] == ["succeeded"]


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


async def test_polling_collects_an_approval_once_and_takes_the_result(http, fake):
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
    assert (await ask(http, "POST", PROPOSALS, json=asked | {"arguments": {}}))[1]["reason"] == "conflict"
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


async def test_looking_does_not_collect_and_every_other_answer_says_why(http, fake):
    asked = proposal("send_coupon")
    assert "unknown" in (await ask(http, "POST", PROPOSALS + "?wait=0", json=asked))[1]["message"]
    for method, path, body in [("GET", url(asked), None), ("POST", PROPOSALS, asked)]:
        _, seen = await ask(http, method, path + "?peek=true&wait=60", json=body)
        assert (seen["repeat"], "no call has collected it" in seen["message"]) == (True, True)
    _, mine = await ask(http, "GET", url(asked))
    assert (mine["repeat"], "message" in mine) == (False, False)
    assert "has not reported" in (await ask(http, "GET", url(asked)))[1]["message"]


async def test_a_request_that_ran_out_of_time_leaves_the_approval_for_the_next(http, fake):
    asked = proposal(arguments=LARGE)
    assert (await ask(http, "POST", PROPOSALS + "?until=final&wait=1", json=asked))[0] == 202
    fake.approve(fake.verdicts[0])
    assert (await ask(http, "POST", PROPOSALS, json=asked | {"facts": {}}))[1]["repeat"] is False


async def test_health_follows_the_connection_to_kafka(fake, tokens):
    trouble = []
    app = application(fake, Tokens(tokens), Limits(), lambda: trouble[-1])
    async with TestClient(TestServer(app)) as http:
        for cause, status in [("broker-7:9092: refused", 503), (None, 200)]:
            trouble.append(cause)
            for path in ("/healthz", "/readyz"):
                response = await http.get(path)
                assert (response.status, "broker-7" in await response.text()) == (status, False)


def test_a_certificate_that_will_not_do_is_named(tmp_path):
    (tmp_path / "cert.pem").write_text("not a certificate")
    with pytest.raises(Failure, match=r"cert\.pem and the key in it are not"):
        server_context(tmp_path / "cert.pem", None)
    with pytest.raises(Failure, match="needs its certificate"):
        server_context(None, tmp_path / "cert.pem")


async def test_approvals_and_who_may_read_them_outlast_a_restart_over_https(live, tokens, tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")

    @asynccontextmanager
    async def serve():
        flags = "--broker", live.brokers, "--prefix", live.topics.prefix, "--port", 0, "--tokens", tokens
        with start_cli("serve", *flags, "--https-cert", "cert.pem", "--https-key", "key.pem", cwd=tmp_path) as process:
            address = process.wait_for_line(r"ready: (https://127.0.0.1:\d+)")[1]
            async with aiohttp.ClientSession(address, connector=aiohttp.TCPConnector(ssl=trusting)) as http:
                yield http, process

    done = proposal(subject=unique())
    held, late = (proposal(subject=unique(), arguments=LARGE) for _ in range(2))
    async with serve() as (http, process):
        assert (await ask(http, "POST", PROPOSALS, json=done))[1]["repeat"] is False
        await ask(http, "POST", PROPOSALS, json=held)
        _, escalation = await ask(http, "POST", PROPOSALS, json=late)
        process.kill()
    await approve(live, Verdict.model_validate(escalation), arguments={"amount": 7})
    async with serve() as (http, process):
        assert (await http.get("/readyz")).status == 200
        _, verdict = await ask(http, "GET", url(done))
        assert (verdict["outcome"], verdict["repeat"]) == ("execute", True)
        asking = [("GET", url(late), None), ("POST", PROPOSALS, late | {"facts": {}})] * 3
        answers = await asyncio.gather(*(ask(http, method, path, json=body) for method, path, body in asking))
        assert sorted((v["repeat"], v["arguments"]["amount"]) for _, v in answers) == [(False, 7)] + [(True, 7)] * 5
        assert [(await ask(http, method, url(held), BOB))[0] for method in ("GET", "DELETE")] == [404, 404]
        assert (await ask(http, "DELETE", url(held)))[1]["reason"] == "withdrawn"
        assert process.stop() == 0
