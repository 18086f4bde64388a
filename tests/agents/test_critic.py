"""ModelCritic over real HTTP."""

import asyncio
import json
import time

import pytest

from secondpass.agents.critic import CriticSettings, Endpoint, FunctionCritic, ModelCritic, Prices
from secondpass.agents.critic.transport import MAX_RESPONSE_BYTES
from secondpass.agents.review.answers import read_answer
from secondpass.schemas import wire
from secondpass.schemas.review import MAX_ANSWER_CHARS
from secondpass.testing.mock_model import APPROVE, Reply
from tests.support.model import BRIEF, ModelServer, a_review

KEY = "sk-test-0123456789abcdef"
PRICES = Prices(input=1, output=2)
both_apis = pytest.mark.parametrize("api", ["openai", "anthropic"])


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def other():
    with ModelServer() as server:
        yield server


async def ask(endpoint, seconds=30, tier="standard", **settings):
    async with ModelCritic(CriticSettings(standard=endpoint, **settings)) as critic:
        return await critic.review(BRIEF, a_review(seconds, tier=tier, vote=2))


def many(critic, count, seconds=30):
    return asyncio.gather(*(critic.review(BRIEF, a_review(seconds)) for _ in range(count)))


@both_apis
async def test_an_opinion_echoes_its_review_and_records_the_call(model, api):
    model.reject("wrong-amount")
    opinion = await ask(model.endpoint(api=api, key=KEY, prices=PRICES))
    assert (opinion.token, opinion.seen, opinion.subject, opinion.id, opinion.vote) == (
        "t",
        "s",
        "customer-77",
        "r-1",
        2,
    )
    assert (opinion.status, opinion.model, opinion.fallback) == ("answered", "canned", False)
    assert read_answer(opinion.answer).findings[0].id == "wrong-amount"
    assert opinion.cost == pytest.approx((opinion.input_tokens + 2 * opinion.output_tokens) / 1e6)
    [request] = model.requests
    assert (request.api, request.evidence) == (api, {"arguments": {"amount": 98}})
    assert KEY in request.headers["x-api-key" if api == "anthropic" else "Authorization"]


async def test_without_a_model_the_error_names_the_flag():
    opinion = await ask(None)
    assert opinion.status == "error"
    assert "--critic-url" in opinion.error


async def test_cost_is_estimated_when_usage_is_missing(model):
    model.always(Reply(body=b'{"choices": [{"message": {"content": "x"}}]}'))
    opinion = await ask(model.endpoint(prices=PRICES))
    assert opinion.input_tokens is None
    assert opinion.cost > 0


async def test_premium_is_used_only_for_its_tier_and_only_if_set(model):
    standard, premium = model.endpoint("small"), model.endpoint("large")
    opinions = [
        await ask(standard, premium=premium),
        await ask(standard, premium=premium, tier="premium"),
        await ask(standard, tier="premium"),
    ]
    assert [(it.tier, it.model) for it in opinions] == [
        ("standard", "small"),
        ("premium", "large"),
        ("standard", "small"),
    ]


@both_apis
@pytest.mark.parametrize(
    "reply",
    [
        *[Reply(APPROVE, finish_reason=reason) for reason in ("length", "content_filter", "max_tokens", "refusal")],
        Reply(json.dumps(APPROVE) + " " * MAX_ANSWER_CHARS),
        Reply(body=b" " * (MAX_RESPONSE_BYTES + 1)),
    ],
)
async def test_an_answer_cut_off_or_too_long_is_truncated_and_is_not_asked_again(model, api, reply):
    model.always(reply)
    opinion = await ask(model.endpoint(api=api), fallback=model.endpoint("spare"))
    assert (opinion.status, len(model.requests)) == ("truncated", 1)


@both_apis
async def test_refused_structured_output_is_dropped_and_remembered(model, api):
    name = "output_config" if api == "anthropic" else "response_format"
    model.respond(lambda request: Reply(f"{name} is unsupported", status=400) if name in request.body else APPROVE)
    async with ModelCritic(CriticSettings(model.endpoint(api=api))) as critic:
        statuses = [(await critic.review(BRIEF, a_review())).status for _ in range(2)]
    assert statuses == ["answered"] * 2
    assert [name in request.body for request in model.requests] == [True, False, False]


@pytest.mark.parametrize(("status", "attempts"), [(500, 3), (429, 3), (400, 1), (401, 1), (404, 1)])
async def test_only_transient_errors_are_retried_and_the_providers_message_is_kept(model, status, attempts):
    model.fail(status, "out of \x1b[31mcheese")
    opinion = await ask(model.endpoint())
    assert (opinion.status, opinion.answer, len(model.requests)) == ("error", None, attempts)
    assert f"HTTP {status}" in opinion.error
    assert "cheese" in opinion.error
    assert "\x1b" not in opinion.error


async def test_retry_after_is_honoured_inside_the_deadline(model):
    arrivals = []

    def respond(request):
        arrivals.append(time.monotonic())
        return APPROVE if arrivals[1:] else Reply("slow down", status=429, headers={"Retry-After": "0.5"})

    model.respond(respond)
    assert (await ask(model.endpoint())).status == "answered"
    assert arrivals[1] - arrivals[0] >= 0.5


async def test_retry_after_beyond_the_deadline_fails_at_once(model):
    model.rate_limit(retry_after=3600)
    assert ((await ask(model.endpoint(), seconds=1800)).status, len(model.requests)) == ("error", 1)


async def test_a_refused_connection_is_an_error(model):
    model.down()
    opinion = await ask(model.endpoint())
    assert opinion.status == "error"
    assert "connect" in opinion.error


