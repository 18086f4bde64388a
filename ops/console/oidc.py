"""Sign-in through OpenID Connect: the code flow with PKCE. Authlib does the protocol and checks the ID token."""

import hmac
import logging
from typing import Any

from aiohttp import web
from authlib.integrations.base_client import BaseApp, FrameworkIntegration
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.httpx_client import AsyncOAuth2Client
from yarl import URL

from secondpass.ops.console.access import Access
from secondpass.ops.console.options import Provider
from secondpass.ops.console.signin import SignIn

log = logging.getLogger(__name__)


class _Client(AsyncOAuth2Mixin, AsyncOpenIDMixin, BaseApp):
    """Put together as Authlib's own client for Starlette is."""

    client_cls = AsyncOAuth2Client


def _back(problem: str | None = None) -> web.Response:
    """To the page, which has words for each problem: nothing from the provider or the query is ever shown."""
    return web.Response(status=303, headers={"Location": f"/?problem={problem}" if problem else "/"})


def _email_is_verified(claims: dict[str, Any]) -> bool:
    """Some providers let anyone type any address. Microsoft Entra has `xms_edov` in place of `email_verified`."""
    return claims.get("email_verified", claims.get("xms_edov")) in (True, "true")


class Oidc:
    def __init__(self, provider: Provider, access: Access, sign_in: SignIn, url: str | None) -> None:
        self._provider, self._access, self._sign_in, self._url = provider, access, sign_in, url
        self._attempt = sign_in.cookie("secondpass-attempt", 600)
        self._client: Any = _Client(
            FrameworkIntegration("oidc"),
            client_id=provider.client_id,
            client_secret=provider.client_secret,
            server_metadata_url=f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": provider.scopes, "code_challenge_method": "S256", "timeout": 15},
        )

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/auth/login", self._login), web.get("/auth/callback", self._callback)]

    async def _login(self, request: web.Request) -> web.Response:
        callback = str(URL(self._url or f"http://{request.host}").with_path("/auth/callback"))
        try:
            attempt = await self._client.create_authorization_url(callback)
        except Exception as error:
            log.warning("The OIDC provider could not be asked: %r", error)
            return _back("provider")
        response = web.Response(status=303, headers={"Location": attempt.pop("url")})
        self._attempt.write(response, attempt | {"callback": callback})
        return response

    async def _callback(self, request: web.Request) -> web.Response:
        response = await self._finish(request)
        self._attempt.write(response, None)
        return response

    async def _finish(self, request: web.Request) -> web.Response:
        attempt, provider = self._attempt.read(request), self._provider
        state = request.query.get("state", "").encode(errors="replace")
        if attempt is None or not hmac.compare_digest(state, attempt["state"].encode()):
            return _back("attempt")
        if "code" not in request.query:
            return _back("denied")
        try:
            proof = {"code": request.query["code"], "code_verifier": attempt["code_verifier"]}
            token = await self._client.fetch_access_token(attempt["callback"], **proof)
            claims = dict(await self._client.parse_id_token(token, attempt["nonce"]))
        except Exception as error:
            log.warning("An OIDC sign-in failed: %r", error)
            return _back("provider")
        name = claims.get(provider.name_claim)
        unproven = provider.name_claim == "email" and not _email_is_verified(claims)
        if unproven or not isinstance(name, str) or not name.strip() or len(name) > 256:
            remedy = "For Microsoft Entra, add the optional claims email and xms_edov. See also --oidc-name-claim."
            log.warning("An ID token had no verified %r claim. %s", provider.name_claim, remedy)
            return _back("name")
        claimed = claims.get(provider.groups_claim)
        claimed = claimed if isinstance(claimed, list) else [claimed]
        groups = [group.name for group in self._access.groups if group.name in claimed]
        # Past 200 groups, Microsoft Entra sends a pointer to its Graph API in their place.
        left_out = claims.get("hasgroups") or provider.groups_claim in (claims.get("_claim_names") or ())
        if left_out:
            log.warning("%r is in more groups than an ID token holds. Send only the application's groups.", name)
        if self._access.reviewer(name, groups) is None:
            log.warning("%r signed in, but the access file names neither them nor their groups.", name)
            return _back("groups" if left_out else "rights")
        response = _back()
        self._sign_in.start(response, name, groups, provider.issuer)
        return response
