"""Look-ups over real HTTP and real TLS."""

import asyncio
import gzip
import socket
import ssl
import tracemalloc
from base64 import b64encode

import pytest
import trustme
from aiohttp import web

from secondpass.agents.critic import breaker
from secondpass.agents.lookups import ServiceError, Services
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas import wire
from tests.agents.lookups.conftest import request
from tests.support.data import contract

PAID = {"body": b'{"paid": true}'}
GZIP = {"Content-Encoding": "gzip"}
TOKEN = "a-token-of-the-gate"
SETTING = "SECONDPASS_SERVICE_LEDGER_"


async def ask(url, *path, **fields):
    async with Services({"ledger": url}) as services:
        return await services.look_up(request(*path, **fields))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    ("reply", "status", "value"),
    [
        (PAID, "found", {"paid": True}),
        ({"body": b"null"}, "found", None),
        ({"body": b"\xef\xbb\xbf[1]\r\n"}, "found", [1]),
        ({"body": gzip.compress(b"[1]"), "headers": GZIP}, "found", [1]),
        ({"status": 404, **PAID}, "absent", None),
    ],
)
async def test_a_200_is_the_fact_and_a_404_leaves_it_absent(serve, reply, status, value):
    server = await serve(reply)
    answer = await ask(server.url)
    assert (answer.status, answer.value, len(server.requests)) == (status, value, 1)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"body": b"<html>Sign in</html>"}, "not valid JSON"),
        ({"body": b""}, "not valid JSON"),
        ({"body": b'{"paid": true, "paid": false}'}, "duplicate key"),
        ({"body": b'{"total": NaN}'}, "not valid JSON"),
        ({"body": b'{"account": 123456789012345678901234}'}, "64 bits"),
        ({"body": b"[" * 150 + b"]" * 150}, "nested deeper"),
        ({"body": gzip.compress(b"1234")[:-6], "headers": GZIP}, "gzip"),
        ({"body": b"1", "headers": {"Content-Encoding": "br"}}, "gzip"),
        ({"status": 204}, "HTTP 204"),
        ({"status": 206, **PAID}, "HTTP 206"),
        ({"status": 403, **PAID}, "no credentials were sent"),
    ],
)
async def test_nothing_else_is_taken_for_a_fact(serve, reply, cause):
    answer = await ask((await serve(reply)).url)
    assert (answer.status, answer.value) == ("failed", None) and cause in answer.error


async def test_the_path_is_sent_exactly_as_encoded_below_the_base(serve):
    server, path = await serve(PAID), "/invoices/..%2Fa%41%20%C3%A9//x?q=a%2Bb%26c&r=%2F../"
    await ask(f"{server.url}/api/", path)
    assert server.requests[0].raw_path == f"/api{path}"


@pytest.mark.parametrize("path", ["/a/..", "/a/../b", "/a/%2E%2e/b", "/./a", "/a/..?q", "/a b", "/a#b", "/a\n", "a"])
async def test_a_path_that_could_climb_or_is_not_encoded_is_never_sent(serve, path):
    server = await serve(PAID)
    assert (await ask(f"{server.url}/api", path)).status == "failed" and not server.requests


async def test_a_look_up_joins_its_proposals_trace(serve):
    server, traceparent = await serve(PAID), f"00-{'1' * 32}-{'2' * 16}-01"
    await ask(server.url, traceparent=traceparent)
    assert server.requests[0].headers["traceparent"] == traceparent


async def test_a_redirect_is_not_followed(serve):
    other = await serve(PAID)
    answer = await ask((await serve({"status": 302, "headers": {"Location": other.url}})).url)
    assert "redirects are not followed" in answer.error and not other.requests


async def test_an_answer_is_bounded_as_compact_json(serve):
    server = await serve({"body": b'[ 1 ,   "ab" ]'})
    assert (await ask(server.url, max_bytes=8)).value == [1, "ab"]
    assert (await ask(server.url, max_bytes=7)).error == "the answer is larger than 7 bytes"


async def test_an_endless_answer_is_cut_off(serve):
    async def endless(request):
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(b" " * 2**18)
            await asyncio.sleep(0)

    assert "larger than" in (await ask((await serve(endless)).url)).error


