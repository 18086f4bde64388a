import pytest

from secondpass.agents.critic import Endpoint, Prices
from secondpass.agents.critic.errors import retry_after
from secondpass.agents.critic.prompt import Prompt
from secondpass.agents.critic.providers import BadResponse, build_request, read_error, read_response, request_url

PROMPT = Prompt("stable", "evidence")


def test_nothing_is_sent_that_was_not_asked_for():
    assert set(build_request("openai", "m", PROMPT)) == {"model", "messages", "response_format"}
    assert set(build_request("openai", None, PROMPT, structured=False)) == {"messages"}
    body = build_request("anthropic", "m", PROMPT)
    assert set(body) == {"model", "max_tokens", "system", "messages", "output_config"}
    assert body["system"] == [{"type": "text", "text": "stable", "cache_control": {"type": "ephemeral"}}]


def test_parameters_add_merge_and_remove():
    params = {"temperature": 0, "output_config": {"effort": "low"}, "max_tokens": None}
    body = build_request("anthropic", "m", PROMPT, params=params)
    assert (body["temperature"], set(body["output_config"]), "max_tokens" in body) == (0, {"format", "effort"}, False)


@pytest.mark.parametrize(
    ("base", "url"),
    [
        ("https://api.anthropic.com", "https://api.anthropic.com/v1/messages"),
        ("https://api.anthropic.com/v1/", "https://api.anthropic.com/v1/messages"),
        ("http://host/v1/chat/completions", "http://host/v1/chat/completions"),
        ("http://host/openai/?api-version=1", "http://host/openai/chat/completions?api-version=1"),
    ],
)
def test_a_base_url_may_be_written_in_the_usual_ways(base, url):
    assert request_url(Endpoint(base, "m")) == url


def test_reasoning_is_not_the_answer():
    message = {"content": None, "reasoning_content": "draft", "reasoning": "draft"}
    assert read_response("openai", {"choices": [{"message": message}]}).text == ""
    blocks = [{"type": "thinking", "thinking": "draft"}, {"type": "text", "text": "final"}]
    assert read_response("anthropic", {"content": blocks}).text == "final"


def test_a_refusal_is_not_an_answer():
    choice = {"message": {"content": "{}", "refusal": "I will not"}, "finish_reason": "stop"}
    assert "I will not" in read_response("openai", {"choices": [choice]}).cut


def test_cached_tokens_are_counted_alike_and_priced_apart():
    prices = Prices(input=10, cached=1, output=100)
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 900}}
    openai = read_response("openai", {"choices": [{"message": {}}], "usage": usage}).usage
    usage = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 900}
    assert read_response("anthropic", {"content": [], "usage": usage}).usage == openai
    assert openai.cost(prices) == pytest.approx(0.0029)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize(
    "body",
    [None, [], {}, {"choices": [], "content": 1}, {"choices": [{"message": {"content": 1}}], "content": [{}]}],
)
def test_a_body_of_another_shape_is_refused(api, body):
    with pytest.raises(BadResponse, match=api):
        read_response(api, body)


@pytest.mark.parametrize(
    "raw", [b'{"error": {"message": "busy"}}', b'{"error": "busy"}', b'{"detail": "busy"}', b"busy"]
)
def test_the_providers_words_are_found(raw):
    assert read_error(raw) == "busy"


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("2", 2), ("Thu, 01 Jan 1970 00:01:00 GMT", 50), ("-1", 0), ("nan", 0), ("soon", 0), ("", 0)],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert retry_after(header, now=10) == seconds
