"""One HTTP exchange with a model, and what its failure means."""

import math
import re
import time
import urllib.request
from datetime import UTC
from email.utils import parsedate_to_datetime

import aiohttp
import orjson
from yarl import URL

from secondpass.agents.critic import providers
from secondpass.agents.critic.protocol import printable
from secondpass.agents.critic.providers import BadResponse, Completion
from secondpass.agents.critic.settings import Endpoint
from secondpass.schemas.base import clip
from secondpass.schemas.hosts import is_loopback

MAX_RESPONSE_BYTES = 2 * 1024 * 1024
"""Room for a long train of reasoning beside the answer."""

_BAD_REQUEST = (400, 413, 422)
_BUSY = (429, 503, 529)
_ABOUT_THE_SCHEMA = re.compile(
    rb"response.?format|json.?schema|output.?(?:config|format)|structured.output|grammar|extra (?:inputs|fields)", re.I
)


class CallFailed(Exception):
    """Its text is bounded and holds no key."""

    def __init__(
        self,
        message: str,
        *,
        transient: bool = False,
        outage: bool = True,
        retry_after: float = 0,
        schema_refused: bool = False,
        busy: bool = False,
    ) -> None:
        super().__init__(message)
        self.transient = transient
        self.outage = outage
        """False if the fault lay with this one request."""
        self.retry_after = retry_after
        self.schema_refused = schema_refused
        self.busy = busy


class Transport:
    def __init__(self, endpoint: Endpoint, session: aiohttp.ClientSession, role: str) -> None:
        self._endpoint = endpoint
        self._session = session
        self._role = role
        self._url = URL(providers.request_url(endpoint))
        self._headers = providers.request_headers(endpoint)
        self._proxy = _proxy_for(self._url)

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
            raise self._refusal(response, bytes(raw))
        if len(raw) > MAX_RESPONSE_BYTES:
            return Completion("", f"the response is larger than {MAX_RESPONSE_BYTES} bytes")
        try:
            return providers.read_response(self._endpoint.api, orjson.loads(raw))
        except orjson.JSONDecodeError:
            raise CallFailed(self.describe(f"the response is not JSON: {raw.decode(errors='replace')}")) from None
        except BadResponse as error:
            raise CallFailed(self.describe(str(error))) from None

    def describe(self, cause: str) -> str:
        # Redacted before it is clipped, or half a key could survive.
        text = clip(self._endpoint.redact(f"{self._endpoint.origin}: {cause}"), 400)
        return " ".join("".join(char if char.isprintable() else " " for char in printable(text)).split())

    def _refusal(self, response: aiohttp.ClientResponse, raw: bytes) -> CallFailed:
        status = response.status
        hint = ""
        if 300 <= status < 400:
            hint = " (redirects are not followed)"
        elif status in (401, 403) and not self._endpoint.key:
            hint = f" (no key was sent; set SECONDPASS_{self._role.upper()}_KEY)"
        elif status in (400, 404, 422) and not self._endpoint.model:
            hint = f" (no model was named; set --{self._role}-model)"
        elif status == 404:
            hint = f" (check --{self._role}-model, and that --{self._role}-url ends as the provider says, often in /v1)"
        return CallFailed(
            self.describe(f"HTTP {status}{hint}: {providers.read_error(raw) or response.reason}"),
            transient=status in (408, 409, 429) or (status >= 500 and status != 501),
            outage=status not in _BAD_REQUEST,
            retry_after=retry_after(response.headers.get("Retry-After", ""), time.time()),
            schema_refused=status in (400, 422, 500, 501) and _ABOUT_THE_SCHEMA.search(raw) is not None,
            busy=status in _BUSY,
        )


def retry_after(header: str, now: float) -> float:
    """Seconds to wait, from a number or a date. Zero if it is neither."""
    try:
        seconds = float(header)
    except ValueError:
        try:
            date = parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return 0
        seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now
    return 0 if math.isnan(seconds) else max(seconds, 0)


def _proxy_for(url: URL) -> str | None:
    """HTTPS_PROXY and its kin, read once: aiohttp's `trust_env` would read them, and .netrc, in a thread per call."""
    host = url.host or ""
    return (
        None if is_loopback(host) or urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(url.scheme)
    )
