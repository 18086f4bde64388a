"""Which models the critic asks. This is deployment, not policy."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from secondpass.schemas.base import Millis
from secondpass.schemas.review import ModelTier

Api = Literal["openai", "anthropic"]

_PROVIDER_KEYS = {
    "https://api.openai.com": "OPENAI_API_KEY",
    "https://api.anthropic.com": "ANTHROPIC_API_KEY",
    "https://generativelanguage.googleapis.com": "GEMINI_API_KEY",
    "https://openrouter.ai": "OPENROUTER_API_KEY",
    "https://api.groq.com": "GROQ_API_KEY",
    "https://api.mistral.ai": "MISTRAL_API_KEY",
    "https://api.deepseek.com": "DEEPSEEK_API_KEY",
}
_AZURE = re.compile(r"https://[^/]+\.(?:openai|cognitiveservices|services\.ai)\.azure\.(?:com|us|cn)")
_RESERVED_PARAMS = frozenset({"model", "messages", "system", "stream", "n"})


@dataclass(frozen=True, kw_only=True)
class Prices:
    """Per million tokens, in any one currency. Output includes the model's reasoning."""

    input: float
    output: float
    cached: float | None = None
    """For input read from the provider's cache. Left out, it is the price of fresh input."""
    cache_write: float | None = None
    """For input written to that cache. Left out, it is 1.25 times the price of fresh input."""

    def __post_init__(self) -> None:
        prices = (self.input, self.output, self.cached or 0, self.cache_write or 0)
        if not all(math.isfinite(price) and price >= 0 for price in prices):
            raise ValueError("a price must be a number, zero or more")


@dataclass(frozen=True, repr=False)
class Endpoint:
    """One model at one base URL. Its repr shows only the origin, since a URL may hold a key."""

    url: str
    model: str | None = None
    """None for a server that has only one."""
    api: Api = None  # type: ignore[assignment]
    """Inferred from the URL if left out."""
    key: str | None = None
    prices: Prices | None = None
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Further request parameters. None takes away one that would be sent."""

    def __post_init__(self) -> None:
        if _origin(self.url) is None:
            raise ValueError("the URL must start with http:// or https:// and a host, as in http://localhost:11434/v1")
        object.__setattr__(self, "api", self.api or infer_api(self.url))
        if not self.model and (self.origin in _PROVIDER_KEYS):
            raise ValueError(f"{self.origin} needs the name of a model")
        if self.key and not (self.key.isascii() and self.key.isprintable()):
            raise ValueError("the key holds a line break or another character that HTTP does not allow")
        if self.key and self.api == "openai" and urlsplit(self.url).username is not None:
            raise ValueError("give either a key or a user and password in the URL, not both")
        if reserved := _RESERVED_PARAMS & self.params.keys():
            raise ValueError(f"the critic sets {', '.join(sorted(reserved))} itself; it cannot be a parameter")

    def __repr__(self) -> str:
        return f"Endpoint({self.origin!r}, model={self.model!r}, api={self.api!r})"

    @cached_property
    def origin(self) -> str:
        """Scheme, host and port: safe to show, and the scope of the key."""
        return _origin(self.url) or ""

    @property
    def on_azure(self) -> bool:
        return _AZURE.fullmatch(self.origin) is not None

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        """The key and whatever in the URL could be one, in each spelling, longest first."""
        url = urlsplit(self.url)
        found = [self.key, url.password or url.username]
        found += [value for _, value in parse_qsl(url.query) if len(value) >= 8]
        found += [segment for segment in url.path.split("/") if len(segment) >= 20]
        spellings = {form for text in found if text for form in (text, unquote(text), quote(text, safe=""))}
        return tuple(sorted((text for text in spellings if len(text) >= 4), key=len, reverse=True))

    def redact(self, text: str, shortest: int = 0) -> str:
        for secret in self.secrets:
            if len(secret) >= shortest:
                text = text.replace(secret, "[hidden]")
        return text


@dataclass(frozen=True)
class CriticSettings:
    standard: Endpoint | None = None
    premium: Endpoint | None = None
    fallback: Endpoint | None = None
    timeout: Millis = 10_000
    premium_timeout: Millis | None = None
    concurrency: int = 2048
    """The most calls in flight, to all models together."""

    def __post_init__(self) -> None:
        if self.concurrency < 1 or self.timeout < 1 or (self.premium_timeout is not None and self.premium_timeout < 1):
            raise ValueError("concurrency and timeouts must be above zero")

    def timeout_for(self, tier: ModelTier) -> Millis:
        return (self.premium_timeout if tier == "premium" else None) or self.timeout


def infer_api(url: str) -> Api:
    return "anthropic" if _origin(url) == "https://api.anthropic.com" else "openai"


def provider_key(endpoint: Endpoint, environ: Mapping[str, str]) -> str | None:
    """The provider's usual variable, but only for that provider's host, or the one that its SDK is pointed at."""
    variable = _PROVIDER_KEYS.get(endpoint.origin)
    sdk = endpoint.api.upper()
    if variable is None and _origin(environ.get(f"{sdk}_BASE_URL", "")) == endpoint.origin:
        variable = f"{sdk}_API_KEY"
    azure = _origin(environ.get("AZURE_OPENAI_ENDPOINT", ""))
    if variable is None and (azure == endpoint.origin if azure else endpoint.on_azure):
        variable = "AZURE_OPENAI_API_KEY"
    return (environ.get(variable, "").strip() or None) if variable else None


def _origin(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        return None
    if parts.scheme not in ("http", "https") or not host:
        return None
    usual = port in (None, 443 if parts.scheme == "https" else 80)
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{'' if usual else f':{port}'}"
