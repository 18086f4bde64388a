"""One HTTP exchange with a model."""

import urllib.request

import aiohttp
import orjson
from yarl import URL

from secondpass.agents.critic import providers
from secondpass.agents.critic.errors import CallFailed, call_failed, out_of_quota
from secondpass.agents.critic.protocol import printable
from secondpass.agents.critic.providers import BadResponse, Completion
from secondpass.agents.critic.settings import Endpoint
from secondpass.schemas.base import clip
from secondpass.schemas.hosts import is_loopback

MAX_RESPONSE_BYTES = 2 * 1024 * 1024
"""Enough for long reasoning beside the answer."""


class Transport:
    def __init__(self, endpoint: Endpoint, session: aiohttp.ClientSession, role: str) -> None:
        self._endpoint = endpoint
        self._session = session
        self._role = role
        self._url = URL(providers.request_url(endpoint))
        self._headers = providers.request_headers(endpoint)
        self._proxy = proxy_for(self._url)

    async def post(self, body: bytes) -> Completion:
        """Raises `CallFailed`. Has no time limit of its own."""
        raw = bytearray()
        try:
            # A redirect would carry the key and the evidence to a host that nobody chose.
            async with self._session.post(
                self._url, data=body, headers=self._headers, proxy=self._proxy, allow_redirects=False
            ) as response:
                while len(raw) <= MAX_RESPONSE_BYTES and (chunk := await response.content.readany()):
                    raw += chunk
        except (aiohttp.ClientError, OSError) as error:
            # The text of a response error quotes the whole URL.
            cause = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
            transient = not isinstance(error, aiohttp.ClientSSLError)
            raise CallFailed(self.describe(f"{type(error).__name__}: {cause}"), transient=transient) from None
        if response.status != 200:
            raise self._refusal(response, response.status, bytes(raw), providers.read_error(bytes(raw)))
        if len(raw) > MAX_RESPONSE_BYTES:
            return Completion("", f"the response is larger than {MAX_RESPONSE_BYTES} bytes")
        try:
            return providers.read_response(self._endpoint.api, orjson.loads(raw))
        except orjson.JSONDecodeError:
            # A gateway sends white space to keep the connection open, and nothing more if the model then fails.
            cause = f"the response is not JSON: {raw.decode(errors='replace')}"
            raise CallFailed(self.describe(cause), transient=not raw.strip()) from None
        except BadResponse as error:
            if error.status is None:
                raise CallFailed(self.describe(str(error))) from None
            raise self._refusal(response, error.status, bytes(raw), str(error)) from None

    def describe(self, cause: str) -> str:
        # Redacted before it is clipped, or half a key could survive.
        text = clip(self._endpoint.redact(f"{self._endpoint.origin}: {cause}"), 400)
        return " ".join("".join(char if char.isprintable() else " " for char in printable(text)).split())

    def _refusal(self, response: aiohttp.ClientResponse, status: int, raw: bytes, words: str) -> CallFailed:
        hint = ""
        if out_of_quota(status, raw):
            hint = " (the account's quota or credit is used up)"
        elif 300 <= status < 400:
            hint = " (redirects are not followed)"
        elif status in (401, 403) and not self._endpoint.key:
            hint = f" (no key was sent; set SECONDPASS_{self._role.upper()}_KEY)"
        elif status in (400, 404, 422) and not self._endpoint.model:
            hint = f" (no model was named; set --{self._role}-model)"
        elif status == 404:
            hint = f" (check --{self._role}-model, and that --{self._role}-url ends as the provider says, often in /v1)"
        name = f"HTTP {status}" if status == response.status else f"error {status} inside an HTTP {response.status}"
        return call_failed(self.describe(f"{name}{hint}: {words or response.reason}"), status, response.headers, raw)


def proxy_for(url: URL) -> str | None:
    """HTTPS_PROXY and its kin, read once: aiohttp's `trust_env` would read them, and .netrc, in a thread per call."""
    host = url.host or ""
    return (
        None if is_loopback(host) or urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(url.scheme)
    )
