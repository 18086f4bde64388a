"""The ways in which real model servers cut prompts, report errors, count tokens and take keys."""

import json

import pytest
from typer.testing import CliRunner

from secondpass import CriticSettings, ModelCritic
from secondpass.agents.critic import Endpoint, Prices
from secondpass.agents.critic.errors import call_failed
from secondpass.agents.critic.model_client import SCHEMA_RETRY_AFTER
from secondpass.agents.critic.providers import request_headers
from secondpass.agents.critic.settings import provider_key
from secondpass.agents.critic.usage import read_usage
from secondpass.ops.cli import app
from secondpass.testing import APPROVE, Reply
from tests.support.model import BRIEF, ModelServer, a_review

YES = json.dumps(APPROVE)
POLICY = """
version: 1
name: t
queues: {q: {sla: 1h}}
default_queue: q
context: {hide: [facts.email]}
actions: {act: {criticality: high, patterns: [{id: not-asked-for, check: The customer never asked for this.}]}}
"""


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


def body(value, **fields):
    return Reply(body=json.dumps(value).encode(), **fields)


def completion(content=YES, tokens=None, finish="stop", **message):
    usage = tokens and {"prompt_tokens": tokens, "completion_tokens": 18}
    return body({"choices": [{"finish_reason": finish, "message": {"content": content, **message}}], "usage": usage})


async def ask(model, text="", **settings):
    async with ModelCritic(CriticSettings(model.endpoint(), **settings)) as critic:
        return await critic.review(BRIEF, a_review(evidence=json.dumps({"conversation": text}, ensure_ascii=False)))


SENTENCE = "Please keep my order as it is, thank you. "
HARMONY = '<|channel|>analysis<|message|>Draft: {"verdict": "reject", "confidence": 0.5}. No, they did ask.<|end|>'
HARMONY += f"<|start|>assistant<|channel|>final<|message|>{YES}"


@pytest.mark.parametrize(
    ("content", "replies", "verdict"),
    [
        (SENTENCE * 4000, [completion(tokens=4096)], ("escalate", "critic_unparseable")),
        ("", [body({"error": {"code": 429, "message": "Too many requests upstream"}}), YES], ("execute", "approved")),
        ("", [HARMONY], ("execute", "approved")),
        ("", [completion("", finish="length", reasoning_content=YES)], ("escalate", "critic_unparseable")),
        ("I am pat@example.com", [YES], ("execute", "approved")),
        (
            [{"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJDREVG"}}],
            [YES],
            ("execute", "approved"),
        ),
    ],
    ids=["cut prompt", "error in a 200", "reasoning in the content", "only reasoning", "hidden value", "picture"],
)
def test_from_proposal_to_verdict(model, tmp_path, content, replies, verdict):
    (tmp_path / "policy.yaml").write_text(POLICY)
    proposal = {"id": "1", "subject": "s", "action": "act", "arguments": {}, "facts": {"email": "pat@example.com"}}
    proposal["conversation"] = [{"role": "user", "content": content}]
    model.script(*replies)
    command = ["check", "--policy", str(tmp_path / "policy.yaml"), "--json", *model.flags, str(tmp_path / "p.jsonl")]
    (tmp_path / "p.jsonl").write_text(json.dumps(proposal))
    said = json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)
    assert (said["outcome"], said["reason"]) == verdict
    sent = json.dumps([request.body for request in model.requests])
    assert "pat@example.com" not in sent and "QUJDREVG" not in sent