async def test_an_answer_is_bounded_after_decompression_too(serve):
    server = await serve({"body": gzip.compress(b" " * 2**26 + b"1", 1), "headers": GZIP})
    tracemalloc.start()
    try:
        answer, (_, peak) = await ask(server.url), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "larger than" in answer.error and peak < 2**25


async def test_failures_are_retried(serve):
    async def cut_short(request):
        await (response := web.StreamResponse(headers={"Content-Length": "5"})).prepare(request)
        await response.write(b"12")
        request.transport.close()
        return response

    server = await serve({"body": b"{"}, {"status": 503}, cut_short, {"status": 429}, PAID)
    assert (await ask(server.url)).value == {"paid": True} and len(server.requests) == 5


async def test_a_service_is_not_asked_again_sooner_than_it_allows(serve):
    server = await serve({"status": 429, "headers": {"Retry-After": "600"}}, PAID)
    assert (await ask(server.url)).error == "HTTP 429" and len(server.requests) == 1


async def test_connections_are_reused_and_cookies_are_not(serve):
    server = await serve(PAID | {"headers": {"Set-Cookie": "tenant=1"}})
    async with Services({"ledger": server.url.replace("127.0.0.1", "localhost")}) as services:
        assert [(await services.look_up(request())).status for _ in range(5)] == ["found"] * 5
    assert len(server.peers) == 1 and "Cookie" not in server.requests[-1].headers


async def test_a_hung_service_takes_only_its_own_calls_and_no_more_than_its_bound(serve, monkeypatch):
    monkeypatch.setenv(f"{SETTING}CONCURRENCY", "3")
    release = asyncio.Event()

    async def hang(request):
        await release.wait()
        return web.Response(**PAID)

    hung, sound = await serve(hang), await serve(PAID)
    async with Services({"ledger": hung.url, "other": sound.url}) as services:
        waiting = asyncio.gather(*(services.look_up(request()) for _ in range(20)))
        await until(lambda: len(hung.requests) >= 3)
        assert (await services.look_up(request(service="other"))).status == "found"
        assert "too many calls" in (await services.look_up(request(seconds=0.3))).error
        assert len(hung.requests) == 3
        release.set()
        assert {answer.status for answer in await waiting} == {"found"}


async def test_a_dead_service_is_spared_until_it_is_back(serve, monkeypatch):
    monkeypatch.setattr(breaker, "SUSTAINED", 0)
    monkeypatch.setattr(breaker, "PROBE_EVERY", 600)
    server = await serve({"status": 500, "headers": {"Retry-After": "600"}})
    async with Services({"ledger": server.url}) as services:
        answers = [await services.look_up(request()) for _ in range(30)]
        assert len(server.requests) == breaker.COHORT and services.breakers == {"ledger": "open"}
        assert answers[-1].error == "not asked, because the service keeps failing: HTTP 500"
    monkeypatch.setattr(breaker, "PROBE_EVERY", 0)
    async with Services({"ledger": server.url}) as services:
        while services.breakers != {"ledger": "open"}:
            await services.look_up(request())
        server.replies = [PAID]
        assert (await services.look_up(request())).status == "found"
        burst = await asyncio.gather(*(services.look_up(request()) for _ in range(30)))
    assert {answer.status for answer in burst} == {"found"}


async def test_bad_ids_do_not_open_the_breaker_for_good_ones(serve, monkeypatch):
    monkeypatch.setattr(breaker, "SUSTAINED", 0)
    async with Services({"ledger": (await serve({"status": 422})).url}) as services:
        await asyncio.gather(*(services.look_up(request()) for _ in range(30)))
        assert services.breakers == {"ledger": "closed"}


@pytest.mark.parametrize(
    ("settings", "header", "value"),
    [
        ({"TOKEN": TOKEN}, "Authorization", f"Bearer {TOKEN}"),
        ({"TOKEN": TOKEN, "TOKEN_HEADER": "X-Api-Key"}, "X-Api-Key", TOKEN),
        ({"USER": "u", "PASSWORD": TOKEN}, "Authorization", f"Basic {b64encode(f'u:{TOKEN}'.encode()).decode()}"),
    ],
)
@pytest.mark.parametrize("status", [200, 401])
async def test_credentials_reach_the_service_and_nothing_else(
    serve, monkeypatch, caplog, settings, header, value, status
):
    async def echo(request):
        return web.json_response(dict(request.headers), status=status, reason=request.headers[header])

    for name, text in settings.items():
        monkeypatch.setenv(SETTING + name, text)
    caplog.set_level("DEBUG")
    server = await serve(echo)
    answer = await ask(server.url)
    assert (server.requests[0].headers[header], answer.status) == (value, "failed")
    assert value.split()[-1] not in wire.dumps(answer).decode() + caplog.text


