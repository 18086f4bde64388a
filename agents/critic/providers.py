"""The two APIs, as pure functions: a request body out, a response body in. Batch jobs use them too."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson

from secondpass.agents.critic.prompt import Prompt, answer_schema
from secondpass.agents.critic.settings import Api, Endpoint
from secondpass.agents.critic.usage import Usage, prompt_was_cut, read_usage
from secondpass.schemas.review import MAX_ANSWER_CHARS

ANTHROPIC_VERSION = "2023-06-01"
ANTHROPIC_MAX_TOKENS = 4096
"""That API demands a bound, and thinking counts against it."""

_SCHEMAS = {may_clarify: answer_schema(may_clarify) for may_clarify in (False, True)}
# Listed by what is known to be whole: a reason that a provider adds later is not an answer.
_FINISHED = (None, "", "stop", "end_turn", "stop_sequence", "eos", "eos_token")
_OUT_OF_TOKENS = ("length", "max_tokens")
_STATUSES = {
    "rate_limit": 429,
    "resource_exhausted": 429,
    "overloaded": 529,
    "authentication": 401,
    "api_key": 401,
    "permission": 403,
    "not_found": 404,
    "too_large": 413,
    "invalid": 400,
    "context_length": 400,
    "content_filter": 400,
}
"""By a part of an error's name, the HTTP status that it would have had."""


class BadResponse(ValueError):
    """The body is an error, or is not of this API."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        """For an error, the HTTP status that it stands for."""


class Completion(NamedTuple):
    text: str
    """Without reasoning, and at most MAX_ANSWER_CHARS."""
    cut: str | None = None
    """Why the text is not a whole answer, if it is not."""
    model: str | None = None
    usage: Usage | None = None

    def checked_against(self, prompt: Prompt) -> "Completion":
        """An answer to a part of the prompt is no answer."""
        return self._replace(cut=prompt_was_cut(prompt, self.usage) or self.cut)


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
    key, url = endpoint.key, urlsplit(endpoint.url)
    if endpoint.api == "anthropic":
        return headers | {"anthropic-version": ANTHROPIC_VERSION} | ({"x-api-key": key} if key else {})
    if not key:
        return headers
    # Azure takes a key as `api-key` and an Entra token, which is a JWT, as a bearer. A proxy for it may want either.
    like_azure = endpoint.on_azure or "/openai/deployments/" in url.path or "api-version=" in url.query
    if like_azure and not key.startswith("eyJ"):
        headers["api-key"] = key
    if not (endpoint.on_azure and "api-key" in headers):
        headers["Authorization"] = f"Bearer {key}"
    return headers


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
    if error := _error_in(body):
        raise BadResponse(_message(error), _status_of(error))
    try:
        text, cut = _read_openai(body) if api == "openai" else _read_anthropic(body)
    except (AttributeError, LookupError, TypeError):
        raise BadResponse(f"the response is not in the shape of the {api} API") from None
    if len(text) > MAX_ANSWER_CHARS:
        text, cut = text[:MAX_ANSWER_CHARS], f"the answer is longer than {MAX_ANSWER_CHARS} characters"
    model = body.get("model")
    return Completion(text, cut, model if isinstance(model, str) else None, read_usage(api, body.get("usage")))


def read_error(raw: bytes) -> str:
    """The provider's own words in an error body. Neither bounded nor redacted."""
    try:
        return _message(orjson.loads(raw))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return raw.decode(errors="replace")


def _error_in(body: Any) -> Any:
    """A gateway that has already sent its 200 can report a failure only in the body."""
    match body:
        case [{"error": error}, *_] | {"error": error} if error:
            return error
        case {"choices": [{"error": error}, *_]} if error:
            return error
        case {"object": "error"}:
            return body
        case {"choices": [{"finish_reason": "error" | "insufficient_system_resource" as reason}, *_]}:
            return f"the model stopped: {reason}"
    return None


def _status_of(error: Any) -> int:
    """An error that names no status is taken for a fault upstream, which may pass."""
    fields = ("code", "status", "status_code", "type") if isinstance(error, dict) else ()
    names = [str(error.get(field)).lower() for field in fields]
    numbered = (int(name) for name in names if re.fullmatch("[45][0-9][0-9]", name))
    named = (status for name in names for part, status in _STATUSES.items() if part in name)
    return next(numbered, None) or next(named, 502)


def _message(body: Any) -> str:
    if isinstance(body, list) and len(body) == 1:  # Gemini wraps its error in a list.
        body = body[0]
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
    cut, reasoning = _cut(choice.get("finish_reason")), message.get("reasoning_content") or message.get("reasoning")
    if reasoning and isinstance(reasoning, str) and text.strip() in ("", reasoning.strip()):
        return "", cut or "the model gave only its reasoning; raise max_tokens, or check the server's reasoning parser"
    return text, cut


def _read_anthropic(body: Any) -> tuple[str, str | None]:
    return _text_of(body["content"]), _cut(body.get("stop_reason"))


def _text_of(blocks: Any) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text" and not block.get("thought"))


def _cut(reason: object) -> str | None:
    name = reason.lower() if isinstance(reason, str) else reason
    if name in _OUT_OF_TOKENS:
        remedy = "raise max_tokens or max_completion_tokens with --critic-param, as reasoning counts against it"
        return f"the model stopped: {reason}; {remedy}"
    return None if name in _FINISHED else f"the model stopped: {reason}"
