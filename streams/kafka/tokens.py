"""Bearer tokens for SASL/OAUTHBEARER. aiokafka asks for one at every new connection, from more than one thread."""

import asyncio
import re
import time
from base64 import b64encode
from collections.abc import Mapping
from importlib.util import find_spec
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


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    sasl_extensions: Mapping[str, str] = {}

    def extensions(self) -> Mapping[str, str]:
        return self.sasl_extensions


class TokenFile(Tokens):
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


class AwsIam(Tokens):
    """Signed by AWS's own library, with the credentials that its usual chain finds."""

    def __init__(self, region: str) -> None:
        if not find_spec("aws_msk_iam_sasl_signer"):
            raise ValueError("--sasl aws-msk-iam needs the extra `aws`: install secondpass[aws]")
        self._region, self._token, self._renew_at = region, "", 0.0

    async def token(self) -> str:
        # Briefly: a session ends when the credentials behind its token do, and finding those may take a request.
        if time.monotonic() >= self._renew_at:
            self._token, self._renew_at = await asyncio.to_thread(self._sign), time.monotonic() + 10
        return self._token

    def _sign(self) -> str:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token

        try:
            return str(generate_auth_token(self._region)[0])
        except Exception as error:  # botocore's errors have no one base.
            raise NoToken(f"cannot sign in with AWS IAM: {error}") from None


class ClientCredentials(Tokens):
    """OAuth's client credentials grant (RFC 6749, 4.4). A token is reused for half of its life.

    The grant is one POST. Authlib would bring a second HTTP client into every agent's process for it, and its async
    client belongs to one event loop, while Faust asks from another.
    """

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