def with_context_of(size):
    return lambda request: completion(tokens=min(size, len(json.dumps(request.body["messages"])) // 4))


@pytest.mark.parametrize(
    ("text", "context"),
    [(SENTENCE * 400, 2050), (SENTENCE * 400, 3000), (SENTENCE * 360, 4096), ("请保留我的订单" * 3000, 2500)],
    ids=["by half", "by a third", "by a twentieth", "chinese"],
)
async def test_an_answer_to_a_cut_prompt_is_no_answer(model, text, context):
    model.respond(with_context_of(context))
    opinion = await ask(model, text, fallback=model.endpoint("spare"))
    assert (opinion.status, opinion.fallback) == ("truncated", False)
    assert f"read {context:,} tokens" in opinion.error


async def test_a_whole_prompt_of_a_round_size_keeps_its_first_answer(model):
    model.script(completion("first", tokens=4096), completion("second", tokens=4136))
    opinion = await ask(model, SENTENCE * 350)
    assert (opinion.status, opinion.answer, len(model.requests)) == ("answered", "first", 2)


@pytest.mark.parametrize("text", [SENTENCE * 500, " " * 50_000, "1," * 9000, "请保留" * 3000], ids=range(4))
async def test_a_server_with_room_is_not_suspected(model, text):
    model.respond(with_context_of(10**6))
    assert ((await ask(model, text)).status, len(model.requests)) == ("answered", 1)


@pytest.mark.parametrize(
    "reply",
    [
        completion("", finish="length", reasoning_content="Let me see"),
        completion(None, reasoning=YES),
        completion(YES, reasoning_content=YES),
    ],
)
async def test_reasoning_alone_is_no_answer_and_the_error_names_the_remedy(model, reply):
    model.always(reply)
    opinion = await ask(model)
    assert (opinion.status, opinion.answer, "max_tokens" in opinion.error) == ("truncated", "", True)


DAILY = {"code": 429, "details": [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}]}
BY_MINUTE = {"code": 429, "message": "You exceeded your current quota, please check your plan and billing details."}


@pytest.mark.parametrize(
    ("reply", "retried"),
    [
        (body({"error": {"code": 502, "message": "upstream"}}), True),
        (body({"error": "upstream"}), True),
        (body({"type": "error", "error": {"type": "overloaded_error"}}), True),
        (body({"choices": [{"error": {"code": 502}, "message": {"content": YES}}]}), True),
        (body({"object": "error", "code": 503, "message": "loading"}), True),
        (completion(finish="error"), True),
        (Reply(body=b"\n \n"), True),
        (body([{"error": BY_MINUTE}], status=429), True),
        (body({"error": {"code": "401"}}), False),
        (body({"error": {"type": "invalid_request_error"}}), False),
        (body({"error": {"code": 402}}), False),
        (body({"error": {"code": "insufficient_quota"}}), False),
        (body({"error": {"code": "insufficient_quota"}}, status=429), False),
        (body([{"error": DAILY}], status=429), False),
        (Reply("no", status=500, headers={"X-Should-Retry": "false"}), False),
    ],
)
async def test_an_error_is_retried_if_it_may_pass_whatever_status_it_came_with(model, reply, retried):
    model.script(reply, APPROVE)
    assert ((await ask(model)).status, len(model.requests)) == (("answered", 2) if retried else ("error", 1))


@pytest.mark.parametrize(
    ("headers", "raw", "seconds"),
    [
        ({"retry-after-ms": "250", "Retry-After": "60"}, b"", 0.25),
        ({"retry-after-ms": "soon", "Retry-After": "60"}, b"", 60),
        ({}, b'{"error": {"details": [{"retryDelay": "36s"}]}}', 36),
    ],
)
def test_the_most_exact_wait_that_the_provider_gives_is_used(headers, raw, seconds):
    assert call_failed("", 429, headers, raw).retry_after == seconds


async def test_one_failure_of_structured_output_affects_only_its_own_review(model):
    model.script(Reply("json_validate_failed: the output did not fit the JSON schema", status=400), APPROVE)
    async with ModelCritic(CriticSettings(model.endpoint())) as critic:
        for _ in range(2):
            await critic.review(BRIEF, a_review())
    assert ["response_format" in request.body for request in model.requests] == [True, False, True]


async def test_a_server_without_structured_output_is_offered_it_again_later(model):
    model.script(Reply("response_format is not supported", status=400), APPROVE)
    now = [0]
    async with ModelCritic(CriticSettings(model.endpoint()), clock=lambda: now[0]) as critic:
        for now[0] in (0, SCHEMA_RETRY_AFTER - 1, SCHEMA_RETRY_AFTER):
            await critic.review(BRIEF, a_review())
    assert ["response_format" in request.body for request in model.requests] == [True, False, False, True]


CHAT = {"prompt_tokens": 1000, "completion_tokens": 10}
WRITTEN = {"input_tokens": 200, "output_tokens": 10, "cache_creation_input_tokens": 800}


@pytest.mark.parametrize(
    ("api", "usage", "cost"),
    [
        ("openai", CHAT | {"total_tokens": 1010, "completion_tokens_details": {"reasoning_tokens": 8}}, 1100),
        ("openai", CHAT | {"total_tokens": 1100}, 2000),
        ("openai", CHAT | {"completion_tokens_details": {"reasoning_tokens": 90}}, 2000),
        ("openai", CHAT | {"prompt_tokens_details": {"cache_write_tokens": 800}}, 1300),
        ("openai", CHAT | {"prompt_cache_hit_tokens": 1000}, 200),
        ("anthropic", WRITTEN, 1300),
        ("anthropic", WRITTEN | {"cache_creation": {"ephemeral_1h_input_tokens": 800}}, 1900),
    ],
)
def test_reasoning_and_cache_writes_are_each_priced_once(api, usage, cost):
    assert read_usage(api, usage).cost(Prices(input=1, cached=0.1, output=10)) == pytest.approx(cost / 1e6)


def test_cache_writes_may_have_a_price_of_their_own():
    assert read_usage("anthropic", WRITTEN).cost(Prices(input=1, cache_write=1, output=0)) == pytest.approx(1e-3)


@pytest.mark.parametrize(
    ("url", "key", "names"),
    [
        ("https://shop.openai.azure.com/openai/v1", "key", {"api-key"}),
        ("https://shop.openai.azure.com/openai/v1", "eyJ0.token", {"Authorization"}),
        ("https://proxy.example/openai/deployments/m?api-version=1", "key", {"api-key", "Authorization"}),
        ("https://shop.openai.azure.com.example/v1", "key", {"Authorization"}),
    ],
)
def test_azure_gets_its_key_in_its_own_header(url, key, names):
    assert request_headers(Endpoint(url, key=key)).keys() - {"Content-Type"} == names


def test_azures_variable_goes_only_to_its_own_endpoint():
    environ = {"AZURE_OPENAI_API_KEY": "key", "AZURE_OPENAI_ENDPOINT": "https://shop.openai.azure.com/"}
    urls = ["https://shop.openai.azure.com/openai/v1", "https://other.openai.azure.com/openai/v1", "https://a.example"]
    assert [provider_key(Endpoint(url), environ) for url in urls] == ["key", None, None]
