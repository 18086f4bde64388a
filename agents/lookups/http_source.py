"""A service that answers GET with JSON."""

import os
import ssl
import time
import zlib
from contextlib import suppress

import aiohttp
from yarl import URL

from secondpass.agents.critic.errors import retry_after
from secondpass.agents.critic.transport import proxy_for
from secondpass.agents.lookups.credentials import Credentials, tls_context
from secondpass.agents.lookups.source import MAX_ANSWER_BYTES, FetchFailed, ServiceError, variable

_CONNECT_SECONDS = 2
"""Short enough that a host which drops packets leaves time to try another address."""
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "Cache-Control": "no-cache"}
_ABOUT_THE_PATH = (400, 410, 414, 422)


class HttpSource:
    def __init__(self, name: str, url: str) -> None:
        self._name = name
        base = _base_url(name, url)
        self._base = str(base).rstrip("/")
        self._proxy = proxy_for(base)
        self._credentials = Credentials.read(name)
        self._tls = tls_context(name, https=base.scheme == "https")
        self._session: aiohttp.ClientSession | None = None

    async def fetch(self, path: str, traceparent: str | None = None) -> bytes | None:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls or True),  # The caller bounds the calls in flight.
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )
        # Without `encoded`, yarl would rewrite escapes and resolve dots.
        url, headers = URL(self._base + path, encoded=True), _HEADERS | self._credentials.headers
        if traceparent and traceparent.isascii() and traceparent.isprintable():
            headers["traceparent"] = traceparent
        raw = bytearray()
        try:
            # Even on the same host, a redirect may end at a sign-in page, whose answer would be taken for the fact.
            async with self._session.get(url, headers=headers, proxy=self._proxy, allow_redirects=False) as response:
                while len(raw) <= MAX_ANSWER_BYTES and (chunk := await response.content.readany()):
                    raw += chunk
        except (aiohttp.ClientError, OSError) as error:
            raise _connection_fault(error) from None
        if response.status == 404:
            return None
        if response.status != 200:
            raise self._refusal(response)
        body = _decompress(bytes(raw), response.headers.get("Content-Encoding", "identity").lower())
        if self._credentials.appear_in(body):
            raise FetchFailed("the answer repeats the gate's credentials, so it cannot be audited", transient=False)
        return body

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def _refusal(self, response: aiohttp.ClientResponse) -> FetchFailed:
        status, hint = response.status, ""
        if 300 <= status < 400:
            hint = " (redirects are not followed)"
        elif status in (401, 403):
            sent = "the credentials were refused" if self._credentials.headers else "no credentials were sent"
            hint = f" ({sent}; see {variable(self._name, 'TOKEN')})"
            with suppress(ServiceError):  # A file that is being replaced is read at the next refusal.
                self._credentials = Credentials.read(self._name)
        return FetchFailed(
            f"HTTP {status}{hint}",
            transient=status in (408, 409, 425, 429) or status >= 500,
            outage=status not in _ABOUT_THE_PATH,
            retry_after=retry_after(response.headers.get("Retry-After", ""), time.time()),
        )


def _base_url(name: str, text: str) -> URL:
    """The messages never quote the URL, in case it holds a password."""
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ServiceError(
            f"the URL of the service {name} must start with http:// or https:// and a host. "
            "To reach anything else, such as a database, name a Python function: package.module:name"
        )
    if url.user is not None or url.password is not None or url.query_string or url.fragment:
        raise ServiceError(
            f"the URL of the service {name} cannot hold a user, a password, a query or a fragment. "
            f"Give credentials in {variable(name, 'TOKEN')}, or in {variable(name, 'USER')} and _PASSWORD"
        )
    return url


def _decompress(raw: bytes, encoding: str) -> bytes:
    """Stops just past the bound on size, which the caller enforces. aiohttp's own bound differs between releases."""
    if encoding == "identity" or len(raw) > MAX_ANSWER_BYTES:
        return raw
    stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
    with suppress(zlib.error):
        body = stream.decompress(raw, MAX_ANSWER_BYTES + 1)
        if len(body) > MAX_ANSWER_BYTES or (stream.eof and not stream.unused_data):
            return body
    raise FetchFailed("the answer is compressed, but is not one whole gzip stream", transient=False)


def _connection_fault(error: Exception) -> FetchFailed:
    """Put in our own words, because aiohttp's name the host."""
    cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
    match cause:
        case ssl.SSLCertVerificationError():
            fault = cause.verify_message.partition(",")[0]
            return FetchFailed(f"the service's certificate was refused: {fault}", transient=False)
        case ssl.SSLError():
            return FetchFailed(f"TLS failed: {cause.reason or type(cause).__name__}")
        case _ if isinstance(error, aiohttp.ClientConnectorDNSError):
            return FetchFailed("the service's host name was not found")
        case TimeoutError():
            return FetchFailed(f"no connection within {_CONNECT_SECONDS}s")
        case OSError() if cause.errno:
            return FetchFailed(f"the connection failed: {os.strerror(cause.errno)}")
    return FetchFailed(f"the connection failed: {type(error).__name__}")