async def test_a_rotated_token_is_read_again(serve, monkeypatch, tmp_path):
    async def guarded(request):
        return web.Response(**PAID, status=200 if request.headers["Authorization"] == "Bearer new" else 401)

    (file := tmp_path / "token").write_text("old\n")
    monkeypatch.setenv(f"{SETTING}TOKEN_FILE", str(file))
    async with Services({"ledger": (await serve(guarded)).url}) as services:
        file.write_text("new\n")
        assert (await services.look_up(request())).status == "found"


async def test_a_failure_to_connect_names_its_cause_and_not_the_address():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with Services({"ledger": f"http://127.0.0.1:{closed.getsockname()[1]}"}) as services:
            assert await services.probe(seconds=30) == {"ledger": "/: the connection failed: Connection refused"}


async def test_tls_takes_a_private_authority_and_a_client_certificate(serve, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("gate").private_key_and_cert_chain_pem.write_to_path(tmp_path / "gate.pem")
    server = await serve(PAID, tls=tls)
    assert "certificate was refused" in (await ask(server.url)).error
    monkeypatch.setenv(f"{SETTING}CA_FILE", str(tmp_path / "ca.pem"))
    assert (await ask(server.url, seconds=0.5)).status == "failed"
    monkeypatch.setenv(f"{SETTING}CERT_FILE", str(tmp_path / "gate.pem"))
    mismatch = await ask(server.url.replace("127.0.0.1", "localhost"))
    assert mismatch.error == "the service's certificate was refused: Hostname mismatch" and not server.requests
    assert (await ask(server.url)).status == "found"


@pytest.mark.parametrize(
    ("target", "settings", "cause"),
    [
        ("127.0.0.1:8080", {}, "must start with http"),
        ("postgresql://u:hunter2@127.0.0.1/books", {}, "name a Python function"),
        ("https://u:hunter2@127.0.0.1", {}, "cannot hold a user"),
        ("https://127.0.0.1?key=hunter2", {}, "cannot hold a user"),
        ("https://127.0.0.1", {"TOKEN": "hunter2\nX: y"}, "does not allow"),
        ("https://127.0.0.1", {"PASSWORD": "hunter2"}, "_USER"),
        ("https://127.0.0.1", {"TOKEN_FILE": "absent"}, "No such file"),
        ("https://127.0.0.1", {"CA_FILE": __file__}, "CA_FILE: cannot read"),
        ("https://127.0.0.1", {"CERT_FILE": __file__}, "CERT_FILE: cannot load"),
        ("http://127.0.0.1", {"CA_FILE": "ca.pem"}, "does not start with https"),
        ("https://127.0.0.1", {"CONCURRENCY": "0"}, "above zero"),
    ],
)
def test_a_bad_setting_is_refused_at_start_up_without_quoting_a_secret(monkeypatch, target, settings, cause):
    for name, text in settings.items():
        monkeypatch.setenv(SETTING + name, text)
    with pytest.raises(ServiceError, match=cause) as refusal:
        Services({"ledger": target})
    assert "hunter2" not in str(refusal.value)


async def test_a_probe_takes_no_such_record_for_health_and_names_what_is_missing(serve):
    rulebook, server = Rulebook.load(contract("payments.yaml")), await serve({"status": 404}, {"status": 401})
    async with Services({"ledger": server.url}) as services:
        assert await services.probe(rulebook, 30) == {"ledger": None}
        assert (await services.probe(rulebook, 30))["ledger"].startswith("/invoices/0: HTTP 401")
    assert "--service ledger=URL" in (await Services().probe(rulebook))["ledger"]
    with pytest.raises(ServiceError, match=r"--service ledger=URL.*Given: leger"):
        Services({"leger": server.url}).require(rulebook)
