"""The two APIs, as pure functions: a request body out, a response body in. Batch jobs use them too."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson

from secondpass.agents.critic.prompt import Prompt, answer_schema
from secondpass.agents.critic.settings import Api, Endpoint, Prices
from secondpass.schemas.review import MAX_ANSWER_CHARS

ANTHROPIC_VERSION = "2023-06-01"
ANTHROPIC_MAX_TOKENS = 4096
"""That API demands a bound, and thinking counts against it."""

_CACHE_WRITE_SURCHARGE = 0.25
_CHARS_PER_TOKEN = 4
_SCHEMAS = {may_clarify: answer_schema(may_clarify) for may_clarify in (False, True)}
# Listed by what is known to be whole: a reason that a provider adds later is not an answer.
_FINISHED = (None, "", "stop", "end_turn", "stop_sequence", "eos", "eos_token")


class BadResponse(ValueError):
    """The body is an error, or is not of this API."""


class Usage(NamedTuple):
    input: int
    """All input tokens, cached ones included."""
    output: int
    cached: int = 0
    cache_written: int = 0

    def cost(self, prices: Prices) -> float:
        fresh = max(self.input - self.cached, 0) + self.cache_written * _CACHE_WRITE_SURCHARGE
        cached = self.cached * (prices.input if prices.cached is None else prices.cached)
        return (fresh * prices.input + cached + self.output * prices.output) / 1e6


class Completion(NamedTuple):
    text: str
    """Without reasoning, and at most MAX_ANSWER_CHARS."""
    cut: str | None = None
    """Why the text is not a whole answer, if it is not."""
    model: str | None = None
    usage: Usage | None = None


def estimate_usage(prompt: Prompt, text: str = "") -> Usage:
    return Usage(-(-(len(prompt.system) + len(prompt.user)) // _CHARS_PER_TOKEN), -(-len(text) // _CHARS_PER_TOKEN))


def request_url(endpoint: Endpoint) -> str:
    url = urlsplit(endpoint.url)
    path = url.path.rstrip("/")
    if endpoint.api == "openai":
        path = path.removesuffix("/chat/completions") + "/chat/completions"
    else:
        path = path.removesuffix("/messages").removesuffix("/v1") + "/v1/messages"
    return url._replace(path=path, fragment="").geturl()


def request_headers(endpoint: Endpoint) -> dict[str, str]:
    headers = {"Content-Type": "application/json"}
    if endpoint.api == "anthropic":
        return (
            headers | {"anthropic-version": ANTHROPIC_VERSION} | ({"x-api-key": endpoint.key} if endpoint.key else {})
        )
    return headers | ({"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {})


def build_request(
    api: Api,
    model: str | None,
    prompt: Prompt,
    *,
    may_clarify: bool = False,
    structured: bool = True,
    params: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The body of one call. It holds no sampling parameter unless `params` does, since some models refuse each."""
    body: dict[str, Any] = {"model": model} if model else {}
    schema = _SCHEMAS[may_clarify]
    user = {"role": "user", "content": prompt.user}
    if api == "openai":
        body["messages"] = [{"role": "system", "content": prompt.system}, user]
        if structured:
            named = {"name": "answer", "strict": True, "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
    else:
        body["max_tokens"] = ANTHROPIC_MAX_TOKENS
        body["system"] = [{"type": "text", "text": prompt.system, "cache_control": {"type": "ephemeral"}}]
        body["messages"] = [user]
        if structured:
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    for name, value in (params or {}).items():
        if value is None:
            body.pop(name, None)
        elif name == "output_config" and isinstance(value, dict):
            body[name] = body.get(name, {}) | value  # It carries `effort` as well as the format.
        else:
            body[name] = value
    return body


def read_response(api: Api, body: Any) -> Completion:
    """Reads the decoded body of a successful call, or raises `BadResponse`."""
    if isinstance(body, dict) and body.get("error"):
        raise BadResponse(_message(body))
    try:
        text, cut = _read_openai(body) if api == "openai" else _read_anthropic(body)
    except (AttributeError, LookupError, TypeError):
        raise BadResponse(f"the response is not in the shape of the {api} API") from None
    if len(text) > MAX_ANSWER_CHARS:
        text, cut = text[:MAX_ANSWER_CHARS], f"the answer is longer than {MAX_ANSWER_CHARS} characters"
    model = body.get("model")
    return Completion(text, cut, model if isinstance(model, str) else None, _usage(api, body.get("usage")))


def read_error(raw: bytes) -> str:
    """The provider's own words in an error body. Neither bounded nor redacted."""
    try:
        return _message(orjson.loads(raw))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return raw.decode(errors="replace")


def _message(body: Any) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message") or body.get("detail")):
        body = body["message"] if isinstance(body.get("message"), str) and body["message"] else inner
    return body if isinstance(body, str) else orjson.dumps(body).decode()


def _read_openai(body: Any) -> tuple[str, str | None]:
    choice = body["choices"][0]
    message = choice["message"]
    content = message.get("content") or ""
    text = content if isinstance(content, str) else _text_of(content)
    if len(body["choices"]) > 1:
        return text, "the model gave several answers"
    if refusal := message.get("refusal"):
        return text, f"the model refused: {refusal}"
    return text, _cut(choice.get("finish_reason"))


def _read_anthropic(body: Any) -> tuple[str, str | None]:
    return _text_of(body["content"]), _cut(body.get("stop_reason"))


def _text_of(blocks: Any) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def _cut(reason: object) -> str | None:
    return (
        None if (reason.lower() if isinstance(reason, str) else reason) in _FINISHED else f"the model stopped: {reason}"
    )


def _usage(api: Api, usage: Any) -> Usage | None:
    """None unless the counts are believable, so that the cost is estimated and not taken for zero."""
    if api == "openai":
        given, written = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
        if not given or written is None:
            return None
        return Usage(given, written, _count(usage.get("prompt_tokens_details"), "cached_tokens") or 0)
    fresh, written = _count(usage, "input_tokens"), _count(usage, "output_tokens")
    if fresh is None or written is None:
        return None
    read, stored = _count(usage, "cache_read_input_tokens") or 0, _count(usage, "cache_creation_input_tokens") or 0
    return Usage(fresh + read + stored, written, read, stored) if fresh + read + stored else None


def _count(counts: Any, name: str) -> int | None:
    value = counts.get(name) if isinstance(counts, dict) else None
    return value if type(value) is int and 0 <= value < 2**32 else None
