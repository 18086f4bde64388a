"""Bearer tokens for SASL/OAUTHBEARER. aiokafka asks for one at every new connection, from more than one thread."""

import re
import time
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote_plus, urlsplit

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from secondpass.schemas.hosts import is_loopback
from secondpass.schemas.secrets import read_secret

_BEARER = re.compile(r"[A-Za-z0-9._~+/-]+=*")
_UNSTATED_LIFE = 60


class NoToken(KafkaConnectionError):  # type: ignore[misc]
    """A connection error, because those are what aiokafka's background tasks survive and retry."""


class TokenFile(AbstractTokenProvider):  # type: ignore[misc]
    """Read afresh for each connection, so whoever issues the token can rotate it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read()

    async def token(self) -> str:
        try:
            return self._read()
        except (OSError, ValueError) as error:
            raise NoToken(str(error)) from None

    def _read(self) -> str:
        if not _BEARER.fullmatch(token := read_secret(self._path).strip()):
            raise ValueError(f"{self._path} must hold one bearer token and nothing else")
        return token


class ClientCredentials(AbstractTokenProvider):  # type: ignore[misc]
    """OAuth's client credentials grant (RFC 6749, 4.4). A token is reused for half of its life."""

    def __init__(self, url: str, client_id: str, client_secret: str, scope: str | None = None) -> None:
        parts = urlsplit(url)
        if not parts.hostname or not (
            parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))
        ):
            raise ValueError("--oauth-url must start with https://, since the client's secret is sent to it")
        self._url, self._host = url, parts.hostname
        self._login = f"{quote_plus(client_id)}:{quote_plus(client_secret)}"
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._token, self._renew_at, self._expires_at = "", 0.0, 0.0

    async def token(self) -> str:
        if (now := time.time()) >= self._renew_at:
            try:
                token, life = await self._fetch()
                self._token, self._renew_at, self._expires_at = token, now + life / 2, now + life
            except NoToken:
                if time.time() >= self._expires_at:  # Until then, the issuer's outage need not be ours.
                    raise
        return self._token

    async def _fetch(self) -> tuple[str, float]:
        import aiohttp

        headers = {"Authorization": f"Basic {b64encode(self._login.encode()).decode()}"}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session,
                session.post(self._url, data=self._form, headers=headers, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise NoToken(f"{self._host} answered the request for a token with HTTP {response.status}")
                answer = await response.json(content_type=None)
            if not _BEARER.fullmatch(answer["access_token"]):
                raise ValueError
            return answer["access_token"], float(answer.get("expires_in", _UNSTATED_LIFE))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise NoToken(f"cannot get a token from {self._host}: {type(error).__name__}") from None
        except (KeyError, TypeError, ValueError):
            raise NoToken(f"the answer from {self._host} holds no access_token") from None