async def test_a_retry_that_hangs_still_reports_the_outage(model):
    model.script(Reply("overloaded", status=503), Reply(delay=60))
    opinion = await ask(model.endpoint(), seconds=1)
    assert (opinion.status, "overloaded" in opinion.error) == ("error", True)


@pytest.mark.parametrize("behaviour", ["hang", "trickle"])
async def test_the_deadline_ends_a_hang_and_a_trickle(model, behaviour):
    getattr(model, behaviour)()
    assert (await ask(model.endpoint(), seconds=0.3)).status == "timeout"


async def test_an_overdue_review_costs_no_call(model):
    assert ((await ask(model.endpoint(), seconds=-1)).status, model.requests) == ("timeout", [])


@pytest.mark.parametrize("body", [b"", b"<html>login</html>", b"\xff", b'{"error": {"message": "no credit"}}'])
async def test_a_200_that_is_not_a_completion_is_an_error(model, body):
    model.always(Reply(body=body))
    assert (await ask(model.endpoint())).status == "error"


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize("where", ["header", "query", "password"])
async def test_a_key_never_shows_even_if_the_provider_echoes_it(model, where, status):
    endpoint = {
        "header": model.endpoint(key=KEY),
        "query": Endpoint(f"{model.url}?key={KEY}"),
        "password": Endpoint(model.url.replace("//", f"//me:{KEY}@")),
    }[where]
    model.always(Reply(f"Incorrect key {KEY} " * 40, status=status))
    shown = wire.dumps(await ask(endpoint)).decode() + repr(CriticSettings(endpoint))
    assert "Incorrect key" in shown
    assert KEY[:6] not in shown


async def test_a_redirect_is_not_followed(model, other):
    model.always(Reply(status=307, headers={"Location": f"{other.url}/chat/completions"}))
    assert ((await ask(model.endpoint(key=KEY))).status, other.requests) == ("error", [])


@pytest.mark.parametrize("behaviour", ["fail", "down", "hang"])
async def test_the_fallback_takes_over_from_a_failed_model(model, other, behaviour):
    getattr(model, behaviour)()
    opinion = await ask(model.endpoint(key=KEY, prices=PRICES), seconds=2, fallback=other.endpoint("spare"))
    assert (opinion.status, opinion.fallback, opinion.model) == ("answered", True, "spare")
    assert (opinion.cost is not None) == (behaviour == "hang")
    assert "Authorization" not in other.requests[0].headers


@pytest.mark.parametrize("answer", [{"verdict": "reject", "confidence": 1}, "nonsense"])
async def test_the_fallback_never_takes_over_from_a_model_that_answered(model, other, answer):
    model.always(answer)
    opinion = await ask(model.endpoint(), fallback=other.endpoint())
    assert (opinion.status, other.requests) == ("answered", [])


@pytest.mark.parametrize("concurrency", [3, 150])
async def test_calls_in_flight_reach_the_concurrency_and_never_pass_it(model, concurrency):
    async def once_full(request):
        while model.peak < concurrency:
            await asyncio.sleep(0.05)
        return APPROVE

    model.respond(once_full)
    async with ModelCritic(CriticSettings(model.endpoint(), concurrency=concurrency)) as critic:
        opinions = await many(critic, concurrency + 20)
    assert ({opinion.status for opinion in opinions}, model.peak) == ({"answered"}, concurrency)


async def test_cancelling_a_review_frees_its_slot(model):
    model.script(Reply(delay=60), APPROVE)
    async with ModelCritic(CriticSettings(model.endpoint(), concurrency=1)) as critic:
        task = asyncio.create_task(critic.review(BRIEF, a_review()))
        while not model.requests:
            await asyncio.sleep(0.01)
        task.cancel()
        assert (await critic.review(BRIEF, a_review())).status == "answered"
    assert task.cancelled()


async def test_an_outage_opens_the_breaker_and_recovery_loses_no_review(model):
    model.fail(503, "overloaded")
    async with ModelCritic(CriticSettings(model.endpoint())) as critic:
        while critic.breakers["critic"] == "closed":
            await many(critic, 10)
        model.requests.clear()
        refused = await many(critic, 50)
        assert all(opinion.status == "error" and "overloaded" in opinion.error for opinion in refused)
        assert len(model.requests) <= 1
        model.approve()
        while critic.breakers["critic"] == "open":
            await asyncio.sleep(0.05)
            await many(critic, 1)
        assert {opinion.status for opinion in await many(critic, 50)} == {"answered"}


@pytest.mark.parametrize(
    ("reply", "timeout", "state"),
    [
        (Reply(delay=60), 300, "open"),
        (Reply(delay=60), 10_000, "closed"),
        (Reply("too long", status=400), 300, "closed"),
    ],
    ids=["hang", "short deadline", "bad request"],
)
async def test_the_breaker_blames_the_model_only_for_its_own_faults(model, reply, timeout, state):
    model.always(reply)
    clock = iter(range(1000)).__next__
    async with ModelCritic(CriticSettings(model.endpoint(), timeout=timeout), clock=clock) as critic:
        await many(critic, 20, seconds=0.6)
        assert critic.breakers == {"critic": state}


@pytest.mark.parametrize(
    ("fn", "status"),
    [
        (lambda brief, review: {"verdict": "approve", "confidence": 1}, "answered"),
        (lambda brief, review: asyncio.sleep(0, "text"), "answered"),
        (lambda brief, review: "x" * (MAX_ANSWER_CHARS + 1), "truncated"),
        (lambda brief, review: 1 / 0, "error"),
        (lambda brief, review: asyncio.sleep(60), "timeout"),
    ],
)
async def test_a_function_makes_a_critic_with_the_same_promises(fn, status):
    opinion = await FunctionCritic(fn).review(BRIEF, a_review(0.1 if status == "timeout" else 30))
    assert (opinion.status, opinion.token) == (status, "t")
